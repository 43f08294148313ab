//! Integer and bit operations.

use std::array::from_fn;

use super::selectors;
use crate::isa::lanes::{Lane, Outcome, each, plain};
use crate::isa::scalar::found;
use crate::isa::{Behaviour, Group, Inst, NEXT, Step, Wave};

fn u24(value: u32) -> u64 {
    u64::from(value & 0xff_ffff)
}

fn i24(value: i32) -> i64 {
    i64::from(value << 8 >> 8)
}

fn add(a: u32, b: u32, carry: bool) -> (u32, bool) {
    let sum = u64::from(a) + u64::from(b) + u64::from(carry);
    (sum as u32, sum >> 32 != 0)
}

fn subtract(a: u32, b: u32, borrow: bool) -> (u32, bool) {
    let (difference, carry) = add(a, !b, !borrow);
    (difference, !carry)
}

fn low_bits(count: u32) -> u32 {
    1u32.wrapping_shl(count) - 1
}

fn join(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn median<T: Ord + Copy>(a: T, b: T, c: T) -> T {
    a.min(b).max(a.max(b).min(c))
}

fn signed_field(value: i32, offset: u32, width: u32) -> i32 {
    match width % 32 {
        0 => 0,
        width => value.wrapping_shr(offset) << (32 - width) >> (32 - width),
    }
}

/// `v_perm_b32`: each selector byte picks a byte, a spread sign bit, zeros or ones.
fn permute(bytes: u64, selectors: u32) -> u32 {
    u32::from_le_bytes(selectors.to_le_bytes().map(|selector| match selector {
        0..8 => (bytes >> (selector * 8)) as u8,
        8..12 => (bytes >> ((selector - 8) * 16 + 15) & 1) as u8 * 0xff,
        12 => 0,
        _ => 0xff,
    }))
}

/// With the clamp bit an addition saturates. Operations that are not listed lack that form.
#[rustfmt::skip]
fn saturating(op: u16) -> Option<Behaviour> {
    Some(match op {
        0x126 => each!(|a: u16, b: u16| a.saturating_add(b)),
        0x127 => each!(|a: u16, b: u16| a.saturating_sub(b)),
        0x134 => each!(|a: u32, b: u32| a.saturating_add(b)),
        0x135 => each!(|a: u32, b: u32| a.saturating_sub(b)),
        0x29c => each!(|a: i32, b: i32| a.saturating_add(b)),
        0x29d => each!(|a: i32, b: i32| a.saturating_sub(b)),
        0x29e => each!(|a: i16, b: i16| a.saturating_add(b)),
        0x29f => each!(|a: i16, b: i16| a.saturating_sub(b)),
        _ => return None,
    })
}

#[rustfmt::skip]
pub fn behaviour(inst: &Inst) -> Option<Behaviour> {
    if inst.clamp {
        return saturating(inst.op);
    }
    Some(match inst.op {
        0x106 => each!(|a: i32, b: i32| (i24(a) * i24(b)) as i32),
        0x107 => each!(|a: i32, b: i32| ((i24(a) * i24(b)) >> 32) as i32),
        0x108 => each!(|a: u32, b: u32| (u24(a) * u24(b)) as u32),
        0x109 => each!(|a: u32, b: u32| ((u24(a) * u24(b)) >> 32) as u32),
        0x10c => each!(|a: i32, b: i32| a.min(b)),
        0x10d => each!(|a: i32, b: i32| a.max(b)),
        0x10e => each!(|a: u32, b: u32| a.min(b)),
        0x10f => each!(|a: u32, b: u32| a.max(b)),
        0x110 => each!(|a: u32, b: u32| b.wrapping_shr(a)),
        0x111 => each!(|a: u32, b: i32| b.wrapping_shr(a)),
        0x112 => each!(|a: u32, b: u32| b.wrapping_shl(a)),
        0x113 => each!(|a: u32, b: u32| a & b),
        0x114 => each!(|a: u32, b: u32| a | b),
        0x115 => each!(|a: u32, b: u32| a ^ b),
        0x119 => each!(|a: u32, b: u32| a.overflowing_add(b)),
        0x11a => each!(|a: u32, b: u32| a.overflowing_sub(b)),
        0x11b => each!(|a: u32, b: u32| b.overflowing_sub(a)),
        0x11c => each!(|a: u32, b: u32, c: bool| add(a, b, c)),
        0x11d => each!(|a: u32, b: u32, c: bool| subtract(a, b, c)),
        0x11e => each!(|a: u32, b: u32, c: bool| subtract(b, a, c)),
        0x126 | 0x29e => each!(|a: u16, b: u16| a.wrapping_add(b)),
        0x127 | 0x29f => each!(|a: u16, b: u16| a.wrapping_sub(b)),
        0x128 => each!(|a: u16, b: u16| b.wrapping_sub(a)),
        0x129 => each!(|a: u16, b: u16| a.wrapping_mul(b)),
        0x12a => each!(|a: u16, b: u16| b.wrapping_shl(a.into())),
        0x12b => each!(|a: u16, b: u16| b.wrapping_shr(a.into())),
        0x12c => each!(|a: u16, b: i16| b.wrapping_shr(a.into())),
        0x12f => each!(|a: u16, b: u16| a.max(b)),
        0x130 => each!(|a: i16, b: i16| a.max(b)),
        0x131 => each!(|a: u16, b: u16| a.min(b)),
        0x132 => each!(|a: i16, b: i16| a.min(b)),
        0x134 | 0x29c => each!(|a: u32, b: u32| a.wrapping_add(b)),
        0x135 | 0x29d => each!(|a: u32, b: u32| a.wrapping_sub(b)),
        0x136 => each!(|a: u32, b: u32| b.wrapping_sub(a)),
        0x13d => each!(|a: u32, b: u32| !(a ^ b)),
        0x16b => each!(|a: u32| !a),
        0x16c => each!(|a: u32| a.reverse_bits()),
        0x16d => each!(|a: u32| found(a.leading_zeros(), 32)),
        0x16e => each!(|a: u32| found(a.trailing_zeros(), 32)),
        0x16f => each!(|a: i32| found((a ^ a >> 31).leading_zeros(), 32)),
        0x1c2 => each!(|a: i32, b: i32, c: i32| ((i24(a) * i24(b)) as i32).wrapping_add(c)),
        0x1c3 => each!(|a: u32, b: u32, c: u32| ((u24(a) * u24(b)) as u32).wrapping_add(c)),
        0x1c8 => each!(|a: u32, b: u32, c: u32| a.wrapping_shr(b) & low_bits(c)),
        0x1c9 => each!(|a: i32, b: u32, c: u32| signed_field(a, b, c)),
        0x1ca => each!(|a: u32, b: u32, c: u32| a & b | !a & c),
        0x1ce => each!(|a: u32, b: u32, c: u32| (join(a, b) >> (c % 32)) as u32),
        0x1cf => each!(|a: u32, b: u32, c: u32| (join(a, b) >> (c % 4 * 8)) as u32),
        0x1d1 => each!(|a: i32, b: i32, c: i32| a.min(b).min(c)),
        0x1d2 => each!(|a: u32, b: u32, c: u32| a.min(b).min(c)),
        0x1d4 => each!(|a: i32, b: i32, c: i32| a.max(b).max(c)),
        0x1d5 => each!(|a: u32, b: u32, c: u32| a.max(b).max(c)),
        0x1d7 => each!(|a: i32, b: i32, c: i32| median(a, b, c)),
        0x1d8 => each!(|a: u32, b: u32, c: u32| median(a, b, c)),
        0x1dc => each!(|a: u32, b: u32, c: u32| a.abs_diff(b).wrapping_add(c)),
        0x1e8 => each!(|a: u32, b: u32, c: u64| (u64::from(a) * u64::from(b)).overflowing_add(c)),
        0x1e9 => each!(|a: i32, b: i32, c: i64| (i64::from(a) * i64::from(b)).overflowing_add(c)),
        0x1eb | 0x1ec | 0x204 | 0x205 => each!(|a: u16, b: u16, c: u16| a.wrapping_mul(b).wrapping_add(c)),
        0x1ed => each!(|a: u32, b: u32, c: u32| permute(join(a, b), c)),
        0x1f1 => each!(|a: u16, b: u16, c: u32| (u32::from(a) * u32::from(b)).wrapping_add(c)),
        0x1f2 => each!(|a: i16, b: i16, c: i32| (i32::from(a) * i32::from(b)).wrapping_add(c)),
        0x1f3 => each!(|a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c)),
        0x1f5 => each!(|a: i16, b: i16, c: i16| a.min(b).min(c)),
        0x1f6 => each!(|a: u16, b: u16, c: u16| a.min(b).min(c)),
        0x1f8 => each!(|a: i16, b: i16, c: i16| a.max(b).max(c)),
        0x1f9 => each!(|a: u16, b: u16, c: u16| a.max(b).max(c)),
        0x1fb => each!(|a: i16, b: i16, c: i16| median(a, b, c)),
        0x1fc => each!(|a: u16, b: u16, c: u16| median(a, b, c)),
        0x1fd => each!(|a: u32, b: u32, c: u32| a.wrapping_shl(b).wrapping_add(c)),
        0x1fe => each!(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_shl(c)),
        0x1ff => each!(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c)),
        0x200 => each!(|a: u32, b: u32, c: u32| a.wrapping_shl(b) | c),
        0x201 => each!(|a: u32, b: u32, c: u32| a & b | c),
        0x202 => each!(|a: u32, b: u32, c: u32| a | b | c),
        0x285 => each!(|a: u32, b: u32| a.wrapping_mul(b)),
        0x286 => each!(|a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32),
        0x287 => each!(|a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32),
        0x28b => each!(|a: u32, b: u32| a.count_ones().wrapping_add(b)),
        0x28c => each!(i, lane, |a: u32, b: u32| (join(0, a) & !(u64::MAX << lane)).count_ones().wrapping_add(b)),
        0x28d => each!(i, lane, |a: u32, b: u32| (join(a, 0) & !(u64::MAX << lane)).count_ones().wrapping_add(b)),
        0x28f => each!(|a: u32, b: u64| b.wrapping_shl(a)),
        0x290 => each!(|a: u32, b: u64| b.wrapping_shr(a)),
        0x291 => each!(|a: u32, b: i64| b.wrapping_shr(a)),
        0x293 => each!(|a: u32, b: u32| low_bits(a).wrapping_shl(b)),
        0x297 => each!(|a: u32, b: u32| b.min(0xffff) << 16 | a.min(0xffff)),
        0x380..=0x38d => packed,
        _ => return None,
    })
}

/// Two 16-bit operations in one register.
fn packed(wave: &mut Wave, inst: &Inst, _: &mut Group) -> Step {
    let sources = [0, 1, 2].map(|source| plain(wave, inst, source));
    let half = |lane: usize, selectors: u8| {
        let [a, b, c] = from_fn(|n| (sources[n][lane] >> ((selectors >> n & 1) * 16)) as u16);
        u32::from(match inst.op - 0x380 {
            0 | 9 => a.wrapping_mul(b).wrapping_add(c),
            1 => a.wrapping_mul(b),
            2 | 10 => a.wrapping_add(b),
            3 | 11 => a.wrapping_sub(b),
            4 => b.wrapping_shl(a.into()),
            5 => b.wrapping_shr(a.into()),
            6 => (b as i16).wrapping_shr(a.into()) as u16,
            7 => (a as i16).max(b as i16) as u16,
            8 => (a as i16).min(b as i16) as u16,
            12 => a.max(b),
            _ => a.min(b),
        })
    };
    let [low, high] = selectors(inst);
    wave.merge(inst.dst, &from_fn(|lane| half(lane, high) << 16 | half(lane, low)), wave.exec());
    NEXT
}
