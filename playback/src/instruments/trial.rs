//! Saves memory before the runs of a [`Trial`], hashes it after each, and puts it back.
//!
//! That memory is what the two calls' arguments point into. The pass ends with the trial.

use std::collections::BTreeSet;
use std::time::Duration;

use hrr_api::{Effect, Function, Invocation, Location, Memory, Object, Ranges};

use super::Instrument;
use crate::protocol::{Event, Experiment, NoTrial, Trial};
use crate::state::{State, Step};

/// Of a larger allocation, only this much is saved from each pointer on.
const LARGEST_AREA: u64 = 256 << 20;
const MOST_SAVED: u64 = 4 << 30;
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct TrialRunner {
    trial: &'static Trial,
    /// The recorded addresses at which the program has mapped memory itself.
    mapped: Ranges<()>,
    /// The recorded address of each area, and its bytes before the first run.
    saved: Vec<(u64, Vec<u8>)>,
    /// How many of the trial's calls have been issued.
    issued: usize,
    hasher: blake3::Hasher,
    first_hash: Option<blake3::Hash>,
}

impl Instrument for TrialRunner {
    fn needs_slow_path(&self) -> bool {
        true
    }

    fn before(&mut self, state: &mut State, step: &Step) {
        if self.trial.calls.contains(&step.call.number) {
            self.prepare(state, step).unwrap_or_else(|why| state.journal.end(&Event::NoTrial(why)));
        }
    }

    fn after(&mut self, state: &mut State, step: &Step) {
        let call = step.invocation;
        match *call.function.spec.effects {
            _ if self.trial.calls.contains(&step.call.number) => {
                self.conclude(state, step)
                    .unwrap_or_else(|why| state.journal.end(&Event::NoTrial(why)));
            }
            _ if !step.call.succeeded() => {}
            [Effect::Maps { at, len, .. }] => {
                self.mapped.insert(call.number(at), call.number(len), ());
            }
            [Effect::Unmaps { at, len }, ..] => {
                let start = call.number(at);
                self.mapped.remove_all(start, start.saturating_add(call.number(len)));
            }
            _ => {}
        }
    }
}

impl TrialRunner {
    pub fn new(state: &State) -> Option<Self> {
        let (mapped, saved, issued, hasher, first_hash) = Default::default();
        let trial = state.settings.trial.as_ref()?;
        Some(Self { trial, mapped, saved, issued, hasher, first_hash })
    }

    fn is_control(&self) -> bool {
        Trial::RUNS[self.issued / 2]
    }

    /// Sets up the memory if a run begins with this call.
    fn prepare(&mut self, state: &mut State, step: &Step) -> Result<(), NoTrial> {
        if self.issued == 0 {
            settle(state, &[])?;
            let read = |(start, len)| Some((start, read(state, start, len)?));
            self.saved = self.areas(state).into_iter().filter_map(read).collect();
        } else if self.issued.is_multiple_of(2) {
            self.saved.iter().try_for_each(|(start, bytes)| write(state, *start, bytes))?;
            if let (Experiment::Erase { start, len, .. }, false) =
                (self.trial.experiment, self.is_control())
            {
                write(state, start, &vec![0; len.min(LARGEST_AREA) as usize])?;
            }
            settle(state, &[])?;
        }
        // What a copy writes to pageable memory is in no area, so its source is hashed instead.
        if let Some(copy) = step.invocation.transfer()
            && copy.to.locate(state.addresses.memory_at(copy.to.base)) == Location::Pageable
            && let Some(bytes) = read(state, copy.from.base, copy.reach(&copy.from))
            && copy.size() <= bytes.len() as u64
        {
            for (offset, part) in copy.runs(copy.from, 0, copy.size() as usize) {
                let row = bytes.get(offset as usize..).and_then(|it| it.get(..part.len()));
                self.hasher.update(row.ok_or(NoTrial::Memory)?);
            }
        }
        Ok(())
    }

    /// Lets the call's work end, and journals the hash if that ends a run.
    fn conclude(&mut self, state: &mut State, step: &Step) -> Result<(), NoTrial> {
        let streams = state.streams_of(step).into_iter();
        let own: Vec<_> = streams.filter_map(|it| state.handles.get(Object::Stream, it)).collect();
        settle(state, &own)?;
        let is_control = self.is_control();
        self.issued += 1;
        if !self.issued.is_multiple_of(2) {
            return Ok(());
        }
        for (start, bytes) in &self.saved {
            self.hasher.update(&read(state, *start, bytes.len() as u64).ok_or(NoTrial::Memory)?);
        }
        let hash = std::mem::take(&mut self.hasher).finalize();
        let run = Event::TrialRun { is_control, hash: hash.into() };
        // Once a run agrees with the first control, further runs could prove nothing.
        let agrees = *self.first_hash.get_or_insert(hash) == hash;
        if !is_control && agrees || self.issued == 2 * Trial::RUNS.len() {
            state.journal.end(&run);
        }
        state.journal.write(&run);
        Ok(())
    }

    /// The start and length of each area that the trial's work may write.
    fn areas(&self, state: &State) -> Vec<(u64, u64)> {
        let functions = Function::all_of(state.trace);
        let calls = state.trace.calls().take(self.trial.calls[1] as usize).map_while(Result::ok);
        let is_tried =
            |number| self.trial.calls.contains(&number) || self.trial.nodes.contains(&number);
        let mut areas = BTreeSet::new();
        for call in calls.filter(|call| is_tried(call.number)) {
            let Some(call) = functions[call.function].map(|it| Invocation::of(it, &call)) else {
                continue;
            };
            let words = call.kernel_words().into_iter().map(|(.., word)| word);
            for pointer in words.chain(call.transfers().iter().map(|copy| copy.to.base)) {
                // A texture's handle is kept as an allocation of one byte.
                let found = state.addresses.live(pointer).filter(|it| it.end - it.start > 1);
                let Some(whole) = found else { continue };
                let end = whole.end.min(pointer.saturating_add(LARGEST_AREA));
                if whole.value.memory == Memory::Virtual {
                    areas
                        .extend(self.mapped.overlapping(pointer, end).map(|it| (it.start, it.end)));
                } else if whole.end - whole.start <= LARGEST_AREA {
                    areas.insert((whole.start, whole.end));
                } else {
                    areas.insert((pointer, end));
                }
            }
        }
        let mut room = MOST_SAVED;
        let fits = |(_, len): &(u64, u64)| room.checked_sub(*len).map(|it| room = it).is_some();
        areas.into_iter().map(|(start, end)| (start, end - start)).filter(fits).collect()
    }
}

/// Waits for all work. `own` are streams that may not be among the live ones, such as a thread's own.
fn settle(state: &mut State, own: &[u64]) -> Result<(), NoTrial> {
    state.flush_callbacks(None);
    let timeout = state.settings.timeout.map_or(TIMEOUT, |it| Duration::from_secs(it) / 4);
    if !state.wait_for_streams(own, timeout) || !state.wait_for_all_streams(timeout) {
        return Err(NoTrial::UnfinishedWork);
    }
    state.end_if_faulted(state.runtime.synchronize_device());
    Ok(())
}

/// The replay's address for recorded bytes, if they lie in one allocation.
fn actual(state: &State, start: u64, len: u64) -> Option<u64> {
    state.addresses.live(start).filter(|it| len <= it.end - start)?;
    state.addresses.actual(start)
}

fn read(state: &State, start: u64, len: u64) -> Option<Vec<u8>> {
    let actual = actual(state, start, len).filter(|_| len <= MOST_SAVED)?;
    let mut bytes = vec![0; len as usize];
    match state.addresses.host_slice(start) {
        Some((slice, _)) => slice.read(0, &mut bytes),
        None => (state.runtime.download(actual, &mut bytes) == 0).then_some(())?,
    }
    Some(bytes)
}

fn write(state: &State, start: u64, bytes: &[u8]) -> Result<(), NoTrial> {
    let actual = actual(state, start, bytes.len() as u64).ok_or(NoTrial::Memory)?;
    match state.addresses.host_slice(start) {
        Some((slice, _)) => slice.write(0, bytes),
        None if state.runtime.upload(actual, bytes) == 0 => {}
        None => return Err(NoTrial::Memory),
    }
    Ok(())
}
