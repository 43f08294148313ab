//! From recorded addresses to the replay's.

use std::sync::Arc;

use hrr_api::{Allocation, Memory, Range, Ranges};

use crate::host::{Pages, Window};
use crate::watched::WATCHED;

pub struct Mapping {
    pub actual: u64,
    pub memory: Memory,
    pub live: bool,
    /// A reserved range stands in for the program's own allocation.
    pub placed: bool,
    /// The host's own loads and stores are in the trace.
    watched: bool,
    /// What stands in for the program's registered memory.
    pub backing: Option<Pages>,
    /// Each queued callback that will touch it holds a clone.
    pub in_use: Arc<()>,
}

impl Mapping {
    pub fn new(actual: u64, memory: Memory) -> Self {
        Self {
            actual,
            memory,
            live: true,
            placed: false,
            watched: false,
            backing: None,
            in_use: Arc::default(),
        }
    }

    pub fn is_busy(&self) -> bool {
        Arc::strong_count(&self.in_use) > 1
    }
}

/// A word in some bytes that looks like a pointer to memory that has moved.
#[derive(Clone, Copy)]
pub struct Moved {
    pub offset: usize,
    pub recorded: u64,
    pub actual: u64,
}

#[derive(Default)]
pub struct Addresses {
    /// Freed ranges stay until they are reused, as data may still point into them.
    ranges: Ranges<Mapping>,
    /// What stands in for the ordinary memory that graphs copy from and to.
    loans: Ranges<Pages>,
    /// The bounds of all ranges that have moved or are shared with the host.
    notable: Option<(u64, u64)>,
    pub memory_reused: bool,
    pub pointers_translated: u64,
    /// Bytes on their way to the device held a pointer to host memory that is not watched.
    pub host_memory_exposed: bool,
}

impl Addresses {
    /// `loans` are whole pages that do not overlap.
    pub fn new(loans: &[std::ops::Range<u64>]) -> Self {
        let mut addresses = Self::default();
        for loan in loans {
            let len = loan.end - loan.start;
            Pages::new(0, len).map(|pages| addresses.loans.insert(loan.start, len, pages));
        }
        addresses
    }

    /// From this address to the end of its loan.
    pub fn lent(&self, address: u64) -> Option<Window> {
        self.loans.at(address).map(|loan| loan.value.window().skip(address - loan.start))
    }

    /// Notes that an allocation is watched from now on, and gives it from this address on.
    pub fn watch(&mut self, address: u64) -> Option<Window> {
        let mapping = &mut self.ranges.at_mut(address).filter(|range| range.value.live)?.value;
        if mapping.memory == Memory::Variable {
            mapping.memory = Memory::Managed; // CUDA gives both by the same call
        }
        mapping.watched = true;
        self.window(address).map(|(window, _)| window)
    }

    pub fn is_watched(&self, address: u64) -> bool {
        self.live(address).is_some_and(|range| range.value.watched)
    }

    pub fn add(&mut self, recorded: Allocation, mapping: Mapping) {
        let (start, end) = (recorded.address, recorded.address.saturating_add(recorded.len));
        let mut watched = WATCHED.lock();
        // CUDA's runtime asks for the same variable again and again.
        let is_known = self.live(start).is_some_and(|known| {
            (known.start, known.end, known.value.actual) == (start, end, mapping.actual)
                && known.value.watched
        });
        if is_known && mapping.memory != Memory::Registered {
            return;
        }
        watched.windows.remove_all(start, end);
        watched.moved.remove_all(start, end);
        if mapping.actual != start {
            watched.moved.insert(start, recorded.len, mapping.actual);
        }
        if mapping.actual != start || mapping.memory.is_host_visible() {
            let (low, high) = self.notable.unwrap_or((start, end));
            self.notable = Some((low.min(start), high.max(end)));
        }
        for replaced in self.ranges.insert(start, recorded.len, mapping) {
            self.memory_reused |= replaced.value.memory != Memory::Variable;
            if replaced.value.is_busy() {
                std::mem::forget(replaced.value.backing); // a callback will yet write there
            }
        }
    }

    pub fn live(&self, address: u64) -> Option<&Range<Mapping>> {
        self.ranges.at_or_ending_at(address).filter(|range| range.value.live)
    }

    pub fn memory_at(&self, address: u64) -> Option<Memory> {
        self.live(address).filter(|range| address < range.end).map(|range| range.value.memory)
    }

    pub fn actual(&self, address: u64) -> Option<u64> {
        self.live(address).map(|range| range.value.actual + (address - range.start))
    }

    /// Host-visible memory, from `address` to the end of its allocation.
    pub fn window(&self, address: u64) -> Option<(Window, &Mapping)> {
        let range = self.live(address).filter(|range| range.value.memory.is_host_visible())?;
        let whole = Window::allocated(range.value.actual, range.end - range.start);
        Some((whole.skip(address - range.start), &range.value))
    }

    pub fn free(&mut self, address: u64) {
        // Each launch of its graph allocates it again.
        if let Some(range) =
            self.ranges.at_mut(address).filter(|range| range.value.memory != Memory::OfGraph)
        {
            WATCHED.lock().windows.remove_all(range.start, range.end);
            (range.value.live, range.value.backing) = (false, None);
        }
    }

    pub fn free_all(&mut self) {
        let starts: Vec<_> = self.ranges.iter().map(|range| range.start).collect();
        starts.into_iter().for_each(|start| self.free(start));
    }

    /// Each aligned word that points into a notable range.
    fn pointers<'a>(&'a self, bytes: &'a [u8]) -> impl Iterator<Item = (Moved, &'a Mapping)> {
        let (low, high) = self.notable.unwrap_or_default();
        let words = if self.notable.is_some() { bytes.as_chunks().0 } else { &[] };
        words.iter().enumerate().filter_map(move |(index, word)| {
            let recorded =
                Some(u64::from_le_bytes(*word)).filter(|word| (low..=high).contains(word))?;
            let range = self.ranges.at_or_ending_at(recorded)?;
            let actual = range.value.actual + (recorded - range.start);
            Some((Moved { offset: index * 8, recorded, actual }, &range.value))
        })
    }

    /// A guess: a number may look like a pointer, and a pointer may be unaligned or scrambled.
    /// The bytes lie at `at`.
    pub fn moved(&mut self, at: u64, bytes: &[u8]) -> Vec<Moved> {
        let unaligned = bytes.len().min(at.wrapping_neg() as usize % 8);
        let found = self
            .pointers(&bytes[unaligned..])
            .map(|(word, _)| Moved { offset: word.offset + unaligned, ..word });
        let moved: Vec<_> = found.filter(|word| word.actual != word.recorded).collect();
        self.pointers_translated += moved.len() as u64;
        moved
    }

    /// Makes recorded bytes fit to be given to the device.
    pub fn translate(&mut self, bytes: &mut [u8]) {
        let exposes = self
            .pointers(bytes)
            .any(|(_, to)| to.live && to.memory.is_host_visible() && !to.watched);
        self.host_memory_exposed |= exposes;
        for word in self.moved(0, bytes) {
            bytes[word.offset..][..8].copy_from_slice(&word.actual.to_le_bytes());
        }
    }
}
