//! `hrr check`: what is wrong with a run, whether or not it showed.

mod bounds;
mod captures;
mod failures;
mod finding;
mod in_kernels;
mod leaks;
mod races;
mod strides;
mod unwritten;

use std::collections::HashSet;

use hrr_api::{HostRecord, Invocation, Memory, Observed};
use hrr_format::{Call, Error, Exit, Trace};

use crate::describe::CallRef;
use crate::model::{BufferName, Execution, Model, WorkKind};
pub use finding::{BufferRange, CheckReport, Finding, FindingKind, Suppressed};
pub use races::Race;

#[derive(Default)]
struct Checker {
    checked: CheckReport,
    races: races::Races,
    unwritten: unwritten::UnwrittenReads,
    /// By name, or else by queue.
    streams: HashSet<Result<String, usize>>,
    failures: failures::Failures,
    leaks: leaks::Leaks,
    captured: captures::CapturedCopies,
}

/// Checks a trace. `observed` has what kernels were seen to touch in a replay, if there was one.
/// Leaks are always counted, and `with_leaks` also makes a finding of each.
pub fn check(trace: &Trace, observed: Observed, with_leaks: bool) -> Result<CheckReport, Error> {
    let (mut model, mut checker) = (Model::new(trace, observed)?, Checker::default());
    for call in trace.calls() {
        let call = call?;
        let invocation = model.invocation(&call);
        checker.before(&model, &call, invocation);
        model.follow(&call, &mut |model, execution| {
            invocation.into_iter().for_each(|it| checker.execution(model, (&call, it), execution))
        })?;
        if let Some((made_up, start)) = model.memory.moved_variable.take() {
            checker.races.relocate(made_up, start);
        }
        if let Some(invocation) = invocation.filter(|_| model.was_captured) {
            checker.captured.follow(&call, invocation, &mut checker.checked);
        }
    }
    let mut checked = checker.checked;
    checked.missing = trace.missing();
    checked.missing.extend(super::collectives::left_out_by_ranks(trace));
    checker.failures.end(&model, &mut checked);
    if matches!(trace.header.end.as_ref().map(|end| end.exit), Some(Exit::Code(_)))
        && !trace.is_cut_short()
    {
        checker.leaks.end(&model, with_leaks, &mut checked);
    }
    if !trace.missed().is_empty() {
        checked.findings.iter_mut().for_each(doubt_if_about_memory);
    }
    checked.streams = checker.streams.len() as u64;
    // Findings in blocks come first. A block is the user's own, and in a program that declares
    // blocks a whole allocation is likely a library's.
    let is_in_block = |it: &Finding| {
        it.bytes.as_ref().is_some_and(|it| matches!(it.buffer.allocation, BufferName::Block(..)))
    };
    checked.findings.sort_by_key(|it| (!it.certain, it.kind, !is_in_block(it), it.at.call));
    let named =
        checked.findings.iter_mut().flat_map(|it| std::iter::once(&mut it.at).chain(&mut it.other));
    CallRef::fill_in(trace, named)?;
    Ok(checked)
}

/// Calls that are not in the trace may have allocated, pinned or written any memory.
fn doubt_if_about_memory(finding: &mut Finding) {
    use FindingKind::*;
    if matches!(finding.kind, UseAfterFree | OutOfBounds | NeverWritten | HostPointer) {
        let doubt = "GPU work that is not in the trace may have made or written that memory";
        let why = finding.why.take().map_or(doubt.into(), |why| format!("{why}; but {doubt}"));
        (finding.certain, finding.why, finding.fix) = (false, Some(why), None);
    }
}

impl Checker {
    /// Checks a call before the model is given it.
    fn before(&mut self, model: &Model, call: &Call, invocation: Option<Invocation>) {
        let is_call = invocation.is_none_or(|it| it.function.host_record_kind().is_none());
        self.checked.calls += u64::from(is_call);
        if model.is_incidental(call) {
            return;
        }
        if let Some(why) = hrr_api::why_not_replayable(model.trace, invocation, call) {
            self.checked.count_unchecked(why);
            self.unwritten.last_unknown = call.number;
        }
        let Some(invocation) = invocation else { return };
        if is_call {
            self.failures.note_call(call);
        }
        if !call.succeeded() {
            return self.failures.follow(model, (call, invocation), &mut self.checked);
        }
        self.leaks.follow(model, call, invocation);
        if let Some(new) = invocation.allocation().filter(|new| new.memory != Memory::Variable) {
            self.races.forget(new.address..new.address + new.len);
            self.unwritten.forget(new.address..new.address + new.len);
        }
        let range = |at: u64, len| at..at.saturating_add(len);
        match invocation.host_record() {
            // Pending accesses are kept: unfinished work for the block's previous owner is a race.
            Some(HostRecord::AllocatesBlock { at, size, .. }) => {
                self.unwritten.forget(range(at, size))
            }
            Some(HostRecord::Stores(changes)) if !model.order.has_value_wait() => {
                for change in changes.iter() {
                    self.races.follow_host_stores(model, call.number, change, &mut self.checked);
                }
            }
            Some(HostRecord::ChangedSource { at, size }) => {
                self.captured.changed_source(at, size, &mut self.checked)
            }
            Some(HostRecord::ReadsBack { at, size }) => self.races.follow_readback(range(at, size)),
            Some(HostRecord::Exits) => self.failures.exiting_thread = Some(call.thread),
            _ => {}
        }
    }

    fn execution(&mut self, model: &Model, call: (&Call, Invocation), execution: &Execution) {
        let checked = &mut self.checked;
        // Each of HSA's queues has many in the clocks.
        let name = model
            .is_of_hsa(execution.work.key)
            .then(|| model.stream_name(execution.stream).to_string());
        self.streams.insert(name.ok_or(execution.stream));
        if let Some(launch) = &execution.work.launch {
            *(if launch.is_observed {
                &mut checked.launches_observed
            } else {
                &mut checked.launches_guessed
            }) += 1;
        }
        bounds::check_operands(model, execution.call, execution.work, true, checked);
        bounds::check_pointers(model, execution.call, execution.work, checked);
        bounds::check_held_memory(model, execution.call, execution.work, checked);
        in_kernels::check(model, execution, &self.unwritten, checked);
        if execution.work.kind == WorkKind::Opaque {
            self.unwritten.last_unknown = execution.call;
            checked.count_unchecked("its graph has a conditional node or a wait for a value, or a captured node was changed");
        } else if model.order.has_value_wait() {
            self.unwritten.last_unknown = execution.call;
            checked
                .raced_checkpoints
                .extend((execution.work.kind == WorkKind::Checkpoint).then_some(execution.call));
            if !execution.work.accesses.is_empty() {
                checked
                    .count_unchecked("a stream was waiting for a value, so the order is not known");
            }
        } else {
            self.races.follow_upload(model, call, execution, checked);
            self.races.follow(model, execution, checked);
        }
        self.unwritten.follow(model, execution, checked);
    }
}
