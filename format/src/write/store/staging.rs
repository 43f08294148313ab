//! The staging area: slots in the file, mapped and faulted in, where chunks wait to be hashed.

use std::sync::{Arc, Mutex};

use memmap2::{Advice, MmapMut};

use crate::model::CHUNK;
use crate::wire::cell::{CHUNK_HEADER, ChunkHeader};
use crate::wire::segment::CHUNKS;
use crate::write::allocator::Allocator;
use crate::write::sys::lock;

const MAX_SLOTS: u64 = 64;

/// Space for one chunk and its header.
pub struct Slot {
    /// The slot's offset in the file.
    pub at: u64,
    map: MmapMut,
}

impl Slot {
    /// Writes the header of an unhashed chunk, and returns the space for its bytes.
    pub fn prepare(&mut self, len: usize) -> &mut [u8] {
        self.map[..CHUNK_HEADER].copy_from_slice(&ChunkHeader::unhashed(len).bytes());
        &mut self.map[CHUNK_HEADER..][..len]
    }

    pub fn bytes(&self, len: usize) -> &[u8] {
        &self.map[CHUNK_HEADER..][..len]
    }
}

#[derive(Default)]
struct Slots {
    free: Vec<Slot>,
    /// How many slots exist, or are being added.
    reserved: u64,
}

pub struct StagingArea {
    allocator: Arc<Allocator>,
    slots: Mutex<Slots>,
}

impl StagingArea {
    pub fn new(allocator: Arc<Allocator>) -> Self {
        Self { allocator, slots: Mutex::default() }
    }

    pub fn take(&self) -> Option<Slot> {
        lock(&self.slots).free.pop()
    }

    pub fn give_back(&self, slot: Slot) {
        // The kernel write-protects a page again whenever it has written it to disk.
        let _ = slot.map.advise(Advice::PopulateWrite);
        lock(&self.slots).free.push(slot);
    }

    /// Whether the caller may call [`Self::add_slot`] once. Slots stay in the file for good, so a
    /// trace gets them in proportion to its `stored` bytes, and a small trace gets none.
    pub fn reserve_slot(&self, stored: u64) -> bool {
        let allowed = ((stored / CHUNK as u64).saturating_sub(32) / 4).min(MAX_SLOTS);
        let mut slots = lock(&self.slots);
        let reserved = slots.reserved < allowed;
        slots.reserved += u64::from(reserved);
        reserved
    }

    pub fn add_slot(&self) {
        if let Ok((at, mut map)) = self.allocator.add_mapped(CHUNKS, CHUNK_HEADER + CHUNK) {
            let _ = map.advise(Advice::PopulateWrite).inspect_err(|_| map.fill(0));
            lock(&self.slots).free.push(Slot { at, map });
        }
    }
}
