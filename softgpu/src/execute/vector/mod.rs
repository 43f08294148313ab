//! Vector arithmetic.

pub mod compare;
mod conversion;
mod float;
mod half;
mod integer;
pub mod matrix;

use super::operands::{raw_operand, raw_pair, vector_op};
use super::{Handler, LANES, NEXT, Vgpr, Wave};
use crate::decode::Inst;
use crate::decode::operand::{FIRST_FLOAT, LAST_FLOAT, VECTOR};

pub fn handler(inst: &Inst) -> Option<Handler> {
    [movement, integer::handler, float::handler, half::handler, conversion::handler]
        .iter()
        .find_map(|table| table(inst))
}

fn movement(inst: &Inst) -> Option<Handler> {
    Some(match inst.name {
        "v_cndmask_b32" => vector_op!(|a: u32, b: u32, second: bool| if second { b } else { a }),
        "v_nop" | "v_clrexcp" => |_, _, _| NEXT,
        "v_mov_b32" | "v_accvgpr_mov_b32" | "v_accvgpr_read_b32" | "v_accvgpr_write_b32" => {
            vector_op!(|a: u32| a)
        }
        "v_mov_b64" => vector_op!(|a: u64| a),
        "v_readfirstlane_b32" => |wave, inst, _| {
            let lane = wave.active().next().unwrap_or(0);
            wave.set_scalar(inst.dst - VECTOR, raw_operand(wave, inst, 0)[lane]);
            NEXT
        },
        "v_swap_b32" => |wave, inst, _| {
            let (first, second) = (*wave.vgpr(inst.dst), raw_operand(wave, inst, 0));
            wave.merge(inst.dst, &second, wave.exec());
            wave.merge(inst.src[0], &first, wave.exec());
            NEXT
        },
        "v_readlane_b32" => |wave, inst, _| {
            let lane = wave.wrap_lane(wave.scalar(inst.src[1], 0));
            wave.set_scalar(inst.dst - VECTOR, raw_operand(wave, inst, 0)[lane]);
            NEXT
        },
        "v_writelane_b32" => |wave, inst, _| {
            let lane = wave.wrap_lane(wave.scalar(inst.src[1], 0));
            wave.vgpr_mut(inst.dst)[lane] = wave.scalar(inst.src[0], 0);
            NEXT
        },
        "v_pk_mov_b32" => |wave, inst, _| {
            let halves = [0, 1].map(|source| word(wave, inst, source, inst.op_sel));
            wave.merge(inst.dst, &halves[0], wave.exec());
            wave.merge(inst.dst + 1, &halves[1], wave.exec());
            NEXT
        },
        _ => return None,
    })
}

/// The word of a packed 64-bit operand that `selectors` picks.
#[inline(always)]
fn word(wave: &Wave, inst: &Inst, source: usize, selectors: u8) -> Vgpr {
    match selectors >> source & 1 {
        0 => raw_operand(wave, inst, source),
        // A float constant is 32 bits wide here, and its upper word is zero.
        _ if (FIRST_FLOAT..=LAST_FLOAT).contains(&inst.src[source]) => [0; LANES],
        _ => raw_pair(wave, inst, source, false).1,
    }
}
