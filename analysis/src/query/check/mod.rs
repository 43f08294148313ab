//! `hrr check`: what is wrong with a run, whether or not it showed.

mod bounds;
mod finding;
mod races;
mod unwritten;

use std::collections::HashSet;

use hrr_api::{Author, HostRecord, Invocation, Memory, Observed, is_fault, is_probe};
use hrr_format::{Call, Error, Exit, Trace};

use crate::describe::CallRef;
use crate::model::{Buffer, BufferName, Execution, Model, WorkKind};
use finding::FindingKey;
pub use finding::{BufferRange, CheckReport, Finding, FindingKind};
pub use races::Race;

#[derive(Default)]
struct Checker {
    checked: CheckReport,
    races: races::Races,
    unwritten: unwritten::UnwrittenReads,
    streams: HashSet<usize>,
    has_faulted: bool,
    /// The last call that may have ended a context, and with it the memory.
    last_context_end: u64,
}

/// Checks a trace. `observed` has what kernels were seen to touch in a replay, if there was one.
/// Leaks are always counted, and `with_leaks` also makes a finding of each.
pub fn check(trace: &Trace, observed: Observed, with_leaks: bool) -> Result<CheckReport, Error> {
    let (mut model, mut checker) = (Model::new(trace, observed)?, Checker::default());
    for call in trace.calls() {
        let call = call?;
        let invocation = model.invocation(&call);
        checker.before(&model, &call, invocation);
        if let Some(invocation) = invocation {
            model.follow(&call, &mut |model, execution| {
                checker.execution(model, (&call, invocation), execution)
            })?;
        }
    }
    if matches!(trace.header.end.as_ref().map(|end| end.exit), Some(Exit::Code(_)))
        && !trace.is_cut_short()
    {
        checker.leaks(&model, with_leaks);
    }
    let mut checked = checker.checked;
    (checked.streams, checked.missing) = (checker.streams.len() as u64, trace.missing());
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

impl Checker {
    /// Checks a call before the model is given it.
    fn before(&mut self, model: &Model, call: &Call, invocation: Option<Invocation>) {
        let is_call = invocation.is_none_or(|it| it.function.host_record_kind().is_none());
        self.checked.calls += u64::from(is_call);
        if model.is_incidental(call) {
            return;
        }
        if let Some(why) = hrr_api::why_not_replayable(invocation, call) {
            self.checked.count_unchecked(why);
            self.unwritten.last_unknown = call.number;
        }
        let Some(invocation) = invocation else { return };
        if !call.succeeded() {
            return self.failure(model, call, invocation);
        }
        if invocation.function.may_end_context() {
            self.last_context_end = call.number;
        }
        if let Some(new) = invocation.allocation().filter(|new| new.memory != Memory::Variable) {
            self.races.forget(new.address..new.address + new.len);
            self.unwritten.forget(new.address..new.address + new.len);
        }
        let range = |at: u64, len| at..at.saturating_add(len);
        match invocation.host_record() {
            // Pending accesses are kept: unfinished work for the block's previous owner is a race.
            Some(HostRecord::AllocatesBlock { at, size }) => self.unwritten.forget(range(at, size)),
            Some(HostRecord::Stores(changes)) if !model.order.has_value_wait() => {
                for change in changes.iter().filter(|it| it.by == Author::Host) {
                    let range = range(change.at, change.size);
                    self.races.follow_host_stores(model, call.number, range, &mut self.checked);
                }
            }
            _ => {}
        }
    }

    fn execution(&mut self, model: &Model, call: (&Call, Invocation), execution: &Execution) {
        let checked = &mut self.checked;
        self.streams.insert(execution.stream);
        if let Some(launch) = &execution.work.launch {
            *(if launch.is_observed {
                &mut checked.launches_observed
            } else {
                &mut checked.launches_guessed
            }) += 1;
        }
        bounds::check_operands(model, execution.call, execution.work, true, checked);
        bounds::check_pointers(model, execution, checked);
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

    /// Reports a call that failed or never returned.
    fn failure(&mut self, model: &Model, call: &Call, invocation: Invocation) {
        let status = call.outcome.as_ref().map(|outcome| outcome.status);
        // After a kernel's fault, every later call returns that fault again.
        if self.has_faulted && status.is_some_and(is_fault) {
            return;
        }
        self.has_faulted |= status.is_some_and(is_fault);
        let work = model.work_of(call, invocation, false);
        let is_explained =
            bounds::check_operands(model, call.number, &work, false, &mut self.checked);
        if is_explained || status.is_none() && model.trace.is_cut_short() {
            return;
        }
        let certain = status.is_some_and(|status| !is_probe(status));
        let key = FindingKey {
            detail: status.unwrap_or(0) as u64,
            ..FindingKey::of(FindingKind::FailedCall, certain, work.key, None)
        };
        self.checked.add(key, [call.number, 0], || {
            let what = status.map_or("the call never returned".into(), |it| {
                format!("the call returned {}", model.api.status_name(it))
            });
            Finding::new(FindingKind::FailedCall, certain, CallRef::call(call.number), what)
        });
    }

    fn leaks(&mut self, model: &Model, is_listed: bool) {
        let is_owned = |it: &&Buffer| {
            matches!(it.memory, Memory::Device | Memory::Pinned | Memory::Managed | Memory::Pooled)
                && !it.is_module_owned
                && it.made_by > self.last_context_end
        };
        for buffer in model.memory.live().filter(is_owned) {
            self.checked.leaks.allocations += 1;
            self.checked.leaks.bytes = self.checked.leaks.bytes.saturating_add(buffer.size);
            if is_listed {
                let (kind, made_by) = (FindingKind::Leak, buffer.made_by);
                let key =
                    FindingKey { kind, certain: true, work: Default::default(), detail: made_by };
                self.checked.add(key, [0; 2], || {
                    Finding::new(
                        kind,
                        true,
                        CallRef::call(made_by),
                        "the buffer is never freed".into(),
                    )
                    .within(Some(buffer), buffer.range())
                });
            }
        }
    }
}
