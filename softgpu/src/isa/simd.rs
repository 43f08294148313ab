//! Lets the compiler turn loops over lanes into the host's vector instructions.
#![allow(unsafe_code)]

use super::LANES;

/// Runs `work` as compiled for AVX2 and FMA, if the host has them. It must be `#[inline(always)]`.
#[inline(always)]
pub fn widest<T>(work: impl FnOnce() -> T) -> T {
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

/// Unlike `std::array::from_fn`, it is sure to be compiled along with its caller.
#[inline(always)]
pub fn by_lane<T: Copy + Default>(value: impl Fn(usize) -> T) -> [T; LANES] {
    let mut values = [T::default(); LANES];
    for (lane, place) in values.iter_mut().enumerate() {
        *place = value(lane);
    }
    values
}

/// All ones in each lane whose bit is set.
#[inline(always)]
pub fn spread(mask: u64) -> [u32; LANES] {
    let mut values = [0; LANES];
    for (half, bits) in
        values.as_chunks_mut::<32>().0.iter_mut().zip([mask as u32, (mask >> 32) as u32])
    {
        for (lane, place) in half.iter_mut().enumerate() {
            *place = if bits & 1 << lane == 0 { 0 } else { u32::MAX };
        }
    }
    values
}

#[inline(always)]
pub fn mask_of(bits: [bool; LANES]) -> u64 {
    let ones = by_lane(|lane| u32::from(bits[lane]) << (lane % 32));
    let half = |from: usize| u64::from(ones[from..][..32].iter().fold(0, |all, one| all | one));
    half(32) << 32 | half(0)
}
