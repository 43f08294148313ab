//! Accesses to the same bytes with nothing to order them, and pinned memory that the host changed
//! too early.

use std::collections::HashMap;
use std::ops::Range;

use hrr_api::{Epoch, Invocation, Location, QueueId};
use hrr_format::{Call, Flow, Platform};

use super::finding::{Checked, Finding, Likeness, Problem, Subject};
use crate::describe::Named;
use crate::model::{Model, Piece, Shadow, Sort, Touch};

/// The access of a piece of work that may be unfinished.
#[derive(Clone, Copy, PartialEq)]
struct Mark {
    epoch: Epoch,
    stream: QueueId,
    call: u64,
    work: u64,
    subject: Subject,
    sort: Sort,
    touch: Touch,
    is_certain: bool,
    seems_to_block: bool,
}

#[derive(Default)]
pub struct Races {
    marks: Shadow<Vec<Mark>>,
    /// The last upload from each range of pinned memory, with the sample of its bytes.
    uploads: HashMap<(u64, u64), (Epoch, u64, u32)>,
}

impl Mark {
    fn conflicts(&self, other: &Self) -> bool {
        self.touch != other.touch || self.touch == Touch::Write
    }

    /// Whether all that conflicts with `older` does with this too, and as surely.
    fn covers(&self, older: &Self) -> bool {
        (self.touch == Touch::Write || self.touch == older.touch)
            && (self.is_certain || !older.is_certain)
            && (self.sort != Sort::Checkpoint) == (older.sort != Sort::Checkpoint)
    }

    fn named(&self) -> Named {
        Named::work(self.call, self.work)
    }

    fn verb(&self) -> &'static str {
        match (self.touch, self.is_certain) {
            _ if self.sort == Sort::Lifetime => "allocates or frees",
            (Touch::Read, true) => "reads",
            (Touch::Read, false) => "may read",
            (Touch::Write, true) => "writes",
            (Touch::Write, false) => "may write",
            (Touch::Atomic, _) => "updates atomically",
        }
    }
}

fn prefix(model: &Model) -> &'static str {
    if model.trace.header.process.platform == Platform::Amd { "hip" } else { "cuda" }
}

fn race(model: &Model, first: &Mark, second: &Mark, range: Range<u64>) -> Finding {
    let [a, b] = [first, second].map(|it| model.stream_name(it.stream));
    let [x, y] = [first, second].map(|it| it.named().title());
    let what = format!("{x} on {a} {} them, and {y} on {b} {} them", first.verb(), second.verb());
    let has_null = [first, second].iter().any(|it| model.order.is_null(it.stream));
    let is_non_blocking = [first, second].iter().any(|it| model.order.is_non_blocking(it.stream));
    let mut why = String::from(match () {
        _ if first.call == second.call => "no path of edges leads from one node to the other",
        _ if has_null && is_non_blocking => {
            "the null stream and a non-blocking stream do not wait for each other"
        }
        _ => "they are on two streams, with no event or wait between them",
    });
    if first.seems_to_block {
        let is_old = model
            .trace
            .header
            .device
            .as_ref()
            .is_some_and(|it| it.runtime_version.starts_with("5."));
        let version = if is_old { ", from ROCm 6 on" } else { "" };
        why +=
            &format!("; {x} looks synchronous, but on device memory it returns at once{version}");
    }
    let (api, is_python) =
        (prefix(model), model.trace.stacks().get(second.subject.2).any(|it| it.module.is_empty()));
    let fix = match first.call == second.call {
        true => "add an edge between the nodes, or an event between the streams that were captured"
            .into(),
        false => format!(
            "before call {}, {api}StreamSynchronize on {a}; or {api}EventRecord there and {api}StreamWaitEvent on {b}{}",
            second.call,
            if is_python { ", which is PyTorch's wait_stream" } else { "" }
        ),
    };
    let finding =
        Finding::new(Problem::Race, first.is_certain && second.is_certain, second.named(), what);
    Finding { other: Some(first.named()), why: Some(why), fix: Some(fix), ..finding }
        .within(model.scene.object_at(range.start), range)
}

impl Races {
    /// New memory has no past.
    pub fn forget(&mut self, range: Range<u64>) {
        self.marks.set(range, Vec::new());
    }

    pub fn follow(&mut self, model: &Model, piece: &Piece, checked: &mut Checked) {
        let (&Piece { call, work, stream, epoch, clock }, order) = (piece, &model.order);
        for access in &work.accesses {
            let new = Mark {
                epoch,
                stream,
                call,
                work: work.call,
                subject: work.subject,
                sort: work.sort,
                touch: access.touch,
                is_certain: access.is_certain,
                seems_to_block: work.seems_to_block,
            };
            let mut unordered: Vec<(Mark, Range<u64>)> = Vec::new();
            self.marks.update(access.range.clone(), |part, marks| {
                for old in marks
                    .iter()
                    .filter(|old| old.conflicts(&new) && !order.is_before(old.epoch, clock))
                {
                    match unordered.iter_mut().rev().take(8).find(|(known, _)| known == old) {
                        Some((_, range)) if range.end == part.start => range.end = part.end,
                        Some(_) => {}
                        None => unordered.push((*old, part.clone())),
                    }
                }
                marks.retain(|old| {
                    !(order.is_finished(old.epoch)
                        || new.covers(old) && order.is_before(old.epoch, clock))
                });
                marks.push(new);
            });
            for (old, range) in unordered {
                if let Some(checkpoint) = [old, new].iter().find(|it| it.sort == Sort::Checkpoint) {
                    checked.raced_checkpoints.insert(checkpoint.call);
                    continue;
                }
                let size = model.scene.object_at(range.start).map_or(0, |it| it.size);
                // After one missing wait, every kernel that is given the memory is a suspect.
                let certain = old.is_certain && new.is_certain;
                let likeness = Likeness(
                    Problem::Race,
                    certain,
                    [old.subject, if certain { new.subject } else { old.subject }],
                    size,
                );
                checked.add(likeness, [call, work.call], || race(model, &old, &new, range));
            }
        }
    }

    /// The unfinished copies that touch a range.
    fn copies_in(&self, model: &Model, range: Range<u64>) -> Vec<(Mark, Range<u64>)> {
        let marks = self
            .marks
            .within(range)
            .flat_map(|(part, marks)| marks.iter().map(move |it| (*it, part.clone())));
        marks
            .filter(|(it, _)| it.sort == Sort::Copy && !model.order.is_finished(it.epoch))
            .take(16)
            .collect()
    }

    /// Before [`Self::follow`], for a copy. The trace has its bytes as the stream found them, and a
    /// sample of them from the call.
    pub fn follow_upload(
        &mut self,
        model: &Model,
        (call, invocation): (&Call, Invocation),
        piece: &Piece,
        checked: &mut Checked,
    ) {
        let Some(data) = call.data().iter().find(|data| data.flow == Flow::Upload) else { return };
        let Some((copy, sample)) = invocation.transfer().zip(data.sample) else { return };
        let range = copy.from.base..copy.from.base.saturating_add(copy.reach(&copy.from));
        let previous = self.uploads.remove(&(range.start, range.end));
        let mut marks = self.marks.within(range.clone()).flat_map(|(_, marks)| marks);
        let has_other_writer =
            marks.any(|it| it.touch != Touch::Read && !model.order.is_finished(it.epoch));
        let is_shared =
            matches!(copy.from.locate(model.scene.memory_at(range.start)), Location::Shared(_));
        if has_other_writer || model.may_be_calling_back() || !is_shared {
            return;
        }
        let found = data.payload.as_ref().and_then(|payload| model.trace.sample(payload));
        let (upload, what) = match previous
            .filter(|(epoch, _, own)| *own != sample && !model.order.is_finished(*epoch))
        {
            _ if found.is_some_and(|found| found != sample) => (
                call.number,
                "the host changed them after this call returned, and the copy took the new ones"
                    .into(),
            ),
            Some((_, earlier, _)) => (
                earlier,
                format!(
                    "the host changed them for this call, while call {earlier} may still have been reading them"
                ),
            ),
            None => (0, String::new()),
        };
        self.uploads.insert((range.start, range.end), (piece.epoch, call.number, sample));
        if upload != 0 {
            reused(model, (call.number, upload), piece.work.subject, range, what, checked);
        }
    }

    /// For stores that capture saw the host make.
    pub fn follow_stores(
        &self,
        model: &Model,
        call: u64,
        range: Range<u64>,
        checked: &mut Checked,
    ) {
        for (copy, part) in
            self.copies_in(model, range).into_iter().filter(|(it, _)| it.touch == Touch::Read)
        {
            let what = format!(
                "the host changed them, while call {} may still have been reading them",
                copy.call
            );
            reused(model, (call, copy.call), copy.subject, part, what, checked);
        }
    }
}

fn reused(
    model: &Model,
    (call, copy): (u64, u64),
    subject: Subject,
    range: Range<u64>,
    what: String,
    checked: &mut Checked,
) {
    let buffer = model.scene.object_at(range.start);
    checked.add(Likeness(Problem::PinnedReuse, true, [subject; 2], buffer.map_or(0, |it| it.size)), [copy, 0], || Finding {
        other: (copy != call).then(|| Named::call(copy)),
        why: Some("a copy from pinned memory reads it when its stream gets there, not at the call".into()),
        fix: Some(format!("after call {copy}, wait with {0}StreamSynchronize or {0}EventSynchronize before the next store", prefix(model))),
        ..Finding::new(Problem::PinnedReuse, true, Named::call(call), what).within(buffer, range)
    });
}
