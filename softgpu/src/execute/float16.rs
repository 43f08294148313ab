//! Conversions of the two 16-bit float formats. Unlike those of the `half` crate they have no
//! branches and no calls, so that a loop over lanes becomes vector instructions.

/// The difference between the exponents' biases, in the place of a single's exponent.
const REBIAS: u32 = (127 - 15) << 23;
const INFINITY: u32 = 0x7f80_0000;
const QUIET: u32 = 1 << 22;

/// The value of a half's bits.
#[inline(always)]
pub fn half_value(bits: u32) -> f32 {
    let size = bits & 0x7fff;
    let denormal = (size as i32 as f32 / (1 << 24) as f32).to_bits();
    let special = size << 13 | INFINITY | if size > 0x7c00 { QUIET } else { 0 };
    let large = if size < 0x7c00 { (size << 13) + REBIAS } else { special };
    f32::from_bits((bits & 0x8000) << 16 | if size < 0x400 { denormal } else { large })
}

/// The bits of the nearest half.
#[inline(always)]
pub fn half_bits(value: f32) -> u32 {
    let size = value.abs().to_bits();
    // Next to 0.5, singles are as far apart as denormal halves, so the addition does the rounding.
    let denormal = (value.abs() + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let normal =
        (size.wrapping_sub(REBIAS).wrapping_add(0xfff + (size >> 13 & 1)) >> 13).min(0x7c00);
    let large = if size > INFINITY { 0x7e00 | size >> 13 & 0x3ff } else { normal };
    value.to_bits() >> 16 & 0x8000 | if size < REBIAS + (1 << 23) { denormal } else { large }
}

#[inline(always)]
pub fn bfloat_value(bits: u32) -> f32 {
    f32::from_bits(bits << 16)
}

/// The bits of the nearest bfloat16.
#[inline(always)]
pub fn bfloat_bits(value: f32) -> u32 {
    let bits = value.to_bits();
    (if value.is_nan() { bits | QUIET } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) }) >> 16
}

/// Rounds to odd, so that rounding the result to 16 bits is no worse than rounding once.
#[inline(always)]
pub fn narrowed(value: f64) -> f32 {
    let near = value as f32;
    let is_inexact = (f64::from(near) != value) & near.is_finite();
    let inner = near.to_bits() - u32::from(is_inexact & (f64::from(near).abs() > value.abs()));
    f32::from_bits(inner | u32::from(is_inexact))
}

#[cfg(test)]
mod tests {
    use half::{bf16, f16};

    use super::*;

    #[test]
    fn conversions_agree_with_the_half_crate() {
        for bits in 0..=u16::MAX {
            assert_eq!(half_value(bits.into()).to_bits(), f16::from_bits(bits).to_f32().to_bits());
            // Each tie between two values of either format, and its neighbours.
            let ties = (0..16).flat_map(|nth| [0, 1, 0xfff].map(|near| nth << 12 | near));
            for value in ties.map(|low| f32::from_bits(u32::from(bits) << 16 | low)) {
                assert_eq!(half_bits(value), f16::from_f32(value).to_bits().into(), "{value:e}");
                assert_eq!(bfloat_bits(value), bf16::from_f32(value).to_bits().into(), "{value:e}");
            }
        }
    }
}
