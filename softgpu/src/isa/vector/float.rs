//! Single and double precision, rounded to nearest with denormals kept: the mode that HIP sets.
//!
//! Where hardware approximates (reciprocals, roots, `exp`, `log`, `sin`, `cos`), the host's result
//! stands in. Division is done whole by the last instruction of the compiler's sequence, so the
//! scaling steps before it need not scale.

use std::array::from_fn;
use std::f64::consts::TAU;
use std::num::FpCategory;

use super::{selectors, word};
use crate::isa::lanes::{Lane, Outcome, each};
use crate::isa::{Behaviour, Group, Inst, NEXT, Step, Wave};

/// Whether a value's class is among the ten that `classes` has a bit for.
fn in_class(classes: u32, category: FpCategory, negative: bool, quiet: bool) -> bool {
    let from_zero = match category {
        FpCategory::Nan => return classes >> u32::from(quiet) & 1 == 1,
        FpCategory::Zero => 0,
        FpCategory::Subnormal => 1,
        FpCategory::Normal => 2,
        FpCategory::Infinite => 3,
    };
    classes >> if negative { 5 - from_zero } else { 6 + from_zero } & 1 == 1
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// `value` × 2^`exponent`, rounded once: the step that can underflow comes last.
fn scale(mut value: f64, exponent: i32) -> f64 {
    let exponent = exponent.clamp(-2200, 2200);
    value *= power_of_two(exponent % 900);
    for _ in 0..(exponent / 900).abs() {
        value *= power_of_two(900 * exponent.signum());
    }
    value
}

/// The power of two that brings `value` into [0.5, 1).
fn exponent(value: f64) -> i32 {
    match value.classify() {
        FpCategory::Normal => (value.to_bits() >> 52 & 0x7ff) as i32 - 1022,
        FpCategory::Subnormal => exponent(value * power_of_two(64)) - 64,
        _ => 0,
    }
}

fn mantissa(value: f64) -> f64 {
    scale(value, -exponent(value))
}

/// Unlike the host's, the hardware's minimum and maximum order the two zeros.
fn least(a: f64, b: f64) -> f64 {
    if a == b { f64::from_bits(a.to_bits() | b.to_bits()) } else { a.min(b) }
}

fn greatest(a: f64, b: f64) -> f64 {
    -least(-a, -b)
}

fn min(a: f32, b: f32) -> f32 {
    least(a.into(), b.into()) as f32
}

fn max(a: f32, b: f32) -> f32 {
    greatest(a.into(), b.into()) as f32
}

fn median(a: f32, b: f32, c: f32) -> f32 {
    if a.is_nan() || b.is_nan() || c.is_nan() {
        return min(min(a, b), c);
    }
    max(min(a, b), min(max(a, b), c))
}

/// A fraction that rounded up to 1 becomes the largest value below it.
fn below_one<T: PartialOrd>(fraction: T, limit: T) -> T {
    if fraction > limit { limit } else { fraction }
}

#[rustfmt::skip]
pub fn behaviour(op: u16) -> Option<Behaviour> {
    Some(match op {
        0x010 => each!(|a: f32, b: u32| in_class(b, a.classify(), a.is_sign_negative(), a.to_bits() >> 22 & 1 == 1)),
        0x012 => each!(|a: f64, b: u32| in_class(b, a.classify(), a.is_sign_negative(), a.to_bits() >> 51 & 1 == 1)),
        0x101 => each!(|a: f32, b: f32| a + b),
        0x102 => each!(|a: f32, b: f32| a - b),
        0x103 => each!(|a: f32, b: f32| b - a),
        0x104 | 0x1cc | 0x1e3 => each!(|a: f64, b: f64, c: f64| a.mul_add(b, c)),
        0x105 => each!(|a: f32, b: f32| a * b),
        0x10a => each!(|a: f32, b: f32| min(a, b)),
        0x10b => each!(|a: f32, b: f32| max(a, b)),
        0x116..=0x118 | 0x1c1 => each!(|a: f32, b: f32, c: f32| a * b + c),
        0x13b | 0x1cb | 0x1e2 => each!(|a: f32, b: f32, c: f32| a.mul_add(b, c)),
        0x143 => each!(|a: f64| a as i32),
        0x144 => each!(|a: i32| f64::from(a)),
        0x145 => each!(|a: i32| a as f32),
        0x146 => each!(|a: u32| a as f32),
        0x147 => each!(|a: f32| a as u32),
        0x148 => each!(|a: f32| a as i32),
        0x14c => each!(|a: f32| (a + 0.5).floor() as i32),
        0x14d => each!(|a: f32| a.floor() as i32),
        0x14f => each!(|a: f64| a as f32),
        0x150 => each!(|a: f32| f64::from(a)),
        0x151..=0x154 => each!(i, _lane, |a: u32| f32::from((a >> ((i.op - 0x151) * 8)) as u8)),
        0x155 => each!(|a: f64| a as u32),
        0x156 => each!(|a: u32| f64::from(a)),
        0x157 => each!(|a: f64| a.trunc()),
        0x158 => each!(|a: f64| a.ceil()),
        0x159 => each!(|a: f64| a.round_ties_even()),
        0x15a => each!(|a: f64| a.floor()),
        0x15b => each!(|a: f32| below_one(a - a.floor(), 1f32.next_down())),
        0x15c => each!(|a: f32| a.trunc()),
        0x15d => each!(|a: f32| a.ceil()),
        0x15e => each!(|a: f32| a.round_ties_even()),
        0x15f => each!(|a: f32| a.floor()),
        0x160 => each!(|a: f32| a.exp2()),
        0x161 => each!(|a: f32| a.log2()),
        0x162 | 0x163 => each!(|a: f32| a.recip()),
        0x164 => each!(|a: f32| f64::from(a).sqrt().recip() as f32),
        0x165 => each!(|a: f64| a.recip()),
        0x166 => each!(|a: f64| a.sqrt().recip()),
        0x167 => each!(|a: f32| a.sqrt()),
        0x168 => each!(|a: f64| a.sqrt()),
        0x169 => each!(|a: f32| (f64::from(a) * TAU).sin() as f32),
        0x16a => each!(|a: f32| (f64::from(a) * TAU).cos() as f32),
        0x170 => each!(|a: f64| exponent(a)),
        0x171 => each!(|a: f64| mantissa(a)),
        0x172 => each!(|a: f64| below_one(a - a.floor(), 1f64.next_down())),
        0x173 => each!(|a: f32| exponent(a.into())),
        0x174 => each!(|a: f32| mantissa(a.into()) as f32),
        0x1d0 => each!(|a: f32, b: f32, c: f32| min(min(a, b), c)),
        0x1d3 => each!(|a: f32, b: f32, c: f32| max(max(a, b), c)),
        0x1d6 => each!(|a: f32, b: f32, c: f32| median(a, b, c)),
        0x1de => each!(|_estimate: f32, divisor: f32, dividend: f32| dividend / divisor),
        0x1df => each!(|_estimate: f64, divisor: f64, dividend: f64| dividend / divisor),
        0x1e0 => each!(|a: f32| (a, false)),
        0x1e1 => each!(|a: f64| (a, false)),
        0x280 => each!(|a: f64, b: f64| a + b),
        0x281 => each!(|a: f64, b: f64| a * b),
        0x282 => each!(|a: f64, b: f64| least(a, b)),
        0x283 => each!(|a: f64, b: f64| greatest(a, b)),
        0x284 => each!(|a: f64, b: i32| scale(a, b)),
        0x288 => each!(|a: f32, b: i32| scale(a.into(), b) as f32),
        0x3b0..=0x3b2 => packed,
        _ => return None,
    })
}

/// Two single-precision operations on a pair of registers.
fn packed(wave: &mut Wave, inst: &Inst, _: &mut Group) -> Step {
    // The bits that mean "absolute value" elsewhere negate the high half here.
    let [low, high] = selectors(inst);
    let results = [(low, inst.neg), (high, inst.abs)].map(|(selectors, negated)| {
        let [a, b, c] = from_fn(|source| {
            let sign = u32::from(negated >> source & 1) << 31;
            word(wave, inst, source, selectors).map(|bits| f32::from_bits(bits ^ sign))
        });
        from_fn(|lane| {
            let value = match inst.op {
                0x3b0 => a[lane].mul_add(b[lane], c[lane]),
                0x3b1 => a[lane] * b[lane],
                _ => a[lane] + b[lane],
            };
            if inst.clamp { median(value, 0.0, 1.0) } else { value }.to_bits()
        })
    });
    wave.merge(inst.dst, &results[0], wave.exec());
    wave.merge(inst.dst + 1, &results[1], wave.exec());
    NEXT
}
