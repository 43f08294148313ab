//! From recorded addresses to the replay's.

use std::sync::Arc;

use hrr_api::{Allocation, Memory, Range, Ranges};

use crate::host::{Pages, Window};

pub struct Mapping {
    pub actual: u64,
    pub memory: Memory,
    pub live: bool,
    /// A reserved range stands in for the program's own allocation.
    pub placed: bool,
    /// The host reaches it with plain loads and stores, here or at another address.
    pub shared_with_host: bool,
    /// What stands in for the program's registered memory.
    pub backing: Option<Pages>,
    /// Each queued callback that will touch it holds a clone.
    pub in_use: Arc<()>,
}

impl Mapping {
    pub fn new(actual: u64, memory: Memory) -> Self {
        let shared_with_host = memory.is_host_visible();
        Self {
            actual,
            memory,
            live: true,
            placed: false,
            shared_with_host,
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
    /// The bounds of all ranges that have moved or are shared with the host.
    notable: Option<(u64, u64)>,
    pub memory_reused: bool,
    pub pointers_translated: u64,
    /// Bytes on their way to the device held a pointer to memory that the host shares.
    pub host_memory_exposed: bool,
}

impl Addresses {
    pub fn add(&mut self, recorded: Allocation, mapping: Mapping) {
        let (start, end) = (recorded.address, recorded.address.saturating_add(recorded.len));
        if mapping.actual != start || mapping.shared_with_host {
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
        if let Some(range) = self.ranges.at_mut(address) {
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
    pub fn moved(&mut self, bytes: &[u8]) -> Vec<Moved> {
        let found = self.pointers(bytes).map(|(word, _)| word);
        let moved: Vec<_> = found.filter(|word| word.actual != word.recorded).collect();
        self.pointers_translated += moved.len() as u64;
        moved
    }

    /// Makes recorded bytes fit to be given to the device.
    pub fn translate(&mut self, bytes: &mut [u8]) {
        let exposes = self.pointers(bytes).any(|(_, to)| to.live && to.shared_with_host);
        self.host_memory_exposed |= exposes;
        for word in self.moved(bytes) {
            bytes[word.offset..][..8].copy_from_slice(&word.actual.to_le_bytes());
        }
    }
}
