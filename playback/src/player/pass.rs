//! One pass over a trace: decides what to do with each call, on the fast path or the slow one.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use hrr_api::{
    Effect, Function, HostRecord, Invocation, NULL_STREAM, Object, UnstoredCode, why_not_replayable,
};
use hrr_format::{Call, Exit};

use super::allocator::Allocator;
use super::copies::Copier;
use super::exchanges::GraphExchanges;
use super::host_records::HostRecords;
use super::issue::Issuer;
use super::nodes::Nodes;
use super::preconditions::{Preconditions, drain_null_stream};
use crate::prepare::{Arena, Batch, Entry, Feed, Item, PreparedCall};
use crate::protocol::{Cost, Counter, Event, Journal, NoTrial, Tally, TraceError};
use crate::runtime::EntryPoint;
use crate::state::{Skip, State, Step, TRACKED, left_out};
use crate::sys;

/// Once readbacks of this many bytes differ, checkpoints are left out. The journal holds each
/// readback that differs, and after one wrong launch most checkpoints do.
const MOST_DIFFERING: u64 = 256 << 20;
/// How long to wait for the work that a run left behind when it died.
const FOR_LAST_WORK: Duration = Duration::from_secs(10);

const NEVER_RETURNED: &str = "it never returned in the recording, so there is nothing to compare";

#[derive(Debug, thiserror::Error)]
#[error(
    "the memory of call {0} cannot be guarded; --guard takes 2 MiB for each allocation, and needs a runtime that can reserve addresses"
)]
struct Unguardable(u64);

/// Why a thread stops playing, short of the end of the pass.
pub enum Pause {
    /// The next call belongs to this recorded thread.
    SwitchTo(u32),
    /// This recorded thread has no more calls.
    ThreadEnds(u32),
}

pub struct Player {
    state: State,
    preconditions: Preconditions,
    issuer: Issuer,
    allocator: Allocator,
    copier: Copier,
    nodes: Nodes,
    host_records: HostRecords,
    exchanges: GraphExchanges,
    /// The table's entry and the runtime's function for each of the trace's functions.
    functions: Vec<(Option<Function>, Option<EntryPoint>)>,
    unstored: UnstoredCode,
    /// Some recorded call reported a fault.
    has_recorded_fault: bool,
    /// The number of the last call that was played.
    played: u64,
    started: Instant,
}

impl Player {
    pub fn new(
        state: State,
        (issuer, allocator, copier, nodes): (Issuer, Allocator, Copier, Nodes),
        (primary_contexts, releases): (HashMap<u64, u64>, HashSet<u64>),
        has_recorded_fault: bool,
    ) -> Self {
        let functions = Function::all_of(state.trace).into_iter();
        Self {
            functions: functions
                .map(|it| (it, it.and_then(|it| state.runtime.entry_point(it))))
                .collect(),
            state,
            preconditions: Preconditions { primary_contexts },
            issuer,
            allocator,
            copier,
            nodes,
            host_records: HostRecords::new(releases),
            exchanges: GraphExchanges::default(),
            unstored: UnstoredCode::default(),
            has_recorded_fault,
            played: 0,
            started: Instant::now(),
        }
    }

    pub fn journal(&self) -> &Journal {
        self.state.journal
    }

    /// Plays the calls of one recorded thread, until something else comes. At the end of the trace,
    /// or if the pass cannot go on, it ends the process.
    pub fn play_on(&mut self, own: u32, feed: &mut Feed) -> Pause {
        loop {
            feed.refill();
            let Batch { items, entries, arena } = &mut feed.batch;
            if let Item::Call { number, .. } = items[feed.at] {
                self.between_calls(number);
            }
            let (number, entry, prepared) = match &items[feed.at] {
                Item::Call { number, thread, entry, prepared }
                    if thread.is_none_or(|it| it == own) =>
                {
                    (*number, &entries[*entry], prepared)
                }
                Item::Postponed(number) => {
                    feed.at += 1;
                    self.skip_to(*number);
                    continue;
                }
                other => {
                    feed.at += usize::from(matches!(other, Item::EndOfThread(_)));
                    return self.stop_at(other);
                }
            };
            feed.at += 1;
            self.skip_to(number);
            self.state.journal.set(Counter::Call, number);
            tracing::debug!("call {number}: {}", self.state.trace.functions()[entry.call.function]);
            self.state.peers.wait_turn(&entry.call);
            let fast =
                prepared.as_ref().and_then(|it| self.fast_path((number, &entry.call), it, arena));
            let result = fast.unwrap_or_else(|| self.slow_path(entry));
            self.state.peers.done(self.played);
            if let Err(skip) = result {
                self.report(&entry.call, skip);
            }
        }
    }

    #[inline]
    fn between_calls(&mut self, next: u64) {
        self.issuer.instruments.each().for_each(|it| it.between_calls(&mut self.state, next));
    }

    /// Moves on to a call. The calls before it that the reader dropped are queries.
    fn skip_to(&mut self, number: u64) {
        self.state.tally.queries_skipped += number.saturating_sub(self.played + 1);
        self.played = self.played.max(number);
    }

    fn stop_at(&mut self, item: &Item) -> Pause {
        self.state.flush_callbacks(None);
        match *item {
            Item::Call { thread, .. } => Pause::SwitchTo(thread.unwrap_or(1)),
            Item::EndOfThread(thread) => {
                self.issuer.instruments.each().for_each(|it| it.thread_ends(&mut self.state));
                Pause::ThreadEnds(thread)
            }
            Item::Unreadable(ref why) => self.state.journal.refuse(why),
            Item::Postponed(_) => unreachable!("a postponed call stops nothing"),
            Item::NoTrial(call) => self.state.journal.end(&Event::NoTrial(NoTrial::Ordered(call))),
            Item::End { last, work_reordered } => {
                self.state.tally.work_reordered = work_reordered;
                self.between_calls(u64::MAX);
                self.skip_to(last + 1);
                self.state.peers.done(last);
                self.finish()
            }
        }
    }

    /// Issues a call that was laid out ahead. Returns `None`, without making the call, if it needs
    /// the slow path after all. `number` is the call's own, which spares a look at `call`.
    #[inline]
    fn fast_path(
        &mut self,
        (number, call): (u64, &Call),
        prepared: &PreparedCall,
        arena: &mut Arena,
    ) -> Option<Result<(), Skip>> {
        let (state, entry_point) = (&mut self.state, self.functions[prepared.function].1.as_ref()?);
        if self.issuer.instruments.need_slow_path() || state.needs_slow_path(prepared.works_on) {
            return None;
        }
        state.flush_callbacks(prepared.works_on);
        state.addresses.host_memory_exposed = false;
        let replayed = arena.issue(prepared, entry_point, &state.handles, &mut state.addresses)?;
        state.tally.calls_replayed += 1;
        if replayed != 0 {
            state.end_if_faulted(replayed);
            state.journal.write(&Event::Status { call: number, recorded: 0, replayed });
        } else if let Some(stream) = prepared.works_on {
            if stream == NULL_STREAM {
                state.null_stream.unfinished = Some(number);
            }
            state.in_flight.follow_fast(call, stream);
        }
        Some(require_tracked(state))
    }

    /// Replays any call or host record.
    fn slow_path(&mut self, Entry { call, contents }: &Entry) -> Result<(), Skip> {
        let (state, (function, entry_point)) = (&mut self.state, self.functions[call.function]);
        let invocation = function.map(|function| Invocation::of(function, call));
        // Markers, blocks and types leave the streams alone, and a framework has many.
        if let Some(note) =
            invocation.filter(|it| it.function.is_annotation() && !it.function.is_checkpoint())
        {
            return match note.host_record() {
                Some(HostRecord::AllocatesBlock { at, size, .. }) => {
                    self.allocator.block(state, &mut self.issuer, call.number, (at, size))?;
                    self.issuer.instruments.each().for_each(|it| it.new_block(state, at, size));
                    Ok(())
                }
                Some(HostRecord::FreesBlock { at }) => {
                    self.allocator.blocks.free(state, at);
                    Ok(())
                }
                None if call.outcome.is_none() => Err(left_out(NEVER_RETURNED)),
                None => why_not_replayable(state.trace, invocation, call)
                    .map_or(Ok(()), |it| Err(left_out(it))),
                _ => Ok(()),
            };
        }
        if let Some(stream) =
            invocation.filter(|_| call.succeeded()).and_then(|it| it.awaited_stream())
        {
            state.in_flight.run_deferred_on(&state.runtime, stream);
        }
        state.flush_callbacks(None);
        // The only queries that get here are those that told the program that some work was done.
        if let Some(query) = invocation.filter(|it| it.function.is_query()) {
            let events = query.reached_events().into_iter();
            for event in events.filter_map(|event| state.handles.get(Object::Event, event)) {
                state
                    .runtime
                    .outside_captures(|| state.runtime.wait_for_event(event, Duration::MAX));
            }
            state.tally.queries_skipped += 1;
            return Ok(());
        }
        if let Some(reason) = why_not_replayable(state.trace, invocation, call) {
            return Err(left_out(reason));
        }
        if invocation.is_some_and(|it| self.unstored.covers(state.trace, it)) {
            state.tally.calls_for_unused_code += 1;
            return Ok(());
        }
        match invocation.and_then(|it| it.host_record()) {
            Some(HostRecord::FeedsNode { node, .. }) => {
                return self.exchanges.feed(state, (call, node), contents);
            }
            Some(record) => return self.host_records.replay(state, call, record, contents),
            None => {}
        }
        if function.is_some_and(|it| it.is_checkpoint())
            && state.checker.bytes_differing.load(Relaxed) > MOST_DIFFERING
        {
            return Err(left_out(
                "so much has differed already that later checkpoints are not compared",
            ));
        }
        let found = invocation.zip(entry_point);
        let (invocation, entry_point) = found.ok_or_else(|| left_out("this runtime lacks it"))?;
        if call.succeeded() {
            state.pending_launch.follow(call.thread, invocation);
        }
        let captured = state.is_captured(call.thread, invocation);
        let step = Step { call, invocation, captured, entry_point, contents };
        if call.outcome.is_some() {
            return self.replay(&step);
        }
        state.journal.set(Counter::UnreturnedCall, call.number);
        state.handles.revive(invocation);
        self.replay(&step)?;
        self.state.journal.set(Counter::UnreturnedCall, 0);
        Err(left_out(match self.state.trace.header.stopped {
            Some(_) => "recording stopped during the call, so there is nothing to compare",
            None => NEVER_RETURNED,
        }))
    }

    /// Replays a call, with the instruments around it.
    fn replay(&mut self, step: &Step) -> Result<(), Skip> {
        let (state, issuer, call) = (&mut self.state, &mut self.issuer, step.invocation);
        self.preconditions.require_objects(state, step)?;
        drain_null_stream(state, step);

        issuer.instruments.each().for_each(|it| it.before(state, step));
        state.addresses.host_memory_exposed = false;
        let result = if let Some(transfer) = call.transfer().filter(|_| !step.captured) {
            self.copier.copy(state, issuer, step, transfer)
        } else if let Some(copy) = call.transfer().filter(|_| call.function.is_exchange()) {
            self.exchanges.add(state, step, copy)
        } else if let Some(allocation) = call.allocation().filter(|_| step.call.succeeded()) {
            self.allocator.allocate(state, issuer, step, allocation)
        } else if let Some(address) = call.freed() {
            self.allocator.free(state, issuer, step, address)
        } else if let Some(result) = self.nodes.run(state, issuer, step) {
            result
        } else {
            issuer.issue(state, step, &[]).and_then(|outputs| match outputs {
                Some(_) => self.allocator.filler.follow_mappings(state, call),
                None => Ok(()),
            })
        };
        state.tally.checkpoints += u64::from(result.is_ok() && call.function.is_checkpoint());
        issuer.instruments.each().rev().for_each(|it| it.after(state, step));
        result?;

        if let [Effect::WaitsForDevice, ..] = call.function.spec.effects {
            let seconds = self.started.elapsed().as_secs_f64();
            tracing::info!("call {}: the device is idle at {seconds:.6} s", step.call.number);
        }
        require_tracked(state)
    }

    /// Journals why a call was not replayed whole, and ends the process if the pass cannot go on.
    #[cold]
    fn report(&mut self, call: &Call, skip: Skip) {
        let (journal, &Call { number: call, function, .. }) = (self.state.journal, call);
        match skip {
            Skip::LeftOut(reason) => journal.leave_out(call, function, reason),
            Skip::WithoutPeer(why) => {
                journal.leave_out(call, function, format!("{why}, so the replay ends here"));
                self.finish()
            }
            Skip::Corrupt(what) => journal.refuse(TraceError::Corrupt { call, what }),
            Skip::Unreadable(error) => journal.refuse(TraceError::Unreadable(error)),
            Skip::Unguardable => journal.refuse(Unguardable(call)),
            Skip::AddressesTaken => journal.end(&Event::AddressesTaken),
        }
    }

    fn finish(&mut self) -> ! {
        self.wait_for_last_work();
        let state = &mut self.state;
        self.exchanges.finish(state);
        // Each queued callback holds the checker. The recording saw its stream get that far.
        while Arc::strong_count(&state.checker) > 1 {
            std::thread::sleep(Duration::from_millis(1));
        }
        self.host_records.finish(state);
        self.issuer.instruments.each().for_each(|it| it.finish(state));
        let seconds = self.started.elapsed().as_secs_f64();
        state.peers.finish();
        let tally = Tally {
            bytes_stored_by_host: TRACKED.lock().bytes_stored,
            readbacks: state.checker.readbacks.load(Relaxed),
            bytes_read_back: state.checker.bytes.load(Relaxed),
            pointers_translated: state.addresses.pointers_translated
                + state.checker.pointers_found.load(Relaxed),
            ..state.tally.clone()
        };
        let cost = Cost { seconds, peak_memory_bytes: sys::peak_memory() };
        let finished = Event::Finished(tally, cost);
        // A profiler writes its results as the process exits.
        if state.settings.under.is_some() {
            state.journal.write(&finished);
            std::process::exit(0);
        }
        state.journal.end(&finished)
    }

    /// Waits for the work that the run left unfinished, if that may be what ended the run, or if this
    /// pass is looking for a fault.
    fn wait_for_last_work(&self) {
        let State { trace, settings, captures, .. } = &self.state;
        let has_failed = trace.header.end.as_ref().map(|end| end.exit) != Some(Exit::Code(0))
            || self.has_recorded_fault;
        let seeks_fault = settings.waits_for_each_call() || settings.guard.is_some();
        if (has_failed || seeks_fault) && !captures.any() {
            // With a timeout, the parent ends the wait and reports a hang.
            let timeout = if settings.timeout.is_some() { Duration::MAX } else { FOR_LAST_WORK };
            self.state.wait_for_all_streams(timeout);
        }
    }
}

/// Checks that the call just issued gave the device no pointer to host memory that is not tracked.
#[inline]
fn require_tracked(state: &State) -> Result<(), Skip> {
    match state.addresses.host_memory_exposed {
        true => Err(left_out(
            "it gives the device a pointer to host memory that capture was not tracking",
        )),
        false => Ok(()),
    }
}
