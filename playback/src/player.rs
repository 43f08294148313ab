//! One pass over a trace: decides what to do with each call, and issues it.

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hrr_api::{Effect, Function, Invocation, Kind, NOT_READY, Object, Returns, why_not_replayable};
use hrr_format::{Call, Platform, Trace, Value};

use crate::addresses::Addresses;
use crate::arguments::{Builder, Handles, Storage};
use crate::copies::Checker;
use crate::host::{self, Pages};
use crate::journal::{Event, Journal};
use crate::ordering::Ordering;
use crate::placement::Placement;
use crate::plan::Plan;
use crate::runtime::{Runtime, place};
use crate::{Settings, Tally};

/// The statuses of calls made before CUDA's driver started, or after it shut down at exit.
const OUTSIDE_DRIVER: [i32; 2] = [3, 4];

pub const UNKNOWN_MEMORY: &str = "it uses memory that no replayed call allocated";

/// Why a call was not replayed whole.
pub enum Skip {
    LeftOut(String),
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
pub struct Step<'a> {
    pub call: &'a Call,
    pub invocation: Invocation<'a>,
    entry_point: usize,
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
    pub staging: [Option<Pages>; 2],
    pub tally: Tally,
    plan: Plan,
    /// By the trace's numbers for them.
    functions: Vec<Option<Function>>,
    entry_points: Vec<Option<usize>>,
    nowhere: Pages,
    kept: Vec<Storage>,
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
        let runtime = Runtime::load(&trace.header, settings)?;
        let entry_points =
            functions.iter().map(|function| entry_point(&runtime, (*function)?)).collect();
        Ok(Self {
            trace,
            settings,
            runtime,
            checker,
            addresses: Addresses::default(),
            placement: Placement::new(std::mem::take(&mut plan.placeable)),
            handles: Handles::new(),
            variables: HashMap::new(),
            ordering: Ordering::default(),
            staging: [None, None],
            tally: Tally::default(),
            plan,
            functions,
            entry_points,
            nowhere: Pages::new(0, 1 << 30)
                .ok_or("there is no address space left; raise `ulimit -v`")?,
            kept: Vec::new(),
        })
    }

    /// Returns the journal's last event.
    fn run(&mut self) -> Result<Event, String> {
        let (runtime_version, device) = self.runtime.describe();
        self.checker.journal.write(&Event::Started { runtime_version, device }, &[]);
        for call in
            self.trace.calls().take(self.settings.stop_after.map_or(usize::MAX, |n| n as usize))
        {
            let call = call.map_err(unreadable)?;
            self.checker.journal.now_at(call.number);
            self.runtime
                .switch_to(call.thread)
                .map_err(|error| format!("cannot start a thread: {error}"))?;
            match self.step(&call) {
                Ok(()) => {}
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
        Ok(self.finish())
    }

    fn finish(&mut self) -> Event {
        // Each queued callback holds the checker. The recording saw its stream get that far.
        while Arc::strong_count(self.checker) > 1 {
            std::thread::sleep(Duration::from_millis(1));
        }
        let tally = Tally {
            readbacks: self.checker.readbacks.load(Relaxed),
            bytes_read_back: self.checker.bytes.load(Relaxed),
            pointers_translated: self.addresses.pointers_translated,
            ..self.tally.clone()
        };
        Event::Finished(tally)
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
        let found = invocation.zip(self.entry_points[call.function]);
        let (invocation, entry_point) = found.ok_or_else(|| left_out("this runtime lacks it"))?;
        let step = Step { call, invocation, entry_point };
        tracing::debug!("call {}: {}", call.number, invocation.function.spec.name);
        self.require_objects(&step)?;
        self.drain_before(&step);

        self.addresses.host_memory_exposed = false;
        if let Some(Ok(transfer)) = step.invocation.transfer() {
            self.copy(&step, transfer)?;
        } else if let Some(allocation) = step.invocation.allocation().filter(|_| call.succeeded()) {
            self.allocate(&step, allocation)?;
        } else if let Some(address) = step.invocation.freed() {
            self.free(&step, address)?;
        } else {
            self.issue(&step, &[])?;
        }
        if self.addresses.host_memory_exposed {
            Err(left_out(
                "it gives a kernel pinned or managed memory, and the host's own loads and stores are not recorded",
            ))
        } else if status.is_none() {
            Err(left_out("it never returned in the recording, so there is nothing to compare"))
        } else {
            Ok(())
        }
    }

    /// A call that succeeded cannot be issued without the handles and memory that it used.
    fn require_objects(&mut self, step: &Step) -> Result<(), Skip> {
        // A copy checks its own sides, and a registration brings its own memory.
        let own_memory = step
            .invocation
            .has(|effect| matches!(effect, Effect::Copies(_) | Effect::Allocates { .. }));
        let mut missing = None;
        step.invocation.inputs(|kind, value| match (kind, value.number()) {
            (Kind::Handle(object), handle)
                if !object.is_constant(handle) && !self.has_handle(object, handle) =>
            {
                missing = Some("it uses a handle that no replayed call made");
            }
            (Kind::Address, address @ 1..)
                if !own_memory && self.addresses.live(address).is_none() =>
            {
                missing = Some(UNKNOWN_MEMORY);
            }
            _ => {}
        });
        let failed = step.call.outcome.as_ref().is_some_and(|outcome| outcome.status != 0);
        missing.filter(|_| !failed).map_or(Ok(()), |reason| Err(left_out(reason)))
    }

    fn has_handle(&mut self, object: Object, handle: u64) -> bool {
        let known = self.handles.contains_key(&(object, handle));
        let Some(&device) =
            self.plan.primary_contexts.get(&handle).filter(|_| !known && object == Object::Context)
        else {
            return known;
        };
        let mut context = 0u64;
        let retain = ["hipDevicePrimaryCtxRetain", "cuDevicePrimaryCtxRetain"];
        let retained = self.runtime.own(retain, &[place(&mut context), device]) == 0;
        self.handles.extend(retained.then_some(((object, handle), context)));
        retained
    }

    /// Issues the call and compares its status. Returns its outputs if it succeeded both times.
    pub fn issue(
        &mut self,
        step: &Step,
        stand_ins: &[(u64, u64)],
    ) -> Result<Option<Vec<Value>>, Skip> {
        let (spec, dialect) = (step.invocation.function.spec, self.runtime.dialect);
        let mut builder = Builder {
            trace: self.trace,
            dialect,
            addresses: &mut self.addresses,
            handles: &mut self.handles,
            stand_ins,
            nowhere: self.nowhere.window().start(),
            storage: Storage::default(),
        };
        let frame = builder.frame(spec.params, &step.call.args)?;
        let storage = builder.storage;
        let returned = self.runtime.call(step.entry_point, &frame);
        let mut outputs = storage.outputs(dialect);
        outputs.extend((spec.returns == Returns::Module).then_some(Value::Number(returned)));
        self.kept.extend(storage.must_outlive_call.then_some(storage));
        if !self
            .compare_status(step, if spec.returns == Returns::Status { returned as i32 } else { 0 })
        {
            return Ok(None);
        }
        let replayed = Invocation { outputs: &outputs, ..step.invocation };
        self.handles.extend(
            step.invocation.handles_made().zip(replayed.handles_made().map(|(_, handle)| handle)),
        );
        if let Some(destroyed) = step.invocation.destroyed() {
            self.handles.remove(&destroyed);
        }
        self.follow_addresses(step.invocation, &outputs);
        self.follow_streams(step);
        Ok(Some(outputs))
    }

    /// Returns whether the call succeeded both times.
    pub fn compare_status(&mut self, step: &Step, replayed: i32) -> bool {
        let Some(recorded) = step.call.outcome.as_ref().map(|outcome| outcome.status) else {
            return false;
        };
        self.tally.calls_replayed += 1;
        if replayed != recorded {
            self.checker
                .journal
                .write(&Event::Status { call: step.call.number, recorded, replayed }, &[]);
        }
        replayed == 0 && recorded == 0
    }
}

/// The same entry point as in the recording, or for a poll the call that waits.
fn entry_point(runtime: &Runtime, function: Function) -> Option<usize> {
    let stem = match function.spec.effects {
        [Effect::Polls(wait), ..] => wait,
        _ => function.spec.name,
    };
    runtime.symbol(&format!("{stem}{}", function.suffix))
}
