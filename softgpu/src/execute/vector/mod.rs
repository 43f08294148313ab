//! Vector instructions.

pub mod compare;
mod conversion;
mod dot;
mod float;
mod half;
mod integer;
pub mod lanes;
pub mod matrix;
pub mod scaled;
pub mod sdwa;

use super::lanewise::{lanewise, rare_op, vector_op};
use super::operands::Bits;
use super::simd::array;
use super::{Handler, NEXT, Step, Wave, WorkGroup};
use crate::decode::Inst;
use crate::decode::operand::M0;

pub fn handler(inst: &Inst) -> Option<Handler> {
    let tables = [
        movement,
        lanes::handler,
        dot::handler,
        integer::handler,
        float::handler,
        half::handler,
        conversion::handler,
        scaled::handler,
    ];
    tables.iter().find_map(|table| table(inst))
}

#[rustfmt::skip]
fn movement(inst: &Inst) -> Option<Handler> {
    Some(match inst.name {
        "v_cndmask_b32" => vector_op!(|a: Bits<u32>, b: Bits<u32>, second: bool| if second { b.0 } else { a.0 }),
        "v_cndmask_b16" => vector_op!(|a: Bits<u16>, b: Bits<u16>, second: bool| if second { b.0 } else { a.0 }),
        "v_mov_b32" | "v_accvgpr_mov_b32" | "v_accvgpr_read_b32" | "v_accvgpr_write_b32" => vector_op!(|a: u32| a),
        "v_mov_b16" => rare_op!(|a: u16| a),
        "v_mov_b64" => vector_op!(|a: u64| a),
        "v_movreld_b32" => |wave, inst, _| move_relative(wave, inst, 0, wave.scalar(M0, 0)),
        "v_movrels_b32" => |wave, inst, _| move_relative(wave, inst, wave.scalar(M0, 0), 0),
        "v_movrelsd_b32" => |wave, inst, _| move_relative(wave, inst, wave.scalar(M0, 0), wave.scalar(M0, 0)),
        "v_movrelsd_2_b32" => |wave, inst, _| move_relative(wave, inst, wave.scalar(M0, 0), wave.scalar(M0, 0) >> 16),
        "v_swap_b32" => |wave, inst, _| {
            let (first, second) = (*wave.vgpr(inst.dst), wave.row(inst.src[0], 0));
            wave.write(inst.dst, &second);
            wave.write(inst.src[0], &first);
            NEXT
        },
        "v_swap_b16" => swap_halves,
        "v_pk_mov_b32" => |wave, inst, _| {
            // The second source gives the high word, by its bit of `op_sel`.
            let inst = Inst { op_sel_hi: Some(inst.op_sel), abs: 0, neg: 0, ..*inst };
            lanewise(wave, &inst, |_, a: Bits<[u32; 2]>, b: Bits<[u32; 2]>, ()| u64::from(b.0[1]) << 32 | u64::from(a.0[0]))
        },
        _ => return None,
    })
}

/// A move whose registers are further on by the low ten bits of `from` and of `to`.
fn move_relative(wave: &mut Wave, inst: &Inst, from: u32, to: u32) -> Step {
    let values = wave.row(inst.src[0] + from as u16 % 1024, inst.literal);
    wave.write(inst.dst + to as u16 % 1024, &values);
    NEXT
}

fn swap_halves(wave: &mut Wave, inst: &Inst, _: &mut WorkGroup) -> Step {
    let places = [(inst.dst, inst.op_sel >> 3 & 1), (inst.src[0], inst.op_sel & 1)];
    let halves = places.map(|(code, half)| wave.vgpr(code).map(|it| it >> (half * 16) & 0xffff));
    for ((code, half), new) in places.into_iter().zip(halves.iter().rev()) {
        let (old, shift) = (wave.vgpr(code), half * 16);
        wave.write(code, &array(|lane| old[lane] & !(0xffff << shift) | new[lane] << shift));
    }
    NEXT
}
