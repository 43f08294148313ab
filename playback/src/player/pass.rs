//! One pass over a trace: decides what to do with each call, and issues it.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use hrr_api::{
    Captures, Effect, Function, HostAct, Invocation, Object, UnstoredCode, why_not_replayable,
};
use hrr_format::{Call, Flow, Platform, Trace};

use crate::instruments::faults::Suspects;
use crate::instruments::timing::Timing;
use crate::player::copies::{Deferred, Verifier, start_verifier};
use crate::player::fill::Unfilled;
use crate::player::host_records::InFlight;
use crate::player::threads;
use crate::prepare::arguments::Storage;
use crate::prepare::feed::{Batch, Entry, Feed, Item, Reader};
use crate::prepare::plan::Plan;
use crate::protocol::journal::{Event, Journal, Word};
use crate::runtime::calls::{Runtime, SYNCHRONIZE_STREAM};
use crate::runtime::machine::Machine;
use crate::state::addresses::Addresses;
use crate::state::callbacks::Callbacks;
use crate::state::checker::Checker;
use crate::state::contents::Contents;
use crate::state::guards::Guards;
use crate::state::handles::Handles;
use crate::state::null_stream::Ordering;
use crate::state::peers::Peers;
use crate::state::placement::Placement;
use crate::state::tracked::WATCHED;
use crate::sys::{self, Pages};
use crate::{Cost, Settings, Tally};

pub const UNKNOWN_MEMORY: &str = "it uses memory that no replayed call allocated";

/// The journal holds each readback that differs, and after one wrong launch most checkpoints do.
const MOST_DIFFERING: u64 = 256 << 20;

/// Why a call was not replayed whole.
pub enum Skip {
    LeftOut(String),
    /// It needs another process, and so may all that follows.
    WithoutPeer(&'static str),
    /// The trace contradicts itself.
    Corrupt(&'static str),
    Unreadable(hrr_format::Error),
    AddressesTaken,
    Unguardable,
}

pub fn left_out(reason: &str) -> Skip {
    Skip::LeftOut(reason.into())
}

impl From<hrr_format::Error> for Skip {
    fn from(error: hrr_format::Error) -> Self {
        Self::Unreadable(error)
    }
}

/// A call that is about to be issued.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub call: &'a Call,
    pub invocation: Invocation<'a>,
    /// It goes into a graph, and does not run.
    pub captured: bool,
    pub entry_point: usize,
    pub contents: &'a [(Flow, Contents)],
}

/// Why a thread stopped playing.
pub enum Turn {
    GoesTo(u32),
    /// This thread has no more calls.
    Ends(u32),
    /// With the journal's last event.
    Over(Event),
}

pub struct Player<'a> {
    pub trace: &'a Trace,
    pub settings: &'a Settings,
    pub runtime: Runtime,
    pub checker: Arc<Checker>,
    pub verifier: Verifier,
    pub addresses: Addresses,
    pub placement: Placement,
    unstored: UnstoredCode,
    pub handles: Handles,
    /// The size of each registered variable.
    pub variables: HashMap<u64, u64>,
    pub ordering: Ordering,
    pub captures: Captures,
    pub callbacks: Callbacks,
    pub underway: InFlight,
    pub unfilled: Unfilled,
    pub peers: Peers,
    pub staging: [Option<Pages>; 2],
    pub deferred: Option<Deferred>,
    pub tally: Tally,
    pub timing: Option<Timing>,
    pub plan: Plan,
    /// By the trace's numbers for them.
    functions: Vec<Option<Function>>,
    pub entry_points: Vec<Option<usize>>,
    pub nowhere: Pages,
    pub kept: Vec<Storage>,
    pub guards: Option<Guards>,
    /// Set in a narrowing pass.
    pub suspects: Option<Suspects>,
    /// Those that are still to be taken.
    pub snapshots: Option<crate::Snapshots>,
    pub replaced: crate::instruments::replacement::Loaded,
    /// The streams of the launch that it is setting up in steps.
    pub configured: Vec<u64>,
    /// The last call that was played.
    played: u64,
    started: Instant,
}

/// Plays one pass, writes its journal to an empty file, and ends the process.
pub fn play(
    trace: Trace,
    settings: Settings,
    journal: File,
) -> std::io::Result<std::convert::Infallible> {
    let (trace, settings) = &*Box::leak(Box::new((trace, settings)));
    let checker = Arc::new(Checker::new(Journal::new(journal)?));
    match Player::new(trace, settings, &checker) {
        Ok((player, feed)) => {
            drop(checker);
            threads::run(player, feed)
        }
        Err(why) => checker.end(&Event::Refused(why)),
    }
}

pub fn unreadable(error: hrr_format::Error) -> String {
    format!("the trace {error}")
}

pub fn corrupt_at(call: u64, what: &str) -> String {
    format!("the trace is corrupt at call {call}: {what}; capture it again")
}

impl Player<'static> {
    fn new(
        trace: &'static Trace,
        settings: &'static Settings,
        checker: &Arc<Checker>,
    ) -> Result<(Self, Feed), String> {
        let no_thread = |error| format!("cannot start a thread: {error}");
        settings.is_damaged.then(|| trace.examine()).transpose().map_err(unreadable)?;
        let functions = Function::all_of(trace);
        let planner =
            std::thread::Builder::new().spawn(|| Plan::make(trace, &Function::all_of(trace)));
        let planner = planner.map_err(no_thread)?;
        let peers = Peers::join(trace, settings)?;
        let (header, software_gpu) = (&trace.header, settings.software_gpu.as_deref());
        let (platform, chosen) = (header.process.platform, settings.runtime.as_deref());
        let load = || {
            Runtime::load(platform, header.device.as_ref(), chosen, software_gpu)
                .map_err(|error| error.to_string())
        };
        // The runtime starts while the plan is made, unless it must keep off the plan's addresses.
        let holds_addresses = settings.place && platform == Platform::Amd && software_gpu.is_none();
        let early = (!holds_addresses).then(load).transpose()?;
        let mut plan = planner.join().expect("planning does not panic")?;
        let guards = settings.guard.map(|guard| {
            Guards::new(
                guard,
                std::mem::take(&mut plan.placeable).into_keys().collect(),
                plan.enables_peers,
            )
        });
        let mut placement = Placement::new(&mut plan, platform);
        if holds_addresses {
            placement.hold_addresses(&plan.reserved);
        }
        let runtime = early.map_or_else(load, Ok)?;
        if settings.observe {
            runtime.observe(crate::instruments::observer::listener(&checker.journal));
        }
        let mut machine = Machine::of(&runtime);
        if !settings.any_gpu {
            machine.suits(header, &plan.needs, software_gpu.is_some())?;
        }
        machine.can_load(trace)?;
        let stop_after = settings.stop_after.unwrap_or(u64::MAX);
        let (abi, last_calls) = (runtime.abi, std::mem::take(&mut plan.last_calls));
        let feed =
            Feed::start(Reader { trace, abi, last_calls, stop_after, stress: settings.stress })
                .map_err(no_thread)?;
        let notes = machine.notes(header, software_gpu.is_some());
        let (runtime_version, device) = (machine.version, machine.devices.swap_remove(0).name);
        checker.journal.write(&Event::Started { runtime_version, device, notes });
        checker.journal.set(Word::LastCall, plan.calls.min(stop_after));
        let entry_points =
            functions.iter().map(|function| entry_point(&runtime, (*function)?)).collect();
        let player = Self {
            trace,
            settings,
            runtime,
            checker: Arc::clone(checker),
            verifier: start_verifier().map_err(no_thread)?,
            addresses: Addresses::new(&plan.loans),
            placement,
            unstored: UnstoredCode::default(),
            handles: Handles::default(),
            variables: HashMap::new(),
            ordering: Ordering::default(),
            captures: Captures::default(),
            callbacks: Callbacks::new(std::mem::take(&mut plan.callbacks)),
            underway: InFlight::default(),
            unfilled: Unfilled::default(),
            peers,
            staging: [None, None],
            deferred: None,
            tally: Tally::default(),
            timing: settings.timing.then(Timing::default),
            plan,
            functions,
            entry_points,
            nowhere: Pages::new(0, 1 << 30)
                .ok_or("there is no address space left; raise `ulimit -v`")?,
            kept: Vec::new(),
            guards,
            snapshots: settings.snapshots.clone(),
            replaced: Default::default(),
            suspects: (settings.isolate_faults || settings.serial)
                .then(|| Suspects::new(checker.journal.clone())),
            configured: Vec::new(),
            played: 0,
            started: Instant::now(),
        };
        Ok((player, feed))
    }
}

impl Player<'_> {
    /// Plays the calls of this recorded thread, until something else comes.
    pub fn play_on(&mut self, own: u32, feed: &mut Feed) -> Turn {
        loop {
            feed.refill();
            let Batch { items, entries, arena } = &mut feed.batch;
            if let Item::Call { number, .. } = items[feed.at] {
                self.take_snapshots(number);
            }

            let (number, entry, ready) = match &items[feed.at] {
                Item::Call { number, thread, entry, ready }
                    if thread.is_none_or(|it| it == own) =>
                {
                    (*number, &entries[*entry], ready)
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
            self.checker.journal.set(Word::Call, number);
            tracing::debug!("call {number}: {}", self.trace.functions()[entry.call.function]);
            self.peers.wait_turn(&entry.call);
            let issued =
                ready.as_ref().and_then(|it| self.issue_ready((number, &entry.call), it, arena));
            let result = issued.unwrap_or_else(|| self.step(entry));
            self.peers.done(self.played);
            if let Some(last) = result.err().and_then(|skip| self.pass_over(&entry.call, skip)) {
                return Turn::Over(last);
            }
        }
    }

    /// The calls before this one that the reader dropped are queries.
    fn skip_to(&mut self, number: u64) {
        self.tally.queries_skipped += number.saturating_sub(self.played + 1);
        self.played = self.played.max(number);
    }

    fn stop_at(&mut self, item: &Item) -> Turn {
        self.mark_work_unless_on(None);
        match *item {
            Item::Call { thread, .. } => Turn::GoesTo(thread.unwrap_or(1)),
            Item::EndOfThread(thread) => {
                self.settle_timing(); // its own stream goes with it
                Turn::Ends(thread)
            }
            Item::Unreadable(ref why) => Turn::Over(Event::Refused(why.clone())),
            Item::Postponed(_) => unreachable!("it stops nothing"),
            Item::End(last) => {
                self.take_snapshots(u64::MAX);
                self.skip_to(last + 1);
                self.peers.done(last);
                Turn::Over(self.finish())
            }
        }
    }

    /// Returns the journal's last event, if the pass cannot go on.
    fn pass_over(&mut self, call: &Call, skip: Skip) -> Option<Event> {
        let leave_out = |reason| self.checker.journal.leave_out(call.number, call.function, reason);
        Some(match skip {
            Skip::LeftOut(reason) => {
                leave_out(reason);
                return None;
            }
            Skip::WithoutPeer(why) => {
                leave_out(format!("{why}, so the replay ends here"));
                self.finish()
            }
            Skip::Corrupt(what) => Event::Refused(corrupt_at(call.number, what)),
            Skip::Unguardable => Event::Refused(format!(
                "the memory of call {} cannot be guarded; --guard takes 2 MiB for each allocation, and needs a runtime that can reserve addresses",
                call.number
            )),
            Skip::Unreadable(error) => Event::Refused(unreadable(error)),
            Skip::AddressesTaken => Event::AddressesTaken,
        })
    }

    fn finish(&mut self) -> Event {
        self.await_last_work();
        // Each queued callback holds the checker. The recording saw its stream get that far.
        while Arc::strong_count(&self.checker) > 1 {
            std::thread::sleep(Duration::from_millis(1));
        }
        if let Some((call, function)) = self.underway.glimpse {
            let reason = "other work never let the device's results in host memory be compared";
            self.checker.journal.leave_out(call, function, reason.into());
        }
        self.settle_timing();
        if let Some(timing) = self.timing.take() {
            self.checker.journal.write(&Event::Timed(timing.totals));
        }
        let seconds = self.started.elapsed().as_secs_f64();
        self.peers.finish();
        let tally = Tally {
            bytes_stored_by_host: WATCHED.lock().bytes_stored,
            readbacks: self.checker.readbacks.load(Relaxed),
            bytes_read_back: self.checker.bytes.load(Relaxed),
            pointers_translated: self.addresses.pointers_translated,
            ..self.tally.clone()
        };
        Event::Finished(tally, Cost { seconds, peak_memory_bytes: sys::peak_memory() })
    }

    pub fn step(&mut self, entry: &Entry) -> Result<(), Skip> {
        let Entry { call, contents } = entry;
        let function = self.functions[call.function];
        let invocation = function.map(|function| Invocation::of(function, call));
        let awaited = invocation.filter(|_| call.succeeded()).and_then(|it| it.awaited_stream());
        if let Some(deferred) = self.deferred.take_if(|it| Some(it.recorded) == awaited) {
            (deferred.work)(self.runtime.own(SYNCHRONIZE_STREAM, &[deferred.stream]) == 0);
        }
        self.mark_work_unless_on(None);
        if let Some(reason) = why_not_replayable(invocation, call) {
            return Err(left_out(reason));
        }
        if invocation.is_some_and(|it| self.unstored.covers(self.trace, it)) {
            self.tally.calls_for_unused_code += 1;
            return Ok(());
        }
        let act = function.and_then(|function| function.host_act());
        if let Some((act, record)) =
            act.filter(|act| !matches!(act, HostAct::ComesTo(_))).zip(invocation)
        {
            return self.act(act, entry, record);
        }
        if function.is_some_and(|it| it.is_checkpoint())
            && self.checker.bytes_differing.load(Relaxed) > MOST_DIFFERING
        {
            return Err(left_out(
                "so much has differed already that later checkpoints are not compared",
            ));
        }
        let found = invocation.zip(self.entry_points[call.function]);
        let (invocation, entry_point) = found.ok_or_else(|| left_out("this runtime lacks it"))?;
        let is_capturing = |stream| {
            self.handles
                .get(Object::Stream, stream)
                .is_some_and(|stream| self.runtime.is_capturing(stream))
        };
        let captured =
            self.captures.any() && invocation.capturable_streams().into_iter().any(is_capturing);
        let step = Step { call, invocation, captured, entry_point, contents };

        if call.outcome.is_none() {
            self.checker.journal.set(Word::Unreturned, call.number);
            self.handles.revive(invocation);
        }
        self.require_objects(&step)?;
        self.drain_before(&step);
        self.suspect(&step);

        self.addresses.host_memory_exposed = false;
        let issued = if let Some(transfer) = step.invocation.transfer().filter(|_| !captured) {
            self.copy(&step, transfer)
        } else if let Some(allocation) = step.invocation.allocation().filter(|_| call.succeeded()) {
            self.allocate(&step, allocation)
        } else if let Some(address) = step.invocation.freed() {
            self.free(&step, address)
        } else {
            let replaced = self.replace_module(&step);
            let issued = self.issue(&step, &[]).map(drop);
            replaced.inspect(|(recorded, actual)| {
                self.handles.insert(Object::Module, *recorded, *actual)
            });
            issued
        };
        self.tally.checkpoints += u64::from(issued.is_ok() && invocation.function.is_checkpoint());
        self.await_suspect(&step);
        issued?;
        if let [Effect::WaitsForDevice, ..] = invocation.function.spec.effects {
            let seconds = self.started.elapsed().as_secs_f64();
            tracing::info!("call {}: the device is idle at {seconds:.6} s", call.number);
        }
        self.require_watched()?;
        if call.outcome.is_none() {
            self.checker.journal.set(Word::Unreturned, 0);
            Err(left_out(match self.trace.header.stopped {
                Some(_) => "recording stopped in it, so there is nothing to compare",
                None => "it never returned in the recording, so there is nothing to compare",
            }))
        } else {
            Ok(())
        }
    }
}

/// The same entry point as in the recording, or else the call that a poll or an act of the host comes to.
fn entry_point(runtime: &Runtime, function: Function) -> Option<usize> {
    let stem = match function.spec.effects {
        [Effect::Polls(other), ..] | [Effect::Host(HostAct::ComesTo(other)), ..] => other,
        _ => function.spec.name,
    };
    runtime.symbol(&format!("{stem}{}", function.suffix))
}
