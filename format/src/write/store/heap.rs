//! Where chunks stay: each is written once, and found again by its hash.

use super::Keep;
use rustix::fs::{FallocateFlags, fallocate};
use std::collections::HashMap;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use memmap2::MmapMut;

use super::{Promise, SMALL, lock};
use crate::model::value::Hash;
use crate::wire::cell::{CHUNK_HEAD, Cell, ChunkHead};
use crate::wire::segment::CHUNKS;
use crate::write::allocator::Tail;

const STRIPES: usize = 64;
/// Of each stripe's two tables. In all, they take 50 MB and remember 450,000 chunks at the least.
const REMEMBERED: usize = 7168;

/// The chunks that were seen last.
#[derive(Default)]
struct Stripe {
    young: HashMap<(Hash, bool), u64>,
    old: HashMap<(Hash, bool), u64>,
    /// The large chunks that may expire, by their places, each with the last era that had it.
    mortal: HashMap<u64, (ChunkHead, u64)>,
}

/// The unused end of a segment.
#[derive(Default)]
struct Room {
    start: u64,
    len: usize,
}

impl Room {
    fn take(&mut self, len: usize) -> u64 {
        (self.start, self.len) = (self.start + len as u64, self.len - len);
        self.start - len as u64
    }
}

pub struct Heap {
    tail: Arc<Tail>,
    stripes: [Mutex<Stripe>; STRIPES],
    /// Small chunks go through a mapping, which takes no system call.
    shelf: Mutex<Option<(MmapMut, Room)>>,
    floor: Mutex<Room>,
    stored: AtomicU64,
    /// 0 if nothing is to expire.
    era: AtomicU64,
    tally: Mutex<Promise>,
}

impl Heap {
    pub fn new(tail: Arc<Tail>, tally: Promise) -> Self {
        tally.set(0, Cell::Tally(0));
        let (shelf, floor, stored, era) = Default::default();
        let stripes = std::array::from_fn(|_| Mutex::default());
        Self { tail, stripes, shelf, floor, stored, era, tally: Mutex::new(tally) }
    }

    pub fn stored(&self) -> u64 {
        self.stored.load(Relaxed)
    }

    pub fn begin_era(&self, era: u64) {
        self.era.store(era, Relaxed);
    }

    pub fn expire(&self, first_kept: u64) -> io::Result<()> {
        let file = self.tail.open()?;
        for stripe in &self.stripes {
            let Stripe { young, old, mortal } = &mut *lock(stripe);
            for (at, (head, _)) in mortal.extract_if(|_, (_, era)| *era < first_kept) {
                young.remove(&(head.hash, false));
                old.remove(&(head.hash, false));
                // On a file system that has no holes, the file just stays large.
                let _ = fallocate(
                    &file,
                    FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE,
                    at + CHUNK_HEAD as u64,
                    head.len.into(),
                );
            }
        }
        Ok(())
    }

    pub fn put(&self, chunk: &[u8], keep: Keep) -> io::Result<Cell> {
        let (head, as_digest, era) =
            (ChunkHead::of(chunk), keep == Keep::Digests, self.era.load(Relaxed));
        let key = (head.hash, as_digest);
        // Held while the chunk is written, so that an equal one neither repeats nor overtakes it.
        let mut stripe = lock(&self.stripes[usize::from(head.hash[0]) % STRIPES]);
        let known = stripe.young.get(&key).or(stripe.old.get(&key)).copied();
        let at = match known {
            Some(at) => at,
            None if as_digest => self.shelve(&head.as_digest(), &[])?,
            None => {
                let write = if chunk.len() < SMALL { Self::shelve } else { Self::write };
                let at = write(self, &head, chunk)?;
                let (tally, len) = (lock(&self.tally), chunk.len() as u64);
                tally.set(0, Cell::Tally(self.stored.fetch_add(len, Relaxed) + len));
                at
            }
        };
        if keep == Keep::Settled {
            stripe.mortal.remove(&at);
        } else if keep == Keep::Staged
            && era > 0
            && chunk.len() >= SMALL
            && (known.is_none() || stripe.mortal.contains_key(&at))
        {
            stripe.mortal.insert(at, (head, era));
        }
        if stripe.young.len() == REMEMBERED {
            let Stripe { young, old, .. } = &mut *stripe;
            std::mem::swap(young, old);
            young.clear();
        }
        stripe.young.insert(key, at);
        Ok(if as_digest { Cell::Digest(at) } else { Cell::Stored(at) })
    }

    pub fn shelve(&self, head: &ChunkHead, bytes: &[u8]) -> io::Result<u64> {
        let (mut shelf, len) = (lock(&self.shelf), CHUNK_HEAD + bytes.len());
        let (map, room) = match &mut *shelf {
            Some(shelf) if shelf.1.len >= len => shelf,
            full => {
                let doubled = full.as_ref().map_or(0, |(map, _)| map.len() * 2);
                let len = doubled.clamp(1 << 10, 1 << 20).max(len).next_multiple_of(8);
                let (start, map) = self.tail.map(CHUNKS, len)?;
                full.insert((map, Room { start, len }))
            }
        };
        let used = map.len() - room.len;
        map[used..][..CHUNK_HEAD].copy_from_slice(&head.bytes());
        map[used + CHUNK_HEAD..][..bytes.len()].copy_from_slice(bytes);
        Ok(room.take(len))
    }

    fn write(&self, head: &ChunkHead, bytes: &[u8]) -> io::Result<u64> {
        let (file, len) = (self.tail.open()?, CHUNK_HEAD + bytes.len());
        let mut floor = lock(&self.floor);
        if floor.len < len {
            // Segments grow with the file, so that a reader has few heads to visit.
            let ahead = Some(self.stored() as usize / 64).filter(|ahead| *ahead >= 32 << 20);
            let len = ahead.map_or(len, |ahead| ahead.min(1 << 30)).next_multiple_of(8);
            *floor = Room { start: self.tail.body(&file, CHUNKS, len)?, len };
        }
        let at = floor.take(len);
        drop(floor);
        file.write_all_at(&head.bytes(), at)?;
        file.write_all_at(bytes, at + CHUNK_HEAD as u64)?;
        Ok(at)
    }
}
