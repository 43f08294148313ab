//! The types of a buffer's elements, and what their bytes mean as numbers.

use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use super::layout::word;

/// Traces store these numbers, so they cannot change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Element {
    U8 = 1,
    I8,
    U16,
    I16,
    U32,
    I32,
    U64,
    I64,
    F16,
    Bf16,
    F32,
    F64,
    Bool,
    F8e4m3,
    F8e5m2,
    /// These two have no infinity and no negative zero, whose bits mean NaN.
    F8e4m3fnuz,
    F8e5m2fnuz,
}

/// Each type's number and name.
pub(crate) const ELEMENT_NAMES: [(u64, &str); Element::ALL.len()] = {
    let (mut names, mut at) = ([(0, ""); Element::ALL.len()], 0);
    while at < names.len() {
        names[at] = (Element::ALL[at] as u64, Element::ALL[at].name());
        at += 1;
    }
    names
};

impl Element {
    pub const ALL: [Self; 17] = {
        use Element::*;
        [
            U8, I8, U16, I16, U32, I32, U64, I64, F16, Bf16, F32, F64, Bool, F8e4m3, F8e5m2,
            F8e4m3fnuz, F8e5m2fnuz,
        ]
    };

    pub const fn name(self) -> &'static str {
        const NAMES: [&str; Element::ALL.len()] = [
            "u8",
            "i8",
            "u16",
            "i16",
            "u32",
            "i32",
            "u64",
            "i64",
            "f16",
            "bf16",
            "f32",
            "f64",
            "bool",
            "f8e4m3",
            "f8e5m2",
            "f8e4m3fnuz",
            "f8e5m2fnuz",
        ];
        NAMES[self as usize - 1]
    }

    /// The type of this name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name))
    }

    pub fn numbered(number: u64) -> Option<Self> {
        Self::ALL.into_iter().find(|it| *it as u64 == number)
    }

    /// The bytes of one element.
    pub fn width(self) -> usize {
        use Element::*;
        match self {
            U8 | I8 | Bool | F8e4m3 | F8e5m2 | F8e4m3fnuz | F8e5m2fnuz => 1,
            U16 | I16 | F16 | Bf16 => 2,
            U32 | I32 | F32 => 4,
            U64 | I64 | F64 => 8,
        }
    }

    /// How many bits a floating-point type has after its binary point. `None` for other types.
    pub fn fraction_bits(self) -> Option<i32> {
        use Element::*;
        match self {
            F8e5m2 | F8e5m2fnuz => Some(2),
            F8e4m3 | F8e4m3fnuz => Some(3),
            Bf16 => Some(7),
            F16 => Some(10),
            F32 => Some(23),
            F64 => Some(52),
            U8 | I8 | U16 | I16 | U32 | I32 | U64 | I64 | Bool => None,
        }
    }

    pub fn is_float(self) -> bool {
        self.fraction_bits().is_some()
    }

    /// The value of one element. An integer of over 53 bits is rounded.
    #[inline]
    pub fn number(self, bytes: &[u8]) -> f64 {
        use Element::*;
        let bits = word(bytes);
        match self {
            U8 | U16 | U32 | U64 | Bool => bits as f64,
            I8 | I16 | I32 | I64 => self.signed(bits) as f64,
            F16 => f16::from_bits(bits as u16).to_f64(),
            Bf16 => bf16::from_bits(bits as u16).to_f64(),
            F32 => f32::from_bits(bits as u32).into(),
            F64 => f64::from_bits(bits),
            F8e5m2 => f16::from_bits((bits as u16) << 8).to_f64(),
            F8e4m3 if bits & 0x7F == 0x7F => f64::NAN,
            F8e4m3fnuz | F8e5m2fnuz if bits == 0x80 => f64::NAN,
            F8e4m3 => small_float(bits, 3, 7),
            F8e4m3fnuz => small_float(bits, 3, 8),
            F8e5m2fnuz => small_float(bits, 2, 16),
        }
    }

    /// The values of all whole elements.
    pub fn numbers(self, bytes: &[u8]) -> impl Iterator<Item = f64> {
        bytes.chunks_exact(self.width()).map(move |element| self.number(element))
    }

    /// One element in as few digits as tell it from its neighbours.
    pub fn text(self, bytes: &[u8]) -> String {
        use Element::*;
        match self {
            U8 | U16 | U32 | U64 | Bool => word(bytes).to_string(),
            I8 | I16 | I32 | I64 => self.signed(word(bytes)).to_string(),
            F64 => format!("{:?}", self.number(bytes)),
            _ => format!("{:?}", self.number(bytes) as f32),
        }
    }

    fn signed(self, bits: u64) -> i64 {
        let unused = 64 - 8 * self.width();
        (bits << unused).cast_signed() >> unused
    }
}

/// A finite number of 8 bits.
fn small_float(bits: u64, fraction_bits: i32, bias: i32) -> f64 {
    let (exponent, fraction) = ((bits & 0x7F) >> fraction_bits, bits % (1 << fraction_bits));
    let significand = fraction + (exponent.min(1) << fraction_bits);
    let size = significand as f64 * 2f64.powi(exponent.max(1) as i32 - bias - fraction_bits);
    if bits & 0x80 == 0 { size } else { -size }
}

impl fmt::Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The type and the shape of a framework's tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tensor {
    pub element: Element,
    rank: u8,
    sides: [u64; Self::MOST_SIDES],
}

impl Tensor {
    pub const MOST_SIDES: usize = 6;

    /// `shape` is in the order of memory, the slowest side first. If it has too many sides, the
    /// last ones are taken together.
    pub fn new(element: Element, shape: impl IntoIterator<Item = u64>) -> Self {
        let mut tensor = Self { element, rank: 0, sides: [1; Self::MOST_SIDES] };
        for side in shape {
            tensor.rank = (tensor.rank + 1).min(Self::MOST_SIDES as u8);
            let last = &mut tensor.sides[usize::from(tensor.rank) - 1];
            *last = last.saturating_mul(side);
        }
        tensor
    }

    pub fn shape(&self) -> &[u64] {
        &self.sides[..self.rank.into()]
    }

    pub fn bytes(&self) -> u64 {
        self.sides.into_iter().fold(self.element.width() as u64, u64::saturating_mul)
    }
}

#[cfg(test)]
mod tests {
    use super::Element::{self, *};
    use super::Tensor;

    #[test]
    fn the_largest_and_smallest_numbers_of_each_type_are_read() {
        for (element, bits, number) in [
            (F16, 0x7BFF, 65504.0),
            (Bf16, 0xC000, -2.0),
            (F8e4m3, 0x7E, 448.0),
            (F8e4m3, 0x81, -(2f64.powi(-9))),
            (F8e5m2, 0x7B, 57344.0),
            (F8e5m2, 0xFC, f64::NEG_INFINITY),
            (F8e4m3fnuz, 0x7F, 240.0),
            (F8e5m2fnuz, 0x7F, 57344.0),
            (F8e5m2fnuz, 0x01, 2f64.powi(-17)),
            (I16, 0x8000, -32768.0),
            (U16, 0x8000, 32768.0),
        ] {
            assert_eq!(element.number(&u64::to_le_bytes(bits)[..element.width()]), number);
        }
        assert!(F8e4m3.number(&[0xFF]).is_nan() && F8e4m3fnuz.number(&[0x80]).is_nan());
        assert_eq!(I64.text(&i64::MIN.to_le_bytes()), "-9223372036854775808");
    }

    #[test]
    fn a_name_is_the_same_in_text_and_in_json() {
        for element in Element::ALL {
            assert_eq!(format!("{element:?}").to_lowercase(), element.name());
            assert_eq!(Element::named(&element.name().to_uppercase()), Some(element));
        }
    }

    #[test]
    fn sides_past_the_limit_are_taken_together() {
        let tensor = Tensor::new(F16, [2, 3, 1, 1, 1, 5, 7]);
        assert_eq!((tensor.shape(), tensor.bytes()), (&[2, 3, 1, 1, 1, 35][..], 420));
        assert_eq!(Tensor::new(F32, []).bytes(), 4);
    }
}
