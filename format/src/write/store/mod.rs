//! Takes payloads into the file.
//!
//! A record names a payload by its cells, so it can be written before the bytes are hashed, or
//! even exist. A large chunk is copied to the stage, which is in the file and so outlives the
//! process, and is moved to the heap in the background. If the stage is full, the caller hashes
//! and writes the chunk itself: that is what slows a program whose disk cannot keep up.

mod heap;
mod pool;
mod staging;

use crate::wire::cell::ChunkHead;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::model::value::{INLINE, Place};
use crate::wire::cell::{CELL, Cell};
use crate::wire::segment::CELLS;
use crate::wire::shared::Cells;
use crate::write::allocator::Tail;
use crate::{CHUNK, Payload};
use heap::Heap;
use pool::{Crew, Rush};
use staging::Stage;

/// A smaller chunk is hashed in less time than it takes to wake a thread.
const SMALL: usize = 32 << 10;
const SPARE_BUFFERS: usize = 16;

/// The standard library's locks share no table that a fork could copy while it is taken.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What becomes of a payload's bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keep {
    /// They are in their last place at once, as a [`crate::ForkSnapshot`] needs.
    Settled,
    /// They may be hashed later.
    Staged,
    Digests,
}

/// Fills a buffer with the bytes from an offset on, or fails. Several threads may call it at once.
pub type Source<'a> = &'a (dyn Fn(u64, &mut [u8]) -> bool + Sync);

/// A payload that has a name, and no bytes yet.
#[derive(Clone)]
pub struct Promise {
    row: Arc<Cells>,
    /// Of its first cell, in the row and in the trace.
    index: usize,
    number: u64,
    len: u64,
}

impl Promise {
    pub fn payload(&self) -> Payload {
        Payload { len: self.len, place: Place::Cells(self.number) }
    }

    fn chunks(&self) -> usize {
        self.len.div_ceil(CHUNK as u64) as usize
    }

    pub(crate) fn set(&self, chunk: usize, cell: Cell) {
        self.row.set(self.index + chunk, cell);
    }
}

/// The first chunk of a payload that could not be taken.
#[derive(Default)]
struct Failure(Mutex<Option<io::Result<bool>>>);

impl Failure {
    fn note(&self, taken: io::Result<bool>) -> bool {
        let is_taken = matches!(taken, Ok(true));
        if !is_taken {
            lock(&self.0).get_or_insert(taken);
        }
        is_taken
    }

    fn unless(&self, is_whole: bool) -> io::Result<bool> {
        let panicked = || Err(io::Error::other("a payload could not be copied"));
        if is_whole { Ok(true) } else { lock(&self.0).take().unwrap_or_else(panicked) }
    }
}

/// A payload that other threads are copying. Nothing reads its source once this is gone.
pub struct Taking {
    crew: &'static Crew,
    rush: Arc<Rush>,
    failure: Arc<Failure>,
    payload: Payload,
}

impl Taking {
    /// `None` if its source could not be read.
    pub fn finish(self) -> io::Result<Option<Payload>> {
        Ok(self.failure.unless(self.crew.finish(&self.rush))?.then(|| self.payload.clone()))
    }
}

impl Drop for Taking {
    fn drop(&mut self) {
        self.crew.finish(&self.rush);
    }
}

/// The segment from which cells are given out.
#[derive(Default)]
struct Row {
    cells: Option<Arc<Cells>>,
    first: u64,
    used: usize,
}

impl Row {
    fn promise(&mut self, tail: &Tail, len: u64) -> io::Result<Promise> {
        let count = len.div_ceil(CHUNK as u64) as usize;
        let row = match &self.cells {
            Some(row) if self.used + count <= row.count() => row.clone(),
            full => {
                let before = full.as_ref().map_or(0, |row| row.count());
                let (file, room) = (tail.open()?, (before * 2).clamp(64, 1 << 15).max(count));
                let start = tail.body(&file, CELLS, room * CELL)?;
                *self = Self { cells: None, first: self.first + before as u64, used: 0 };
                let row = Cells::map(&file, start, room).inspect_err(|_| self.first += room as u64);
                self.cells.insert(Arc::new(row?)).clone()
            }
        };
        let promise = Promise { row, index: self.used, number: self.first + self.used as u64, len };
        self.used += count;
        (0..count).for_each(|chunk| promise.set(chunk, Cell::Promised));
        Ok(promise)
    }
}

pub(crate) struct Store {
    tail: Arc<Tail>,
    row: Mutex<Row>,
    pub heap: Arc<Heap>,
    stage: Arc<Stage>,
    buffers: Mutex<Vec<Vec<u8>>>,
    crew: Crew,
}

impl Store {
    pub fn new(tail: Arc<Tail>) -> io::Result<Self> {
        let mut row = Row::default();
        let heap = Arc::new(Heap::new(tail.clone(), row.promise(&tail, 1)?));
        let _ = tail.reach.set(row.promise(&tail, 1)?);
        let (stage, row) = (Arc::new(Stage::new(tail.clone())), Mutex::new(row));
        Ok(Self { tail, row, heap, stage, buffers: Mutex::default(), crew: Crew::default() })
    }

    pub fn promise(&self, len: u64) -> io::Result<Promise> {
        lock(&self.row).promise(&self.tail, len)
    }

    pub fn take(&self, len: u64, keep: Keep, read: Source) -> io::Result<Option<Payload>> {
        if len == 0 || len <= INLINE as u64 && keep != Keep::Digests {
            let mut bytes = [0; INLINE];
            let is_read = len == 0 || read(0, &mut bytes[..len as usize]);
            return Ok(is_read.then_some(Payload { len, place: Place::Inline(bytes) }));
        }
        let promise = self.promise(len)?;
        Ok(self.fulfil(&promise, keep, read)?.then(|| promise.payload()))
    }

    /// As [`Self::take`], on this thread and from first to last.
    pub fn take_in_order(
        &self,
        len: u64,
        mut read: impl FnMut(u64, &mut [u8]) -> bool,
    ) -> io::Result<Option<Payload>> {
        let promise = self.promise(len)?;
        for chunk in 0..promise.chunks() {
            if !self.take_chunk(&promise, chunk, Keep::Settled, &mut read)? {
                return Ok(None);
            }
        }
        Ok(Some(promise.payload()))
    }

    pub fn fulfil(&self, promise: &Promise, keep: Keep, read: Source) -> io::Result<bool> {
        let failure = Failure::default();
        let take = |chunk| failure.note(self.take_chunk(promise, chunk, keep, read));
        failure.unless(match promise.chunks() {
            few @ ..=2 => (0..few).all(take),
            many => self.crew.rush(many, &take),
        })
    }

    pub fn begin_taking(
        &'static self,
        len: u64,
        read: impl Fn(u64, &mut [u8]) -> bool + Send + Sync + 'static,
    ) -> io::Result<Taking> {
        let (promise, failure) = (self.promise(len)?, Arc::new(Failure::default()));
        let (payload, chunks, noted) = (promise.payload(), promise.chunks(), failure.clone());
        let take = move |chunk| noted.note(self.take_chunk(&promise, chunk, Keep::Staged, &read));
        let rush = self.crew.begin(chunks, Box::new(take));
        Ok(Taking { crew: &self.crew, rush, failure, payload })
    }

    /// A payload of which only the chunks' hashes are known.
    pub fn take_hashes(
        &self,
        len: u64,
        hash: impl Fn(u64) -> io::Result<[u8; 32]>,
    ) -> io::Result<Payload> {
        let promise = self.promise(len)?;
        for chunk in 0..promise.chunks() {
            let own = (len - (chunk * CHUNK) as u64).min(CHUNK as u64);
            let head = ChunkHead { hash: hash(chunk as u64)?, ..ChunkHead::unhashed(own as usize) };
            promise.set(chunk, Cell::Digest(self.heap.shelve(&head.as_digest(), &[])?));
        }
        Ok(promise.payload())
    }

    /// See [`Crew::post`].
    pub fn later(&self, chore: impl FnOnce() + Send + 'static) {
        self.crew.post(chore);
    }

    /// It is copied before it is hashed, so a racing writer cannot make the two disagree.
    fn take_chunk(
        &self,
        promise: &Promise,
        chunk: usize,
        keep: Keep,
        mut read: impl FnMut(u64, &mut [u8]) -> bool,
    ) -> io::Result<bool> {
        let offset = (chunk * CHUNK) as u64;
        let len = (promise.len - offset).min(CHUNK as u64) as usize;
        if keep == Keep::Staged && len >= SMALL {
            let (heap, stage) = (self.heap.clone(), self.stage.clone());
            if let Some(mut slot) = stage.take() {
                if !read(offset, slot.prepare(len)) {
                    stage.give_back(slot);
                    return Ok(false);
                }
                promise.set(chunk, Cell::Staged(slot.at));
                let promise = promise.clone();
                // On a full disk the chunk keeps its slot, and a later caller meets the error.
                self.crew.post(move || {
                    if let Ok(cell) = heap.put(slot.bytes(len), keep) {
                        promise.set(chunk, cell);
                        stage.give_back(slot);
                    }
                });
                return Ok(true);
            } else if stage.grant(heap.stored()) {
                self.crew.post(move || stage.grow());
            }
        }
        let mut buffer = lock(&self.buffers).pop().unwrap_or_default();
        buffer.resize(buffer.len().max(len), 0);
        let is_read = read(offset, &mut buffer[..len]);
        if is_read {
            promise.set(chunk, self.heap.put(&buffer[..len], keep)?);
        }
        let mut buffers = lock(&self.buffers);
        if buffers.len() < SPARE_BUFFERS {
            buffers.push(buffer);
        }
        Ok(is_read)
    }
}
