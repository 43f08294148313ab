//! Records an ordinary call: a query, a launch, an event, or a copy or fill on the device.
//!
//! This path takes no lock, allocates nothing and makes no system call, apart from starting a new
//! segment of the trace. It calls no feature but backtraces, which do take locks. So it is taken only
//! while no other feature needs to see the call.

use std::io;

use hrr_api::{Effect, Invocation};
use hrr_format::{Moment, Value};

use super::session::Session;
use super::{EntryPoint, lifecycle, unwinding};
use crate::encode::{Plan, ThreadCache};
use crate::output::fork_gate::without_fork;
use crate::output::{guarded_lock_free, try_with_log};
use crate::sys::call::{CallFrame, RawCall, Returned};

/// Makes and records a query with no recorded arguments. A framework makes fifteen of them for each
/// launch. Returns `None`, without making the call, if this does not apply.
#[inline]
pub fn record_bare_query(entry: &'static EntryPoint, call: RawCall) -> Option<Returned> {
    let plan = entry.plan.get()?.as_ref().filter(|plan| plan.is_bare)?;
    entry.id.get().filter(|id| try_with_log(|log| log.try_enter_bare(**id)))?;
    let returned = forward(|| call.forward());
    if returned.status() != 0 || !try_with_log(|log| log.try_leave_bare()) {
        lifecycle::session_for(entry).inspect(|session| {
            guarded_lock_free(|| leave_without_outputs(session, plan, returned.status()));
        });
    }
    Some(returned)
}

/// Makes and records an ordinary call. Returns `None`, without making it, if it needs the slow
/// path.
#[inline]
pub fn record(entry: &'static EntryPoint, frame: &CallFrame) -> Option<Returned> {
    let (session, plan) = guarded_lock_free(|| enter(entry, frame))??;
    let returned = forward(|| frame.forward());
    guarded_lock_free(|| match returned.status() {
        0 if plan.has_outputs() => leave_with_outputs(session, entry, plan, frame),
        status => leave_without_outputs(session, plan, status),
    });
    Some(returned)
}

/// Makes a call whose entry is written, and closes its record if it unwinds.
#[inline(always)]
fn forward(call: impl FnOnce() -> Returned) -> Returned {
    #[cold]
    fn close((): ()) {
        if let Some(session) = lifecycle::current_session() {
            let (trace, outcome) = (session.recording.trace, unwinding::outcome());
            guarded_lock_free(|| trace.with_log(|log| log.leave(&outcome, Moment::Entry)));
        }
    }
    unwinding::run((), call, close).1
}

/// Whether a call is an ordinary one that queues work, and so leaves nothing behind but what is in
/// the device's memory.
pub fn is_mere_work(session: &Session, entry: &'static EntryPoint, frame: &CallFrame) -> bool {
    let queues =
        |effect| matches!(effect, Effect::Launches | Effect::RunsOn(_) | Effect::AwaitsEvent);
    let can_encode = |(_, plan)| {
        ThreadCache::with(|cache| cache.arguments(session.recording.state, plan, frame).is_some())
    };
    entry.function.is_some_and(|function| function.has(queues))
        && guarded_lock_free(|| Ok(plan_for(session, entry).is_some_and(can_encode))) == Some(true)
}

/// The function's number and its plan, if the state of the features lets a call skip them all. A
/// function's first call gets none, as that must add its name to the trace.
#[inline(always)]
fn plan_for(session: &Session, entry: &'static EntryPoint) -> Option<(usize, &'static Plan)> {
    let (id, function, recording) = (*entry.id.get()?, entry.function?, &session.recording);
    let make = || without_fork(|| entry.plan.get_or_init(|| Plan::of(function, recording.runtime)));
    let plan = entry.plan.get().unwrap_or_else(make).as_ref()?;
    let are_features_idle = || {
        !recording.state.captures.any()
            && session.inherited.host_memory.is_idle()
            && session.inherited.deferred_readback.is_idle()
            && recording.runtime.is_started()
            && !(plan.reads_graph
                && (session.inherited.graph_edits.may_have_edits()
                    || session.inherited.exchanges.has_nodes()
                    || session.inherited.host_memory.has_pageable_nodes()))
    };
    (plan.is_query || are_features_idle()).then_some((id, plan))
}

#[inline(always)]
fn enter(
    entry: &'static EntryPoint,
    frame: &CallFrame,
) -> io::Result<Option<(&'static Session, &'static Plan)>> {
    let Some(session) = lifecycle::session_for(entry) else { return Ok(None) };
    // Checkpoints follow every call that is not a query.
    let is_ordinary = |plan: &Plan| plan.is_query || session.checkpoints.is_none();
    let Some((id, plan)) = plan_for(session, entry).filter(|(_, plan)| is_ordinary(plan)) else {
        return Ok(None);
    };
    let (trace, state) = (session.recording.trace, session.recording.state);
    ThreadCache::with(|cache| {
        let Some(args) = cache.arguments(state, plan, frame) else { return Ok(None) };
        let stack = match !plan.is_query
            && session.backtraces.wants(plan.is_launch, frame.return_address())
        {
            true => without_fork(|| session.backtraces.record(&trace.writer))?,
            false => 0,
        };
        trace.with_log(|log| log.enter_encoded(id, args, stack, plan.clock()))?;
        Ok(Some((session, plan)))
    })
}

fn leave_without_outputs(session: &Session, plan: &Plan, status: i32) -> io::Result<()> {
    let trace = session.recording.trace;
    trace.with_log(|log| log.leave_encoded(status, &[], Moment::Entry, plan.clock()))
}

fn leave_with_outputs(
    session: &Session,
    entry: &EntryPoint,
    plan: &Plan,
    frame: &CallFrame,
) -> io::Result<()> {
    let recording = &session.recording;
    ThreadCache::with(|cache| {
        if let Some(((original, alias), function)) =
            cache.new_alias(plan, frame).zip(entry.function)
        {
            let (args, outputs) = (&[1, original].map(Value::Number), &[Value::Number(alias)]);
            let call = Invocation { function, args, outputs };
            without_fork(|| recording.state.update(recording.runtime, call));
        }
        let moment = if plan.is_query { Moment::Entry } else { Moment::Return };
        let outputs = cache.outputs(plan, frame);
        recording.trace.with_log(|log| log.leave_encoded(0, outputs, moment, plan.clock()))
    })
}
