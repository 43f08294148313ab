//! Replays what the host did with no call: its stores to tracked memory, and its loads from it,
//! which are compared.

use std::collections::HashSet;
use std::time::Duration;

use hrr_api::{Author, Changes, HostRecord, Memory, Piece, Pieces};
use hrr_format::{Call, Flow, Value};

use crate::state::{
    Change, Contents, Skip, State, TRACKED, UNKNOWN_MEMORY, data_bytes, left_out, reachable_slice,
    watch_for_stall,
};

pub struct HostRecords {
    /// See [`crate::prepare::Plan::releases`].
    releases: HashSet<u64>,
    /// The number and function of the last record that says that the host may have read results,
    /// unless results have been compared since.
    uncompared: Option<(u64, usize)>,
}

impl HostRecords {
    pub fn new(releases: HashSet<u64>) -> Self {
        Self { releases, uncompared: None }
    }

    pub fn replay(
        &mut self,
        state: &mut State,
        call: &Call,
        record: HostRecord,
        contents: &[(Flow, Contents)],
    ) -> Result<(), Skip> {
        match record {
            HostRecord::Tracks { at, size, is_pageable, contents } => {
                track(state, (at, size), is_pageable, contents)?
            }
            HostRecord::Stores(changes) => {
                store(state, call, changes, self.releases.contains(&call.number))?
            }
            HostRecord::ReadsBack { at, .. } => {
                let (_, recorded) = contents.first().ok_or(Skip::Corrupt("it lacks its bytes"))?;
                watch_for_stall(state, call);
                read_back(state, call, at, recorded)?;
                self.uncompared = None;
            }
            HostRecord::MayHaveRead { .. } => self.uncompared = Some((call.number, call.function)),
            HostRecord::EntersCallback { function, data } => {
                watch_for_stall(state, call);
                let has_run = state.callbacks.next_run(function, data);
                if !state.in_flight.wait_for_recorded(call, has_run) {
                    return Err(left_out("the replay did not get to this callback"));
                }
                state.callbacks.passed(function, data);
            }
            // The callback's stand-in has made the stores, so they are only checked here.
            HostRecord::RanCallback { changes, .. } => _ = Change::read_all(state.trace, changes)?,
            // The player has dealt with markers, blocks and the bounds of a capture window.
            _ => {}
        }
        Ok(())
    }

    pub fn finish(&self, state: &State) {
        if let Some((call, function)) = self.uncompared {
            let reason = "the results in tracked host memory were not compared, because other work was always running";
            state.journal.leave_out(call, function, reason);
        }
    }
}

/// Begins to track host memory, and gives it the bytes that it had in the recording.
fn track(
    state: &mut State,
    (at, size): (u64, u64),
    is_pageable: bool,
    contents: Pieces,
) -> Result<(), Skip> {
    let slice = if is_pageable {
        state.addresses.graph_slice(at)
    } else if state.addresses.memory_at(at) == Some(Memory::Device) {
        let reason = "the host used this device memory in the recording, but cannot reach it here; that needs a large BAR";
        Some(reachable_slice(&state.addresses, at, size).ok_or_else(|| left_out(reason))?)
    } else if state.addresses.memory_at(at) == Some(Memory::Virtual) {
        reachable_slice(&state.addresses, at, size)
    } else {
        state.addresses.track(at)
    };
    let slice = slice.filter(|slice| (1..=slice.size()).contains(&size));
    // Capture leaves out what copies have yet to write. So a copy into a piece had ended in the
    // recording, and must not overwrite the piece here, or be compared with it.
    let is_in_piece = |to: u64| contents.iter().any(|piece| to.wrapping_sub(piece.at) < piece.size);
    let had_ended = |to: u64| to.wrapping_sub(at) < size && is_in_piece(to);
    state.in_flight.let_readbacks_end(&state.runtime, had_ended);
    let mut tracked = TRACKED.lock();
    state.in_flight.may_track_memory = true;
    tracked.slices.insert(at, size, slice.ok_or_else(|| left_out(UNKNOWN_MEMORY))?);
    for Piece { at, size, bytes } in contents.iter() {
        let (is_zeros, mut bytes) = (*bytes == Value::None, data_bytes(state.trace, bytes)?);
        match tracked.slice(at, size).filter(|_| is_zeros || size == bytes.len() as u64) {
            None => return Err(Skip::Corrupt("a piece of host memory is out of place")),
            Some(slice) if is_zeros => slice.fill(0),
            Some(slice) => {
                state.addresses.pointers_translated += tracked.translate(at, &mut bytes);
                slice.write(0, &bytes);
            }
        }
    }
    let mut early = std::mem::take(&mut tracked.early);
    early.retain(|change| tracked.store(change).is_none());
    tracked.early = early;
    Ok(())
}

fn store(state: &mut State, call: &Call, changes: Changes, is_release: bool) -> Result<(), Skip> {
    let changes = Change::read_all(state.trace, changes)?;
    // Once the device is done, the bytes that it has not written are the host's.
    let was_work_running = changes.iter().any(|change| change.by != Author::Host);
    if is_release {
        state.in_flight.let_run(call);
        state.in_flight.may_have_missed_turns |= state.in_flight.any();
    } else if state.settings.drain || was_work_running {
        // The parent must not take the wait for a hang.
        let half = state.settings.timeout.map(|seconds| Duration::from_secs(seconds) / 2);
        state.in_flight.let_end(call, half.unwrap_or(Duration::MAX));
        state.in_flight.may_have_missed_turns |= was_work_running && state.in_flight.any();
    }
    let (mut tracked, mut result) = (TRACKED.lock(), Ok(()));
    for mut change in changes {
        let later = tracked.ahead.iter().flat_map(|(_, changes)| changes);
        later.for_each(|later| change.follow_with(later));
        match tracked.store(&change) {
            None => result = Err(left_out(UNKNOWN_MEMORY)),
            Some(true) if change.by == Author::Unknown => {
                result = Err(left_out(
                    "hrr cannot tell whether the host or the device wrote these bytes; the device did not in the replay, so they were replayed as host writes",
                ));
            }
            Some(_) => {}
        }
    }
    result
}

/// Compares the tracked memory at a recorded address, once the work in flight has ended.
fn read_back(state: &mut State, call: &Call, at: u64, recorded: &Contents) -> Result<(), Skip> {
    if !state.in_flight.wait_for_recorded(call, || !state.in_flight.any()) {
        return Err(left_out("the replay's work did not end, so its results were not compared"));
    }
    let slice = TRACKED.lock().slice(at, recorded.size() as u64);
    let slice = slice.ok_or_else(|| left_out(UNKNOWN_MEMORY))?;
    let expected = state.expect(call.number, at, recorded, |_, _| ())?;
    state.checker.compare(recorded, &expected, |offset, into| slice.read(offset as u64, into));
    Ok(())
}
