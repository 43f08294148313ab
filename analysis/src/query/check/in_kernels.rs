//! Lists what a replay on the software GPU found inside each kernel.

use hrr_api::{KernelFinding, KernelMistake};

use super::finding::{CheckReport, Finding, FindingKey, FindingKind};
use super::unwritten::UnwrittenReads;
use crate::describe::CallRef;
use crate::model::{Execution, Model};

/// The kind of finding, and why it is a mistake.
fn explain(found: &KernelFinding) -> (FindingKind, &'static str) {
    use KernelMistake::*;
    match found.kind {
        Race => (
            FindingKind::KernelRace,
            "they are in different waves, and no barrier, lock or flag orders them",
        ),
        UnwrittenUsedIn(_) | UnwrittenReadBackBy(_) if found.address.is_some() => (
            FindingKind::NeverWritten,
            "new memory is often zero, but reused memory keeps its old bytes",
        ),
        UnwrittenUsedIn(_) | UnwrittenReadBackBy(_) => (
            FindingKind::NeverWritten,
            "on hardware, shared memory starts with whatever an earlier work-group left there",
        ),
        PastSharedMemory => (
            FindingKind::OutOfBounds,
            "hardware does not fault there: it may read zero, and drop a write",
        ),
        DivergentBarrier if found.is_certain => (
            FindingKind::DivergentBarrier,
            "a barrier orders only the work-items that reach it, and all of a work-group must",
        ),
        DivergentBarrier => (
            FindingKind::DivergentBarrier,
            "HIP wants all of a work-group at one barrier, though AMD's hardware takes any barrier for it, and does not wait for work-items that have returned",
        ),
        MissingWait => (
            FindingKind::MissingWait,
            "on hardware a load ends some time after it is issued, and only a wait makes sure that it has",
        ),
    }
}

pub fn check(
    model: &Model,
    &Execution { call, work, .. }: &Execution,
    unwritten: &UnwrittenReads,
    checked: &mut CheckReport,
) {
    for found in work.launch.iter().flat_map(|it| &it.findings) {
        let ((kind, why), certain) = (explain(found), found.is_certain);
        let address = found.address.map(|it| model.memory.resolve(it));
        let is_unwritten = kind == FindingKind::NeverWritten;
        if is_unwritten && address.is_some_and(|it| unwritten.known_at(model, it).is_none()) {
            continue;
        }
        let key = FindingKey { kind, certain, work: [work.key; 2], detail: found.key };
        checked.add(key, [call, work.call], || {
            let place = address.map_or(String::new(), |it| format!("at {it:#x}, "));
            let later = match found.kind {
                KernelMistake::UnwrittenUsedIn(other) if other != call => {
                    format!(", in call {other}")
                }
                KernelMistake::UnwrittenReadBackBy(other) if other == call => {
                    ", where the host can read it".into()
                }
                KernelMistake::UnwrittenReadBackBy(other) => {
                    format!("; call {other} brings the result to the host")
                }
                _ => String::new(),
            };
            let what = format!("{place}{}{later}", found.text);
            let buffer = address.and_then(|it| model.memory.object_at(it));
            let start = address.unwrap_or(0);
            Finding {
                why: Some(why.into()),
                other: buffer.filter(|_| is_unwritten).map(|it| CallRef::call(it.made_by)),
                ..Finding::new(kind, certain, CallRef::work(call, work.call), what)
                    .within(buffer, start..start.saturating_add(1))
            }
        });
    }
}
