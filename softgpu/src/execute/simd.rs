//! Lets the compiler turn loops over lanes into the host's vector instructions.
#![allow(unsafe_code)]

use super::LANES;

/// Runs `work` as compiled for AVX2 and FMA, if the host has them. The closure must be
/// `#[inline(always)]`.
#[inline(always)]
pub fn with_simd<T>(work: impl FnOnce() -> T) -> T {
    #[target_feature(enable = "avx2,fma")]
    fn wide<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    #[cold]
    #[inline(never)]
    fn narrow<T>(work: impl FnOnce() -> T) -> T {
        work()
    }
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        // SAFETY: the host has both features.
        unsafe { wide(work) }
    } else {
        narrow(work)
    }
}

/// Computes a value for each lane. Unlike `std::array::from_fn`, this is always inlined, and so is
/// compiled with its caller's target features.
#[inline(always)]
pub fn map_lanes<T: Copy + Default>(value: impl Fn(usize) -> T) -> [T; LANES] {
    let mut values = [T::default(); LANES];
    for (lane, place) in values.iter_mut().enumerate() {
        *place = value(lane);
    }
    values
}

/// Whether a lane's bit is set, in a form that needs no shift for each lane.
#[inline(always)]
pub fn has_bit(mask: u64, lane: usize) -> bool {
    const BITS: [[u32; LANES]; 2] = {
        let (mut bits, mut lane) = ([[0; LANES]; 2], 0);
        while lane < LANES {
            bits[lane / 32][lane] = 1 << (lane % 32);
            lane += 1;
        }
        bits
    };
    mask as u32 & BITS[0][lane] | (mask >> 32) as u32 & BITS[1][lane] != 0
}

/// All ones in each lane whose bit is set.
#[inline(always)]
pub fn expand_mask(mask: u64) -> [u32; LANES] {
    map_lanes(|lane| if has_bit(mask, lane) { u32::MAX } else { 0 })
}

#[inline(always)]
pub fn mask_of(is_set: impl Fn(usize) -> bool) -> u64 {
    let (signs, mut mask) = (map_lanes(|lane| if is_set(lane) { u32::MAX } else { 0 }), 0);
    for (nth, four) in signs.as_chunks::<4>().0.iter().enumerate() {
        // SAFETY: every x86-64 has SSE.
        mask |= (unsafe { std::arch::x86_64::_mm_movemask_ps(bytemuck::cast(*four)) } as u64)
            << (nth * 4);
    }
    mask
}
