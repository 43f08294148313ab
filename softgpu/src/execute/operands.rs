//! The types as which a lane reads its operands, with their modifiers.

use super::Wave;
use super::float16;
use super::simd::CHUNK;
use super::wave::{Row, Width};
use crate::decode::Inst;
use crate::decode::operand::{FIRST_FLOAT, LAST_FLOAT, LITERAL, TEMPORARY, ZERO};

/// A lane, in the form from which the compiler sees that a chunk's lanes are neighbours.
#[derive(Clone, Copy)]
pub struct Lane<'a> {
    pub rows: &'a [Row],
    pub chunk: usize,
    pub index: usize,
}

pub trait Operand: Copy {
    const WIDTH: Width = Width::Word;
    /// The wave's mode can make its denormals count as zero.
    const IS_SINGLE: bool = false;

    /// Gives each lane's value of one of the sources. It does not borrow the wave, so results can
    /// be written while it is in use.
    fn view(wave: &Wave, inst: &Inst, source: usize) -> impl Fn(Lane) -> Self + use<Self>;

    #[inline(always)]
    fn flushed(self) -> Self {
        self
    }
}

/// A half-precision value. Single precision holds any sum, product or quotient of halves closely
/// enough that rounding it gives the correct half.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Half(pub f32);

#[derive(Clone, Copy)]
pub struct Bfloat(pub f32);

/// The bits of a float, with its sign modifiers applied and nothing else done to them.
#[derive(Clone, Copy)]
pub struct Bits<T>(pub T);

/// A source of `v_fma_mix*`, which is a half if its bit of `op_sel_hi` says so.
#[derive(Clone, Copy)]
pub struct Mixed(pub f32);

#[inline(always)]
fn bit(modifier: u8, source: usize) -> u32 {
    u32::from(modifier >> source & 1)
}

/// Reads a vector register, or else `scalar`, and clears and then flips some bits.
#[inline(always)]
fn word(
    wave: &Wave,
    code: u16,
    scalar: u32,
    clear: u32,
    flip: u32,
) -> impl Fn(Lane) -> u32 + use<> {
    // The row of a scalar operand is zero, and so is the scalar of a vector register.
    let (row, flip) = (wave.row_index(code), scalar & !clear ^ flip);
    #[inline(always)]
    move |lane| lane.rows[row].chunk(lane.chunk)[lane.index] & !clear ^ flip
}

/// Reads the half of a word that `is_high` picks. `constant` converts an inline float.
#[inline(always)]
fn half_word(
    wave: &Wave,
    inst: &Inst,
    source: usize,
    [is_high, abs, neg]: [u8; 3],
    constant: fn(f32) -> u32,
) -> impl Fn(Lane) -> u32 + use<> {
    let (code, shift) = (inst.src[source], bit(is_high, source) * 16);
    let scalar = match wave.scalar(code, inst.literal) {
        value if (FIRST_FLOAT..=LAST_FLOAT).contains(&code) => constant(f32::from_bits(value)),
        value => value,
    };
    let sign = |modifier| bit(modifier, source) << (15 + shift);
    let bits = word(wave, code, scalar, sign(abs), sign(neg));
    #[inline(always)]
    move |lane| bits(lane) >> shift & 0xffff
}

/// Reads a pair of registers. `scalar` is the value unless they are vector registers.
#[inline(always)]
fn pair(
    wave: &Wave,
    code: u16,
    scalar: u64,
    clear: u32,
    flip: u32,
) -> impl Fn(Lane) -> u64 + use<> {
    let low = word(wave, code, scalar as u32, 0, 0);
    let next = if code >= TEMPORARY { code + 1 } else { ZERO };
    let high = word(wave, next, (scalar >> 32) as u32, clear, flip);
    #[inline(always)]
    move |lane| u64::from(high(lane)) << 32 | u64::from(low(lane))
}

/// Implements [`Operand`] from a view of the bits and a conversion of one lane's.
macro_rules! operands {
    ($($type:ty $(, $width:ident)?: |$wave:ident, $inst:ident, $source:ident| $view:expr => $convert:expr,)*) => {$(
        impl Operand for $type {
            $(const WIDTH: Width = Width::$width;)?

            #[inline(always)]
            fn view($wave: &Wave, $inst: &Inst, $source: usize) -> impl Fn(Lane) -> Self + use<> {
                let bits = $view;
                #[inline(always)]
                move |lane| $convert(bits(lane))
            }
        }
    )*};
}

operands! {
    u32: |w, i, n| word(w, i.src[n], w.scalar(i.src[n], i.literal), 0, 0) => u32::from,
    i32: |w, i, n| u32::view(w, i, n) => u32::cast_signed,
    u64, Pair: |w, i, n| pair(w, i.src[n], w.pair(i.src[n], i.literal), 0, 0) => u64::from,
    i64, Pair: |w, i, n| u64::view(w, i, n) => u64::cast_signed,
    u16: |w, i, n| half_word(w, i, n, [i.op_sel, 0, 0], f32::to_bits) => |bits| bits as u16,
    i16: |w, i, n| u16::view(w, i, n) => u16::cast_signed,
    Bits<u32>: |w, i, n| {
        let scalar = w.scalar(i.src[n], i.literal);
        word(w, i.src[n], scalar, bit(i.abs, n) << 31, bit(i.neg, n) << 31)
    } => Bits,
    Bits<u16>: |w, i, n| {
        half_word(w, i, n, [i.op_sel, i.abs, i.neg], float16::half_bits)
    } => |bits| Bits(bits as u16),
    Half: |w, i, n| {
        half_word(w, i, n, [i.op_sel, i.abs, i.neg], float16::half_bits)
    } => |bits| Half(float16::half_value(bits)),
    Bfloat: |w, i, n| {
        half_word(w, i, n, [i.op_sel, i.abs, i.neg], |value| value.to_bits() >> 16)
    } => |bits| Bfloat(float16::bfloat_value(bits)),
    f64, Pair: |w, i, n| {
        // A literal is the high word of a double.
        let scalar = w.pair(i.src[n], i.literal) << if i.src[n] == LITERAL { 32 } else { 0 };
        pair(w, i.src[n], scalar, bit(i.abs, n) << 31, bit(i.neg, n) << 31)
    } => f64::from_bits,
    Bits<[u32; 2]>, TwoWords: |w, i, n| {
        let low = packed_word(w, i, n, i.op_sel, i.neg);
        let high = packed_word(w, i, n, i.op_sel_hi.unwrap_or(0), i.abs);
        #[inline(always)]
        move |lane: Lane| [low(lane), high(lane)]
    } => Bits,
    [u16; 2]: |w, i, n| halves(w, i, n, f32::to_bits) => |[a, b]: [u32; 2]| [a as u16, b as u16],
    [i16; 2]: |w, i, n| halves(w, i, n, f32::to_bits) => |[a, b]: [u32; 2]| [a as i16, b as i16],
    [Half; 2]: |w, i, n| halves(w, i, n, float16::half_bits) => |[a, b]: [u32; 2]| {
        [Half(float16::half_value(a)), Half(float16::half_value(b))]
    },
    [Bfloat; 2]: |w, i, n| halves(w, i, n, |value| value.to_bits() >> 16) => |[a, b]: [u32; 2]| {
        [Bfloat(float16::bfloat_value(a)), Bfloat(float16::bfloat_value(b))]
    },
}

/// Reads the two halves that feed a packed operation.
#[inline(always)]
fn halves(
    wave: &Wave,
    inst: &Inst,
    source: usize,
    constant: fn(f32) -> u32,
) -> impl Fn(Lane) -> [u32; 2] + use<> {
    let [low, high] = match inst.op_sel_hi {
        Some(high) => [[inst.op_sel, 0, inst.neg], [high, 0, inst.abs]],
        None => [[0, inst.abs, inst.neg], [7, inst.abs, inst.neg]],
    };
    let low = half_word(wave, inst, source, low, constant);
    let high = half_word(wave, inst, source, high, constant);
    #[inline(always)]
    move |lane| [low(lane), high(lane)]
}

/// Reads the word of a packed 64-bit operand that `selectors` picks.
#[inline(always)]
fn packed_word(
    wave: &Wave,
    inst: &Inst,
    source: usize,
    selectors: u8,
    neg: u8,
) -> impl Fn(Lane) -> u32 + use<> {
    let (code, scalar) = match (inst.src[source], bit(selectors, source)) {
        (code @ TEMPORARY.., is_high) => (code + is_high as u16, 0),
        (code, 0) => (ZERO, wave.scalar(code, inst.literal)),
        // A float constant is 32 bits wide here, and its upper word is zero.
        (FIRST_FLOAT..=LAST_FLOAT, _) => (ZERO, 0),
        (code, _) => (ZERO, (wave.pair(code, inst.literal) >> 32) as u32),
    };
    word(wave, code, scalar, 0, bit(neg, source) << 31)
}

impl Operand for f32 {
    const IS_SINGLE: bool = true;

    #[inline(always)]
    fn view(wave: &Wave, inst: &Inst, source: usize) -> impl Fn(Lane) -> Self + use<> {
        let bits = Bits::<u32>::view(wave, inst, source);
        #[inline(always)]
        move |lane| f32::from_bits(bits(lane).0)
    }

    #[inline(always)]
    fn flushed(self) -> Self {
        if self.abs() < f32::MIN_POSITIVE { 0f32.copysign(self) } else { self }
    }
}

impl Operand for [f32; 2] {
    const WIDTH: Width = Width::TwoWords;
    const IS_SINGLE: bool = true;

    #[inline(always)]
    fn view(wave: &Wave, inst: &Inst, source: usize) -> impl Fn(Lane) -> Self + use<> {
        let words = Bits::<[u32; 2]>::view(wave, inst, source);
        #[inline(always)]
        move |lane| [f32::from_bits(words(lane).0[0]), f32::from_bits(words(lane).0[1])]
    }

    #[inline(always)]
    fn flushed(self) -> Self {
        [self[0].flushed(), self[1].flushed()]
    }
}

impl Operand for Mixed {
    const IS_SINGLE: bool = true;

    #[inline(always)]
    fn view(wave: &Wave, inst: &Inst, source: usize) -> impl Fn(Lane) -> Self + use<> {
        let is_half = bit(inst.op_sel_hi.unwrap_or(0), source) == 1;
        let (half, single) = (Half::view(wave, inst, source), f32::view(wave, inst, source));
        #[inline(always)]
        move |lane| {
            let (half, single) = (half(lane).0, single(lane));
            Self(if is_half { half } else { single })
        }
    }

    #[inline(always)]
    fn flushed(self) -> Self {
        Self(self.0.flushed())
    }
}

/// The single-precision value to which a dot product is added. A packed instruction's `abs` is not
/// for it.
#[derive(Clone, Copy)]
pub struct Addend(pub f32);

impl Operand for Addend {
    const IS_SINGLE: bool = true;

    #[inline(always)]
    fn view(wave: &Wave, inst: &Inst, source: usize) -> impl Fn(Lane) -> Self + use<> {
        let bits = packed_word(wave, inst, source, 0, inst.neg);
        #[inline(always)]
        move |lane| Self(f32::from_bits(bits(lane)))
    }

    #[inline(always)]
    fn flushed(self) -> Self {
        Self(self.0.flushed())
    }
}

/// One bit for each lane, in scalar registers.
impl Operand for bool {
    const WIDTH: Width = Width::Mask;

    #[inline(always)]
    fn view(wave: &Wave, inst: &Inst, source: usize) -> impl Fn(Lane) -> Self + use<> {
        let mask = wave.lane_mask(inst.src[source]);
        #[inline(always)]
        move |lane| (mask >> (lane.chunk * CHUNK)) as u32 & 1 << lane.index != 0
    }
}

/// A source that the operation does not have.
impl Operand for () {
    const WIDTH: Width = Width::Nothing;

    #[inline(always)]
    fn view(_: &Wave, _: &Inst, _: usize) -> impl Fn(Lane) -> Self + use<> {
        |_| ()
    }
}
