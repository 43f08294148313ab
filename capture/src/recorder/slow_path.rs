//! Records one call: its entry before the runtime sees it, and its outcome afterwards.

use std::cell::RefCell;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use hrr_api::layout::{Frame, word};
use hrr_api::{
    Allocation, Effect, Function, Invocation, Location, Memory, Object, Range, Returns, Side,
    is_registration,
};
use hrr_format::{Moment, Outcome, Taking, Value};

use crate::arguments::{Reader, bytes_at};
use crate::callbacks::{self, Wrapped};
use crate::deferral::Ticket;
use crate::frame::{Arguments, Returned};
use crate::hooks::Hook;
use crate::log::{try_log, with_log};
use crate::quick::Recipe;
use crate::session::{self, Session, fork};
use crate::watch::{Claim, Sighting};
use crate::{host, payloads, quick};

thread_local! {
    /// The stream of the launch that the thread is setting up in steps.
    static CONFIGURED: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

/// Runs work of our own. Whatever goes wrong in it ends the recording, and not the program.
pub fn guarded<T>(work: impl FnOnce() -> io::Result<Option<T>>) -> Option<T> {
    unseen(|| fork::apart(work))
}

/// The same, for work that takes no lock.
fn unseen<T>(work: impl FnOnce() -> io::Result<Option<T>>) -> Option<T> {
    let errno = host::errno();
    let result = catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(io::Error::other("a bug in hrr")))
        .inspect_err(|error| session::stop(&error.to_string()));
    host::set_errno(errno);
    result.ok()?
}

/// The shortest way, for a query with no recorded arguments. A framework makes fifteen of them for
/// each launch. `None`, with the call not made, if it must go another.
#[inline]
pub fn record_bare(hook: &'static Hook, arguments: &Arguments) -> Option<Returned> {
    let recipe = hook.recipe.get()?.as_ref().filter(|recipe| recipe.is_bare)?;
    hook.id.get().filter(|id| try_log(|log| log.try_enter_bare(**id)))?;
    let returned = arguments.forward(hook.real);
    if returned.0 as i32 != 0 || !try_log(|log| log.try_leave_bare()) {
        Session::for_call(hook)
            .inspect(|it| leave_quickly(it, hook, recipe, &arguments.frame(), returned));
    }
    Some(returned)
}

fn leave_quickly(
    session: &'static Session,
    hook: &Hook,
    recipe: &Recipe,
    frame: &Frame,
    returned: Returned,
) {
    unseen(|| quick::leave(session, hook, recipe, frame, returned.0 as i32).map(Some));
}

/// `forward` makes the real call.
pub fn record(
    hook: &'static Hook,
    frame: &Frame,
    forward: impl FnOnce(&Frame) -> Returned,
) -> Returned {
    let windowed = session::has_window().then(|| unseen(|| Ok(Session::for_call(hook)))).flatten();
    let mut _admitted = None;
    if let Some((session, window)) = windowed.and_then(|it| Some((it, it.window.as_ref()?))) {
        let is_query = hook.function.is_some_and(|it| it.is_query());
        _admitted =
            (!is_query && !window.is_closed()).then(|| window.admit(session, hook.function));
        let is_mere_work =
            || unseen(|| Ok(Some(quick::is_mere_work(session, hook, frame)))) == Some(true);
        if window.is_closed() || !window.is_open() && (is_query || is_mere_work()) {
            return forward(frame);
        }
    }
    let quickly = |session| Ok(quick::enter(session, hook, frame)?.map(|recipe| (session, recipe)));
    if let Some((session, recipe)) = unseen(|| Session::for_call(hook).map_or(Ok(None), quickly)) {
        let returned = forward(frame);
        leave_quickly(session, hook, recipe, frame, returned);
        return returned;
    }
    let enter = |session| Entered::new(session, hook, frame);
    let mut entered = guarded(|| Session::for_call(hook).map(enter).transpose());
    let wrapped = entered.as_mut().and_then(|entered| entered.wrap_callback(frame));
    let returned = forward(wrapped.as_ref().map_or(frame, |wrapped| &wrapped.frame));
    if let Some(entered) = entered {
        guarded(|| entered.leave(frame, returned.0).map(Some));
    }
    returned
}

/// A call under way.
struct Entered {
    session: &'static Session,
    hook: &'static Hook,
    args: Vec<Value>,
    reader: Reader,
    /// It goes into a graph, and does not run.
    captured: bool,
    claim: Claim,
    /// What the call is freeing.
    freed: Option<Range<Memory>>,
    /// It may block until another thread releases a stream.
    held_up: bool,
    /// The readback that it waits for.
    awaited: Option<Ticket>,
    /// What it uploads.
    upload: Option<Taking>,
}

impl Entered {
    fn new(session: &'static Session, hook: &'static Hook, frame: &Frame) -> io::Result<Self> {
        let (id, known, mut reader) =
            (session.number_of(hook)?, session.known, Reader::new(session));
        let args =
            reader.call(hook.function.map_or(&[], |function| function.spec.params), frame)?;
        let (mut captured, mut claim, mut freed, mut held_up) = Default::default();
        let (mut awaited, mut upload) = (None, None);
        if let Some(function) = hook.function.filter(|function| !function.is_query()) {
            let call = Invocation { function, args: &args, outputs: &[] };
            if call.module_not_used().is_none() {
                call.handles(Object::Module)
                    .into_iter()
                    .try_for_each(|it| reader.uses(Object::Module, it))?;
            }
            awaited = known.deferral.before(session.runtime, Some(call));
            captured = known.graphs.will_capture(session, call);
            known.origins.adopt(session, call)?;
            known.graphs.before(session, call)?;
            claim = known.watch.before(session, call, captured)?;
            let is_pageable =
                |side: Side| side.locate(known.memory_at(side.base)) == Location::Pageable;
            let is_staged = || {
                call.transfer().is_some_and(|copy| is_pageable(copy.to) || is_pageable(copy.from))
            };
            held_up =
                Arc::strong_count(&known.awaiting) > 1 && (call.ends_something() || is_staged());
            // Forgotten before the call, as another thread may be given the address before it returns.
            let address = call.freed().filter(|at| known.memory_at(*at) != Some(Memory::OfGraph));
            freed = address.and_then(|address| known.memory.write().remove(address));
            if !captured && session.is_in_window() {
                upload = payloads::begin_upload(session, call)?;
            }
        } else if hook.function.is_none() {
            known.deferral.before(session.runtime, None);
        }
        let stacks =
            session.stacks.as_ref().filter(|_| hook.function.is_none_or(|it| !it.is_query()));
        let stack = stacks.map_or(Ok(0), |stacks| stacks.of_this_thread(&session.writer))?;
        with_log(session, |log| log.enter_from(id, &args, stack))?;
        Ok(Self { session, hook, args, reader, captured, claim, freed, held_up, awaited, upload })
    }

    fn wrap_callback(&mut self, frame: &Frame) -> Option<Wrapped> {
        let params = self.hook.function?.spec.params;
        let wrapped = callbacks::wrap(self.session, params, frame, self.reader.callback?);
        if wrapped.is_none() {
            self.reader.gap = Some("the program has more callback functions than hrr can follow");
        }
        wrapped
    }

    fn leave(mut self, frame: &Frame, returned: u64) -> io::Result<()> {
        let (session, function) = (self.session, self.hook.function);
        let unknown =
            || if is_registration(&self.hook.name) { Returns::Nothing } else { Returns::Status };
        let returns = function.map_or_else(unknown, |function| function.spec.returns);
        let status = if returns == Returns::Status { returned as i32 } else { 0 };
        self.awaited.take().inspect(|ticket| session.known.deferral.after(ticket, status));
        let (mut outcome, mut outputs) = (Outcome { status, ..Outcome::default() }, Vec::new());
        if let (Some(function), 0) = (function, status) {
            callbacks::unwrap(session.runtime.abi, function.spec.params, frame);
            outputs = self.outputs(function, frame);
            outputs.extend((returns == Returns::Module).then_some(Value::Number(returned)));
        } else if let Some(Range { start, end, value }) = self.freed {
            session.known.memory.write().insert(start, end - start, value);
        }
        let (args, mut moment) = (std::mem::take(&mut self.args), Moment::Entry);
        let (mut sighting, mut made) = (None, None);
        if let Some(function) = function.filter(|function| !function.is_query()) {
            let call = Invocation { function, args: &args, outputs: &outputs };
            let module = call.loaded().map(|(module, _)| module);
            self.reader.loading.take().map_or(Ok(()), |loading| loading.end(session, module))?;
            session.known.graphs.after(session, call, status)?;
            if status == 0 {
                self.succeeded(call, &mut outcome)?;
                made = session
                    .known
                    .allocation_of(call)
                    .map(|new| (new.memory, self.allocated(call, new)));
                moment = if self.held_up { Moment::Return } else { call.moment() };
                // Many calls wait in passing: a free does, and a copy to pageable memory.
                if !call.is_open_ended() {
                    sighting = session.known.watch.look(session, call.waits())?;
                }
            }
        }
        outcome.outputs = outputs;
        with_log(session, |log| log.leave(&outcome, moment))?;
        sighting.map_or(Ok(()), Sighting::record)?;
        if let Some(function) =
            function.filter(|_| session.has_checkpoints && status == 0 && session.is_in_window())
        {
            crate::checkpoints::follow(
                session,
                Invocation { function, args: &args, outputs: &[] },
            )?;
        }
        let Some((declared, new)) = made else { return Ok(()) };
        session.known.watch.allocated(session, new);
        match (declared, new.memory) {
            // Only a watch on it tells a replay that the host reaches this variable.
            (Memory::Variable, Memory::Managed) => session.known.watch.expose(session, new.address),
            _ => Ok(()),
        }
    }

    /// Takes in new memory, as the kind that it turns out to be.
    fn allocated(&self, call: Invocation, new: Allocation) -> Allocation {
        let memory = match new.memory {
            Memory::Variable if self.session.runtime.is_managed(new.address) => Memory::Managed,
            Memory::Pooled if self.captured => Memory::OfGraph,
            other => other,
        };
        self.session.known.add(call, Allocation { memory, ..new });
        Allocation { memory, ..new }
    }

    /// What the call stored, and the size of its memory where the program did not ask for that.
    fn outputs(&self, function: Function, frame: &Frame) -> Vec<Value> {
        let runtime = self.session.runtime;
        let mut outputs = runtime.abi.outputs(function.spec.params, &self.args, frame, bytes_at);
        match (function.spec.effects, &mut outputs[..]) {
            (
                [Effect::Allocates { memory: Memory::Variable | Memory::Managed, .. }, ..],
                [_, size @ Value::None],
            ) => {
                let asked =
                    runtime.variable_size(&self.hook.name, word(&frame[2]), word(&frame[3]));
                *size = asked.map_or(Value::None, Value::Number);
            }
            ([Effect::Imports(_)], [address]) => {
                let size = runtime.size_from(address.number());
                outputs.push(Value::Number(size));
            }
            _ => {}
        }
        outputs
    }

    fn succeeded(&mut self, call: Invocation, outcome: &mut Outcome) -> io::Result<()> {
        let (session @ Session { known, runtime, .. }, claim) =
            (self.session, std::mem::take(&mut self.claim));
        outcome.gap = self.reader.gap.map(String::from);
        known.code.follow(session, call);
        known.learn(call, runtime.platform);
        if call.has(|effect| matches!(effect, Effect::Initialises)) && call.allocation().is_none() {
            outcome.gap =
                Some("the runtime had not yet allocated the variable when it returned".into());
        }
        if call.has(|effect| matches!(effect, Effect::Launches)) {
            // The short way takes only kernels that this has been asked for.
            call.inputs(|part| {
                if let Some((Object::Kernel, kernel)) = part.handle() {
                    known.kernels.sizes(kernel, runtime);
                }
            });
        }
        known.watch.after(session, call, self.captured);
        session.window.iter().for_each(|window| window.contents.follow(session, call));
        if !self.captured && session.is_in_window() {
            payloads::record(session, call, &claim, self.upload.take(), outcome)?;
        }
        let awaiting = (call.awaits_value() && call.is_open_ended() && !self.captured)
            .then(|| known.awaiting.clone());
        if claim.work.is_some() || awaiting.is_some() {
            let streams =
                CONFIGURED.try_with(|configured| call.streams_after(&mut configured.borrow_mut()));
            for stream in streams.unwrap_or_else(|_| call.streams()) {
                let held = (claim.work.clone(), awaiting.clone());
                runtime.when_reached(stream, move |_| drop(held));
            }
        }
        let started = call.function.spec.returns == Returns::Status;
        if started && !session.described.load(Relaxed) && !session.described.swap(true, Relaxed) {
            let device = runtime.describe();
            known.code.architecture.get_or_init(|| device.architecture.clone());
            session.writer.describe(device)?;
        }
        Ok(())
    }
}
