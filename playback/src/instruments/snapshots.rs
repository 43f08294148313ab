//! Saves memory as it stands between two calls, once all work has ended.

use std::collections::BTreeMap;
use std::time::Duration;

use hrr_api::{Memory, Object, Ranges};

use super::Instrument;
use crate::protocol::{Area, Event, Moment, Snapshots};
use crate::state::State;

/// How many bytes are copied at a time.
const PIECE: u64 = 16 << 20;
/// How long the work before a snapshot may take.
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
#[error("memory cannot be saved after call {after}: {obstacle}; choose another call")]
struct SnapshotError {
    after: u64,
    obstacle: Obstacle,
}

#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error("a stream is being captured into a graph")]
    Capturing,
    #[error("some work does not end without later calls")]
    UnfinishedWork,
    #[error("the {} bytes at {:#x} are not all mapped", .0.len, .0.start)]
    Unmapped(Area),
}

/// The snapshots that are still to be taken. An area that a pointer leads to is added to them.
pub struct Snapshotter(Snapshots);

impl Instrument for Snapshotter {
    fn needs_slow_path(&self) -> bool {
        false
    }

    fn between_calls(&mut self, state: &mut State, next: u64) {
        while let Some(after) = self.0.after.pop_if(|after| *after < next) {
            match self.take(state, after) {
                Ok(()) => state.journal.write(&Event::SavedAll(after)),
                Err(obstacle) => state.journal.refuse(SnapshotError { after, obstacle }),
            }
        }
    }
}

impl Snapshotter {
    pub fn new(state: &State) -> Option<Self> {
        state.settings.snapshots.clone().map(Self)
    }

    fn take(&mut self, state: &mut State, after: u64) -> Result<(), Obstacle> {
        state.flush_callbacks(None);
        if state.captures.any() {
            return Err(Obstacle::Capturing);
        } else if !state.wait_for_all_streams(TIMEOUT) {
            return Err(Obstacle::UnfinishedWork);
        }
        state.end_if_faulted(state.runtime.synchronize_device());
        let Snapshots { areas, follow_pointers, .. } = &mut self.0;
        let (allocations, mut next) = (state.addresses.by_actual(), 0);
        while let Some(&area) = areas.get(next) {
            next += 1;
            let saved = save(state, Moment::AfterCall(after), area, &allocations);
            for pointed_to in saved.ok_or(Obstacle::Unmapped(area))? {
                if *follow_pointers && !areas.contains(&pointed_to) {
                    areas.push(pointed_to);
                }
            }
        }
        Ok(())
    }
}

/// The replay's address of an area, if all of it is allocated.
fn actual_address(state: &State, area: Area) -> Option<u64> {
    if area.is_symbol {
        return state.runtime.symbol_address(state.handles.get(Object::Symbol, area.start)?);
    }
    let whole = state.addresses.live(area.start).filter(|it| area.len <= it.end - area.start);
    whole.and(state.addresses.actual(area.start))
}

/// Journals an area's bytes, with recorded pointers in place of the replay's, and returns the
/// allocations that they point into. An area that is not allocated at the time is passed over.
/// `None` if only a part of it is mapped.
pub(super) fn save(
    state: &State,
    moment: Moment,
    area: Area,
    allocations: &Ranges<(u64, Memory)>,
) -> Option<Vec<Area>> {
    let Some(actual) = actual_address(state, area) else { return Some(Vec::new()) };
    let on_host = state.addresses.host_slice(area.start).map(|(slice, _)| slice);
    let (is_on_host, is_tracked) = (on_host.is_some(), state.addresses.is_tracked(area.start));
    let (mut is_whole, mut pointed_to) = (true, BTreeMap::new());
    state.journal.write_with(&Event::Saved { moment, area, is_on_host, is_tracked }, |write| {
        for offset in (0..area.len).step_by(PIECE as usize) {
            let mut bytes = vec![0; PIECE.min(area.len - offset) as usize];
            match on_host.filter(|_| !area.is_symbol) {
                Some(slice) => slice.read(offset, &mut bytes),
                None => is_whole &= state.runtime.download(actual + offset, &mut bytes) == 0,
            }
            restore_pointers(state, &mut bytes, allocations, &mut pointed_to);
            write(&bytes);
        }
    });
    if !is_whole {
        state.journal.write(&Event::Unmapped(moment));
        return None;
    }
    Some(pointed_to.into_iter().map(|(start, len)| Area { start, len, is_symbol: false }).collect())
}

/// Turns each aligned word that points into an allocation back into the recorded pointer. The
/// recorded start and the size of each such block, or else allocation, that can be saved go into `pointed_to`.
fn restore_pointers(
    state: &State,
    bytes: &mut [u8],
    allocations: &Ranges<(u64, Memory)>,
    pointed_to: &mut BTreeMap<u64, u64>,
) {
    let low = allocations.iter().next().map_or(0, |it| it.start);
    let high = allocations.iter().next_back().map_or(0, |it| it.end);
    for word in bytes.as_chunks_mut().0 {
        let value = u64::from_le_bytes(*word);
        if (low..high).contains(&value)
            && let Some(allocation) = allocations.at(value)
        {
            let (recorded, memory) = allocation.value;
            *word = (recorded + (value - allocation.start)).to_le_bytes();
            if !matches!(memory, Memory::Virtual | Memory::Variable) {
                let block = state.addresses.block_at(u64::from_le_bytes(*word));
                let (start, end) =
                    block.unwrap_or((recorded, recorded + (allocation.end - allocation.start)));
                pointed_to.insert(start, end - start);
            }
        }
    }
}
