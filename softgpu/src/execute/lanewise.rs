//! Applies what one lane does to a whole wave, and writes the results with their modifiers.

use super::operands::{Bfloat, Half, Lane, Operand};
use super::simd::{CHUNK, array, blend_chunk, chunks, from_chunk, sign_mask};
use super::wave::{Shape, Width};
use super::{NEXT, Step, Wave, float16};
use crate::decode::Inst;

/// What a lane's operation gives.
pub trait LaneResult: Copy {
    /// How many bits of vector registers it takes. The 16 of a half go where `op_sel` says.
    const BITS: usize;
    /// It has a bit for a lane mask.
    const HAS_FLAG: bool = false;
    /// The wave's mode can make its denormals zero.
    const IS_SINGLE: bool = false;

    /// Its bits in the first and in the second register.
    fn words(self) -> [u32; 2];

    #[inline(always)]
    fn flag(self) -> bool {
        false
    }

    #[inline(always)]
    fn has_nan(self) -> bool {
        false
    }

    /// Applies the output modifiers to the registers that it has been written to.
    #[inline(always)]
    fn modify(_: &mut Wave, _: &Inst) {}
}

/// The output modifiers: a factor, and a clamp to [0, 1].
#[inline(always)]
fn modified(value: f64, inst: &Inst) -> f64 {
    match value * [1.0, 2.0, 4.0, 0.5][usize::from(inst.omod % 4)] {
        value if !inst.clamp => value,
        value if value > 0.0 => value.min(1.0),
        _ => 0.0,
    }
}

#[inline(never)]
fn modify_singles<const WORDS: u16>(wave: &mut Wave, inst: &Inst) {
    for code in inst.dst..inst.dst + WORDS {
        let value = |bits| modified(f32::from_bits(bits).into(), inst) as f32;
        wave.write(code, &wave.vgpr(code).map(|bits| value(bits).to_bits()));
    }
}

#[inline(never)]
fn modify_doubles(wave: &mut Wave, inst: &Inst) {
    let (low, high) = (*wave.vgpr(inst.dst), *wave.vgpr(inst.dst + 1));
    let value = |lane: usize| f64::from_bits(u64::from(high[lane]) << 32 | u64::from(low[lane]));
    for word in 0..2 {
        wave.write(inst.dst + word as u16, &array(|at| modified(value(at), inst).words()[word]));
    }
}

#[inline(never)]
fn modify_halves<const COUNT: usize>(wave: &mut Wave, inst: &Inst) {
    let half = |bits| float16::half_bits(modified(float16::half_value(bits).into(), inst) as f32);
    let field = if COUNT == 2 { u32::MAX } else { 0xffff << ((inst.op_sel >> 3 & 1) * 16) };
    let both = |bits: u32| (half(bits >> 16) << 16 | half(bits)) & field | bits & !field;
    wave.write(inst.dst, &wave.vgpr(inst.dst).map(both));
}

/// Implements [`LaneResult`] from a type's bits, its words, and any more items.
macro_rules! results {
    ($($type:ty: $bits:literal, |$value:ident| $words:expr $(, { $($more:tt)* })?;)*) => {$(
        impl LaneResult for $type {
            const BITS: usize = $bits;

            #[inline(always)]
            fn words(self) -> [u32; 2] {
                let $value = self;
                $words
            }

            $($($more)*)?
        }
    )*};
}

/// The items of [`LaneResult`] for a float.
macro_rules! float {
    ($modify:expr, |$value:ident| $has_nan:expr) => {
        #[inline(always)]
        fn has_nan(self) -> bool {
            let $value = self;
            $has_nan
        }

        #[inline(always)]
        fn modify(wave: &mut Wave, inst: &Inst) {
            $modify(wave, inst);
        }
    };
}

#[inline(always)]
fn packed<T: LaneResult>([low, high]: [T; 2]) -> [u32; 2] {
    [high.words()[0] << 16 | low.words()[0], 0]
}

results! {
    u16: 16, |it| [it.into(), 0];
    i16: 16, |it| (it as u16).words();
    u32: 32, |it| [it, 0];
    i32: 32, |it| [it as u32, 0];
    u64: 64, |it| [it as u32, (it >> 32) as u32];
    i64: 64, |it| (it as u64).words();
    Bfloat: 16, |it| [float16::bfloat_bits(it.0), 0];
    Half: 16, |it| [float16::half_bits(it.0), 0], { float!(modify_halves::<1>, |it| it.0.is_nan()); };
    f32: 32, |it| [it.to_bits(), 0], {
        const IS_SINGLE: bool = true;
        float!(modify_singles::<1>, |it| it.is_nan());
    };
    f64: 64, |it| it.to_bits().words(), { float!(modify_doubles, |it| it.is_nan()); };
    [u16; 2]: 32, |it| packed(it);
    [i16; 2]: 32, |it| packed(it);
    [Bfloat; 2]: 32, |it| packed(it);
    [Half; 2]: 32, |it| packed(it), { float!(modify_halves::<2>, |it| it[0].0.is_nan() | it[1].0.is_nan()); };
    [f32; 2]: 64, |it| [it[0].to_bits(), it[1].to_bits()], {
        const IS_SINGLE: bool = true;
        float!(modify_singles::<2>, |it| it[0].is_nan() | it[1].is_nan());
    };
    bool: 0, |_it| [0; 2], {
        const HAS_FLAG: bool = true;

        #[inline(always)]
        fn flag(self) -> bool {
            self
        }
    };
}

/// A value and a carry.
impl<T: LaneResult> LaneResult for (T, bool) {
    const BITS: usize = T::BITS;
    const HAS_FLAG: bool = true;

    #[inline(always)]
    fn words(self) -> [u32; 2] {
        self.0.words()
    }

    #[inline(always)]
    fn flag(self) -> bool {
        self.1
    }
}

/// Computes and writes chunk after chunk. With `AVOIDS_NAN` it stops before a chunk in which a
/// result is NaN. Returns the lanes that are left.
#[inline(always)]
fn compute<R: LaneResult, const FLUSHES: bool, const AVOIDS_NAN: bool>(
    wave: &mut Wave,
    inst: &Inst,
    result: impl Fn(Lane) -> R,
) -> u64 {
    let (exec, mut all_flags) = (wave.exec(), 0);
    let (rows, dst) = wave.rows_for(if R::BITS == 0 { 0 } else { inst.dst }, R::BITS.div_ceil(32));
    let shift = (inst.op_sel >> 3 & 1) * 16;
    let kept = if inst.keeps_other_half { !(0xffff << shift) } else { 0 };
    for (chunk, bits) in chunks(exec) {
        let (mut words, mut flags, mut nans) = ([[0; CHUNK]; 2], [0; CHUNK], [0; CHUNK]);
        for index in 0..CHUNK {
            let result = result(Lane { rows, chunk, index });
            ([words[0][index], words[1][index]], flags[index]) =
                (result.words(), u32::from(result.flag()).wrapping_neg());
            nans[index] = u32::from(result.has_nan()).wrapping_neg();
        }
        if AVOIDS_NAN && sign_mask(nans) != 0 {
            return from_chunk(chunk, exec);
        }
        for (word, new) in words.iter_mut().enumerate().take(R::BITS.div_ceil(32)) {
            let old = rows[dst + word].chunk_mut(chunk);
            if R::BITS == 16 {
                *new = array(|at| old[at] & kept | new[at] << shift);
            } else if R::IS_SINGLE && FLUSHES {
                *new = array(|at| f32::from_bits(new[at]).flushed().to_bits());
            }
            blend_chunk(old, new, bits);
        }
        if R::HAS_FLAG {
            all_flags |= sign_mask(flags) << (chunk * CHUNK);
        }
    }
    if R::HAS_FLAG {
        wave.set_lane_mask(inst.mask_dst, all_flags & exec);
    }
    0
}

#[inline(always)]
fn execute<A: Operand, B: Operand, C: Operand, R: LaneResult, const AVOIDS_NAN: bool>(
    wave: &mut Wave,
    inst: &Inst,
    operation: impl Fn(usize, A, B, C) -> R,
) -> u64 {
    wave.shape = const {
        let result = [Width::Nothing, Width::Word, Width::Pair][R::BITS.div_ceil(32)];
        Some(Shape { sources: [A::WIDTH, B::WIDTH, C::WIDTH], result, has_flag: R::HAS_FLAG })
    };
    let (a, b, c) = (A::view(wave, inst, 0), B::view(wave, inst, 1), C::view(wave, inst, 2));
    let number = |lane: Lane| lane.chunk * CHUNK + lane.index;
    let has_singles = A::IS_SINGLE || B::IS_SINGLE || C::IS_SINGLE || R::IS_SINGLE;
    if has_singles && wave.flushes_denormals() {
        compute::<R, true, AVOIDS_NAN>(
            wave,
            inst,
            #[inline(always)]
            |it| operation(number(it), a(it).flushed(), b(it).flushed(), c(it).flushed()),
        )
    } else {
        compute::<R, false, AVOIDS_NAN>(
            wave,
            inst,
            #[inline(always)]
            |it| operation(number(it), a(it), b(it), c(it)),
        )
    }
}

/// Executes an instruction whose lanes are independent. `operation` also gets the lane's number.
#[inline(always)]
pub fn lanewise<A: Operand, B: Operand, C: Operand, R: LaneResult>(
    wave: &mut Wave,
    inst: &Inst,
    operation: impl Fn(usize, A, B, C) -> R,
) -> Step {
    execute::<A, B, C, R, false>(wave, inst, operation);
    if inst.modifies_output() {
        R::modify(wave, inst);
    }
    NEXT
}

/// Like [`lanewise`], with two forms of the operation. `plain` is quicker, but only `careful` gives
/// the right NaN.
#[inline(always)]
pub fn unless_nan<A: Operand, C: Operand, R: LaneResult>(
    wave: &mut Wave,
    inst: &Inst,
    plain: impl Fn(usize, A, A, C) -> R,
    careful: impl Fn(usize, A, A, C) -> R,
) -> Step {
    let left = execute::<A, A, C, R, true>(wave, inst, plain);
    if left != 0 {
        wave.only_on(left, |wave| execute::<A, A, C, R, false>(wave, inst, careful));
    }
    if inst.modifies_output() {
        R::modify(wave, inst);
    }
    NEXT
}

/// Builds a [`Handler`](super::Handler) with [`unless_nan`]: `float_op!(f32, (), |a, b, _| a + b,
/// a.plus(b))`. The types are those of the first two sources and of the third.
macro_rules! float_op {
    ($type:ty, $third:ty, |$a:ident, $b:ident, $c:pat_param| $plain:expr, $careful:expr) => {
        $crate::execute::simd::widest(
            #[inline(always)]
            |wave, inst, _| {
                $crate::execute::lanewise::unless_nan(
                    wave,
                    inst,
                    #[inline(always)]
                    |_, $a: $type, $b: $type, $c: $third| $plain,
                    |_, $a, $b, $c| $careful,
                )
            },
        )
    };
}

/// The body of a handler, from what one lane does: `|a: f32, b: f32| a + b`.
macro_rules! each_lane {
    ($wave:ident, $inst:ident, $lane:pat, |$a:ident: $ta:ty| $result:expr) => {
        $crate::execute::lanewise::each_lane!($wave, $inst, $lane, |$a: $ta, _b: ()| $result)
    };
    ($wave:ident, $inst:ident, $lane:pat, |$a:ident: $ta:ty, $b:ident: $tb:ty| $result:expr) => {
        $crate::execute::lanewise::each_lane!($wave, $inst, $lane, |$a: $ta, $b: $tb, _c: ()| {
            $result
        })
    };
    ($wave:ident, $inst:ident, $lane:pat,
     |$a:ident: $ta:ty, $b:ident: $tb:ty, $c:ident: $tc:ty| $result:expr) => {
        $crate::execute::lanewise::lanewise(
            $wave,
            $inst,
            #[inline(always)]
            |$lane, $a: $ta, $b: $tb, $c: $tc| $result,
        )
    };
}

/// Builds a [`Handler`](super::Handler) from what one lane does: `vector_op!(|a: f32, b: f32| a +
/// b)`. The longer form, `vector_op!(inst, lane, |…| …)`, also names the instruction and the lane.
macro_rules! vector_op {
    ($inst:ident, $lane:pat, $($operation:tt)*) => {
        $crate::execute::simd::widest(
            #[inline(always)]
            |wave, $inst, _| $crate::execute::lanewise::each_lane!(wave, $inst, $lane, $($operation)*),
        )
    };
    ($($operation:tt)*) => { vector_op!(inst, _, $($operation)*) };
}

/// Like `vector_op!`, but compiled once: for what is rare, or gains nothing from wide instructions.
macro_rules! rare_op {
    ($inst:ident, $lane:pat, $($operation:tt)*) => {
        |wave, $inst, _| $crate::execute::lanewise::each_lane!(wave, $inst, $lane, $($operation)*)
    };
    ($($operation:tt)*) => { rare_op!(inst, _, $($operation)*) };
}

/// Like `vector_op!`, or the macro that it is given, for the same operation on the two values in
/// each packed operand.
macro_rules! packed_op {
    ($op:ident, |$($name:ident: $type:ty),*| $result:expr) => {
        $op!(|$($name: [$type; 2]),*| {
            [{ $(let $name = $name[0];)* $result }, { $(let $name = $name[1];)* $result }]
        })
    };
    ($($operation:tt)*) => { packed_op!(vector_op, $($operation)*) };
}

pub(super) use {each_lane, float_op, packed_op, rare_op, vector_op};
