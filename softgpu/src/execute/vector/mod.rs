//! Vector arithmetic.

mod conversion;
mod float;
mod half;
mod integer;
mod matrix;

use super::operands::{Operand, raw_operand, raw_pair, vector_op};
use super::operands16::Half;
use super::simd::{map_lanes, mask_of, with_simd};
use super::wave::{EXEC, VECTOR, Vgpr};
use super::{Handler, Inst, LANES, NEXT, Step, Wave, WorkGroup};

pub fn behaviour(inst: &Inst) -> Option<Handler> {
    [
        comparison,
        movement,
        integer::behaviour,
        float::behaviour,
        half::behaviour,
        conversion::behaviour,
        matrix::behaviour,
    ]
    .iter()
    .find_map(|table| table(inst))
}

/// `v_cmpx` also narrows the execution mask.
fn update_exec_if_cmpx(wave: &mut Wave, inst: &Inst) -> Step {
    if inst.name.as_bytes()[5] == b'x' {
        wave.set_pair(EXEC, wave.pair(inst.mask_dst, 0));
    }
    NEXT
}

#[inline(always)]
fn orders<T: PartialOrd>(a: impl Fn(usize) -> T, b: impl Fn(usize) -> T) -> [u64; 3] {
    [mask_of(|n| a(n) < b(n)), mask_of(|n| a(n) == b(n)), mask_of(|n| a(n) > b(n))]
}

/// The low bits of the opcode say which outcomes make it true: less, equal, greater and unordered.
fn compare<T: Operand + PartialOrd>(wave: &mut Wave, inst: &Inst, _: &mut WorkGroup) -> Step {
    let mask = with_simd(
        #[inline(always)]
        || {
            let [less, equal, greater] = if inst.is_plain && !wave.flushes_denormals() {
                orders(T::view(wave, inst, 0), T::view(wave, inst, 1))
            } else {
                let (a, b) = (T::read(wave, inst, 0), T::read(wave, inst, 1));
                orders(|lane| a[lane], |lane| b[lane])
            };
            let wanted = |bit: u16, mask: u64| if inst.op & bit == 0 { 0 } else { mask };
            wanted(1, less)
                | wanted(2, equal)
                | wanted(4, greater)
                | wanted(8, !(less | equal | greater))
        },
    );
    wave.set_pair(inst.mask_dst, mask & super::operands::written_lanes(wave, inst));
    update_exec_if_cmpx(wave, inst)
}

/// `v_cmp_class`. The second source has a bit for each of ten classes: two of NaN, then from −∞ to ∞.
fn classify(wave: &mut Wave, inst: &Inst, _: &mut WorkGroup) -> Step {
    let (values, width, fraction) = match inst.op & !1 {
        0x10 => (u32::read(wave, inst, 0).map(u64::from), 32, 23),
        0x12 => (f64::read(wave, inst, 0).map(f64::to_bits), 64, 52),
        _ => (::half::f16::read(wave, inst, 0).map(|it| it.to_bits().into()), 16, 10),
    };
    let (sign, classes) = (1u64 << (width - 1), u32::read(wave, inst, 1));
    let infinity = sign - (1 << fraction);
    let class = |bits: u64| match bits & !sign {
        size if size > infinity => size >> (fraction - 1) & 1,
        size => {
            let from_zero =
                [1, 1 << fraction, infinity].into_iter().filter(|it| size >= *it).count() as u64;
            if bits & sign == 0 { 6 + from_zero } else { 5 - from_zero }
        }
    };
    bool::write(map_lanes(|lane| classes[lane] >> class(values[lane]) & 1 == 1), wave, inst);
    update_exec_if_cmpx(wave, inst)
}

fn comparison(inst: &Inst) -> Option<Handler> {
    let op = inst.op;
    let unsigned = op & 8 != 0;
    Some(match op {
        0x10..0x16 => classify,
        0x20..0x40 => compare::<Half>,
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
            let lane = wave.scalar(inst.src[1], 0) as usize % LANES;
            wave.set_scalar(inst.dst - VECTOR, raw_operand(wave, inst, 0)[lane]);
            NEXT
        },
        "v_writelane_b32" => |wave, inst, _| {
            let lane = wave.scalar(inst.src[1], 0) as usize % LANES;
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
fn word(wave: &Wave, inst: &Inst, source: usize, selectors: u8) -> Vgpr {
    match selectors >> source & 1 {
        0 => raw_operand(wave, inst, source),
        // A float constant is 32 bits wide here, and its upper word is zero.
        _ if (240..=248).contains(&inst.src[source]) => [0; LANES],
        _ => raw_pair(wave, inst, source, false).1,
    }
}
