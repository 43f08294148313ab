//! How far floating-point results may lie from the recorded ones.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};
use hrr_api::layout::word;

#[derive(Clone, Copy, PartialEq)]
enum Float {
    F16,
    Bf16,
    F32,
    F64,
}

const FLOATS: [(&str, Float); 4] =
    [("f16", Float::F16), ("bf16", Float::Bf16), ("f32", Float::F32), ("f64", Float::F64)];

#[derive(Clone, Copy)]
pub struct Tolerance {
    float: Float,
    absolute: f64,
    relative: f64,
}

impl Tolerance {
    /// The bytes of one element.
    pub(super) fn width(self) -> usize {
        match self.float {
            Float::F16 | Float::Bf16 => 2,
            Float::F32 => 4,
            Float::F64 => 8,
        }
    }

    /// An element's value, if it is finite. A trace does not know the type of its bytes, and a
    /// small integer reads as a subnormal number. So those are refused too, except in f16, where
    /// they are common.
    fn number(self, bytes: &[u8]) -> Option<f64> {
        let bits = word(bytes);
        let (number, least) = match self.float {
            Float::F16 => (f16::from_bits(bits as u16).to_f64(), 0.0),
            Float::Bf16 => (bf16::from_bits(bits as u16).to_f64(), f32::MIN_POSITIVE.into()),
            Float::F32 => (f32::from_bits(bits as u32).into(), f32::MIN_POSITIVE.into()),
            Float::F64 => (f64::from_bits(bits), f64::MIN_POSITIVE),
        };
        (number == 0.0 || number.is_finite() && number.abs() >= least).then_some(number)
    }

    /// How far apart two elements are, if that is allowed.
    pub(super) fn error(self, recorded: &[u8], replayed: &[u8]) -> Option<f64> {
        let (recorded, replayed) = (self.number(recorded)?, self.number(replayed)?);
        let error = (replayed - recorded).abs();
        (error.is_finite() && error <= self.absolute + self.relative * recorded.abs())
            .then_some(error)
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "give a type (f16, bf16, f32 or f64) and bounds that are not negative, such as f32:1e-5 or f16:abs=1e-4,rel=1e-2"
)]
pub struct BadTolerance;

impl FromStr for Tolerance {
    type Err = BadTolerance;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bound = |text: &str| text.parse().ok().filter(|it| (0.0..f64::INFINITY).contains(it));
        let (name, bounds) = text.split_once(':').ok_or(BadTolerance)?;
        let &(_, float) = FLOATS.iter().find(|(known, _)| *known == name).ok_or(BadTolerance)?;
        let (mut absolute, mut relative) = (bound(bounds), bound(bounds));
        for part in bounds.split(',').filter(|_| bound(bounds).is_none()) {
            let (own, number) = match part.split_once('=') {
                Some(("abs", number)) if absolute.is_none() => (&mut absolute, number),
                Some(("rel", number)) if relative.is_none() => (&mut relative, number),
                _ => return Err(BadTolerance),
            };
            *own = Some(bound(number).ok_or(BadTolerance)?);
        }
        Ok(Self { float, absolute: absolute.unwrap_or(0.0), relative: relative.unwrap_or(0.0) })
    }
}

impl fmt::Display for Tolerance {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = FLOATS.iter().find(|(_, float)| *float == self.float).map_or("", |it| it.0);
        write!(f, "{name}:abs={:e},rel={:e}", self.absolute, self.relative)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(tolerance: &str, recorded: u64, replayed: u64) -> bool {
        let tolerance: Tolerance = tolerance.parse().unwrap();
        let [a, b] = [recorded, replayed].map(u64::to_le_bytes);
        tolerance.error(&a[..tolerance.width()], &b[..tolerance.width()]).is_some()
    }

    #[test]
    fn each_type_has_its_own_step_from_one() {
        let steps = [
            ("f16", 0x3c00, 10),
            ("bf16", 0x3f80, 7),
            ("f32", 0x3f80 << 16, 23),
            ("f64", 0x3ff << 52, 52),
        ];
        for (name, one, bits) in steps {
            for part in ["abs", "rel"] {
                let tolerance = format!("{name}:{part}={}", 0.5f64.powi(bits));
                assert!(allows(&tolerance, one, one + 1), "{tolerance}");
                assert!(!allows(&tolerance, one, one + 2), "{tolerance}");
            }
        }
    }

    #[test]
    fn only_the_relative_part_grows_with_the_recorded_value() {
        let [large, larger] = [1000f64, 1001.0].map(f64::to_bits);
        assert!(allows("f64:rel=1e-2", large, larger));
        assert!(!allows("f64:abs=1e-2", large, larger));
    }

    #[test]
    fn integers_infinities_and_nans_are_never_close() {
        for (recorded, replayed) in
            [(7, 8), (0, 1), (0x7f80_0000, 0x7f7f_ffff), (0x7fc0_0000, 0x7fc0_0001)]
        {
            assert!(!allows("f32:1e30", recorded, replayed));
        }
    }
}
