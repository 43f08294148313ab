//! Fast paths that load and store whole words for all lanes at once. Other accesses fall back to
//! [`per_lane`].

use super::access::{Location, Registers, STACK_LIMIT, per_lane};
use super::simd::{expand_mask, map_lanes, with_simd};
use super::wave::blend;
use super::{LANES, Vgpr, Wave, WorkGroup};
use crate::base::fault::Fault;
use crate::decode::{Access, Part};

/// If an access moves whole words: how many, and whether it is a store.
fn whole_words(access: Access) -> Option<(usize, bool)> {
    match access {
        Access::Load { len: 4.., part: Part::Whole, .. } => Some((access.bytes() / 4, false)),
        Access::Store { len: 4.., part: Part::Whole } => Some((access.bytes() / 4, true)),
        _ => None,
    }
}

/// The commonest access: all lanes are enabled, and each moves one word, from `start` on. Returns
/// false if that does not apply or if it faults. The general path then finds the faulting lane.
#[inline]
pub fn contiguous(
    wave: &mut Wave,
    group: &mut WorkGroup,
    access: Access,
    registers: Registers,
    start: u64,
) -> bool {
    match whole_words(access).filter(|_| wave.exec() == u64::MAX) {
        Some((1, true)) => {
            group.port.write(start, bytemuck::cast_slice(wave.vgpr(registers.data))).is_ok()
        }
        Some((1, false)) => {
            group.port.read(start, bytemuck::cast_slice_mut(wave.vgpr_mut(registers.dst))).is_ok()
        }
        _ => false,
    }
}

pub fn global(
    wave: &mut Wave,
    group: &mut WorkGroup,
    access: Access,
    registers: Registers,
    addresses: &[u64; LANES],
) -> Result<(), Fault> {
    match whole_words(access) {
        Some((1, stores)) => in_runs::<1>(wave, group, stores, registers, addresses),
        Some((2, stores)) => in_runs::<2>(wave, group, stores, registers, addresses),
        Some((3, stores)) => in_runs::<3>(wave, group, stores, registers, addresses),
        Some((_, stores)) => in_runs::<4>(wave, group, stores, registers, addresses),
        None => per_lane(wave, group, access, registers, &|lane| Location::Global(addresses[lane])),
    }
}

/// Merges neighbouring lanes that have neighbouring addresses into one access.
fn in_runs<const WORDS: usize>(
    wave: &mut Wave,
    group: &mut WorkGroup,
    stores: bool,
    registers: Registers,
    addresses: &[u64; LANES],
) -> Result<(), Fault> {
    with_simd(
        #[inline(always)]
        || {
            let (exec, len, mut bytes) = (wave.exec(), WORDS as u64 * 4, [[[0; 4]; WORDS]; LANES]);
            for word in (0..WORDS).filter(|_| stores) {
                let row = wave.vgpr(registers.data + word as u16);
                (0..LANES).for_each(|lane| bytes[lane][word] = row[lane].to_le_bytes());
            }
            let deviation = |first: usize, lane: usize| {
                addresses[lane] ^ addresses[first].wrapping_add((lane - first) as u64 * len)
            };
            let is_one_run =
                exec == u64::MAX && (0..LANES).fold(0, |all, lane| all | deviation(0, lane)) == 0;
            let mut left = exec;
            while left != 0 {
                let first = left.trailing_zeros() as usize;
                let end = (first + 1..LANES)
                    .take(if is_one_run { 0 } else { LANES })
                    .find(|lane| exec >> lane & 1 == 0 || deviation(first, *lane) != 0)
                    .unwrap_or(LANES);
                let run = bytes[first..end].as_flattened_mut().as_flattened_mut();
                let done = if stores {
                    group.port.write(addresses[first], run)
                } else {
                    group.port.read(addresses[first], run)
                };
                if let Err(Fault::Memory(at)) = done {
                    wave.faulting_lane =
                        Some(first + (at.wrapping_sub(addresses[first]) / len) as usize);
                }
                done?;
                left &= u64::MAX.checked_shl(end as u32).unwrap_or(0);
            }
            for word in (0..WORDS).filter(|_| !stores) {
                wave.merge(
                    registers.dst + word as u16,
                    &map_lanes(|lane| u32::from_le_bytes(bytes[lane][word])),
                    exec,
                );
            }
            Ok(())
        },
    )
}

pub fn shared(
    wave: &mut Wave,
    group: &mut WorkGroup,
    access: Access,
    registers: Registers,
    bases: &Vgpr,
    offset: u32,
) -> Result<(), Fault> {
    with_simd(
        #[inline(always)]
        || {
            let (exec, enabled) = (wave.exec(), expand_mask(wave.exec()));
            let offsets = map_lanes(|lane| bases[lane].wrapping_add(offset) & enabled[lane]);
            let highest = offsets.iter().fold(0, |most, at| most.max(*at)) as usize;
            let is_aligned = offsets.iter().fold(0, |all, at| all | at) % 4 == 0;
            let is_simple = |(words, _): &(usize, bool)| {
                is_aligned && highest + words * 4 <= group.shared.len() && group.races.is_none()
            };
            let Some((words, stores)) = whole_words(access).filter(is_simple) else {
                return per_lane(wave, group, access, registers, &|lane| {
                    Location::Shared(offsets[lane])
                });
            };
            for word in 0..words {
                let memory = &mut group.shared.as_chunks_mut::<4>().0[word..];
                if stores {
                    let row = wave.vgpr(registers.data + word as u16);
                    wave.active().for_each(|lane| {
                        memory[offsets[lane] as usize / 4] = row[lane].to_le_bytes()
                    });
                } else {
                    wave.merge(
                        registers.dst + word as u16,
                        &map_lanes(|lane| u32::from_le_bytes(memory[offsets[lane] as usize / 4])),
                        exec,
                    );
                }
            }
            Ok(())
        },
    )
}

/// Accesses the stack. The fast path is for the usual case, in which all lanes use the same offset.
pub fn private(
    wave: &mut Wave,
    group: &mut WorkGroup,
    access: Access,
    registers: Registers,
    offsets: &Vgpr,
) -> Result<(), Fault> {
    let (exec, first) = (wave.exec(), offsets[wave.exec().trailing_zeros() as usize % LANES]);
    let enabled = expand_mask(exec);
    let is_uniform =
        (0..LANES).fold(0, |all, lane| all | (offsets[lane] ^ first) & enabled[lane]) == 0;
    let is_simple = is_uniform && first.is_multiple_of(4) && u64::from(first) + 16 <= STACK_LIMIT;
    let Some((words, stores)) = whole_words(access).filter(|_| is_simple) else {
        return per_lane(wave, group, access, registers, &|lane| {
            Location::Private(offsets[lane].into())
        });
    };
    for (word, index) in (0..words as u16).zip(first as usize / 4..) {
        if stores {
            let values = *wave.vgpr(registers.data + word);
            blend(wave.scratch_mut(index), &values, exec);
        } else {
            let values = *wave.scratch_mut(index);
            wave.merge(registers.dst + word, &values, exec);
        }
    }
    Ok(())
}
