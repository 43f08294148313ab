//! Runs one piece of work at a time, and keeps note in the journal of the work that has not ended.
//! If the pass then faults or hangs, its parent knows which call to blame.
//!
//! Work that takes long may be waiting for a later call. The pass then goes on, and a callback tells
//! of the work's end.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use hrr_api::{Effect, Object};
use parking_lot::Mutex;

use super::{Instrument, NewMemory};
use crate::protocol::{Counter, Journal};
use crate::state::{State, Step};

const BRIEF_WAIT: Duration = Duration::from_secs(1);
/// For [`crate::protocol::Settings::serial`].
const LONG_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct FaultIsolator {
    /// The calls whose work has not ended, or has failed.
    unfinished: Arc<Mutex<BTreeSet<u64>>>,
    journal: &'static Journal,
}

impl FaultIsolator {
    pub fn new(state: &State) -> Option<Self> {
        let is_wanted = state.settings.waits_for_each_call();
        is_wanted.then(|| Self { unfinished: Arc::default(), journal: state.journal })
    }

    /// Returns how many calls are unfinished afterwards.
    fn set_unfinished(&self, call: u64, is_unfinished: bool) -> usize {
        let mut calls = self.unfinished.lock();
        _ = if is_unfinished { calls.insert(call) } else { calls.remove(&call) };
        self.journal.set(Counter::OldestUnfinished, calls.first().copied().unwrap_or(0));
        self.journal.set(Counter::Unfinished, calls.len() as u64);
        calls.len()
    }
}

fn queues_work(step: &Step) -> bool {
    let call = step.invocation;
    (call.is_work() || call.is_open_ended())
        && !step.captured
        && !call.has(|effect| matches!(effect, Effect::Configures))
}

impl Instrument for FaultIsolator {
    fn needs_slow_path(&self) -> bool {
        true
    }

    /// The call's work may fault before the call returns.
    fn before(&mut self, _state: &mut State, step: &Step) {
        if queues_work(step) {
            self.set_unfinished(step.call.number, true);
        }
    }

    /// The parent looks up a fault's address among these allocations.
    fn new_memory(&mut self, state: &State, memory: NewMemory) {
        if memory.made_by.is_some() && state.settings.isolate_faults {
            state.journal.write(&memory.event());
        }
    }

    fn after(&mut self, state: &mut State, step: &Step) {
        if !queues_work(step) {
            return;
        }
        let (call, streams) = (step.call.number, state.streams_of(step).into_iter());
        let streams: Vec<_> =
            streams.filter_map(|it| state.handles.get(Object::Stream, it)).collect();
        // A query of a stream would break a capture into a graph.
        let may_wait = self.set_unfinished(call, true) == 1 && !state.captures.any();
        let may_need_host = step.invocation.awaits_value() || state.in_flight.may_track_memory;
        let timeout = if state.settings.serial && !may_need_host { LONG_WAIT } else { BRIEF_WAIT };
        match streams.first().filter(|_| !(may_wait && state.wait_for_streams(&streams, timeout))) {
            Some(stream) => {
                let isolator = self.clone();
                let ended = move |succeeded: bool| _ = isolator.set_unfinished(call, !succeeded);
                state.runtime.when_reached(*stream, ended);
            }
            None => _ = self.set_unfinished(call, false),
        }
    }
}
