//! The pageable memory that each graph copies from and to.
//!
//! The program may free that memory once it no longer launches the graph, so it is tracked only
//! during a launch.

use std::collections::HashMap;
use std::ops::Range;

use hrr_api::code_object::Source;
use hrr_api::{Invocation, Location};

use super::region::RegionKind;
use crate::state::{GraphContents, StateTracker};
use crate::sys::memory::CheckedMemory;

pub type HostRange = (Range<u64>, RegionKind);

#[derive(Default)]
pub struct GraphHostRanges {
    ranges: GraphContents<HostRange>,
    /// What the source of each captured copy held at the time, until its graph is first launched.
    samples: HashMap<Range<u64>, Option<u32>>,
}

fn sample(bytes: &Range<u64>) -> Option<u32> {
    hrr_format::sample(bytes.end - bytes.start, |at, into| {
        CheckedMemory(bytes.start).read(at, into)
    })
}

/// The pageable memory that a node, a captured copy or a batch names.
pub fn pageable_ranges(state: &StateTracker, call: Invocation) -> Vec<HostRange> {
    let copies = call.transfers().into_iter();
    let sides = copies.flat_map(|copy| {
        [(copy, copy.from, RegionKind::PageableSource), (copy, copy.to, RegionKind::PageableTarget)]
    });
    let pageable = sides.filter(|(_, side, _)| state.memory.locate(*side) == Location::Pageable);
    pageable
        .filter_map(|(copy, side, kind)| {
            Some((side.base..side.base.checked_add(copy.reach(&side))?, kind))
        })
        .collect()
}

impl GraphHostRanges {
    pub fn of(&self, executable: u64) -> Vec<HostRange> {
        self.ranges.of(executable)
    }

    /// Before a launch: the sources that have changed since their copies were captured. Outside a
    /// capture, such a copy would have read its bytes at once.
    pub fn take_changed_sources(&mut self, executable: u64) -> Vec<Range<u64>> {
        let sources = self.of(executable).into_iter().map(|(bytes, _)| bytes);
        sources.filter(|it| self.samples.remove(it).is_some_and(|old| old != sample(it))).collect()
    }

    /// Updates the ranges after a successful call that concerns graphs, or that was captured into
    /// one. Returns whether the call names any.
    pub fn update(&mut self, state: &StateTracker, call: Invocation, is_captured: bool) -> bool {
        let mut has_ranges = false;
        self.ranges.update(state, (call, is_captured), || {
            let ranges = pageable_ranges(state, call);
            for (bytes, kind) in &ranges {
                if is_captured && *kind == RegionKind::PageableSource {
                    self.samples.insert(bytes.clone(), sample(bytes));
                }
            }
            has_ranges = !ranges.is_empty();
            ranges
        });
        has_ranges
    }
}
