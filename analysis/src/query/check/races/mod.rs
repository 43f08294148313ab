//! Conflicting accesses to the same bytes with nothing to order them.
//!
//! Shadow memory holds, for each byte, the accesses that may be unfinished. A new access races with
//! each of those that it conflicts with, unless its vector clock includes that access.

mod pinned;

use std::collections::HashMap;
use std::ops::Range;

use hrr_api::{Abi, Epoch, QueueId};

use super::finding::{CheckReport, Finding, FindingKey, FindingKind};
use crate::describe::{CallRef, stream_phrase};
use crate::model::{AccessKind, Execution, Model, Shadow, StreamName, WorkKey, WorkKind};

/// An access by work that the host may not have waited for yet.
#[derive(Clone, Copy, PartialEq)]
struct PendingAccess {
    epoch: Epoch,
    stream: QueueId,
    /// The call that ran the work.
    call: u64,
    /// The call that described the work.
    work: u64,
    key: WorkKey,
    kind: WorkKind,
    access_kind: AccessKind,
    is_certain: bool,
    looks_synchronous: bool,
}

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
    pending: Shadow<Vec<PendingAccess>>,
    /// The last upload from each range of pinned memory: its epoch, its call and the sample of its
    /// bytes.
    uploads: HashMap<(u64, u64), (Epoch, u64, u32)>,
}

impl PendingAccess {
    fn conflicts(&self, other: &Self) -> bool {
        self.access_kind != other.access_kind || self.access_kind == AccessKind::Write
    }

    /// Whether this access can stand in for `older`: whatever conflicts with that one conflicts
    /// with this one too, and with the same certainty.
    fn covers(&self, older: &Self) -> bool {
        (self.access_kind == AccessKind::Write || self.access_kind == older.access_kind)
            && (self.is_certain || !older.is_certain)
            && (self.kind != WorkKind::Checkpoint) == (older.kind != WorkKind::Checkpoint)
    }

    fn named(&self) -> CallRef {
        CallRef::work(self.call, self.work)
    }

    fn verb(&self) -> &'static str {
        match (self.access_kind, self.is_certain) {
            _ if self.kind == WorkKind::Lifetime => "allocates or frees",
            (AccessKind::Read, true) => "reads",
            (AccessKind::Read, false) => "may read",
            (AccessKind::Write, true) => "writes",
            (AccessKind::Write, false) => "may write",
            (AccessKind::Atomic, _) => "updates atomically",
        }
    }
}

fn race(
    model: &Model,
    first: &PendingAccess,
    second: &PendingAccess,
    range: Range<u64>,
) -> Finding {
    let race = Race([first, second].map(|it| (*it, model.stream_name(it.stream).clone())));
    let [a, b] = race.0.each_ref().map(|(_, stream)| stream_phrase(stream));
    let has_null = [first, second].iter().any(|it| model.order.is_null(it.stream));
    let is_non_blocking = [first, second].iter().any(|it| model.order.is_non_blocking(it.stream));
    let mut why = String::from(match () {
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
        false => format!(
            "before call {}, {api}StreamSynchronize on {a}; or {api}EventRecord there and {api}StreamWaitEvent on {b}{}",
            second.call,
            if is_python { ", which is PyTorch's wait_stream" } else { "" }
        ),
    };
    let certain = first.is_certain && second.is_certain;
    let finding =
        Finding::new(FindingKind::Race, certain, second.named(), race.describe("these bytes"));
    Finding {
        other: Some(first.named()),
        why: Some(why),
        fix: Some(fix),
        is_guess: !certain,
        race: Some(race),
        ..finding
    }
    .within(model.memory.object_at(range.start), range)
}

impl Races {
    /// Drops the accesses to a range that has been allocated anew.
    pub fn forget(&mut self, range: Range<u64>) {
        self.pending.set(range, Vec::new());
    }

    /// Reports the pending accesses that conflict with an execution and are not ordered before it.
    pub fn follow(&mut self, model: &Model, execution: &Execution, checked: &mut CheckReport) {
        let (&Execution { call, work, stream, epoch, clock }, order) = (execution, &model.order);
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
            };
            let mut unordered: Vec<(PendingAccess, Range<u64>)> = Vec::new();
            self.pending.update(access.range.clone(), |part, pending| {
                for old in pending
                    .iter()
                    .filter(|old| old.conflicts(&new) && !order.is_before(old.epoch, clock))
                {
                    match unordered.iter_mut().rev().take(8).find(|(known, _)| known == old) {
                        Some((_, range)) if range.end == part.start => range.end = part.end,
                        Some(_) => {}
                        None => unordered.push((*old, part.clone())),
                    }
                }
                pending.retain(|old| {
                    !(order.is_finished(old.epoch)
                        || new.covers(old) && order.is_before(old.epoch, clock))
                });
                pending.push(new);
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
                let certain = old.is_certain && new.is_certain;
                let sides = [old.key, if certain { new.key } else { old.key }];
                let key = FindingKey { kind: FindingKind::Race, certain, work: sides, detail };
                checked.add(key, [call, work.call], || race(model, &old, &new, range));
            }
        }
    }
}
