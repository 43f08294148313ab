//! The floats of 8, 6 and 4 bits.

use crate::base::architecture::TARGET;
use crate::decode::Number;

#[derive(Clone, Copy)]
pub struct SmallFloat {
    /// The bits of the exponent and the fraction, which are all but the sign.
    width: u32,
    fraction: u32,
    bias: u32,
    /// The bits of the largest finite value.
    largest: u32,
    specials: Specials,
}

#[derive(Clone, Copy, PartialEq)]
enum Specials {
    None,
    /// The only one is NaN, which has the bits of negative zero.
    NegativeZero,
    /// What is beyond the largest value is NaN.
    Nan,
    /// Infinity follows the largest value, and the rest is NaN.
    Infinity,
}

impl SmallFloat {
    /// `None` for any other type.
    pub fn of(number: Number) -> Option<Self> {
        Self::in_standard(number, TARGET.architecture.has_ocp_float8)
    }

    fn in_standard(number: Number, is_ocp: bool) -> Option<Self> {
        let (fraction, bias, largest, specials) = match number {
            Number::Fp8 if is_ocp => (3, 7, 0x7e, Specials::Nan),
            Number::Bf8 if is_ocp => (2, 15, 0x7b, Specials::Infinity),
            Number::Fp8 => (3, 8, 0x7f, Specials::NegativeZero),
            Number::Bf8 => (2, 16, 0x7f, Specials::NegativeZero),
            Number::Fp6 => (3, 1, 0x1f, Specials::None),
            Number::Bf6 => (2, 3, 0x1f, Specials::None),
            Number::Fp4 => (1, 1, 7, Specials::None),
            _ => return None,
        };
        Some(Self { width: number.bits() as u32 - 1, fraction, bias, largest, specials })
    }

    /// The value of the low bits.
    #[inline(always)]
    pub fn value(self, bits: u32) -> f32 {
        let (size, sign) = (bits & ((1 << self.width) - 1), bits >> self.width << 31);
        let normal = f32::from_bits((size << (23 - self.fraction)) + ((127 - self.bias) << 23));
        let step = f32::from_bits((128 - self.bias - self.fraction) << 23);
        let finite = if size >> self.fraction == 0 { size as i32 as f32 * step } else { normal };
        let is_infinite = (self.specials == Specials::Infinity) & (size == self.largest + 1);
        let beyond = if is_infinite { f32::INFINITY } else { f32::NAN };
        let value = if size > self.largest { beyond } else { finite };
        let is_nan = (self.specials == Specials::NegativeZero) & (size == 0) & (sign != 0);
        if is_nan { f32::NAN } else { f32::from_bits(value.to_bits() | sign) }
    }

    /// Rounds to nearest. A finite value beyond the largest becomes the largest if `saturates`, or
    /// if the format has nothing else for it.
    pub fn bits(self, value: f64, saturates: bool) -> u32 {
        let (bias, fraction) = (self.bias as i32, self.fraction as i32);
        let biased = ((value.to_bits() >> 52 & 0x7ff) as i32 - 1023 + bias).clamp(1, 64);
        let steps = (value.abs() * 2f64.powi(bias + fraction - biased)).round_ties_even();
        let size = ((biased as u32 - 1) << fraction).saturating_add(steps as u32);
        let sign = u32::from(value.is_sign_negative()) << self.width;
        let fits = size <= self.largest && !value.is_nan();
        match self.specials {
            Specials::NegativeZero if fits && size == 0 => 0,
            _ if fits => sign | size,
            Specials::None => sign | self.largest,
            _ if saturates && value.is_finite() => sign | self.largest,
            Specials::NegativeZero => 0x80,
            Specials::Infinity if !value.is_nan() => sign | (self.largest + 1),
            _ => sign | 0x7f,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_format_has_its_published_range_and_every_value_converts_back() {
        for (number, is_ocp, smallest, largest) in [
            (Number::Fp8, true, -9, 448.0),
            (Number::Bf8, true, -16, 57344.0),
            (Number::Fp8, false, -10, 240.0),
            (Number::Bf8, false, -17, 57344.0),
            (Number::Fp6, true, -3, 7.5),
            (Number::Bf6, true, -4, 28.0),
            (Number::Fp4, true, -1, 6.0),
        ] {
            let format = SmallFloat::in_standard(number, is_ocp).unwrap();
            assert_eq!(format.value(1), 2f32.powi(smallest));
            assert_eq!(format.value(format.bits(1e30, true)), largest);
            assert_eq!(format.value(format.bits(1e30, false)).is_finite(), number.bits() < 8);
            for bits in (0..1 << number.bits()).filter(|bits| !format.value(*bits).is_nan()) {
                assert_eq!(format.bits(format.value(bits).into(), false), bits, "{number:?}");
            }
        }
    }
}
