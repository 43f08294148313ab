//! Loops over the lanes of an access. Each takes 16 lanes at once where their addresses are regular.

use crate::execute::simd::{CHUNK, Chunk, array, chunks, has_stride, spread};
use crate::execute::{LANES, Vgpr};

/// The set bits of a mask, lowest first.
#[inline(always)]
pub fn each(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let first = mask.trailing_zeros() as usize;
        mask &= mask.wrapping_sub(1);
        (first < LANES).then_some(first)
    })
}

/// The lowest and the highest of these lanes' values.
#[inline(always)]
pub fn extremes(values: &Vgpr, lanes: u64) -> [u32; 2] {
    let (mut least, mut most) = ([u32::MAX; CHUNK], [0; CHUNK]);
    for (chunk, bits) in chunks(lanes) {
        let (own, mask): (&Chunk, _) = (&values.as_chunks().0[chunk], spread(bits));
        least = array(|at| least[at].min(own[at] | !mask[at]));
        most = array(|at| most[at].max(own[at] & mask[at]));
    }
    [least.into_iter().fold(u32::MAX, u32::min), most.into_iter().fold(0, u32::max)]
}

/// Each lane's bytes at `start` plus its offset: `len` of them, or the first four. A lane whose
/// bytes are not in `memory` gets all ones.
#[inline(always)]
pub fn gather(memory: &[u8], (start, offsets): (usize, &Vgpr), lanes: u64, len: usize) -> Vgpr {
    let from = |offset: u32| memory.get(start.wrapping_add(offset as usize)..).unwrap_or_default();
    let mut values = [0; LANES];
    for (chunk, bits) in chunks(lanes) {
        let (own, into): (&Chunk, &mut Chunk) =
            (&offsets.as_chunks().0[chunk], &mut values.as_chunks_mut().0[chunk]);
        if len >= 4
            && has_stride(own, 4)
            && let Some(all) = from(own[0]).first_chunk::<{ 4 * CHUNK }>()
        {
            *into = bytemuck::cast(*all);
            continue;
        }
        for at in each(bits.into()) {
            into[at] = match (len, from(own[at])) {
                (4.., &[a, b, c, d, ..]) => u32::from_le_bytes([a, b, c, d]),
                (2, &[a, b, ..]) => u16::from_le_bytes([a, b]).into(),
                (1, &[a, ..]) => a.into(),
                _ => u32::MAX,
            };
        }
    }
    values
}

/// Lanes that access neighbouring places, or all the same one.
#[derive(Clone, Copy)]
pub struct Run {
    pub start: u64,
    pub end: u64,
    pub lane: u8,
}

/// Joins the accesses of these lanes into runs. Each is of `len` bytes, at `base` plus its offset.
#[inline(always)]
pub fn runs((base, offsets): (u64, &Vgpr), mut lanes: u64, len: u32, mut visit: impl FnMut(Run)) {
    let (mut run, mut next_lane) = (None::<Run>, 0);
    loop {
        let (lane, mut ended) = (lanes.trailing_zeros() as usize, run);
        if lane < LANES {
            let own: &Chunk = &offsets.as_chunks().0[lane / CHUNK];
            let is_whole = lane % CHUNK == 0 && (lanes >> lane) as u16 == u16::MAX;
            let (taken, count) = match () {
                _ if is_whole && has_stride(own, len) => (0xffff, CHUNK),
                _ if is_whole && has_stride(own, 0) => (0xffff, 1),
                _ => (1, 1),
            };
            let start = base.wrapping_add(offsets[lane].into());
            let end = start.saturating_add(u64::from(len) * count as u64);
            lanes &= !(taken << lane);
            match &mut run {
                Some(run) if start == run.end && lane == next_lane => {
                    (run.end, ended) = (end, None)
                }
                Some(run) if run.start <= start && end <= run.end => continue,
                _ => run = Some(Run { start, end, lane: lane as u8 }),
            }
            next_lane = lane + count;
        }
        // The one call lets the visitor be inlined.
        if let Some(ended) = ended {
            visit(ended);
        }
        if lane >= LANES {
            return;
        }
    }
}
