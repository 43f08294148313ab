//! Records a call to NCCL or RCCL, with the data that its operations move.
//!
//! An operation is queued by its own call, or else when its thread's last group ends. If its
//! communicator does not block, that is known only once the thread has polled it with success.

use std::cell::RefCell;
use std::io;

use hrr_api::code_object::Source;
use hrr_api::layout::word;
use hrr_api::{
    Exchange, IN_PROGRESS, Invocation, NULL_STREAM, Operation, OwnCall, PER_THREAD_STREAM, Pattern,
    Step,
};
use hrr_format::{Flow, Moment, Outcome, Value};

use super::session::Session;
use super::{EntryPoint, lifecycle, slow_path, unwinding};
use crate::encode::{ArgumentReader, read_outputs};
use crate::features::communicators::hide_unique_id;
use crate::features::exchanges::Buffer;
use crate::output::status::report_missed;
use crate::output::{guarded, guarded_lock_free, settings};
use crate::sys::call::{CallFrame, Returned};
use crate::sys::memory::CheckedMemory;

const UNKNOWN_MEMORY: &str = "hrr cannot tell which memory it reads and writes";
const OTHER_DEVICE: &str =
    "its operation is on the default stream of another device than the current one";
const NOT_POLLED: &str = "its thread went on before it had seen that the operation was queued";

/// A thread's operations that are not on their streams yet.
#[derive(Default)]
struct Pending {
    groups: u32,
    /// Their buffers, each with its communicator.
    noted: Vec<(u64, Buffer)>,
    in_progress: Vec<(u64, Buffer)>,
}

thread_local! {
    static PENDING: RefCell<Pending> = RefCell::default();
}

/// A thread that is ending has nothing pending.
fn pending<T: Default>(work: impl FnOnce(&mut Pending) -> T) -> T {
    PENDING.try_with(|it| work(&mut it.borrow_mut())).unwrap_or_default()
}

/// The session of the runtime that the library runs on, if the program has started that.
fn beneath() -> Option<&'static Session> {
    lifecycle::current_session().filter(|it| it.recording.runtime.api.is_main())
}

pub fn record(entry: &'static EntryPoint, frame: &CallFrame) -> Returned {
    let step = entry.function.and_then(|it| it.step());
    if step == Some(Step::Polls) {
        let returned = frame.forward();
        guarded(|| polled(entry, frame, returned));
        return returned;
    }
    let Some(session) = guarded_lock_free(|| Ok(lifecycle::session_for(entry))).flatten() else {
        return frame.forward();
    };
    let _gate = beneath().and_then(|it| it.admit(entry));
    if session.window.is_some_and(|it| it.is_closed()) {
        return frame.forward();
    } else if let (None, Some(beneath)) = (step, beneath()) {
        return slow_path::record_in(beneath, entry, frame, None);
    }
    let Some(call) = guarded(|| OpenCall::enter(session, entry, frame)) else {
        return frame.forward();
    };
    let abandon = |call: OpenCall| _ = guarded(|| call.close(unwinding::outcome(), false));
    let (call, returned) = unwinding::run(call, || frame.forward(), abandon);
    guarded(|| call.leave(frame, returned.status()));
    returned
}

/// A poll is not recorded. A watchdog's thread makes many, and has nothing pending.
fn polled(entry: &EntryPoint, frame: &CallFrame, returned: Returned) -> io::Result<()> {
    let [communicator, status] = [0, 1].map(|at| word(&frame.words()[at]));
    if returned.status() != 0 || CheckedMemory(status).number(0, 4) != Some(0) {
        return Ok(());
    }
    let Some(session) = lifecycle::session_for(entry) else { return Ok(()) };
    if pending(|it| it.groups == 0) {
        session.inherited.communicators.settle(&session.recording, false)?;
    }
    copy(pending(|it| it.in_progress.extract_if(.., |it| it.0 == communicator).collect()))
}

fn copy(buffers: Vec<(u64, Buffer)>) -> io::Result<()> {
    let Some(Session { recording, inherited, .. }) = beneath().filter(|_| !buffers.is_empty())
    else {
        return Ok(());
    };
    inherited.deferred_readback.before(recording.runtime, None);
    buffers.iter().try_for_each(|(_, buffer)| inherited.exchanges.record(recording, buffer))
}

struct OpenCall {
    session: &'static Session,
    entry: &'static EntryPoint,
    args: Vec<Value>,
    /// Where the call stores a new communicator.
    place: u64,
    /// What the operations that this call queues will receive.
    received: Vec<(u64, Buffer)>,
    /// The thread's context before the call, where threads have one.
    context: Option<u64>,
    gap: Option<&'static str>,
}

impl OpenCall {
    fn enter(
        session: &'static Session,
        entry: &'static EntryPoint,
        frame: &CallFrame,
    ) -> io::Result<Self> {
        let Session { recording, inherited, backtraces, .. } = session;
        let (id, stack) =
            (session.id_of(entry)?, backtraces.record_place(&recording.trace.writer)?);
        let mut args = ArgumentReader::new(recording).read(frame)?;
        let mut places = frame.params().iter().zip(recording.runtime.abi.in_frame(frame.params()));
        let place = places.find(|(param, _)| param.name == "new");
        let place = place.map_or(0, |(_, at)| word(&frame.words().as_flattened()[at]));
        let (mut received, mut gap) = (Vec::new(), None);
        if let Some(function) = entry.function {
            if let Some((at, hash)) =
                hide_unique_id(Invocation { function, args: &args, outputs: &[] })
            {
                args[at] = hash;
            }
            let call = Invocation { function, args: &args, outputs: &[] };
            if pending(|it| it.groups == 0) {
                inherited.communicators.settle(recording, false)?;
            }
            inherited.communicators.before(recording, call, place)?;
            let operation = call.operation().filter(|it| it.pattern != Pattern::Join);
            gap = operation.map(|it| note(session, it, stack)).transpose()?.flatten();
            received = begin(function.step())?;
        }
        let runtime = beneath().map(|it| it.recording.runtime);
        let context = runtime.filter(|it| it.api.behaviour.has_contexts).map(|it| it.scope());
        recording.trace.with_log(|log| log.enter_from(id, &args, stack))?;
        Ok(Self { session, entry, args, place, received, context, gap })
    }

    fn leave(self, frame: &CallFrame, status: i32) -> io::Result<()> {
        let (runtime, is_in_progress) = (self.session.recording.runtime, status == IN_PROGRESS);
        let status = if is_in_progress { 0 } else { status };
        let outputs = self.entry.function.filter(|_| status == 0);
        let outputs =
            outputs.map(|it| read_outputs(runtime, it, &self.entry.name, &self.args, frame));
        let (outputs, gap) = (outputs.unwrap_or_default(), self.gap.filter(|_| status == 0));
        self.close(
            Outcome { status, outputs, gap: gap.map(String::from), data: Vec::new() },
            is_in_progress,
        )
    }

    fn close(self, outcome: Outcome, is_in_progress: bool) -> io::Result<()> {
        let Session { recording, inherited, .. } = self.session;
        recording.trace.with_log(|log| log.leave(&outcome, Moment::Entry))?;
        // The library makes its communicator's context current, and may leave it so.
        if let Some((before, Session { recording, .. })) = self.context.zip(beneath())
            && recording.runtime.scope() != before
        {
            recording.add_own_call(OwnCall::SelectScope, &[recording.runtime.scope()], None)?;
        }
        if outcome.status != 0 {
            inherited.communicators.forget(self.place);
            return Ok(());
        } else if pending(|it| it.groups == 0) {
            inherited.communicators.settle(recording, !is_in_progress)?;
        }
        if is_in_progress {
            pending(|it| it.in_progress.extend(self.received));
            return Ok(());
        }
        copy(self.received)
    }
}

/// Notes an operation's buffers as pending. Returns why that cannot be done, if it cannot.
fn note(session: &Session, operation: Operation, stack: u32) -> io::Result<Option<&'static str>> {
    let (library, Operation { communicator, stream, .. }) = (&session.recording, operation);
    let membership = session.inherited.communicators.membership(library, communicator)?;
    if settings().keeps_only_collectives {
        return Ok(None);
    }
    let exchange =
        membership.and_then(|it| operation.exchange(it, |at| CheckedMemory(at).number(0, 8)));
    let Some(Exchange { sent, received }) = exchange else { return Ok(Some(UNKNOWN_MEMORY)) };
    let Some(runtime) = beneath().map(|it| it.recording.runtime) else {
        if !sent.is_empty() || !received.is_empty() {
            report_missed("ran collectives on memory that no recorded call allocated");
        }
        return Ok(None);
    };
    let is_elsewhere = [NULL_STREAM, PER_THREAD_STREAM].contains(&stream)
        && library.runtime.of_communicator(OwnCall::CommunicatorDevice, communicator)
            != runtime.device();
    let gap = is_elsewhere.then_some(OTHER_DEVICE);
    let sides = sent.into_iter().map(|it| (it, Flow::Readback));
    let sides = sides.chain(received.into_iter().map(|it| (it, Flow::Upload)));
    let buffers =
        sides.map(|(bytes, flow)| (communicator, Buffer { bytes, flow, stream, stack, gap }));
    pending(|it| it.noted.extend(buffers));
    Ok(None)
}

/// If the call queues operations, records what they send, and returns what they will receive.
fn begin(step: Option<Step>) -> io::Result<Vec<(u64, Buffer)>> {
    let (mut unpolled, queued): (Vec<_>, Vec<_>) = pending(|it| {
        match step {
            Some(Step::BeginsGroup) => it.groups += 1,
            Some(Step::EndsGroup | Step::DropsGroup) => it.groups = it.groups.saturating_sub(1),
            _ => {}
        }
        let mut queued = if it.groups == 0 { std::mem::take(&mut it.noted) } else { Vec::new() };
        queued.retain(|_| step != Some(Step::DropsGroup));
        let is_used_again = |old: &mut (u64, Buffer)| queued.iter().any(|new| new.0 == old.0);
        (it.in_progress.extract_if(.., is_used_again).collect(), queued)
    });
    unpolled.iter_mut().for_each(|(_, buffer)| buffer.gap = Some(NOT_POLLED));
    let (sent, received): (Vec<_>, _) =
        queued.into_iter().partition(|(_, it)| it.flow == Flow::Readback);
    copy(unpolled.into_iter().chain(sent).collect())?;
    Ok(received)
}
