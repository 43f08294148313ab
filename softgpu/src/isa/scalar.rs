//! Scalar instructions: arithmetic, control flow and constant loads.

use std::time::Duration;

use super::wave::{EXEC, VCC};
use super::{Behaviour, Inst, NEXT, PRIVATE_APERTURE, SHARED_APERTURE, Stop, Wave};
use crate::fault::Fault;

/// A type that lives in one or two scalar registers.
trait Scalar: Copy + PartialEq + Default {
    fn get(wave: &Wave, code: u16, literal: u32) -> Self;
    fn set(self, wave: &mut Wave, code: u16);
}

macro_rules! scalars {
    ($($type:ty: $get:ident $set:ident,)*) => {$(
        impl Scalar for $type {
            fn get(wave: &Wave, code: u16, literal: u32) -> Self {
                wave.$get(code, literal) as _
            }
            fn set(self, wave: &mut Wave, code: u16) {
                wave.$set(code, self as _);
            }
        }
    )*};
}
scalars! { u32: scalar set_scalar, i32: scalar set_scalar, u64: pair set_pair, i64: pair set_pair, }

fn source<T: Scalar>(wave: &Wave, inst: &Inst, index: usize) -> T {
    T::get(wave, inst.src[index], inst.literal())
}

/// Leaves the condition code alone.
fn keep<T: Scalar>(result: T, wave: &mut Wave, inst: &Inst) {
    result.set(wave, inst.dst);
}

/// The condition code says whether the result is not zero.
fn test<T: Scalar>(result: T, wave: &mut Wave, inst: &Inst) {
    flag((result, result != T::default()), wave, inst);
}

/// The operation gives the condition code itself.
fn flag<T: Scalar>((result, scc): (T, bool), wave: &mut Wave, inst: &Inst) {
    result.set(wave, inst.dst);
    wave.scc = scc;
}

/// The condition code is the only result.
fn only(scc: bool, wave: &mut Wave, _: &Inst) {
    wave.scc = scc;
}

/// Saves the execution mask, and replaces it.
fn save(mask: u64, wave: &mut Wave, inst: &Inst) {
    flag((wave.exec(), mask != 0), wave, inst);
    wave.set_pair(EXEC, mask);
}

/// `op!(how, |sources| result)` or `op!(how, wave, inst, |sources| result)`, where
/// `how` is one of the five functions above.
macro_rules! op {
    ($how:ident, |$($name:ident: $type:ty),*| $result:expr) => {
        op!($how, _wave, _inst, |$($name: $type),*| $result)
    };
    ($how:ident, $wave:ident, $inst:ident, || $result:expr) => {
        |$wave, $inst, _| {
            $how($result, $wave, $inst);
            NEXT
        }
    };
    ($how:ident, $wave:ident, $inst:ident, |$($name:ident: $type:ty),*| $result:expr) => {
        |$wave, $inst, _| {
            let mut next = 0..;
            $(let $name: $type = source($wave, $inst, next.next().unwrap_or(0));)*
            $how($result, $wave, $inst);
            NEXT
        }
    };
}

/// `s_bfe`: the field's offset is in the low bits of `field`, and its width from bit 16.
fn extract(value: u64, field: u32, bits: u32, signed: bool) -> u64 {
    let offset = field % bits;
    match (field >> 16 & 127).min(bits - offset) {
        0 => 0,
        width if signed => ((value << (64 - offset - width)) as i64 >> (64 - width)) as u64,
        width => value << (64 - offset - width) >> (64 - width),
    }
}

/// The bitwise operations come in the same order for registers and for the execution mask.
fn bitwise(which: u16, a: u64, b: u64) -> u64 {
    match which {
        0 => a & b,
        1 => a | b,
        2 => a ^ b,
        3 => a & !b,
        4 => a | !b,
        5 => !(a & b),
        6 => !(a | b),
        _ => !(a ^ b),
    }
}

/// The comparisons come in the same order for registers and for constants: signed, then unsigned.
fn relation(which: u16, a: u32, b: u32) -> bool {
    let order = if which < 6 { (a as i32).cmp(&(b as i32)) } else { a.cmp(&b) };
    match which % 6 {
        0 => order.is_eq(),
        1 => order.is_ne(),
        2 => order.is_gt(),
        3 => order.is_ge(),
        4 => order.is_lt(),
        _ => order.is_le(),
    }
}

fn with_carry(wide: u64) -> (u32, bool) {
    (wide as u32, wide >> 32 != 0)
}

/// A bit's position, or all ones if `count` reached the end without finding one.
pub fn found(count: u32, bits: u32) -> u32 {
    if count == bits { u32::MAX } else { count }
}

/// `s_wqm`: sets all four bits of each quad that has any.
fn whole_quads(mask: u64) -> u64 {
    ((mask | mask >> 1 | mask >> 2 | mask >> 3) & 0x1111_1111_1111_1111) * 0xf
}

/// SOP2.
#[rustfmt::skip]
pub fn binary(op: u16) -> Option<Behaviour> {
    Some(match op {
        0x00 => op!(flag, |a: u32, b: u32| a.overflowing_add(b)),
        0x01 => op!(flag, |a: u32, b: u32| a.overflowing_sub(b)),
        0x02 => op!(flag, |a: i32, b: i32| a.overflowing_add(b)),
        0x03 => op!(flag, |a: i32, b: i32| a.overflowing_sub(b)),
        0x04 => op!(flag, w, i, |a: u32, b: u32| with_carry(u64::from(a) + u64::from(b) + u64::from(w.scc))),
        0x05 => op!(flag, w, i, |a: u32, b: u32| with_carry(u64::from(a).wrapping_sub(u64::from(b) + u64::from(w.scc)))),
        0x06 => op!(flag, |a: i32, b: i32| (a.min(b), a < b)),
        0x07 => op!(flag, |a: u32, b: u32| (a.min(b), a < b)),
        0x08 => op!(flag, |a: i32, b: i32| (a.max(b), a > b)),
        0x09 => op!(flag, |a: u32, b: u32| (a.max(b), a > b)),
        0x0a => op!(keep, w, i, |a: u32, b: u32| if w.scc { a } else { b }),
        0x0b => op!(keep, w, i, |a: u64, b: u64| if w.scc { a } else { b }),
        0x0c..=0x1b if op.is_multiple_of(2) => op!(test, w, i, |a: u32, b: u32| bitwise(i.op / 2 - 6, a.into(), b.into()) as u32),
        0x0c..=0x1b => op!(test, w, i, |a: u64, b: u64| bitwise(i.op / 2 - 6, a, b)),
        0x1c => op!(test, |a: u32, b: u32| a.wrapping_shl(b)),
        0x1d => op!(test, |a: u64, b: u32| a.wrapping_shl(b)),
        0x1e => op!(test, |a: u32, b: u32| a.wrapping_shr(b)),
        0x1f => op!(test, |a: u64, b: u32| a.wrapping_shr(b)),
        0x20 => op!(test, |a: i32, b: u32| a.wrapping_shr(b)),
        0x21 => op!(test, |a: i64, b: u32| a.wrapping_shr(b)),
        0x22 => op!(keep, |a: u32, b: u32| (1u32.wrapping_shl(a) - 1).wrapping_shl(b)),
        0x23 => op!(keep, |a: u32, b: u32| (1u64.wrapping_shl(a) - 1).wrapping_shl(b)),
        0x24 => op!(keep, |a: u32, b: u32| a.wrapping_mul(b)),
        0x25 | 0x26 => op!(test, w, i, |a: u32, b: u32| extract(a.into(), b, 32, i.op == 0x26) as u32),
        0x27 | 0x28 => op!(test, w, i, |a: u64, b: u32| extract(a, b, 64, i.op == 0x28)),
        0x2a => op!(test, |a: i32, b: i32| a.wrapping_sub(b).wrapping_abs()),
        0x2c => op!(keep, |a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32),
        0x2d => op!(keep, |a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32),
        0x2e..=0x31 => op!(flag, w, i, |a: u32, b: u32| with_carry((u64::from(a) << (i.op - 0x2d)) + u64::from(b))),
        0x32 => op!(keep, |a: u32, b: u32| b << 16 | a & 0xffff),
        0x33 => op!(keep, |a: u32, b: u32| b & !0xffff | a & 0xffff),
        0x34 => op!(keep, |a: u32, b: u32| b & !0xffff | a >> 16),
        _ => return None,
    })
}

/// SOP1.
#[rustfmt::skip]
pub fn unary(op: u16) -> Option<Behaviour> {
    Some(match op {
        0x00 => op!(keep, |a: u32| a),
        0x01 => op!(keep, |a: u64| a),
        0x02 => op!(keep, w, i, |a: u32| if w.scc { a } else { w.scalar(i.dst, 0) }),
        0x03 => op!(keep, w, i, |a: u64| if w.scc { a } else { w.pair(i.dst, 0) }),
        0x04 => op!(test, |a: u32| !a),
        0x05 => op!(test, |a: u64| !a),
        0x06 => op!(test, |a: u32| whole_quads(a.into()) as u32),
        0x07 => op!(test, |a: u64| whole_quads(a)),
        0x08 => op!(keep, |a: u32| a.reverse_bits()),
        0x09 => op!(keep, |a: u64| a.reverse_bits()),
        0x0a => op!(test, |a: u32| a.count_zeros()),
        0x0b => op!(test, |a: u64| a.count_zeros()),
        0x0c => op!(test, |a: u32| a.count_ones()),
        0x0d => op!(test, |a: u64| a.count_ones()),
        0x0e => op!(keep, |a: u32| found(a.trailing_ones(), 32)),
        0x0f => op!(keep, |a: u64| found(a.trailing_ones(), 64)),
        0x10 => op!(keep, |a: u32| found(a.trailing_zeros(), 32)),
        0x11 => op!(keep, |a: u64| found(a.trailing_zeros(), 64)),
        0x12 => op!(keep, |a: u32| found(a.leading_zeros(), 32)),
        0x13 => op!(keep, |a: u64| found(a.leading_zeros(), 64)),
        0x14 => op!(keep, |a: i32| found((a ^ a >> 31).leading_zeros(), 32)),
        0x15 => op!(keep, |a: i64| found((a ^ a >> 63).leading_zeros(), 64)),
        0x16 => op!(keep, |a: i32| i32::from(a as i8)),
        0x17 => op!(keep, |a: i32| i32::from(a as i16)),
        0x18 => op!(keep, w, i, |a: u32| w.scalar(i.dst, 0) & !1u32.wrapping_shl(a)),
        0x19 => op!(keep, w, i, |a: u32| w.pair(i.dst, 0) & !1u64.wrapping_shl(a)),
        0x1a => op!(keep, w, i, |a: u32| w.scalar(i.dst, 0) | 1u32.wrapping_shl(a)),
        0x1b => op!(keep, w, i, |a: u32| w.pair(i.dst, 0) | 1u64.wrapping_shl(a)),
        0x1c => op!(keep, w, i, || w.pc),
        0x1d => |w, i, _| { w.pc = source(w, i, 0); NEXT },
        0x1e => op!(keep, w, i, |a: u64| std::mem::replace(&mut w.pc, a)),
        0x20..=0x27 => op!(save, w, i, |a: u64| bitwise(i.op - 0x20, a, w.exec())),
        0x30 => op!(test, |a: i32| a.wrapping_abs()),
        0x33 => op!(save, w, i, |a: u64| !a & w.exec()),
        0x34 => op!(save, w, i, |a: u64| !a | w.exec()),
        _ => return None,
    })
}

/// SOPC.
#[rustfmt::skip]
pub fn compare(op: u16) -> Option<Behaviour> {
    Some(match op {
        0x00..=0x0b => op!(only, w, i, |a: u32, b: u32| relation(i.op, a, b)),
        0x0c | 0x0d => op!(only, w, i, |a: u32, b: u32| a.wrapping_shr(b) & 1 == u32::from(i.op & 1)),
        0x0e | 0x0f => op!(only, w, i, |a: u64, b: u32| a.wrapping_shr(b) & 1 == u64::from(i.op & 1)),
        0x12 => op!(only, |a: u64, b: u64| a == b),
        0x13 => op!(only, |a: u64, b: u64| a != b),
        _ => return None,
    })
}

/// SOPK.
#[rustfmt::skip]
pub fn with_constant(op: u16) -> Option<Behaviour> {
    Some(match op {
        0x00 => op!(keep, w, i, || i.short()),
        0x01 => op!(keep, w, i, || if w.scc { i.short() as u32 } else { w.scalar(i.dst, 0) }),
        0x02..=0x07 => op!(only, w, i, || relation(i.op - 2, w.scalar(i.dst, 0), i.short() as u32)),
        0x08..=0x0d => op!(only, w, i, || relation(i.op - 2, w.scalar(i.dst, 0), i.bits(0, 16))),
        0x0e => op!(flag, w, i, || (w.scalar(i.dst, 0) as i32).overflowing_add(i.short())),
        0x0f => op!(keep, w, i, || (w.scalar(i.dst, 0) as i32).wrapping_mul(i.short())),
        0x11 => op!(keep, w, i, || hardware_register(i)?),
        _ => return None,
    })
}

fn hardware_register(inst: &Inst) -> Result<u32, Fault> {
    let value = match inst.bits(0, 6) {
        4 => 0, // which compute unit this is
        15 => SHARED_APERTURE | PRIVATE_APERTURE >> 16,
        _ => return Err(Fault::Unimplemented),
    };
    Ok(value >> inst.bits(6, 5) & u32::MAX >> (31 - inst.bits(11, 5)))
}

fn branch(taken: bool, wave: &mut Wave, inst: &Inst) {
    if taken {
        wave.pc = wave.pc.wrapping_add_signed(i64::from(inst.short()) * 4);
    }
}

/// SOPP.
pub fn control(op: u16) -> Option<Behaviour> {
    Some(match op {
        // s_nop, s_waitcnt, s_setprio, s_sendmsg (the host polls instead), s_icache_inv
        0x00 | 0x0c | 0x0f | 0x10 | 0x13 => |_, _, _| NEXT,
        0x01 => |_, _, _| Ok(Some(Stop::End)),
        0x02 => op!(branch, w, i, || true),
        0x04 => op!(branch, w, i, || !w.scc),
        0x05 => op!(branch, w, i, || w.scc),
        0x06 => op!(branch, w, i, || w.pair(VCC, 0) == 0),
        0x07 => op!(branch, w, i, || w.pair(VCC, 0) != 0),
        0x08 => op!(branch, w, i, || w.exec() == 0),
        0x09 => op!(branch, w, i, || w.exec() != 0),
        0x0a => |_, _, _| Ok(Some(Stop::Barrier)),
        0x0e => |_, _, _| {
            std::thread::sleep(Duration::from_micros(20));
            Ok(Some(Stop::Yield))
        },
        0x12 => |_, _, _| Err(Fault::Trap),
        _ => return None,
    })
}

/// SMEM.
pub fn memory(op: u16) -> Option<Behaviour> {
    Some(match op {
        0x00..=0x04 => |wave, inst, group| {
            let register = |first| u64::from(wave.scalar(inst.bits(first, 7) as u16, 0));
            let constant = i64::from((inst.words[1] << 11) as i32 >> 11) as u64;
            let offset = match (inst.bit(17), inst.bit(14)) {
                (true, false) => constant,
                (true, true) => constant.wrapping_add(register(57)),
                (false, true) => register(57),
                (false, false) => register(32),
            };
            let address = wave.pair(inst.bits(0, 6) as u16 * 2, 0).wrapping_add(offset) & !3;
            let bytes = &mut [0; 64][..4 << inst.op];
            group.port.read(address, bytes)?;
            for (register, word) in (inst.bits(6, 7) as u16..).zip(bytes.as_chunks().0) {
                wave.set_scalar(register, u32::from_le_bytes(*word));
            }
            NEXT
        },
        0x20..=0x23 => |_, _, _| NEXT, // cache control
        0x24 | 0x25 => |wave, inst, _| {
            wave.set_pair(inst.bits(6, 7) as u16, crate::now());
            NEXT
        },
        _ => return None,
    })
}
