//! From recorded addresses to the replay's.
#![allow(unsafe_code)]

use std::sync::Arc;

use hrr_api::{Allocation, Memory, Range, Ranges};
use hrr_format::Flow;

use super::TRACKED;
use super::runtime_memory::{PagePairs, RuntimeMemory};
use crate::sys::{HostSlice, Pages};

/// What stands for one recorded allocation in the replay.
pub struct Mapping {
    /// The address that the runtime gave, or that of `backing`.
    pub actual: u64,
    pub memory: Memory,
    live: bool,
    /// The device whose reset frees the memory. `None` if any reset is taken to.
    pub device: Option<u64>,
    /// A reserved range stands in for the program's own allocation.
    pub placed: bool,
    /// The trace has the host's own loads and stores in this memory.
    tracked: bool,
    /// What stands in for the program's registered memory.
    pub backing: Option<Pages>,
    /// Each queued callback that will touch the memory holds a clone.
    pub in_use: Arc<()>,
}

impl Mapping {
    pub fn new(actual: u64, memory: Memory) -> Self {
        Self {
            actual,
            memory,
            live: true,
            device: None,
            placed: false,
            tracked: false,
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
    /// The blocks of the program's own allocator, if the pass follows them, each with the replay's
    /// address if it has been moved out of its allocation. A freed block stays until it is reused.
    blocks: Ranges<Option<u64>>,
    /// What stands in for the pageable memory that graphs copy from and to.
    graph_memory: Ranges<Pages>,
    pub runtime_memory: Arc<RuntimeMemory>,
    /// A copy of what is known of that memory.
    runtime_pages: PagePairs,
    /// The bounds of all ranges that have moved or are shared with the host.
    bounds: Option<(u64, u64)>,
    /// The program has been given freed memory again.
    pub memory_reused: bool,
    pub pointers_translated: u64,
    /// Bytes on their way to the device held a pointer to host memory that is not tracked.
    pub host_memory_exposed: bool,
}

impl Addresses {
    /// `graph_memory` is the pageable memory that graphs copy, in whole pages that do not overlap.
    pub fn new(graph_memory: &[std::ops::Range<u64>]) -> Self {
        let mut addresses = Self::default();
        for range in graph_memory {
            let len = range.end - range.start;
            Pages::new(0, len).map(|pages| addresses.graph_memory.insert(range.start, len, pages));
        }
        addresses
    }

    /// The pageable memory that graphs copy, from this address to the end of its run of pages.
    pub fn graph_slice(&self, address: u64) -> Option<HostSlice> {
        self.graph_memory.at(address).map(|range| range.value.slice().skip(address - range.start))
    }

    /// Notes that an allocation is tracked from now on, and gives its bytes from this address on.
    pub fn track(&mut self, address: u64) -> Option<HostSlice> {
        let mapping = &mut self.ranges.at_mut(address).filter(|range| range.value.live)?.value;
        if mapping.memory == Memory::Variable {
            mapping.memory = Memory::Managed; // CUDA looks up managed and device variables alike
        }
        mapping.tracked = true;
        self.host_slice(address).map(|(slice, _)| slice)
    }

    pub fn is_tracked(&self, address: u64) -> bool {
        self.live(address).is_some_and(|range| range.value.tracked)
    }

    pub fn add(&mut self, recorded: Allocation, mapping: Mapping) {
        let (start, end) = (recorded.address, recorded.address.saturating_add(recorded.len));
        let mut tracked = TRACKED.lock();
        // CUDA's runtime asks for the same variable again and again.
        let is_known = self.live(start).is_some_and(|known| {
            (known.start, known.end, known.value.actual) == (start, end, mapping.actual)
                && known.value.tracked
        });
        if is_known && mapping.memory != Memory::Registered {
            return;
        }
        tracked.slices.remove_all(start, end);
        tracked.moved.remove_all(start, end);
        if mapping.actual != start {
            tracked.moved.insert(start, recorded.len, mapping.actual);
        }
        if mapping.actual != start || mapping.memory.is_host_visible() {
            self.widen_bounds((start, end));
        }
        self.runtime_memory.exclude(start, mapping.actual, recorded.len);
        self.blocks.remove_all(start, end);
        for replaced in self.ranges.insert(start, recorded.len, mapping) {
            self.memory_reused |= replaced.value.memory != Memory::Variable;
            if replaced.value.is_busy() {
                std::mem::forget(replaced.value.backing); // a callback will yet write there
            }
        }
    }

    pub fn add_block(&mut self, start: u64, len: u64, actual: Option<u64>) {
        self.blocks.insert(start, len, actual);
        if actual.is_some() {
            self.widen_bounds((start, start.saturating_add(len)));
        }
    }

    /// Notes that the memory which a freed block was moved to is gone.
    pub fn forget_block(&mut self, start: u64, actual: u64) {
        self.blocks
            .at(start)
            .is_some_and(|it| it.value == Some(actual))
            .then(|| self.blocks.remove(start));
    }

    /// The start and the end of the block at an address.
    pub fn block_at(&self, address: u64) -> Option<(u64, u64)> {
        self.blocks.at(address).map(|block| (block.start, block.end))
    }

    /// Where an address lies in the replay, if it is in a block that has been moved, or just past one.
    #[inline]
    fn in_moved_block(&self, address: u64) -> Option<u64> {
        let block = self.blocks.at_or_ending_at(address)?;
        Some(block.value? + (address - block.start))
    }

    fn widen_bounds(&mut self, (start, end): (u64, u64)) {
        let (low, high) = self.bounds.unwrap_or((start, end));
        self.bounds = Some((low.min(start), high.max(end)));
    }

    /// The bounds of the words that may need translation, given all that readbacks have shown.
    #[inline]
    fn current_bounds(&mut self) -> Option<(u64, u64)> {
        if let Some(pages) = self.runtime_memory.newer_than(&self.runtime_pages) {
            pages.bounds().into_iter().for_each(|it| self.widen_bounds(it));
            self.runtime_pages = pages;
        }
        self.bounds
    }

    /// The live allocation that an address lies in, or just past.
    pub fn live(&self, address: u64) -> Option<&Range<Mapping>> {
        self.ranges.at_or_ending_at(address).filter(|range| range.value.live)
    }

    pub fn memory_at(&self, address: u64) -> Option<Memory> {
        self.live(address).filter(|range| address < range.end).map(|range| range.value.memory)
    }

    pub fn actual(&self, address: u64) -> Option<u64> {
        let whole = self.live(address)?;
        Some(self.in_moved_block(address).unwrap_or(whole.value.actual + (address - whole.start)))
    }

    /// The recorded address and the kind of each allocation, by its actual address.
    pub fn by_actual(&self) -> Ranges<(u64, Memory)> {
        let mut places = Ranges::new();
        for Range { start, end, value } in self.ranges.iter().filter(|range| range.value.live) {
            places.insert(value.actual, end - start, (*start, value.memory));
        }
        places
    }

    /// Host-visible memory, from `address` to the end of its allocation.
    pub fn host_slice(&self, address: u64) -> Option<(HostSlice, &Mapping)> {
        let range = self.live(address).filter(|range| range.value.memory.is_host_visible())?;
        // SAFETY: `actual` never comes from the trace. It is where the replay got at least this many
        // bytes that the host can reach, and they have not been freed.
        let whole = unsafe { HostSlice::from_raw(range.value.actual, range.end - range.start) };
        Some((whole.skip(address - range.start), &range.value))
    }

    pub fn free(&mut self, address: u64) {
        // A graph's memory stays, as each launch of the graph allocates it again.
        if let Some(range) =
            self.ranges.at_mut(address).filter(|range| range.value.memory != Memory::OfGraph)
        {
            TRACKED.lock().slices.remove_all(range.start, range.end);
            self.blocks.remove_all(range.start, range.end);
            (range.value.live, range.value.backing) = (false, None);
        }
    }

    /// Frees what a device holds.
    pub fn reset(&mut self, device: u64) {
        let ended = self.ranges.iter().filter(|it| it.value.device.is_none_or(|own| own == device));
        let starts: Vec<_> = ended.map(|range| range.start).collect();
        starts.into_iter().for_each(|start| self.free(start));
    }

    /// What a word has become, if it points to memory that has moved. This is a guess: a number may
    /// look like a pointer, and a pointer may be unaligned or scrambled.
    fn translate_word(&mut self, recorded: u64, flow: Flow) -> Option<u64> {
        let Some(Range { start, value: to, .. }) = self.ranges.at_or_ending_at(recorded) else {
            return self
                .runtime_pages
                .translate(recorded)
                .inspect(|_| self.pointers_translated += 1);
        };
        self.host_memory_exposed |=
            flow == Flow::Upload && to.live && to.memory.is_host_visible() && !to.tracked;
        let actual = self.in_moved_block(recorded).unwrap_or(to.actual + (recorded - start));
        let actual = Some(actual).filter(|actual| *actual != recorded)?;
        self.pointers_translated += 1;
        Some(actual)
    }

    /// Finds the aligned words that point to moved memory, in a piece of a payload that lies at `at`.
    pub fn find_moved(
        &mut self,
        flow: Flow,
        at: u64,
        (offset, bytes): (usize, &[u8]),
        moved: &mut Vec<Moved>,
    ) {
        let Some((low, high)) = self.current_bounds() else { return };
        let unaligned = bytes.len().min(at.wrapping_neg() as usize % 8);
        for (index, word) in bytes[unaligned..].as_chunks().0.iter().enumerate() {
            let recorded = u64::from_le_bytes(*word);
            if recorded.wrapping_sub(low) <= high - low
                && let Some(actual) = self.translate_word(recorded, flow)
            {
                moved.push(Moved { offset: offset + unaligned + index * 8, recorded, actual });
            }
        }
    }

    /// Translates the pointers in recorded bytes that are to be given to the device.
    pub fn translate(&mut self, bytes: &mut [u8]) {
        let Some((low, high)) = self.current_bounds() else { return };
        for word in bytes.as_chunks_mut().0 {
            let recorded = u64::from_le_bytes(*word);
            if (low..=high).contains(&recorded)
                && let Some(actual) = self.translate_word(recorded, Flow::Upload)
            {
                *word = actual.to_le_bytes();
            }
        }
    }
}
