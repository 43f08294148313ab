//! Conflicting accesses to the same bytes with nothing to order them.
//!
//! Shadow memory holds, for each byte, the accesses that may be unfinished. A new access races with
//! each of those that it conflicts with, unless its vector clock includes that access.

mod pending;
mod pinned;

use std::collections::HashMap;
use std::ops::Range;

use hrr_api::{Abi, Epoch};

use super::finding::{CheckReport, Finding, FindingKey, FindingKind};
use crate::describe::stream_phrase;
use crate::model::{Execution, Model, Shadow, StreamName, WorkKind};
use pending::{Pending, PendingAccess};

/// The earlier and the later access of a race, each with its stream.
#[derive(Clone)]
pub struct Race([(PendingAccess, StreamName); 2]);

impl Race {
    /// Says what the two calls do to the memory, for which `bytes` is the phrase to use.
    pub fn describe(&self, bytes: &str) -> String {
        let clauses = self.0.each_ref().map(|(access, stream)| {
            format!(
                "{} on {} {} {bytes}",
                access.named().title(),
                stream_phrase(stream),
                access.verb()
            )
        });
        clauses.join(", and ")
    }
}

#[derive(Default)]
pub struct Races {
    pending: Shadow<Pending>,
    /// The bytes of tracked memory that work may have written since their last readback.
    device_writes: Shadow<bool>,
    /// The last upload from each range of pinned memory: its epoch, its call and the sample of its
    /// bytes.
    uploads: HashMap<(u64, u64), (Epoch, u64, u32)>,
}

fn race(
    model: &Model,
    first: &PendingAccess,
    second: &PendingAccess,
    certain: bool,
    range: Range<u64>,
) -> Finding {
    let race = Race([first, second].map(|it| (*it, model.stream_name(it.stream).clone())));
    let [a, b] = race.0.each_ref().map(|(_, stream)| stream_phrase(stream));
    let has_null = [first, second].iter().any(|it| model.order.is_null(it.stream));
    let is_non_blocking = [first, second].iter().any(|it| model.order.is_non_blocking(it.stream));
    let is_of_hsa = [first, second].map(|it| model.is_of_hsa(it.key));
    let mut why = String::from(match () {
        _ if is_of_hsa == [true; 2] => "no signal, barrier or wait of the host lies between them",
        _ if is_of_hsa.contains(&true) => "only a wait of the host orders work of HIP and of HSA",
        _ if first.call == second.call => "no path of edges leads from one node to the other",
        _ if has_null && is_non_blocking => {
            "the null stream and a non-blocking stream do not wait for each other"
        }
        _ => "the calls are on two streams, with no event or wait between them",
    });
    if first.looks_synchronous {
        let device = model.trace.header.device.as_ref();
        let abi = device.map(|it| model.api.abi_of_version(&it.runtime_version));
        let version = if abi.is_some_and(Abi::is_before_rocm_6) { ", from ROCm 6 on" } else { "" };
        why += &format!(
            "; {} looks synchronous, but on device memory it returns at once{version}",
            first.named().title()
        );
    }
    let (api, is_python) = (
        model.api.words.source_prefix,
        model.trace.stacks().get(second.key.stack).any(|it| it.module.is_empty()),
    );
    let fix = match first.call == second.call {
        true => "add an edge between the nodes, or an event between the streams that were captured"
            .into(),
        false if is_of_hsa == [true; 2] => format!(
            "make call {} wait for call {}: in OpenMP with depend clauses or a taskwait, in OpenCL with an event",
            second.call, first.call
        ),
        false if is_of_hsa[0] => {
            format!(
                "before call {}, wait for call {}: with a taskwait in OpenMP, or clFinish",
                second.call, first.call
            )
        }
        false if is_of_hsa[1] => {
            format!("before call {}, {api}StreamSynchronize on {a}", second.call)
        }
        false => format!(
            "before call {}, {api}StreamSynchronize on {a}; or {api}EventRecord there and {api}StreamWaitEvent on {b}{}",
            second.call,
            if is_python { ", which is PyTorch's wait_stream" } else { "" }
        ),
    };
    let is_guess = !(first.is_certain && second.is_certain);
    if !is_guess && !certain {
        why += "; but a callback has begun, and the trace does not say on which of its streams";
    }
    let finding =
        Finding::new(FindingKind::Race, certain, second.named(), race.describe("these bytes"));
    Finding {
        other: Some(first.named()),
        why: Some(why),
        fix: Some(fix),
        is_guess,
        race: Some(race),
        ..finding
    }
    .within(model.memory.object_at(range.start), range)
}

impl Races {
    /// Drops the accesses to a range that has been allocated anew.
    pub fn forget(&mut self, range: Range<u64>) {
        self.pending.set(range.clone(), Pending::default());
        self.device_writes.set(range, false);
    }

    /// Moves the accesses to a range, so that it begins at `start`.
    pub fn relocate(&mut self, range: Range<u64>, start: u64) {
        let moved = |at: u64| start.saturating_add(at - range.start);
        let parts: Vec<_> =
            self.pending.within(range.clone()).map(|(at, it)| (at, it.clone())).collect();
        parts.into_iter().for_each(|(at, it)| self.pending.set(moved(at.start)..moved(at.end), it));
    }

    /// Reports the pending accesses that conflict with an execution and are not ordered before it.
    pub fn follow(&mut self, model: &Model, execution: &Execution, checked: &mut CheckReport) {
        let (&Execution { call, work, stream, epoch, clock }, order) = (execution, &model.order);
        let signals_host = self.note_host_visible_writes(model, execution);
        for access in &work.accesses {
            let new = PendingAccess {
                epoch,
                stream,
                call,
                work: work.call,
                key: work.key,
                kind: work.kind,
                access_kind: access.kind,
                is_certain: access.is_certain,
                looks_synchronous: work.looks_synchronous,
                signals_host,
            };
            let mut unordered: Vec<(PendingAccess, Range<u64>)> = Vec::new();
            self.pending.update(access.range.clone(), |part, pending| {
                for old in pending
                    .conflicting(access.kind)
                    .filter(|old| !order.is_before(old.epoch, clock))
                {
                    match unordered.iter_mut().rev().take(8).find(|(known, _)| known == old) {
                        Some((_, range)) if range.end == part.start => range.end = part.end,
                        Some(_) => {}
                        None => unordered.push((*old, part.clone())),
                    }
                }
                pending.add(new, order, clock);
            });
            for (old, range) in unordered {
                if let Some(checkpoint) =
                    [old, new].iter().find(|it| it.kind == WorkKind::Checkpoint)
                {
                    checked.raced_checkpoints.insert(checkpoint.call);
                    continue;
                }
                let detail = model.memory.object_at(range.start).map_or(0, |it| it.size);
                // After one missing wait, every later kernel that is given the memory is a suspect.
                // Such guesses count as one finding.
                let certain = old.is_certain
                    && new.is_certain
                    && !model.callbacks.may_have_reported(old.epoch, order);
                let sides = [old.key, if certain { new.key } else { old.key }];
                let key = FindingKey { kind: FindingKind::Race, certain, work: sides, detail };
                checked.add(key, [call, work.call], || race(model, &old, &new, certain, range));
            }
        }
    }
}
