//! One pass over a trace: decides what to do with each call, and issues it.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use hrr_api::{
    Captures, Effect, Function, HostAct, Invocation, NOT_READY, Object, why_not_replayable,
};
use hrr_format::{Call, Platform, Trace};

use crate::addresses::Addresses;
use crate::arguments::Storage;
use crate::callbacks::Callbacks;
use crate::copies::Checker;
use crate::fill::Unfilled;
use crate::handles::Handles;
use crate::host::{self, Pages};
use crate::host_acts::Underway;
use crate::journal::{Event, Journal};
use crate::ordering::Ordering;
use crate::peers::Peers;
use crate::placement::Placement;
use crate::plan::Plan;
use crate::runtime::Runtime;
use crate::watched::WATCHED;
use crate::{Cost, Settings, Tally};

/// The statuses of calls made before CUDA's driver started, or after it shut down at exit.
const OUTSIDE_DRIVER: [i32; 2] = [3, 4];

pub const UNKNOWN_MEMORY: &str = "it uses memory that no replayed call allocated";

/// Why a call was not replayed whole.
pub enum Skip {
    LeftOut(String),
    /// It needs another process, and so may all that follows.
    WithoutPeer(&'static str),
    /// The trace contradicts itself.
    Corrupt(&'static str),
    Unreadable(hrr_format::Error),
    AddressesTaken,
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
}

pub struct Player<'a> {
    pub trace: &'a Trace,
    pub settings: &'a Settings,
    pub runtime: Runtime,
    pub checker: &'a Arc<Checker>,
    pub addresses: Addresses,
    pub placement: Placement,
    pub handles: Handles,
    /// The size of each registered variable.
    pub variables: HashMap<u64, u64>,
    pub ordering: Ordering,
    pub captures: Captures,
    pub callbacks: Callbacks,
    pub underway: Underway,
    pub unfilled: Unfilled,
    pub peers: Peers,
    pub staging: [Option<Pages>; 2],
    pub tally: Tally,
    pub plan: Plan,
    /// By the trace's numbers for them.
    functions: Vec<Option<Function>>,
    entry_points: Vec<Option<usize>>,
    pub nowhere: Pages,
    pub kept: Vec<Storage>,
    /// The streams of the calls that the recorded process died in.
    unreturned: Vec<u64>,
}

/// Plays one pass, writes its journal to an empty file, and ends the process.
pub fn play(
    trace: &Trace,
    settings: &Settings,
    journal: File,
) -> std::io::Result<std::convert::Infallible> {
    let (readbacks, bytes) = Default::default();
    let checker = Arc::new(Checker { journal: Journal::new(journal)?, readbacks, bytes });
    // The player is never dropped: the GPU may still be using its memory.
    let player = Player::new(trace, settings, &checker).map(|player| Box::leak(Box::new(player)));
    checker.journal.write(&player.and_then(Player::run).unwrap_or_else(Event::Refused), &[]);
    host::exit_now(0)
}

fn unreadable(error: hrr_format::Error) -> String {
    format!("the trace {error}")
}

impl<'a> Player<'a> {
    fn new(
        trace: &'a Trace,
        settings: &'a Settings,
        checker: &'a Arc<Checker>,
    ) -> Result<Self, String> {
        let functions = Function::all_of(trace);
        let mut plan = Plan::make(trace, &functions).map_err(unreadable)?;
        let peers = Peers::join(trace, settings)?;
        let runtime = Runtime::load(&trace.header, settings)?;
        let entry_points =
            functions.iter().map(|function| entry_point(&runtime, (*function)?)).collect();
        Ok(Self {
            trace,
            settings,
            runtime,
            checker,
            addresses: Addresses::new(&plan.loans),
            placement: Placement::new(&mut plan),
            handles: Handles::default(),
            variables: HashMap::new(),
            ordering: Ordering::default(),
            captures: Captures::default(),
            callbacks: Callbacks::new(std::mem::take(&mut plan.callbacks)),
            underway: Underway::default(),
            unfilled: Unfilled::default(),
            peers,
            staging: [None, None],
            tally: Tally::default(),
            plan,
            functions,
            entry_points,
            nowhere: Pages::new(0, 1 << 30)
                .ok_or("there is no address space left; raise `ulimit -v`")?,
            kept: Vec::new(),
            unreturned: Vec::new(),
        })
    }

    /// Returns the journal's last event.
    fn run(&mut self) -> Result<Event, String> {
        let (runtime_version, device) = self.runtime.describe();
        self.checker.journal.write(&Event::Started { runtime_version, device }, &[]);
        let started = Instant::now();
        for call in
            self.trace.calls().take(self.settings.stop_after.map_or(usize::MAX, |n| n as usize))
        {
            let call = call.map_err(unreadable)?;
            self.checker.journal.now_at(call.number);
            self.runtime
                .switch_to(call.thread)
                .map_err(|error| format!("cannot start a thread: {error}"))?;
            self.peers.wait_turn(&call);
            let result = self.step(&call);
            self.peers.done(&call);
            let effects = self.functions[call.function].map(|function| function.spec.effects);
            if let Some([Effect::WaitsForDevice, ..]) = effects {
                let seconds = started.elapsed().as_secs_f64();
                tracing::info!("call {}: the device is idle at {seconds:.6} s", call.number);
            }
            match result {
                Ok(()) => {}
                Err(Skip::WithoutPeer(why)) => {
                    let reason = format!("{why}, so the replay ends here");
                    self.checker.journal.leave_out(call.number, call.function, reason);
                    break;
                }
                Err(Skip::LeftOut(reason)) => {
                    self.checker.journal.leave_out(call.number, call.function, reason)
                }
                Err(Skip::Corrupt(what)) => {
                    return Err(format!(
                        "the trace is corrupt at call {}: {what}; capture it again",
                        call.number
                    ));
                }
                Err(Skip::Unreadable(error)) => return Err(unreadable(error)),
                Err(Skip::AddressesTaken) => return Ok(Event::AddressesTaken),
            }
            if self.plan.last_calls.get(&call.thread) == Some(&call.number) {
                self.runtime.end_thread(call.thread);
            }
        }
        Ok(self.finish(started))
    }

    fn finish(&mut self, started: Instant) -> Event {
        // The work of such a call may be what killed it.
        for stream in
            self.unreturned.iter().filter_map(|stream| self.handles.get(Object::Stream, *stream))
        {
            self.wait_for_stream(stream);
        }
        // Each queued callback holds the checker. The recording saw its stream get that far.
        while Arc::strong_count(self.checker) > 1 {
            std::thread::sleep(Duration::from_millis(1));
        }
        if let Some((call, function)) = self.underway.glimpse {
            let reason = "other work never let the device's results in host memory be compared";
            self.checker.journal.leave_out(call, function, reason.into());
        }
        let seconds = started.elapsed().as_secs_f64();
        self.peers.finish();
        let tally = Tally {
            bytes_stored_by_host: WATCHED.lock().bytes_stored,
            readbacks: self.checker.readbacks.load(Relaxed),
            bytes_read_back: self.checker.bytes.load(Relaxed),
            pointers_translated: self.addresses.pointers_translated,
            ..self.tally.clone()
        };
        Event::Finished(tally, Cost { seconds, peak_memory_bytes: host::peak_memory() })
    }

    fn step(&mut self, call: &Call) -> Result<(), Skip> {
        let status = call.outcome.as_ref().map(|outcome| outcome.status);
        let function = self.functions[call.function];
        let polls = function
            .is_some_and(|function| matches!(function.spec.effects, [Effect::Polls(_), ..]));
        if function.is_some_and(|function| function.is_query())
            || polls && status.is_none_or(|status| status == NOT_READY)
            || self.runtime.platform == Platform::Nvidia
                && status.is_some_and(|status| OUTSIDE_DRIVER.contains(&status))
        {
            self.tally.queries_skipped += 1;
            return Ok(());
        }
        let invocation = function.map(|function| Invocation::of(function, call));
        if let Some(reason) = why_not_replayable(invocation, call) {
            return Err(left_out(reason));
        }
        let act = function.and_then(|function| function.host_act());
        if let Some((act, record)) =
            act.filter(|act| !matches!(act, HostAct::ComesTo(_))).zip(invocation)
        {
            return self.act(act, call, record);
        }
        let found = invocation.zip(self.entry_points[call.function]);
        let (invocation, entry_point) = found.ok_or_else(|| left_out("this runtime lacks it"))?;
        let is_capturing = |stream| {
            self.handles
                .get(Object::Stream, stream)
                .is_some_and(|stream| self.runtime.is_capturing(stream))
        };
        let captured = self.captures.any()
            && invocation.is_capturable()
            && invocation.streams().into_iter().any(is_capturing);
        let step = Step { call, invocation, captured, entry_point };
        tracing::debug!("call {}: {}", call.number, invocation.function.spec.name);
        self.require_objects(&step)?;
        self.drain_before(&step);

        self.addresses.host_memory_exposed = false;
        if let Some(transfer) = step.invocation.transfer().filter(|_| !captured) {
            self.copy(&step, transfer)?;
        } else if let Some(allocation) = step.invocation.allocation().filter(|_| call.succeeded()) {
            self.allocate(&step, allocation)?;
        } else if let Some(address) = step.invocation.freed() {
            self.free(&step, address)?;
        } else {
            self.issue(&step, &[])?;
        }
        if self.addresses.host_memory_exposed {
            Err(left_out("it points the device to host memory that capture was not watching"))
        } else if status.is_none() {
            self.unreturned.extend(invocation.streams());
            Err(left_out("it never returned in the recording, so there is nothing to compare"))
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
