//! Reads of memory that nothing has written.

use std::collections::HashSet;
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
    /// The buffers, by the calls that made them, that a launch which was not observed had a pointer
    /// for. It may have cast `const` away, or taken the start of one buffer for the end of another.
    given: HashSet<u64>,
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
            let pointers = work.launch.iter().flat_map(|it| &it.pointers);
            let ends = pointers.map(|(pointer, ..)| pointer.value.saturating_sub(1));
            let given = work.reach.iter().map(|(range, _)| range.start).chain(ends);
            self.given
                .extend(given.filter_map(|at| model.memory.object_at(at)).map(|it| it.made_by));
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

    /// The block or the allocation at an address, if all that has written to it is known.
    pub fn known_at<'a>(&self, model: &'a Model, address: u64) -> Option<&'a Buffer> {
        let is_known = |it: &&Buffer| {
            matches!(it.memory, Memory::Device | Memory::Pooled)
                && !it.has_unknown_use
                && !it.is_tracked
                && self.last_unknown < it.made_by
                && (!it.has_escaped || self.last_guess < it.made_by)
        };
        let whole = model.memory.buffer_at(address).filter(is_known)?;
        Some(model.memory.object_at(address).unwrap_or(whole))
    }

    fn check_read(
        &self,
        model: &Model,
        execution: &Execution,
        (range, is_certain): (&Range<u64>, bool),
        checked: &mut CheckReport,
    ) {
        let Some(object) = self.known_at(model, range.start) else { return };
        let is_untouched = self.written.within(object.range()).next().is_none();
        // Each use of an unwritten value is then a finding of its own. What is left is a mere copy,
        // which is worth a doubt only if nothing in the buffer was written.
        let followed = execution.work.launch.as_ref().filter(|it| it.follows_values);
        let mut found = followed.iter().flat_map(|it| &it.findings).filter_map(|it| it.address);
        if followed.is_some() && (!is_untouched || found.any(|it| object.range().contains(&it))) {
            return;
        }
        let mut gaps =
            self.written.gaps(range.start..range.end.min(object.range().end)).into_iter();
        let Some(gap) =
            gaps.find(|gap| is_untouched || is_certain && gap.end - gap.start >= PADDING)
        else {
            return;
        };
        // A copy may well include unused parts of its buffer, and so may a kernel that copies a
        // struct. So a read that is only partly of unwritten bytes is not certain.
        let reads = execution.work.accesses.iter().filter(|it| it.kind != AccessKind::Write);
        let is_only_read =
            || reads.filter(|it| object.range().contains(&it.range.start)).count() == 1;
        let certain = is_certain
            && followed.is_none()
            && !self.given.contains(&object.made_by)
            && (is_untouched || gap == *range && is_only_read());
        checked.add(
            FindingKey::of(FindingKind::NeverWritten, certain, execution.work.key, Some(object)),
            [execution.call, execution.work.call],
            || {
                let verb = if is_certain { "reads" } else { "may read" };
                let what = format!(
                    "this call {verb} these bytes, and nothing has written them since call {}",
                    object.made_by
                );
                let at = CallRef::work(execution.call, execution.work.call);
                Finding {
                    other: Some(CallRef::call(object.made_by)),
                    is_guess: !is_certain,
                    why: Some(
                        "new memory is often zero, but reused memory keeps its old bytes".into(),
                    ),
                    ..Finding::new(FindingKind::NeverWritten, certain, at, what)
                        .within(Some(object), gap)
                }
            },
        );
    }
}
