//! How far floating-point results may lie from the recorded ones.

use std::fmt;
use std::str::FromStr;

use hrr_analysis::{TypeSource, Typed};
use hrr_api::Element;

/// The types that a tolerance may name.
const FLOATS: [Element; 4] = [Element::F16, Element::Bf16, Element::F32, Element::F64];

#[derive(Clone, Copy, PartialEq)]
pub enum Tolerance {
    /// Each readback's bounds follow from how much it changes between replays.
    Auto,
    Given {
        /// For the readbacks whose type neither a framework nor the program has stated.
        element: Option<Element>,
        bounds: Bounds,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub struct Bounds {
    pub(super) absolute: f64,
    pub(super) relative: f64,
}

/// What a tolerance allows one readback.
#[derive(Clone, Copy)]
pub struct Limit {
    pub typed: Typed,
    pub bounds: Bounds,
}

impl Limit {
    /// An element's value, if it is finite. A small integer reads as a subnormal number, so where
    /// the type may be wrong those are refused too, except in f16, where they are common.
    pub fn number(self, bytes: &[u8]) -> Option<f64> {
        let least = match (self.typed.source, self.typed.element) {
            (TypeSource::Framework | TypeSource::Declared, _) | (_, Element::F16) => 0.0,
            (_, Element::F64) => f64::MIN_POSITIVE,
            _ => f32::MIN_POSITIVE.into(),
        };
        let number = self.typed.element.number(bytes);
        (number == 0.0 || number.is_finite() && number.abs() >= least).then_some(number)
    }

    /// How far apart two elements are, if that is allowed.
    pub fn error(self, recorded: &[u8], replayed: &[u8]) -> Option<f64> {
        let (recorded, replayed) = (self.number(recorded)?, self.number(replayed)?);
        let error = (replayed - recorded).abs();
        let most = self.bounds.absolute + self.bounds.relative * recorded.abs();
        (error.is_finite() && error <= most).then_some(error)
    }

    /// Whether each element is equal or close enough.
    pub fn allows(self, recorded: &[u8], replayed: &[u8]) -> bool {
        let width = self.typed.element.width();
        let mut pairs = recorded.chunks(width).zip(replayed.chunks(width));
        pairs.all(|(a, b)| a == b || self.error(a, b).is_some())
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "give auto, or bounds that are not negative, after a type (f16, bf16, f32 or f64) if you like, such as f32:1e-5 or abs=1e-4,rel=1e-2"
)]
pub struct BadTolerance;

impl FromStr for Tolerance {
    type Err = BadTolerance;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("auto") {
            return Ok(Self::Auto);
        }
        let float = |name| Element::named(name).filter(|it| FLOATS.contains(it));
        let (element, bounds) = match text.split_once(':') {
            Some((name, bounds)) => (Some(float(name).ok_or(BadTolerance)?), bounds),
            None => (None, text),
        };
        let bound = |text: &str| text.parse().ok().filter(|it| (0.0..f64::INFINITY).contains(it));
        let (mut absolute, mut relative) = (bound(bounds), bound(bounds));
        for part in bounds.split(',').filter(|_| bound(bounds).is_none()) {
            let (own, number) = match part.split_once('=') {
                Some(("abs", number)) if absolute.is_none() => (&mut absolute, number),
                Some(("rel", number)) if relative.is_none() => (&mut relative, number),
                _ => return Err(BadTolerance),
            };
            *own = Some(bound(number).ok_or(BadTolerance)?);
        }
        let [absolute, relative] = [absolute, relative].map(Option::unwrap_or_default);
        Ok(Self::Given { element, bounds: Bounds { absolute, relative } })
    }
}

impl fmt::Display for Tolerance {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self::Given { element, bounds } = self else { return f.write_str("auto") };
        element.iter().try_for_each(|element| write!(f, "{element}:"))?;
        write!(f, "abs={:e},rel={:e}", bounds.absolute, bounds.relative)
    }
}
