//! The types of the elements that matrix instructions and conversions pack into registers.

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Number {
    F64,
    F32,
    /// Single precision, of which only ten bits of the fraction count.
    Xf32,
    F16,
    Bf16,
    /// The small floats have 4, 5, 2, 3 and 2 bits of exponent.
    Fp8,
    Bf8,
    Fp6,
    Bf6,
    Fp4,
    I32,
    I8,
    U8,
    I4,
    U4,
}

impl Number {
    /// From a word of a mnemonic. An `iu` type is unsigned until a modifier says otherwise.
    pub fn named(word: &str) -> Option<Self> {
        Some(match word {
            "f64" => Self::F64,
            "f32" => Self::F32,
            "xf32" => Self::Xf32,
            "f16" => Self::F16,
            "bf16" => Self::Bf16,
            "fp8" => Self::Fp8,
            "bf8" => Self::Bf8,
            "fp6" => Self::Fp6,
            "bf6" => Self::Bf6,
            "fp4" => Self::Fp4,
            "i32" => Self::I32,
            "i8" => Self::I8,
            "iu8" => Self::U8,
            "iu4" => Self::U4,
            _ => return None,
        })
    }

    pub fn bits(self) -> usize {
        match self {
            Self::F64 => 64,
            Self::F32 | Self::Xf32 | Self::I32 => 32,
            Self::F16 | Self::Bf16 => 16,
            Self::Fp8 | Self::Bf8 | Self::I8 | Self::U8 => 8,
            Self::Fp6 | Self::Bf6 => 6,
            Self::Fp4 | Self::I4 | Self::U4 => 4,
        }
    }
}
