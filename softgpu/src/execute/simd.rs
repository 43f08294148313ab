//! Lets the compiler turn loops over lanes into the host's vector instructions.
//!
//! A wave is worked on in chunks of 16 lanes, which is one AVX-512 register. Chunks with no enabled
//! lane are skipped, so the same code serves waves of 32 and of 64.
#![allow(unsafe_code)]

use std::arch::x86_64::*;
use std::cell::Cell;

use super::{Handler, LANES, Step, Vgpr, Wave, WorkGroup};
use crate::decode::Inst;

pub const CHUNK: usize = 16;
pub type Chunk = [u32; CHUNK];

/// The sets of the host's instructions that handlers are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Level {
    Sse2,
    Avx2,
    Avx512,
}

impl Level {
    pub fn of_host() -> Self {
        macro_rules! has {
            ($($feature:tt),*) => { $(is_x86_feature_detected!($feature))&&* };
        }
        match has!("avx2", "fma", "bmi1", "bmi2", "lzcnt", "popcnt") {
            true if has!("avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl") => Self::Avx512,
            true => Self::Avx2,
            false => Self::Sse2,
        }
    }

    /// Makes this thread bind handlers of this level from now on.
    #[cfg(test)]
    pub fn choose(self) {
        assert!(self <= Self::of_host());
        LEVEL.set(self);
    }
}

thread_local! {
    /// Never more than the host has.
    static LEVEL: Cell<Level> = Cell::new(Level::of_host());
}

/// A closure that captures nothing, as a handler that uses the host's widest instructions. Only
/// what is inlined into it gets them, so the closure must be `#[inline(always)]`.
pub fn widest<F: Copy + Fn(&mut Wave, &Inst, &mut WorkGroup) -> Step>(_: F) -> Handler {
    #[inline(always)]
    fn call<F: Fn(&mut Wave, &Inst, &mut WorkGroup) -> Step>(
        wave: &mut Wave,
        inst: &Inst,
        group: &mut WorkGroup,
    ) -> Step {
        const { assert!(size_of::<F>() == 0) };
        // SAFETY: `widest` was given an `F`, which is `Copy` and has no bytes.
        let handler: F = unsafe { std::mem::zeroed() };
        handler(wave, inst, group)
    }
    #[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
    fn avx2<F: Fn(&mut Wave, &Inst, &mut WorkGroup) -> Step>(
        wave: &mut Wave,
        inst: &Inst,
        group: &mut WorkGroup,
    ) -> Step {
        call::<F>(wave, inst, group)
    }
    #[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
    #[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512dq,avx512vl")]
    fn avx512<F: Fn(&mut Wave, &Inst, &mut WorkGroup) -> Step>(
        wave: &mut Wave,
        inst: &Inst,
        group: &mut WorkGroup,
    ) -> Step {
        call::<F>(wave, inst, group)
    }
    type Demanding = unsafe fn(&mut Wave, &Inst, &mut WorkGroup) -> Step;
    let handler: Demanding = match LEVEL.get() {
        Level::Sse2 => call::<F>,
        Level::Avx2 => avx2::<F>,
        Level::Avx512 => avx512::<F>,
    };
    // SAFETY: all that the function demands is the features of its level, which the host has.
    unsafe { std::mem::transmute::<Demanding, Handler>(handler) }
}

/// Runs a closure with AVX2, if the host has it. As for [`widest`], it must be `#[inline(always)]`.
#[inline(always)]
pub fn with_avx2(work: impl FnOnce()) {
    #[target_feature(enable = "avx2,fma,bmi1,bmi2,lzcnt,popcnt")]
    fn avx2(work: impl FnOnce()) {
        work()
    }
    // SAFETY: the level is never more than the host has.
    if LEVEL.get() == Level::Sse2 { work() } else { unsafe { avx2(work) } }
}

/// Makes a handler of a function that is `#[inline(always)]`. See [`widest`].
macro_rules! wide {
    ($function:expr) => {
        $crate::execute::simd::widest(
            #[inline(always)]
            |wave, inst, group| $function(wave, inst, group),
        )
    };
}
pub(super) use wide;

/// The number of each chunk that has a lane in `mask`, and its 16 bits of the mask.
#[inline(always)]
pub fn chunks(mut mask: u64) -> impl Iterator<Item = (usize, u16)> {
    std::iter::from_fn(
        #[inline(always)]
        move || {
            let first = mask.trailing_zeros() as usize & (LANES - CHUNK);
            let found = (mask != 0).then_some((first / CHUNK, (mask >> first) as u16));
            mask &= !0xffff << first;
            found
        },
    )
}

/// The lanes of `mask` in this chunk and in the later ones.
#[inline(always)]
pub fn from_chunk(chunk: usize, mask: u64) -> u64 {
    mask & u64::MAX << (chunk * CHUNK)
}

/// Whether each value is `stride` more than the one before, with no wrapping around. Left to itself,
/// the compiler drops the first comparison and then fails to vectorise the other fifteen.
#[inline(always)]
pub fn has_stride(values: &Chunk, stride: u32) -> bool {
    let steps: Chunk = array(|index| index as u32 * stride);
    let [quads, steps]: [[__m128i; 4]; 2] = bytemuck::cast([*values, steps]);
    // SAFETY: every x86-64 has SSE2.
    let equal = unsafe {
        let (first, mut all) = (_mm_shuffle_epi32::<0>(quads[0]), _mm_set1_epi32(-1));
        for (quad, steps) in quads.into_iter().zip(steps) {
            all = _mm_and_si128(all, _mm_cmpeq_epi32(_mm_sub_epi32(quad, steps), first));
        }
        _mm_movemask_epi8(all)
    };
    equal == 0xffff && values[0] <= u32::MAX - stride * CHUNK as u32
}

/// Like `std::array::from_fn`, but always inlined, and so compiled with its caller's features.
#[inline(always)]
pub fn array<T: Copy + Default, const N: usize>(value: impl Fn(usize) -> T) -> [T; N] {
    let mut values = [T::default(); N];
    for (index, place) in values.iter_mut().enumerate() {
        *place = value(index);
    }
    values
}

/// The sign bit of each lane of a chunk.
#[inline(always)]
pub fn sign_mask(signs: Chunk) -> u64 {
    let [a, b, c, d]: [__m128i; 4] = bytemuck::cast(signs);
    // SAFETY: every x86-64 has SSE2.
    let bits =
        unsafe { _mm_movemask_epi8(_mm_packs_epi16(_mm_packs_epi32(a, b), _mm_packs_epi32(c, d))) };
    u64::from(bits as u16)
}

/// Hints that a later wave will load from `distance` bytes after these.
#[inline(always)]
pub fn prefetch(bytes: &[u8], distance: usize) {
    // SAFETY: a prefetch accesses nothing, whatever its address.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(bytes.as_ptr().wrapping_add(distance).cast()) };
}

/// A bit for each lane.
#[inline(always)]
pub fn mask_of(is_set: impl Fn(usize) -> bool) -> u64 {
    let mut mask = 0;
    for first in [0, CHUNK, 2 * CHUNK, 3 * CHUNK] {
        mask |= sign_mask(array(|index| u32::from(is_set(first + index)).wrapping_neg())) << first;
    }
    mask
}

/// All ones in each lane whose bit is set. With masks that it computes itself, the compiler makes
/// masked stores of a blend, and those are very slow on AMD's processors.
#[inline(always)]
pub fn spread(bits: u16) -> Chunk {
    static BYTES: [[u32; 8]; 256] = {
        let (mut all, mut at) = ([[0; 8]; 256], 0);
        while at < 256 * 8 {
            all[at / 8][at % 8] = ((at / 8) as u32 >> (at % 8) & 1).wrapping_neg();
            at += 1;
        }
        all
    };
    bytemuck::cast([BYTES[usize::from(bits % 256)], BYTES[usize::from(bits / 256)]])
}

/// Replaces the lanes of a chunk whose bits are set.
#[inline(always)]
pub fn blend_chunk(old: &mut Chunk, new: &Chunk, bits: u16) {
    if bits == u16::MAX {
        *old = *new;
    } else {
        let (mask, kept) = (spread(bits), *old);
        *old = array(|at| new[at] & mask[at] | kept[at] & !mask[at]);
    }
}

/// Replaces the lanes of `row` that are in `mask`.
#[inline(always)]
pub fn blend(row: &mut Vgpr, values: &Vgpr, mask: u64) {
    for (chunk, bits) in chunks(mask) {
        blend_chunk(&mut row.as_chunks_mut().0[chunk], &values.as_chunks().0[chunk], bits);
    }
}
