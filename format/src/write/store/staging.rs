//! Places in the file, mapped and faulted in, where a chunk waits to be hashed.

use std::sync::{Arc, Mutex};

use memmap2::{Advice, MmapMut};

use super::lock;
use crate::CHUNK;
use crate::wire::cell::{CHUNK_HEAD, ChunkHead};
use crate::wire::segment::CHUNKS;
use crate::write::allocator::Tail;

const MOST_SLOTS: u64 = 64;

pub struct Slot {
    pub at: u64,
    map: MmapMut,
}

impl Slot {
    pub fn prepare(&mut self, len: usize) -> &mut [u8] {
        self.map[..CHUNK_HEAD].copy_from_slice(&ChunkHead::unhashed(len).bytes());
        &mut self.map[CHUNK_HEAD..][..len]
    }

    pub fn bytes(&self, len: usize) -> &[u8] {
        &self.map[CHUNK_HEAD..][..len]
    }
}

#[derive(Default)]
struct Slots {
    free: Vec<Slot>,
    granted: u64,
}

pub struct Stage {
    tail: Arc<Tail>,
    slots: Mutex<Slots>,
}

impl Stage {
    pub fn new(tail: Arc<Tail>) -> Self {
        Self { tail, slots: Mutex::default() }
    }

    pub fn take(&self) -> Option<Slot> {
        lock(&self.slots).free.pop()
    }

    pub fn give_back(&self, slot: Slot) {
        // The kernel protects a page again whenever it has written it out.
        let _ = slot.map.advise(Advice::PopulateWrite);
        lock(&self.slots).free.push(slot);
    }

    /// Whether the caller may [`Self::grow`] once. Slots stay in the file, so a trace gets them in
    /// proportion to its `stored` bytes, and a small one gets none.
    pub fn grant(&self, stored: u64) -> bool {
        let allowed = ((stored / CHUNK as u64).saturating_sub(32) / 4).min(MOST_SLOTS);
        let mut slots = lock(&self.slots);
        let granted = slots.granted < allowed;
        slots.granted += u64::from(granted);
        granted
    }

    pub fn grow(&self) {
        if let Ok((at, mut map)) = self.tail.map(CHUNKS, CHUNK_HEAD + CHUNK) {
            let _ = map.advise(Advice::PopulateWrite).inspect_err(|_| map.fill(0));
            lock(&self.slots).free.push(Slot { at, map });
        }
    }
}
