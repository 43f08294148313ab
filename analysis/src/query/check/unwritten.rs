//! Reads of memory that nothing has written.

use std::ops::Range;

use hrr_api::Memory;

use super::finding::{CheckReport, Finding, FindingKey, FindingKind};
use crate::describe::CallRef;
use crate::model::{AccessKind, Buffer, Execution, Model, Shadow, WorkKind};

/// A run of fewer unwritten bytes than this, beside written ones, is taken for padding.
const PADDING: u64 = 16;

#[derive(Default)]
pub struct UnwrittenReads {
    written: Shadow<bool>,
    /// The last launch that was not observed, and so may have written through any stored pointer.
    last_guess: u64,
    /// The last call whose effect on memory is not known.
    pub last_unknown: u64,
}

impl UnwrittenReads {
    /// Marks newly allocated memory as unwritten.
    pub fn forget(&mut self, range: Range<u64>) {
        self.written.set(range, false);
    }

    pub fn follow(&mut self, model: &Model, execution: &Execution, checked: &mut CheckReport) {
        let work = execution.work;
        let is_guess = work.launch.as_ref().is_some_and(|launch| !launch.is_observed);
        if is_guess {
            self.last_guess = execution.call;
            let writable = work.reach.iter().filter(|(_, may_write)| *may_write);
            writable.for_each(|(range, _)| self.written.set(range.clone(), true));
        }
        for access in
            work.accesses.iter().filter(|_| matches!(work.kind, WorkKind::Copy | WorkKind::Kernel))
        {
            if access.kind != AccessKind::Write {
                self.check_read(model, execution, (&access.range, access.is_certain), checked);
            }
            if access.kind != AccessKind::Read {
                self.written.set(access.range.clone(), true);
            }
        }
    }

    fn check_read(
        &self,
        model: &Model,
        execution: &Execution,
        (range, is_certain): (&Range<u64>, bool),
        checked: &mut CheckReport,
    ) {
        let is_known = |it: &&Buffer| {
            matches!(it.memory, Memory::Device | Memory::Pooled)
                && !it.has_unknown_use
                && self.last_unknown < it.made_by
                && (!it.has_escaped || self.last_guess < it.made_by)
        };
        let Some(whole) = model.memory.buffer_at(range.start).filter(is_known) else { return };
        let object = model.memory.object_at(range.start).unwrap_or(whole);
        let is_untouched = self.written.within(object.range()).next().is_none();
        let mut gaps =
            self.written.gaps(range.start..range.end.min(object.range().end)).into_iter();
        let Some(gap) =
            gaps.find(|gap| is_untouched || is_certain && gap.end - gap.start >= PADDING)
        else {
            return;
        };
        // A copy may well include an unused end of its buffer, so a gap in only a part of it is not
        // certain.
        let certain = is_certain
            && (is_untouched
                || execution.work.kind == WorkKind::Kernel
                || gap == *range && execution.work.accesses.len() <= 2);
        checked.add(
            FindingKey::of(FindingKind::NeverWritten, certain, execution.work.key, Some(object)),
            [execution.call, execution.work.call],
            || {
                let verb = if is_certain { "reads" } else { "may read" };
                let what = format!(
                    "this call {verb} these bytes, and nothing has written them since call {}",
                    object.made_by
                );
                Finding {
                    other: Some(CallRef::call(object.made_by)),
                    is_guess: !is_certain,
                    why: Some(
                        "new memory is often zero, but reused memory keeps its old bytes".into(),
                    ),
                    ..Finding::of(FindingKind::NeverWritten, certain, execution, what)
                        .within(Some(object), gap)
                }
            },
        );
    }
}
