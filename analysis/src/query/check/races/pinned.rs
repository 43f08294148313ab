//! Pinned memory that the host changed while an asynchronous copy or a kernel could still read it.

use std::ops::Range;

use hrr_api::{Author, Change, Invocation, Location};
use hrr_format::{Call, Flow};

use super::Races;
use crate::describe::CallRef;
use crate::model::{AccessKind, Execution, Model, WorkKey, WorkKind};
use crate::query::check::finding::{CheckReport, Finding, FindingKey, FindingKind};

/// A store of up to this many bytes may be a flag that a running kernel polls.
const FLAG: u64 = 8;
/// How many unfinished readers of one store are reported.
const MAX_READERS: usize = 16;

impl Races {
    /// Notes the tracked memory that some work may change with no payload to show for it. Returns
    /// whether there is any.
    pub(super) fn note_host_visible_writes(
        &mut self,
        model: &Model,
        execution: &Execution,
    ) -> bool {
        let work = execution.work;
        if work.kind == WorkKind::Lifetime
            || work.kind == WorkKind::Copy && execution.call == work.call
        {
            return false;
        }
        let is_guess = work.launch.as_ref().is_some_and(|it| !it.is_observed);
        let reached =
            work.reach.iter().filter(|(_, may_write)| is_guess && *may_write).map(|it| &it.0);
        let written =
            work.accesses.iter().filter(|it| it.kind != AccessKind::Read).map(|it| &it.range);
        let is_visible = |it: &&Range<u64>| {
            model
                .memory
                .buffer_at(it.start)
                .is_some_and(|it| it.is_tracked || it.memory.is_host_visible())
        };
        let visible = written.chain(reached).filter(is_visible);
        visible.map(|range| self.device_writes.set(range.clone(), true)).count() > 0
    }

    /// Takes in a readback of tracked memory. Later changes there are not those of earlier work.
    pub fn follow_readback(&mut self, range: Range<u64>) {
        self.device_writes.set(range, false);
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
        let mut pending =
            self.pending.within(range.clone()).flat_map(|(_, it)| it.conflicting(AccessKind::Read));
        let has_other_writer = pending.any(|it| !model.order.is_finished(it.epoch));
        let is_shared =
            matches!(copy.from.locate(model.memory.memory_at(range.start)), Location::Shared(_));
        if has_other_writer || model.callbacks.may_be_running(&model.order) || !is_shared {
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
            let reader = Reader {
                call: upload,
                key: execution.work.key,
                kind: WorkKind::Copy,
                is_exact: true,
            };
            report_reuse(model, (call.number, true), reader, range, what, checked);
        }
    }

    /// Checks a change that capture saw in tracked memory against the unfinished work that reads it.
    pub fn follow_host_stores(
        &self,
        model: &Model,
        call: u64,
        change: Change,
        checked: &mut CheckReport,
    ) {
        let range = change.at..change.at.saturating_add(change.size);
        // Capture cannot tell who changed a page while work ran. It was the host if no work writes
        // those bytes.
        // A callback's stores are in its stream's order, and are recorded early if new work needs them.
        let has_other_writer = self.device_writes.within(range.clone()).next().is_some()
            || model.callbacks.may_be_running(&model.order);
        if change.by != Author::Host && has_other_writer {
            return;
        }
        let pending = self
            .pending
            .within(range)
            .flat_map(|(part, all)| all.iter().map(move |it| (it, part.clone())));
        let readers = pending.filter(|(it, _)| {
            it.access_kind == AccessKind::Read
                && matches!(it.kind, WorkKind::Copy | WorkKind::Kernel)
                && !model.order.is_finished(it.epoch)
        });
        for (it, part) in readers.take(MAX_READERS) {
            // A kernel may take turns with the host through flags, which a trace does not show.
            let takes_turns =
                it.kind == WorkKind::Kernel && (it.signals_host || change.size <= FLAG);
            let is_host = change.by == Author::Host || it.kind == WorkKind::Kernel;
            let what = format!(
                "the host changed these bytes while call {} may still have been reading them",
                it.call
            );
            let reader =
                Reader { call: it.call, key: it.key, kind: it.kind, is_exact: it.is_certain };
            report_reuse(
                model,
                (call, it.is_certain && is_host && !takes_turns),
                reader,
                part,
                what,
                checked,
            );
        }
    }
}

/// The work that may still have been reading.
struct Reader {
    call: u64,
    key: WorkKey,
    kind: WorkKind,
    is_exact: bool,
}

fn report_reuse(
    model: &Model,
    (call, certain): (u64, bool),
    reader: Reader,
    range: Range<u64>,
    what: String,
    checked: &mut CheckReport,
) {
    let (kind, buffer) = (FindingKind::PinnedReuse, model.memory.object_at(range.start));
    checked.add(FindingKey::of(kind, certain, reader.key, buffer), [reader.call, 0], || {
        let why = match reader.kind {
            WorkKind::Kernel => "a kernel reads pinned memory when it runs, not when it is launched",
            _ => "a copy reads pinned memory when the stream runs the copy, not when the call is made",
        };
        let api = model.api.words.source_prefix;
        let wait = match model.is_of_hsa(reader.key) {
            true => "for its signal".into(),
            false => format!("with {api}StreamSynchronize or {api}EventSynchronize"),
        };
        let fix = format!("after call {}, wait {wait} before the next store", reader.call);
        Finding {
            other: (reader.call != call).then(|| CallRef::call(reader.call)),
            why: Some(why.into()),
            fix: Some(fix),
            is_guess: !reader.is_exact,
            ..Finding::new(kind, certain, CallRef::call(call), what).within(buffer, range)
        }
    });
}
