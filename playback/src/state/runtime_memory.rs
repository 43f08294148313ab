//! Pointers into memory that the runtime allocates by itself: code, device variables, and the heap
//! of kernels.
//!
//! No call returns such memory, so its place in the replay is learnt from readbacks. A word that
//! differs is taken for such a pointer only if all of this holds:
//!
//! - the recorded word lies near the program's allocations, and in none of them;
//! - the replay's word is an address of this process, and in none of the allocations either;
//! - both have the same offset in their page; and
//! - neither page has been paired with another.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hrr_api::Ranges;
use parking_lot::Mutex;

use crate::sys::{self, PAGE};

/// Linux and the drivers map nothing for a GPU below this, while data often has such numbers.
const LOWEST: u64 = 1 << 40;
/// How far from the program's allocations the runtime's own may lie.
const NEAR: u64 = 64 << 30;
/// A pointer this close to a paired page is taken to have moved with it.
const SAME_BLOCK: u64 = 1 << 20;

/// Readbacks are compared on any thread, and the player uses what they show.
#[derive(Default)]
pub struct RuntimeMemory {
    known: Mutex<Known>,
    /// The number of pairs, which can be read without the lock.
    pairs: AtomicUsize,
}

#[derive(Default)]
struct Known {
    /// The program's allocations, freed ones too, at their recorded and their actual addresses.
    recorded: Ranges<()>,
    actual: Ranges<()>,
    pages: PagePairs,
    actual_pages: BTreeSet<u64>,
}

/// The replay's page for each recorded one.
#[derive(Clone, Default)]
pub struct PagePairs(BTreeMap<u64, u64>);

impl PagePairs {
    /// The first and the last recorded address that [`Self::translate`] may know.
    pub fn bounds(&self) -> Option<(u64, u64)> {
        let mut pages = self.0.keys();
        let first = *pages.clone().next()?;
        Some((first - SAME_BLOCK, pages.next_back()? + SAME_BLOCK))
    }

    pub fn translate(&self, recorded: u64) -> Option<u64> {
        let page = recorded / PAGE * PAGE;
        let around = [self.0.range(..=page).next_back(), self.0.range(page..).next()];
        let (from, to) = around.into_iter().flatten().min_by_key(|it| it.0.abs_diff(page))?;
        (from.abs_diff(page) < SAME_BLOCK).then(|| recorded.wrapping_sub(*from).wrapping_add(*to))
    }
}

impl RuntimeMemory {
    /// Takes note of one of the program's allocations.
    pub fn exclude(&self, recorded: u64, actual: u64, len: u64) {
        let mut known = self.known.lock();
        known.recorded.insert(recorded, len, ());
        known.actual.insert(actual, len, ());
    }

    /// Whether two words that differ are one pointer. If so, their pages are paired from now on.
    pub fn pair(&self, recorded: u64, actual: u64) -> bool {
        if recorded % PAGE != actual % PAGE || recorded.min(actual) < LOWEST {
            return false;
        }
        let (mut known, [from, to]) =
            (self.known.lock(), [recorded, actual].map(|it| it / PAGE * PAGE));
        if let Some(paired) = known.pages.0.get(&from) {
            return *paired == to;
        }
        let is_pointer = known
            .recorded
            .overlapping(recorded - NEAR, recorded.saturating_add(NEAR))
            .next()
            .is_some()
            && known.recorded.at_or_ending_at(recorded).is_none()
            && known.actual.at_or_ending_at(actual).is_none()
            && sys::is_mapped(to)
            && known.actual_pages.insert(to);
        if is_pointer {
            known.pages.0.insert(from, to);
            self.pairs.fetch_add(1, Relaxed);
        }
        is_pointer
    }

    /// All pairs, if there are more than the caller has.
    #[inline]
    pub fn newer_than(&self, seen: &PagePairs) -> Option<PagePairs> {
        (self.pairs.load(Relaxed) != seen.0.len()).then(|| self.known.lock().pages.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::Pages;

    #[test]
    fn only_words_that_behave_as_one_pointer_are_paired() {
        const BUFFER: u64 = 0x2000_0000_0000;
        const CODE: u64 = BUFFER + (8 << 20);
        let (memory, pages) = (RuntimeMemory::default(), Pages::new(0, 4 * PAGE).unwrap());
        let (buffer, code) = (pages.slice().start(), pages.slice().start() + 2 * PAGE);
        memory.exclude(BUFFER, buffer, 256);
        for (recorded, actual) in [
            (CODE + 8, code + 16),
            (BUFFER + 8, code + 8),
            (CODE + 8, buffer + 8),
            (CODE + 8, LOWEST + 8),
            (CODE + 2 * NEAR, code),
        ] {
            assert!(!memory.pair(recorded, actual), "{recorded:#x} {actual:#x}");
        }
        assert!(memory.pair(CODE + 8, code + 8) && memory.pair(CODE + 64, code + 64));
        assert!(!memory.pair(CODE + 8, code + PAGE + 8) && !memory.pair(CODE + PAGE, code));

        let pairs = memory.newer_than(&PagePairs::default()).unwrap();
        assert_eq!(pairs.translate(CODE + PAGE + 4), Some(code + PAGE + 4));
        assert_eq!(pairs.translate(CODE + SAME_BLOCK), None);
        assert!(memory.newer_than(&pairs).is_none());
    }
}
