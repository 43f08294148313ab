//! Float arithmetic that gives the same bits on every host.
//!
//! Of several NaN operands, x86 passes on the one that comes first in the machine instruction, and
//! a compiler is free to swap operands. Here it is always the first of the GPU's instruction.

pub trait Float: Copy {
    /// The operand, made quiet, if it is a NaN.
    fn or_nan(self, operand: Self) -> Self;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn fused(self, factor: Self, addend: Self) -> Self;
    /// `v_min`: a NaN is ignored, and −0 is less than +0.
    fn lesser(self, other: Self) -> Self;
    fn greater(self, other: Self) -> Self;

    /// `v_minimum`: a NaN is passed on.
    #[inline(always)]
    fn least(self, other: Self) -> Self {
        self.lesser(other).or_nan(other).or_nan(self)
    }

    #[inline(always)]
    fn greatest(self, other: Self) -> Self {
        self.greater(other).or_nan(other).or_nan(self)
    }
}

macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Float for $type {
            #[inline(always)]
            fn or_nan(self, operand: Self) -> Self {
                let quiet = Self::from_bits(operand.to_bits() | 1 << (Self::MANTISSA_DIGITS - 2));
                if operand.is_nan() { quiet } else { self }
            }

            #[inline(always)]
            fn plus(self, other: Self) -> Self {
                (self + other).or_nan(self)
            }

            #[inline(always)]
            fn times(self, other: Self) -> Self {
                (self * other).or_nan(self)
            }

            #[inline(always)]
            fn fused(self, factor: Self, addend: Self) -> Self {
                self.mul_add(factor, addend).or_nan(addend).or_nan(factor).or_nan(self)
            }

            #[inline(always)]
            fn lesser(self, other: Self) -> Self {
                let one = if (self < other) | other.is_nan() { self } else { other };
                let tie = Self::from_bits(self.to_bits() | other.to_bits());
                (if self == other { tie } else { one }).or_nan(one)
            }

            #[inline(always)]
            fn greater(self, other: Self) -> Self {
                let one = if (self > other) | other.is_nan() { self } else { other };
                let tie = Self::from_bits(self.to_bits() & other.to_bits());
                (if self == other { tie } else { one }).or_nan(one)
            }
        }
    )*};
}

floats!(f32, f64);
