//! The final place of chunks. Each is written once, and found again by its hash.

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use memmap2::MmapMut;
use rustix::fs::{FallocateFlags, fallocate};

use crate::model::Hash;
use crate::wire::cell::{CHUNK_HEADER, Cell, ChunkHeader};
use crate::wire::segment::CHUNKS;
use crate::write::allocator::{Allocator, Counter};
use crate::write::sys::lock;

/// The size from which a chunk counts as large. A smaller chunk is hashed in less time than it
/// takes to wake a thread.
pub const LARGE: usize = 32 << 10;
/// The table of known chunks is split into this many parts, each with its own lock.
const SHARDS: usize = 64;
/// The capacity of each of a shard's two tables. All tables together take 50 MB, and remember at
/// least the last 450,000 chunks.
const TABLE_ENTRIES: usize = 7168;

/// How a payload's bytes are stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    /// The bytes are hashed and in their final place on return, and never expire. A payload that a
    /// forked child may copy needs this.
    Settled,
    /// The bytes may wait in the staging area, to be hashed in the background.
    Staged,
    /// Only the hash of each chunk is stored.
    Digests,
}

/// The offsets of recently stored chunks, by their hash and whether they are digests. When `young`
/// is full, it replaces `old`.
#[derive(Default)]
struct Shard {
    young: HashMap<(Hash, bool), u64>,
    old: HashMap<(Hash, bool), u64>,
    /// The large chunks that may expire, by offset, each with the last epoch in which it was
    /// stored.
    expiring: HashMap<u64, (ChunkHeader, u64)>,
}

/// The unused end of a segment.
#[derive(Default)]
struct FreeSpace {
    start: u64,
    len: usize,
}

impl FreeSpace {
    fn take(&mut self, len: usize) -> u64 {
        (self.start, self.len) = (self.start + len as u64, self.len - len);
        self.start - len as u64
    }
}

pub struct ChunkHeap {
    allocator: Arc<Allocator>,
    shards: [Mutex<Shard>; SHARDS],
    /// Where small chunks go. They are written through a mapping, which takes no system call.
    small: Mutex<Option<(MmapMut, FreeSpace)>>,
    /// Where large chunks go. They are written with `pwrite`.
    large: Mutex<FreeSpace>,
    /// The total size of the stored chunks.
    stored: AtomicU64,
    /// The current epoch, or 0 if new chunks are never to expire.
    epoch: AtomicU64,
    /// The copy of `stored` in the file.
    stored_cell: Mutex<Counter>,
}

impl ChunkHeap {
    pub fn new(allocator: Arc<Allocator>, stored_cell: Counter) -> Self {
        stored_cell.set(0);
        let (small, large, stored, epoch) = Default::default();
        let shards = std::array::from_fn(|_| Mutex::default());
        Self {
            allocator,
            shards,
            small,
            large,
            stored,
            epoch,
            stored_cell: Mutex::new(stored_cell),
        }
    }

    pub fn stored(&self) -> u64 {
        self.stored.load(Relaxed)
    }

    pub fn begin_epoch(&self, epoch: u64) {
        self.epoch.store(epoch, Relaxed);
    }

    /// Frees the disk space of the chunks that were last stored before the epoch `first_kept`.
    pub fn expire(&self, first_kept: u64) -> io::Result<()> {
        let file = self.allocator.open()?;
        for shard in &self.shards {
            let Shard { young, old, expiring } = &mut *lock(shard);
            for (at, (header, _)) in expiring.extract_if(|_, (_, epoch)| *epoch < first_kept) {
                young.remove(&(header.hash, false));
                old.remove(&(header.hash, false));
                // On a file system that cannot punch holes, the file just stays large.
                let _ = fallocate(
                    &file,
                    FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
                    at + CHUNK_HEADER as u64,
                    header.len.into(),
                );
            }
        }
        Ok(())
    }

    /// Stores a chunk unless an equal one is known, and returns the cell that leads to it.
    pub fn put(&self, chunk: &[u8], keep: Keep) -> io::Result<Cell> {
        let (header, as_digest, epoch) =
            (ChunkHeader::of(chunk), keep == Keep::Digests, self.epoch.load(Relaxed));
        let key = (header.hash, as_digest);
        // The lock is held while the chunk is written, so that an equal chunk is neither written a
        // second time nor given a cell before the bytes are there.
        let mut shard = lock(&self.shards[usize::from(header.hash[0]) % SHARDS]);
        let known = shard.young.get(&key).or(shard.old.get(&key)).copied();
        let at = match known {
            Some(at) => at,
            None if as_digest => self.write_small(&header.as_digest(), &[])?,
            None => {
                let write = if chunk.len() < LARGE { Self::write_small } else { Self::write_large };
                let at = write(self, &header, chunk)?;
                let (stored_cell, len) = (lock(&self.stored_cell), chunk.len() as u64);
                stored_cell.set(self.stored.fetch_add(len, Relaxed) + len);
                at
            }
        };
        if keep == Keep::Settled {
            shard.expiring.remove(&at);
        } else if keep == Keep::Staged
            && epoch > 0
            && chunk.len() >= LARGE
            && (known.is_none() || shard.expiring.contains_key(&at))
        {
            shard.expiring.insert(at, (header, epoch));
        }
        if shard.young.len() == TABLE_ENTRIES {
            let Shard { young, old, .. } = &mut *shard;
            std::mem::swap(young, old);
            young.clear();
        }
        shard.young.insert(key, at);
        Ok(if as_digest { Cell::Digest(at) } else { Cell::Stored(at) })
    }

    pub fn write_small(&self, header: &ChunkHeader, bytes: &[u8]) -> io::Result<u64> {
        let (mut small, len) = (lock(&self.small), CHUNK_HEADER + bytes.len());
        let (map, free) = match &mut *small {
            Some(small) if small.1.len >= len => small,
            full => {
                let doubled = full.as_ref().map_or(0, |(map, _)| map.len() * 2);
                let len = doubled.clamp(1 << 10, 1 << 20).max(len).next_multiple_of(8);
                let (start, map) = self.allocator.add_mapped(CHUNKS, len)?;
                full.insert((map, FreeSpace { start, len }))
            }
        };
        let used = map.len() - free.len;
        map[used..][..CHUNK_HEADER].copy_from_slice(&header.bytes());
        map[used + CHUNK_HEADER..][..bytes.len()].copy_from_slice(bytes);
        Ok(free.take(len))
    }

    fn write_large(&self, header: &ChunkHeader, bytes: &[u8]) -> io::Result<u64> {
        let (file, len) = (self.allocator.open()?, CHUNK_HEADER + bytes.len());
        let mut large = lock(&self.large);
        if large.len < len {
            // Segments grow with the file, so that a reader has few headers to visit.
            let ahead = Some(self.stored() as usize / 64).filter(|ahead| *ahead >= 32 << 20);
            let len = ahead.map_or(len, |ahead| ahead.min(1 << 30)).next_multiple_of(8);
            *large = FreeSpace { start: self.allocator.add_raw(&file, CHUNKS, len)?, len };
        }
        let at = large.take(len);
        drop(large);
        file.write_all_at(&header.bytes(), at)?;
        file.write_all_at(bytes, at + CHUNK_HEADER as u64)?;
        Ok(at)
    }
}
