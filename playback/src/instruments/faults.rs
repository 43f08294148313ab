//! Notices a GPU's fault, and in a narrowing pass keeps note of the work that could cause one.
//!
//! Such a pass lets each piece of work end before it queues the next. Work that takes long may be
//! waiting for a later call, so the pass goes on, and a callback tells of its end.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use hrr_api::{Effect, NOT_READY, NULL_STREAM, Object, is_fault};
use hrr_format::Exit;
use parking_lot::Mutex;

use crate::player::host_records::wait_until;
use crate::player::pass::{Player, Step};
use crate::protocol::journal::{Event, Journal, Word};
use crate::runtime::calls::{QUERY_STREAM, SYNCHRONIZE_DEVICE};

const FOR_ONE_PIECE: Duration = Duration::from_secs(1);
const FOR_SLOW_WORK: Duration = Duration::from_secs(30);
/// For the work that a run left behind when it died.
const FOR_LAST_WORK: Duration = Duration::from_secs(10);

/// The calls whose work has not ended.
#[derive(Clone)]
pub struct Suspects(Arc<(Mutex<BTreeSet<u64>>, Arc<Journal>)>);

impl Suspects {
    pub fn new(journal: Arc<Journal>) -> Self {
        Self(Arc::new((Mutex::default(), journal)))
    }

    /// Returns how many there are.
    fn set(&self, call: u64, is_suspect: bool) -> usize {
        let (mut calls, journal) = (self.0.0.lock(), &self.0.1);
        _ = if is_suspect { calls.insert(call) } else { calls.remove(&call) };
        journal.set(Word::OldestSuspect, calls.first().copied().unwrap_or(0));
        journal.set(Word::Suspects, calls.len() as u64);
        calls.len()
    }
}

fn queues_work(step: &Step) -> bool {
    let call = step.invocation;
    (call.is_work() || call.is_open_ended())
        && !step.captured
        && !call.has(|effect| matches!(effect, Effect::Configures))
}

impl Player<'_> {
    /// Before a call, as its work may fault before it returns.
    pub fn suspect(&self, step: &Step) {
        self.suspects
            .iter()
            .filter(|_| queues_work(step))
            .for_each(|it| _ = it.set(step.call.number, true));
    }

    /// After it.
    pub fn await_suspect(&mut self, step: &Step) {
        let Some(suspects) = self.suspects.clone() else { return };
        let (call, streams) =
            (step.call.number, step.invocation.streams_after(&mut self.configured));
        if !queues_work(step) {
            return;
        }
        let streams: Vec<_> =
            streams.iter().filter_map(|it| self.handles.get(Object::Stream, *it)).collect();
        // A look at a stream would break a capture into a graph.
        let may_wait = suspects.set(call, true) == 1 && !self.captures.any();
        let is_patient =
            self.settings.serial && !step.invocation.awaits_value() && !self.underway.is_watching();
        let patience = if is_patient { FOR_SLOW_WORK } else { FOR_ONE_PIECE };
        match streams.first().filter(|_| !(may_wait && self.has_drained(&streams, patience))) {
            Some(stream) => {
                self.runtime.when_reached(*stream, move |healthy| _ = suspects.set(call, !healthy))
            }
            None => _ = suspects.set(call, false),
        }
    }

    /// Ends the pass at a fault.
    fn has_drained(&self, streams: &[u64], patience: Duration) -> bool {
        let is_idle = |stream: &u64| {
            let status = self.runtime.own(QUERY_STREAM, &[*stream]);
            self.end_if_faulted(status);
            status != NOT_READY
        };
        wait_until(patience, || streams.iter().all(is_idle))
    }

    /// Ends the pass if a status, recorded or replayed, leads to a fault of the device. Which call
    /// is the first to tell of one is a matter of timing.
    pub fn end_if_faulted(&self, status: i32) {
        let status = if is_fault(status) { self.runtime.own(SYNCHRONIZE_DEVICE, &[]) } else { 0 };
        if is_fault(status) {
            self.checker.end(&Event::Fault(status));
        }
    }

    /// Says whether it has ended.
    pub fn await_all_work(&self) -> bool {
        self.has_drained(
            &self.handles.streams().chain([NULL_STREAM]).collect::<Vec<_>>(),
            4 * FOR_SLOW_WORK,
        )
    }

    /// The work that a run left behind may be what ended it.
    pub fn await_last_work(&self) {
        let exit = self.trace.header.end.as_ref().map(|end| end.exit);
        let is_of_interest = exit != Some(Exit::Code(0))
            || self.plan.has_fault
            || self.suspects.is_some()
            || self.guards.is_some();
        if is_of_interest && !self.captures.any() {
            let streams: Vec<_> = self.handles.streams().chain([NULL_STREAM]).collect();
            // With a timeout, the parent calls it a hang.
            self.has_drained(
                &streams,
                if self.settings.timeout.is_some() { Duration::MAX } else { FOR_LAST_WORK },
            );
        }
    }
}
