//! Pinned memory that the host changed while an asynchronous copy could still read it.

use std::ops::Range;

use hrr_api::{Invocation, Location};
use hrr_format::{Call, Flow};

use super::{PendingAccess, Races};
use crate::describe::CallRef;
use crate::model::{AccessKind, Execution, Model, WorkKey, WorkKind};
use crate::query::check::finding::{CheckReport, Finding, FindingKey, FindingKind};

impl Races {
    /// The unfinished copies that touch a range.
    fn unfinished_copies(
        &self,
        model: &Model,
        range: Range<u64>,
    ) -> Vec<(PendingAccess, Range<u64>)> {
        let pending = self
            .pending
            .within(range)
            .flat_map(|(part, pending)| pending.iter().map(move |it| (*it, part.clone())));
        pending
            .filter(|(it, _)| it.kind == WorkKind::Copy && !model.order.is_finished(it.epoch))
            .take(16)
            .collect()
    }

    /// Checks whether the host changed the source of an upload too early. Call it before
    /// [`Self::follow`]. The trace has the bytes as the stream found them, and a sample of them
    /// from when the call returned.
    pub fn follow_upload(
        &mut self,
        model: &Model,
        (call, invocation): (&Call, Invocation),
        execution: &Execution,
        checked: &mut CheckReport,
    ) {
        let Some(data) = call.data().iter().find(|data| data.flow == Flow::Upload) else { return };
        let Some((copy, sample)) = invocation.transfer().zip(data.sample) else { return };
        let range = copy.from.base..copy.from.base.saturating_add(copy.reach(&copy.from));
        let previous = self.uploads.remove(&(range.start, range.end));
        let mut pending = self.pending.within(range.clone()).flat_map(|(_, pending)| pending);
        let has_other_writer = pending
            .any(|it| it.access_kind != AccessKind::Read && !model.order.is_finished(it.epoch));
        let is_shared =
            matches!(copy.from.locate(model.memory.memory_at(range.start)), Location::Shared(_));
        if has_other_writer || model.may_be_calling_back() || !is_shared {
            return;
        }
        let found = data.payload.as_ref().and_then(|payload| model.trace.sample(payload));
        let (upload, what) = match previous
            .filter(|(epoch, _, earlier)| *earlier != sample && !model.order.is_finished(*epoch))
        {
            _ if found.is_some_and(|found| found != sample) => (
                call.number,
                "the host changed these bytes after this call returned, and the copy read the new values"
                    .into(),
            ),
            Some((_, earlier, _)) => (
                earlier,
                format!(
                    "the host changed these bytes for this call, while call {earlier} may still have been reading them"
                ),
            ),
            None => (0, String::new()),
        };
        self.uploads.insert((range.start, range.end), (execution.epoch, call.number, sample));
        if upload != 0 {
            report_reuse(model, (call.number, upload), execution.work.key, range, what, checked);
        }
    }

    /// Checks stores that capture saw the host make against the unfinished copies that read those
    /// bytes.
    pub fn follow_host_stores(
        &self,
        model: &Model,
        call: u64,
        range: Range<u64>,
        checked: &mut CheckReport,
    ) {
        for (copy, part) in self
            .unfinished_copies(model, range)
            .into_iter()
            .filter(|(it, _)| it.access_kind == AccessKind::Read)
        {
            let what = format!(
                "the host changed these bytes while call {} may still have been reading them",
                copy.call
            );
            report_reuse(model, (call, copy.call), copy.key, part, what, checked);
        }
    }
}

fn report_reuse(
    model: &Model,
    (call, copy): (u64, u64),
    work: WorkKey,
    range: Range<u64>,
    what: String,
    checked: &mut CheckReport,
) {
    let buffer = model.memory.object_at(range.start);
    checked.add(FindingKey::of(FindingKind::PinnedReuse, true, work, buffer), [copy, 0], || {
        let why =
            "a copy reads pinned memory when the stream runs the copy, not when the call is made";
        let api = model.api.words.source_prefix;
        let fix = format!(
            "after call {copy}, wait with {api}StreamSynchronize or {api}EventSynchronize before \
             the next store"
        );
        Finding {
            other: (copy != call).then(|| CallRef::call(copy)),
            why: Some(why.into()),
            fix: Some(fix),
            ..Finding::new(FindingKind::PinnedReuse, true, CallRef::call(call), what)
                .within(buffer, range)
        }
    });
}
