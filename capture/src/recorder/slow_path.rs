//! Records any call, and gives each feature its turn.
//!
//! The order of the features is written out in three places, which run in this order:
//! [`OpenCall::before`], then the call itself, then [`OpenCall::after`] while the call's record is
//! still open, and [`OpenCall::after_record`] once it is whole. Queries skip all three.

use std::io;

use hrr_api::{
    Allocation, Effect, Invocation, Location, Memory, Object, Returns, Side, is_registration,
};
use hrr_format::{Moment, Outcome, PendingCopy, Value};

use super::session::Session;
use super::stream_turn::StreamTurn;
use super::{EntryPoint, lifecycle, unwinding};
use crate::encode::{ArgumentReader, read_outputs};
use crate::features::deferred_readback::Deferred;
use crate::features::host_memory::{DeviceWrites, HostAccess};
use crate::features::{blocks, callbacks, hidden_kernels, payloads};
use crate::output::fork_gate::without_fork;
use crate::output::guarded;
use crate::state::{Freed, Recording, pending_launch};
use crate::sys::call::{CallFrame, Returned};

/// Makes a call, and records it if this process is being recorded.
pub fn record(entry: &'static EntryPoint, frame: &CallFrame, turn: Option<StreamTurn>) -> Returned {
    match guarded(|| Ok(lifecycle::session_for(entry))).flatten() {
        Some(session) => record_in(session, entry, frame, turn),
        None => frame.forward(),
    }
}

pub fn record_in(
    session: &'static Session,
    entry: &'static EntryPoint,
    frame: &CallFrame,
    turn: Option<StreamTurn>,
) -> Returned {
    let Some(mut call) = guarded(|| OpenCall::enter(session, entry, frame)) else {
        return frame.forward();
    };
    let _turn = turn.filter(|_| !call.is_staged);
    let wrapped = call.wrap_callback(frame);
    let forward = || wrapped.as_ref().map_or_else(|| frame.forward(), callbacks::Wrapped::forward);
    let (call, returned) = unwinding::run(call, forward, |call| _ = guarded(|| call.abandon()));
    guarded(|| call.leave(frame, returned));
    returned
}

/// A call whose entry is in the trace, and whose outcome is not yet.
pub(super) struct OpenCall {
    session: &'static Session,
    entry: &'static EntryPoint,
    args: Vec<Value>,
    reader: ArgumentReader,
    /// The call goes into a graph, and does not run.
    is_captured: bool,
    /// The call copies pageable memory, for which it may wait until its stream is idle.
    is_staged: bool,
    /// The call may block until another thread releases a stream.
    may_block: bool,
    host_access: HostAccess,
    /// The allocation that the call is freeing.
    freed: Option<Freed>,
    /// The readback that the call waits for.
    awaited: Option<Deferred>,
    /// The call's upload, if that is being stored in the background.
    upload: Option<PendingCopy>,
}

/// What [`OpenCall::after`] leaves to be done once the call's record is whole.
struct FollowUp {
    device_writes: Option<DeviceWrites>,
    /// The memory that the call made or found: as the table describes it, and as it turned out.
    allocated: Option<(Memory, Allocation)>,
}

impl OpenCall {
    fn enter(
        session: &'static Session,
        entry: &'static EntryPoint,
        frame: &CallFrame,
    ) -> io::Result<Self> {
        let mut reader = ArgumentReader::new(&session.recording);
        let args = reader.read(frame)?;
        Self::with_arguments(session, entry, (reader, args), frame.return_address())
    }

    /// Writes the entry of a call whose arguments have been read. It was made from `return_address`.
    pub(super) fn with_arguments(
        session: &'static Session,
        entry: &'static EntryPoint,
        (reader, args): (ArgumentReader, Vec<Value>),
        return_address: usize,
    ) -> io::Result<Self> {
        let (id, recording) = (session.id_of(entry)?, &session.recording);
        let mut this = Self {
            session,
            entry,
            args: Vec::new(),
            reader,
            is_captured: false,
            is_staged: false,
            may_block: false,
            host_access: HostAccess::default(),
            freed: None,
            awaited: None,
            upload: None,
        };
        match entry.function {
            Some(function) if function.is_query() => {}
            Some(function) => this.before(Invocation { function, args: &args, outputs: &[] })?,
            None if recording.runtime.hsa.is_some() => {}
            None => _ = session.inherited.deferred_readback.before(recording.runtime, None),
        }
        let is_launch = entry.function.is_some_and(|it| it.is_launch());
        let stack = match !entry.is_query() && session.backtraces.wants(is_launch, return_address) {
            true => session.backtraces.record(&recording.trace.writer)?,
            false => 0,
        };
        recording.trace.with_log(|log| log.enter_from(id, &args, stack))?;
        Ok(Self { args, ..this })
    }

    /// Runs the features before the call's entry is written, so their records come before it.
    fn before(&mut self, call: Invocation) -> io::Result<()> {
        let (recording, features) = (&self.session.recording, self.session.inherited);
        let Recording { trace, runtime, state } = *recording;
        if call.module_not_used().is_none() {
            for module in call.handles(Object::Module) {
                self.reader.store_code(Object::Module, module)?;
            }
        }
        if runtime.hsa.is_none() {
            self.awaited = features.deferred_readback.before(runtime, Some(call));
        }
        self.is_captured = state.captures.will_capture(runtime, call);
        if !trace.is_in_window() && call.has(|effect| matches!(effect, Effect::BeginsCapture(_))) {
            blocks::catch_up(recording)?;
        }
        hidden_kernels::record_origins(recording, call)?;
        features.exchanges.before(recording, call)?;
        let has_edited = features.graph_edits.before(recording, call)?;
        if has_edited || self.reader.callback.is_some() && (self.is_captured || !call.calls_back())
        {
            features.host_memory.open_to_graphs();
        }
        self.host_access = features.host_memory.before(recording, call, self.is_captured)?;

        let is_pageable = |side: Side| state.memory.locate(side) == Location::Pageable;
        self.is_staged =
            call.transfer().is_some_and(|it| is_pageable(it.to) || is_pageable(it.from));
        self.may_block = !state.value_waits.is_zero() && (call.ends_something() || self.is_staged);
        self.freed = state.begin_free(call);
        if !self.is_captured && trace.is_in_window() {
            self.upload = payloads::begin_upload(recording, call)?;
        }
        Ok(())
    }

    /// Replaces the call's host callback, if it has one.
    fn wrap_callback<'a>(&mut self, frame: &'a CallFrame) -> Option<callbacks::Wrapped<'a>> {
        let Session { recording, inherited, .. } = self.session;
        let wrapped =
            callbacks::wrap(recording, &inherited.host_memory, frame, self.reader.callback?);
        if wrapped.is_none() {
            self.reader.gap = Some("the program has more callback functions than hrr can follow");
        } else if let Some((function, data)) = self.queued_callback() {
            without_fork(|| {
                inherited.host_memory.expect_callback(function, data, &mut self.host_access)
            });
        }
        wrapped
    }

    /// The function and the user data of the callback that the call queues on a stream.
    fn queued_callback(&self) -> Option<(u64, u64)> {
        let call = Invocation { function: self.entry.function?, args: &self.args, outputs: &[] };
        (call.calls_back() && !self.is_captured).then(|| (call.number(1), call.number(2)))
    }

    /// Records the outcome of a call that returned.
    pub(super) fn leave(self, frame: &CallFrame, returned: Returned) -> io::Result<()> {
        let (EntryPoint { name, function, .. }, runtime) =
            (self.entry, self.session.recording.runtime);
        let returns = match function {
            Some(function) => function.spec.returns,
            None if is_registration(name) => Returns::Nothing,
            None => Returns::Status,
        };
        let status = if returns == Returns::Status { returned.status() } else { 0 };
        self.release_awaited(status);
        let mut outputs = Vec::new();
        if let (Some(function), 0) = (*function, status) {
            callbacks::unwrap(runtime.abi, frame);
            outputs = read_outputs(runtime, function, name, &self.args, frame);
            outputs.extend((returns == Returns::Module).then_some(Value::Number(returned.0)));
        }
        self.close(Outcome { status, ..Outcome::default() }, outputs)
    }

    /// Records the outcome of a call that unwound. The features treat it as one that failed.
    fn abandon(self) -> io::Result<()> {
        let outcome = unwinding::outcome();
        self.release_awaited(outcome.status);
        self.close(outcome, Vec::new())
    }

    fn release_awaited(&self, status: i32) {
        if let Some(readback) = &self.awaited {
            self.session.inherited.deferred_readback.after(readback, status);
        }
    }

    /// Runs the features that follow the call, and writes its outcome.
    pub(super) fn close(mut self, mut outcome: Outcome, outputs: Vec<Value>) -> io::Result<()> {
        if let Some((function, data)) = self.queued_callback().filter(|_| outcome.status != 0) {
            self.session.inherited.host_memory.forget_callback(function, data);
        }
        let (recording, args) = (&self.session.recording, std::mem::take(&mut self.args));
        let function = self.entry.function.filter(|function| !function.is_query());
        let (mut moment, mut follow_up) = (Moment::Entry, None);
        if let Some(function) = function {
            let call = Invocation { function, args: &args, outputs: &outputs };
            follow_up = self.after(call, &mut outcome)?;
            if outcome.status == 0 {
                moment = if self.may_block { Moment::Return } else { call.moment() };
            }
        }
        outcome.outputs = outputs;
        recording.trace.with_log(|log| log.leave(&outcome, moment))?;
        let Some((function, follow_up)) = function.zip(follow_up) else { return Ok(()) };
        self.after_record(Invocation { function, args: &args, outputs: &[] }, follow_up)
    }

    /// Updates the state, and runs the features that add to the outcome. `None` if the call failed.
    fn after(&mut self, call: Invocation, outcome: &mut Outcome) -> io::Result<Option<FollowUp>> {
        let (recording, features) = (&self.session.recording, self.session.inherited);
        let Recording { trace, runtime, state } = *recording;
        if let Some(freed) = self.freed.filter(|_| outcome.status != 0) {
            state.undo_free(freed);
        }
        if let Some(load) = self.reader.load.take() {
            load.end(recording, call.loaded().map(|(module, _)| module))?;
        }
        state.captures.update(call, outcome.status);
        features.exchanges.after(state, call, outcome.status == 0);
        if outcome.status != 0 {
            return Ok(None);
        }

        features.hidden_collectives.after(call);
        features.graph_edits.after(recording, call)?;
        state.modules.update(trace, call);
        state.update(runtime, call);
        pending_launch::update(call);
        self.cache_argument_sizes(call);
        let orphans = state.remove_orphans(runtime, call);
        features.host_memory.after(recording, call, self.is_captured, &orphans);
        if let Some(window) = &self.session.window {
            window.after(recording, call, self.is_captured);
        }
        if let Some(checkpoints) = &self.session.checkpoints {
            checkpoints.after(state, call, self.is_captured);
        }
        outcome.gap = self.gap(call).map(String::from);
        let mut access = std::mem::take(&mut self.host_access);
        features.host_memory.follow_device_copy(recording, call, &mut access);
        if !self.is_captured && trace.is_in_window() {
            let (host_memory, deferred) = (&features.host_memory, &features.deferred_readback);
            let upload = self.upload.take();
            payloads::record(recording, host_memory, deferred, call, &access, upload, outcome)?;
        }
        self.count_work_until_done(call, access);
        self.describe_device_once(call)?;
        let allocated =
            state.allocation_of(call).map(|new| (new.memory, self.add_memory(call, new)));
        // Many calls wait in passing: a free does, and so does a copy to pageable memory.
        let device_writes = match call.is_open_ended() {
            true => None,
            false => features.host_memory.find_device_writes(recording, call.waits())?,
        };
        Ok(Some(FollowUp { device_writes, allocated }))
    }

    /// Runs the features whose records come after that of a successful call.
    fn after_record(&self, call: Invocation, follow_up: FollowUp) -> io::Result<()> {
        let (recording, host_memory) =
            (&self.session.recording, &self.session.inherited.host_memory);
        follow_up.device_writes.map_or(Ok(()), DeviceWrites::record)?;
        if let Some(checkpoints) = &self.session.checkpoints {
            checkpoints.record(recording, call)?;
        }
        if let Some((described, new)) = follow_up.allocated {
            host_memory.allocated(recording, new);
            // Only the record that it is tracked tells a replay that the host reaches this
            // variable.
            if (described, new.memory) == (Memory::Variable, Memory::Managed) {
                host_memory.track(recording, new.address)?;
            }
        }
        Ok(())
    }

    /// Why the record of a successful call is not enough to replay it.
    fn gap(&self, call: Invocation) -> Option<&'static str> {
        if call.has(|effect| matches!(effect, Effect::Initialises)) && call.allocation().is_none() {
            return Some("the runtime had not yet allocated the variable when it returned");
        }
        self.reader.gap
    }

    /// The fast path takes only launches of kernels whose sizes are cached. Reading the arguments
    /// does not always cache them, since a launch may pass its arguments in one buffer.
    fn cache_argument_sizes(&self, call: Invocation) {
        let Recording { runtime, state, .. } = self.session.recording;
        if runtime.hsa.is_none() && call.has(|effect| matches!(effect, Effect::Launches)) {
            call.inputs(|part| {
                if let Some((Object::Kernel, kernel)) = part.handle() {
                    state.kernels.sizes(runtime, kernel);
                }
            });
        }
    }

    /// Keeps the call's work counted until its streams have run it, if it may reach tracked host
    /// memory or waits for a value.
    fn count_work_until_done(&self, call: Invocation, access: HostAccess) {
        let Recording { runtime, state, .. } = self.session.recording;
        let value_wait = (call.awaits_value() && call.is_open_ended() && !self.is_captured)
            .then(|| state.value_waits.add());
        if access.work.is_some() || value_wait.is_some() {
            for stream in pending_launch::streams(call) {
                let tokens = (access.work.clone(), value_wait.clone());
                runtime.when_reached(stream, move |_| drop(tokens));
            }
        }
    }

    /// Describes the device in the trace, after the first call that shows that the runtime has
    /// started.
    fn describe_device_once(&self, call: Invocation) -> io::Result<()> {
        let Recording { trace, runtime, state } = self.session.recording;
        if call.function.spec.returns != Returns::Status || !runtime.note_started() {
            return Ok(());
        }
        let device = runtime.describe_device();
        let is_first = state.modules.architecture.set(device.architecture.clone()).is_ok();
        // The last description counts, and that of the main API says the most.
        if is_first || runtime.api.is_main() { trace.writer.note_device(device) } else { Ok(()) }
    }

    /// Adds new memory to the state, as the kind that it turns out to be.
    fn add_memory(&self, call: Invocation, new: Allocation) -> Allocation {
        let Recording { runtime, state, .. } = self.session.recording;
        let memory = match new.memory {
            Memory::Variable if runtime.is_managed(new.address) => Memory::Managed,
            Memory::Pooled if self.is_captured => Memory::OfGraph,
            other => other,
        };
        let new = Allocation { memory, ..new };
        state.add_allocation(runtime, call, new);
        new
    }
}
