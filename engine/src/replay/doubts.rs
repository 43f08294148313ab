//! Keeps a difference from being called a true one if something before it may explain it.
//!
//! Replays that agree with each other prove only that they are alike. The recorded run may still
//! have had other inputs, in ways that no replay repeats. A kernel may reach any memory through
//! pointers, so all that comes earlier in the trace counts.

use std::collections::HashMap;

use hrr_api::{Function, Invocation, PER_THREAD_STREAM};
use hrr_format::Trace;
use hrr_playback::Pass;

use super::report::{Cause, Difference, Doubt, Experiment};
use crate::error::Result;

/// Makes each repeatable cause unknown if there is a doubt about it. `findings` are the doubts that
/// the check raises, and `probe` is a pass that went no further than it had to.
pub fn raise(
    trace: &Trace,
    differences: &mut [Difference],
    findings: &[Doubt],
    probe: &Pass,
) -> Result<()> {
    let has_cause = |it: &Difference, cause| it.finding.readback().is_some_and(|it| it.1 == cause);
    let Some(last) = differences.iter().rfind(|it| has_cause(it, Cause::Repeatable)) else {
        return Ok(());
    };
    let mut all = findings.to_vec();
    all.extend(first_overlap(trace, last.call)?);
    all.extend(first_exchange(trace, last.call)?);
    let unstable = differences.iter().find(|it| has_cause(it, Cause::Unstable));
    all.extend(unstable.map(|it| Doubt::UnstableReadback { call: it.call }));
    let words = probe.finished().map_or(0, |(tally, _)| tally.pointers_translated);
    all.extend((words > 0).then_some(Doubt::MovedPointers { words }));
    all.extend((!trace.missed().is_empty()).then_some(Doubt::NotRecorded));
    for difference in differences.iter_mut().filter(|it| has_cause(it, Cause::Repeatable)) {
        difference.tried.insert(0, Experiment::OtherFill);
        difference.doubts =
            all.iter().copied().filter(|it| it.first_call() <= difference.call).collect();
        if let Some(cause) = difference.finding.cause_mut()
            && !difference.doubts.is_empty()
        {
            *cause = Cause::Unknown;
        }
    }
    Ok(())
}

fn first_exchange(trace: &Trace, last: u64) -> Result<Option<Doubt>> {
    let is_exchange: Vec<_> =
        Function::all_of(trace).iter().map(|it| it.is_some_and(|it| it.is_exchange())).collect();
    let mut calls = trace.calls().take(if is_exchange.contains(&true) { last as usize } else { 0 });
    let first = calls.find(|call| call.as_ref().map_or(true, |it| is_exchange[it.function]));
    Ok(first.transpose()?.map(|it| Doubt::Collective { call: it.number }))
}

/// The first two calls, up to `last`, in which threads gave work to one stream at the same time.
fn first_overlap(trace: &Trace, last: u64) -> Result<Option<Doubt>> {
    let functions = Function::all_of(trace);
    // For each stream, the return time, thread and number of the call that returned last.
    let mut latest = HashMap::<u64, (u64, u32, u64)>::new();
    for call in trace.calls().take(last as usize) {
        let call = call?;
        let invocation = functions[call.function].map(|it| Invocation::of(it, &call));
        let queues = |it: &Invocation| {
            it.function.host_record_kind().is_none() && (it.is_work() || it.is_capturable())
        };
        let streams = invocation.filter(queues).map(|it| it.streams()).unwrap_or_default();
        for stream in streams.into_iter().filter(|it| *it != PER_THREAD_STREAM) {
            let own = (call.start_ns.saturating_add(call.duration_ns), call.thread, call.number);
            let known = latest.entry(stream).or_insert(own);
            if known.1 != call.thread && call.start_ns < known.0 {
                return Ok(Some(Doubt::SharedStream { call: known.2, other_call: call.number }));
            }
            *known = own.max(*known);
        }
    }
    Ok(None)
}
