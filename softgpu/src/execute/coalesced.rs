//! Fast paths that load and store for all lanes at once. Each lane moves `LEN` bytes, which take
//! `WORDS` registers.
//!
//! A chunk of lanes whose addresses are the same, or follow each other, is one access. A fast path
//! returns the lanes that it has left to [`per_lane`]: all of them for an atomic, and otherwise
//! those from a chunk on in which something is out of range.

use super::access::{Location, Registers, STACK_LIMIT, loaded, per_lane};
use super::simd::{
    CHUNK, Chunk, array, blend, blend_chunk, chunks, from_chunk, has_stride, prefetch, spread,
};
use super::wave::Row;
use super::{LANES, Vgpr, Wave, WorkGroup};
use crate::base::fault::Fault;
use crate::decode::{Access, Part};

/// Makes a handler of a function that is generic over `LEN` and `WORDS`.
macro_rules! for_length {
    ($access:expr, $function:ident) => {{
        use $crate::execute::simd::wide;
        match $access.bytes() {
            1 => wide!($function::<1, 1>),
            2 => wide!($function::<2, 1>),
            4 => wide!($function::<4, 1>),
            8 => wide!($function::<8, 2>),
            12 => wide!($function::<12, 3>),
            _ => wide!($function::<16, 4>),
        }
    }};
}
pub(super) use for_length;

#[inline(always)]
fn word_of<const LEN: usize>(bytes: &[u8; LEN], word: usize) -> u32 {
    let mut padded = [0; 4];
    padded[..LEN.min(4)].copy_from_slice(&bytes[word * 4..][..LEN.min(4)]);
    u32::from_le_bytes(padded)
}

/// The value that all of `lanes` have, if there is one.
#[inline(always)]
pub fn uniform(row: &Vgpr, lanes: u64) -> Option<u32> {
    let (first, mut deviations) = (row[lanes.trailing_zeros() as usize % LANES], [0; CHUNK]);
    for (chunk, bits) in chunks(lanes) {
        let (values, mask): (&Chunk, _) = (&row.as_chunks().0[chunk], spread(bits));
        deviations = array(|at| deviations[at] | (values[at] ^ first) & mask[at]);
    }
    (deviations.iter().fold(0, |any, it| any | it) == 0).then_some(first)
}

/// Loads the enabled lanes of a chunk into the rows from `dst` on, each from `start` plus its offset.
/// Gives the lowest and the highest place at which a load began, or `None` if one is out of range.
#[inline(always)]
fn gather<const LEN: usize, const WORDS: usize>(
    (rows, dst): (&mut [Row], usize),
    (chunk, bits): (usize, u16),
    access: Access,
    (memory, start): (&[u8], usize),
    offsets: &Chunk,
) -> Option<[usize; 2]> {
    let first = start.wrapping_add(offsets[0] as usize);
    let mut words = [[0; CHUNK]; WORDS];
    // With a stride of one word, each register gets a contiguous range even if lanes overlap.
    let stride = LEN.min(4);
    if has_stride(offsets, stride as u32)
        && let Some(all) = memory.get(first..first.wrapping_add((CHUNK - 1) * stride + LEN))
    {
        prefetch(all, 512);
        for (word, values) in words.iter_mut().enumerate() {
            *values = match all[word * 4..].first_chunk::<{ CHUNK * 4 }>() {
                Some(bytes) if LEN >= 4 => bytemuck::cast(*bytes),
                _ => array(|index| word_of(&all.as_chunks::<LEN>().0[index], 0)),
            };
        }
        write_loaded::<LEN, WORDS>((rows, dst), (chunk, bits), access, words);
        return Some([first, first + (CHUNK - 1) * stride]);
    }
    let bytes = |at: usize| memory.get(at..at.wrapping_add(LEN))?.first_chunk::<LEN>();
    if has_stride(offsets, 0) {
        let one = bytes(first)?;
        for (word, values) in words.iter_mut().enumerate() {
            *values = [word_of(one, word); CHUNK];
        }
        write_loaded::<LEN, WORDS>((rows, dst), (chunk, bits), access, words);
        return Some([first; 2]);
    }
    // Disabled lanes take an enabled one's offset, so that they do not widen the range.
    let (own, mut offsets) = (offsets, [offsets[bits.trailing_zeros() as usize % CHUNK]; CHUNK]);
    blend_chunk(&mut offsets, own, bits);
    let (least, most) =
        offsets.iter().fold((u32::MAX, 0), |(least, most), at| (least.min(*at), most.max(*at)));
    let [least, most] = [least, most].map(|offset| start.wrapping_add(offset as usize));
    bytes(least).and(bytes(most))?;
    let (rows, place) = (&mut rows[dst..dst + WORDS], loaded(access));
    for (index, offset) in offsets.into_iter().enumerate().filter(|(at, _)| bits >> at & 1 == 1) {
        let one = bytes(start.wrapping_add(offset as usize))?;
        for (word, row) in rows.iter_mut().enumerate() {
            let old = &mut row.chunk_mut(chunk)[index];
            *old = if LEN < 4 { place(word_of(one, 0), *old) } else { word_of(one, word) };
        }
    }
    Some([least, most])
}

/// Writes what a chunk has loaded into the rows from `dst` on.
#[inline(always)]
fn write_loaded<const LEN: usize, const WORDS: usize>(
    (rows, dst): (&mut [Row], usize),
    (chunk, bits): (usize, u16),
    access: Access,
    mut words: [Chunk; WORDS],
) {
    if LEN < 4 {
        let (old, place) = (rows[dst].chunk(chunk), loaded(access));
        words[0] = array(|at| place(words[0][at], old[at]));
    }
    for (word, new) in words.iter().enumerate() {
        blend_chunk(rows[dst + word].chunk_mut(chunk), new, bits);
    }
}

/// Hands `write` each lane's offset and bytes, or those of a whole chunk at once. It returns whether
/// it could store them.
#[inline(always)]
fn scatter<const LEN: usize, const WORDS: usize>(
    wave: &Wave,
    (data, part): (u16, Part),
    (offsets, lanes): (u16, u64),
    mut write: impl FnMut(u32, &[u8]) -> bool,
) -> u64 {
    let shift = if LEN < 4 && part == Part::High { 16 } else { 0 };
    for (chunk, mut bits) in chunks(lanes) {
        let of = |code: u16| -> &Chunk { &wave.vgpr(code).as_chunks().0[chunk] };
        let (offsets, mut each) = (of(offsets), [[0; LEN]; CHUNK]);
        let mut words = [of(data); WORDS];
        for (word, values) in words.iter_mut().enumerate() {
            *values = of(data + word as u16);
        }
        for (index, bytes) in each.iter_mut().enumerate() {
            for (word, values) in words.iter().enumerate() {
                let value = (values[index] >> shift).to_le_bytes();
                bytes[word * 4..][..LEN.min(4)].copy_from_slice(&value[..LEN.min(4)]);
            }
        }
        if bits == u16::MAX && has_stride(offsets, LEN as u32) {
            bits = if write(offsets[0], each.as_flattened()) { 0 } else { bits };
        }
        while bits != 0 {
            let index = bits.trailing_zeros() as usize;
            if !write(offsets[index], &each[index]) {
                return from_chunk(chunk, lanes);
            }
            bits &= bits - 1;
        }
    }
    0
}

/// Accesses `base` plus each lane's value of the register `offsets`.
#[inline(always)]
pub fn global<const LEN: usize, const WORDS: usize>(
    wave: &mut Wave,
    group: &mut WorkGroup,
    (access, registers): (Access, Registers),
    (base, offsets): (u64, u16),
    lanes: u64,
) -> Result<u64, Fault> {
    let (port, address) = (&mut group.port, |offset: u32| base.wrapping_add(offset.into()));
    match access {
        _ if lanes == 0 => Ok(0),
        Access::Atomic { .. } => Ok(lanes),
        Access::Store { part, .. } => Ok(scatter::<LEN, WORDS>(
            wave,
            (registers.data, part),
            (offsets, lanes),
            #[inline(always)]
            |offset, bytes| port.write(address(offset), bytes).is_ok(),
        )),
        Access::Load { .. } => {
            let first = address(wave.vgpr(offsets)[lanes.trailing_zeros() as usize]);
            if wave.is_polling() {
                wave.last_poll.address = Some(first);
            }
            let Some((start, memory)) = port.region(first) else { return Ok(lanes) };
            let (memory, offsets) =
                ((memory, base.wrapping_sub(start) as usize), wave.row_index(offsets));
            let (rows, dst) = wave.rows_for(registers.dst, WORDS);
            let (mut touched, mut left) = ([usize::MAX, 0], 0);
            for (chunk, bits) in chunks(lanes) {
                let (offsets, place) = (*rows[offsets].chunk(chunk), (chunk, bits));
                match gather::<LEN, WORDS>((rows, dst), place, access, memory, &offsets) {
                    Some([least, most]) => touched = [touched[0].min(least), touched[1].max(most)],
                    None => {
                        left = from_chunk(chunk, lanes);
                        break;
                    }
                }
            }
            if touched[0] <= touched[1] {
                port.note_loads(start + touched[0] as u64..start + (touched[1] + LEN) as u64)?;
            }
            Ok(left)
        }
    }
}

/// Accesses shared memory at each lane's value of the register `bases`, plus an offset. With a
/// second offset, the next registers are loaded from there too, or the second operand is stored.
#[inline(always)]
pub fn shared<const LEN: usize, const WORDS: usize>(
    wave: &mut Wave,
    group: &mut WorkGroup,
    (access, registers): (Access, Registers),
    (bases, offset, second): (u16, u32, Option<u32>),
) -> Result<(), Fault> {
    let (exec, memory) = (wave.exec(), &mut group.shared[..]);
    let second = second.filter(|_| LEN == 4 || LEN == 8);
    let left = match access {
        Access::Atomic { .. } => exec,
        Access::Store { part, .. } => {
            let (mut next, mut then, mut left) = (Some((registers.data, offset)), second, 0);
            while let Some((data, offset)) = next {
                left |= scatter::<LEN, WORDS>(
                    wave,
                    (data, part),
                    (bases, exec),
                    #[inline(always)]
                    |base, bytes| {
                        let at = base as usize + offset as usize;
                        let place = memory.get_mut(at..at + bytes.len());
                        place.map(|place| place.copy_from_slice(bytes)).is_some()
                    },
                );
                next = then.take().map(|offset| (registers.expected, offset));
            }
            left
        }
        Access::Load { .. } => {
            let (bases, mut left) = (wave.row_index(bases), 0);
            let (rows, dst) = wave.rows_for(registers.dst, WORDS << u8::from(second.is_some()));
            'chunks: for place @ (chunk, _) in chunks(exec) {
                let own = *rows[bases].chunk(chunk);
                let (mut next, mut then) = (Some((dst, offset)), second);
                while let Some((to, offset)) = next {
                    let from = (&*memory, offset as usize);
                    if gather::<LEN, WORDS>((rows, to), place, access, from, &own).is_none() {
                        // The first of two loads may have replaced the addresses.
                        (*rows[bases].chunk_mut(chunk), left) = (own, from_chunk(chunk, exec));
                        break 'chunks;
                    }
                    next = then.take().map(|offset| (dst + WORDS, offset));
                }
            }
            left
        }
    };
    if left == 0 {
        return Ok(());
    }
    wave.only_on(left, |wave| {
        let (bases, dst) = (*wave.vgpr(bases), registers.dst + WORDS as u16);
        let later =
            second.map(|offset| (Registers { dst, data: registers.expected, ..registers }, offset));
        [(registers, offset)].into_iter().chain(later).try_for_each(|(registers, offset)| {
            let location = |lane: usize| Location::Shared(bases[lane].wrapping_add(offset));
            per_lane(wave, group, access, registers, &location)
        })
    })
}

/// Accesses the stack. The fast path is for the usual case, in which all lanes use the same offset.
#[inline(always)]
pub fn private<const LEN: usize, const WORDS: usize>(
    wave: &mut Wave,
    group: &mut WorkGroup,
    (access, registers): (Access, Registers),
    offsets: &Vgpr,
) -> Result<(), Fault> {
    let exec = wave.exec();
    let is_simple =
        |at: &u32| LEN >= 4 && at.is_multiple_of(4) && u64::from(*at) + 16 <= STACK_LIMIT;
    match (access, uniform(offsets, exec).filter(is_simple).map(|at| at as usize / 4)) {
        (Access::Store { .. }, Some(first)) => {
            for word in 0..WORDS {
                let values = *wave.vgpr(registers.data + word as u16);
                blend(wave.scratch_mut(first + word), &values, exec);
            }
        }
        (Access::Load { .. }, Some(first)) => {
            for word in 0..WORDS {
                let values = *wave.scratch_mut(first + word);
                wave.write(registers.dst + word as u16, &values);
            }
        }
        _ => per_lane(wave, group, access, registers, &|at| Location::Private(offsets[at].into()))?,
    }
    Ok(())
}
