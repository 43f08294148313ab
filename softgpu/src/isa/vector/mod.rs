//! Vector arithmetic. Opcodes are numbered as in the VOP3 encoding.

mod float;
mod integer;

use std::cmp::Ordering;

use super::lanes::{Lane, Outcome, each, plain, plain_pair};
use super::wave::{EXEC, Row, VECTOR};
use super::{Behaviour, Group, Inst, LANES, NEXT, Step, Wave};

pub fn behaviour(inst: &Inst) -> Option<Behaviour> {
    comparison(inst.op)
        .or_else(|| movement(inst.op))
        .or_else(|| integer::behaviour(inst))
        .or_else(|| float::behaviour(inst.op))
}

/// The low bits of a comparison's opcode say which outcomes make it true.
fn accepts(op: u16, order: Option<Ordering>) -> bool {
    let bit = match order {
        Some(Ordering::Less) => 1,
        Some(Ordering::Equal) => 2,
        Some(Ordering::Greater) => 4,
        None => 8,
    };
    op & bit != 0
}

/// `v_cmp` and `v_cmpx`, which also narrows the execution mask.
fn compare<T: Lane + PartialOrd>(wave: &mut Wave, inst: &Inst, _: &mut Group) -> Step {
    let (a, b) = (T::read(wave, inst, 0), T::read(wave, inst, 1));
    let results = std::array::from_fn(|lane| accepts(inst.op, a[lane].partial_cmp(&b[lane])));
    bool::write(results, wave, inst);
    if inst.op & 0x10 != 0 {
        wave.set_pair(EXEC, wave.pair(inst.mask_dst, 0));
    }
    NEXT
}

fn comparison(op: u16) -> Option<Behaviour> {
    let unsigned = op & 8 != 0;
    Some(match op {
        0x40..0x60 => compare::<f32>,
        0x60..0x80 => compare::<f64>,
        0xa0..0xc0 if unsigned => compare::<u16>,
        0xa0..0xc0 => compare::<i16>,
        0xc0..0xe0 if unsigned => compare::<u32>,
        0xc0..0xe0 => compare::<i32>,
        0xe0..0x100 if unsigned => compare::<u64>,
        0xe0..0x100 => compare::<i64>,
        _ => return None,
    })
}

fn movement(op: u16) -> Option<Behaviour> {
    Some(match op {
        // v_cndmask_b32
        0x100 => each!(|a: u32, b: u32, second: bool| if second { b } else { a }),
        // v_nop
        0x140 => |_, _, _| NEXT,
        // v_mov_b32, and the moves between accumulators and vector registers
        0x141 | 0x192 | 0x3d8 | 0x3d9 => each!(|a: u32| a),
        // v_readfirstlane_b32
        0x142 => |wave, inst, _| {
            let lane = wave.active().next().unwrap_or(0);
            wave.set_scalar(inst.dst - VECTOR, plain(wave, inst, 0)[lane]);
            NEXT
        },
        // v_swap_b32
        0x191 => |wave, inst, _| {
            let (first, second) = (*wave.row(inst.dst), plain(wave, inst, 0));
            wave.merge(inst.dst, &second, wave.exec());
            wave.merge(inst.src[0], &first, wave.exec());
            NEXT
        },
        // v_readlane_b32
        0x289 => |wave, inst, _| {
            let lane = wave.scalar(inst.src[1], 0) as usize % LANES;
            wave.set_scalar(inst.dst - VECTOR, plain(wave, inst, 0)[lane]);
            NEXT
        },
        // v_writelane_b32
        0x28a => |wave, inst, _| {
            let lane = wave.scalar(inst.src[1], 0) as usize % LANES;
            wave.row_mut(inst.dst)[lane] = wave.scalar(inst.src[0], 0);
            NEXT
        },
        // v_pk_mov_b32
        0x3b3 => |wave, inst, _| {
            let halves = [0, 1].map(|source| word(wave, inst, source, inst.op_sel));
            wave.merge(inst.dst, &halves[0], wave.exec());
            wave.merge(inst.dst + 1, &halves[1], wave.exec());
            NEXT
        },
        _ => return None,
    })
}

/// The word of a packed 64-bit operand that `selectors` picks.
fn word(wave: &Wave, inst: &Inst, source: usize, selectors: u8) -> Row {
    match selectors >> source & 1 {
        0 => plain(wave, inst, source),
        // A float constant is 32 bits wide here, and its upper word is zero.
        _ if (240..=248).contains(&inst.src[source]) => [0; LANES],
        _ => plain_pair(wave, inst, source, false).1,
    }
}

/// For a packed instruction, which half of each source feeds the low result, and the high one.
fn selectors(inst: &Inst) -> [u8; 2] {
    [inst.op_sel & 7, (inst.bits(59, 2) | inst.bits(14, 1) << 2) as u8]
}
