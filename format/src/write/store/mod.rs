//! Stores payloads in the file.
//!
//! A record refers to a payload by its cells, so it can be written before the bytes are hashed, or
//! even exist. A large chunk is first copied to the staging area, which is in the file and so
//! outlives the process. The worker pool then hashes it and moves it to the heap. If the staging
//! area is full, the caller hashes and writes the chunk itself, which slows a program down to the
//! speed of its disk.

mod cells;
mod heap;
mod staging;

use std::io;
use std::sync::{Arc, Mutex};

use super::allocator::Allocator;
use super::pool::{ParallelJob, WorkerPool};
use super::sys::lock;
use crate::model::{CHUNK, INLINE, Payload, Place};
use crate::wire::cell::{Cell, ChunkHeader};
use cells::CellAllocator;
pub use cells::Promise;
pub use heap::Keep;
use heap::{ChunkHeap, LARGE};
use staging::StagingArea;

/// How many chunk buffers are kept for reuse.
const SPARE_BUFFERS: usize = 16;

/// Fills a buffer with a payload's bytes from an offset on, and returns whether it could. Several
/// threads may call it at once.
pub type Source<'a> = &'a (dyn Fn(u64, &mut [u8]) -> bool + Sync);

fn not_copied() -> io::Error {
    io::Error::other("a payload could not be copied")
}

/// The result of the first chunk of a payload that could not be stored: an error of the trace file,
/// or `Ok(false)` if the source could not be read.
#[derive(Default)]
struct FirstFailure(Mutex<Option<io::Result<bool>>>);

impl FirstFailure {
    /// Keeps a chunk's result if it is the first failure. Returns whether the chunk was stored.
    fn record(&self, stored: io::Result<bool>) -> bool {
        let is_stored = matches!(stored, Ok(true));
        if !is_stored {
            lock(&self.0).get_or_insert(stored);
        }
        is_stored
    }

    /// The result for the whole payload. If a chunk failed and left no result, its thread panicked.
    fn result(&self, all_stored: bool) -> io::Result<bool> {
        let panicked = || Err(not_copied());
        if all_stored { Ok(true) } else { lock(&self.0).take().unwrap_or_else(panicked) }
    }
}

/// A payload that other threads are copying. Dropping it waits for them, so that nothing reads the
/// source afterwards.
pub struct PendingCopy {
    pool: &'static WorkerPool,
    job: Arc<ParallelJob>,
    failure: Arc<FirstFailure>,
    payload: Payload,
}

impl PendingCopy {
    /// Waits for the copy. Returns `None` if the source could not be read.
    pub fn finish(self) -> io::Result<Option<Payload>> {
        Ok(self.failure.result(self.pool.finish(&self.job))?.then(|| self.payload.clone()))
    }
}

impl Drop for PendingCopy {
    fn drop(&mut self) {
        self.pool.finish(&self.job);
    }
}

pub struct PayloadStore {
    allocator: Arc<Allocator>,
    cells: Mutex<CellAllocator>,
    pub heap: Arc<ChunkHeap>,
    staging: Arc<StagingArea>,
    buffers: Mutex<Vec<Vec<u8>>>,
    pool: Arc<WorkerPool>,
}

impl PayloadStore {
    pub fn new(allocator: &Arc<Allocator>, pool: &Arc<WorkerPool>) -> io::Result<Self> {
        // The first two cells are `STORED_BYTES` and `MIN_FILE_SIZE`.
        let mut cells = CellAllocator::default();
        let heap = Arc::new(ChunkHeap::new(allocator.clone(), cells.counter(allocator)?));
        let _ = allocator.min_file_size.set(cells.counter(allocator)?);
        Ok(Self {
            allocator: allocator.clone(),
            cells: Mutex::new(cells),
            heap,
            staging: Arc::new(StagingArea::new(allocator.clone())),
            buffers: Mutex::default(),
            pool: pool.clone(),
        })
    }

    pub fn promise(&self, len: u64) -> io::Result<Promise> {
        lock(&self.cells).promise(&self.allocator, len)
    }

    /// Stores a payload, inline if it is small enough. Returns `None` if `read` fails.
    pub fn put(&self, len: u64, keep: Keep, read: Source) -> io::Result<Option<Payload>> {
        if len == 0 || len <= INLINE as u64 && keep != Keep::Digests {
            let mut bytes = [0; INLINE];
            let is_read = len == 0 || read(0, &mut bytes[..len as usize]);
            return Ok(is_read.then_some(Payload { len, place: Place::Inline(bytes) }));
        }
        let promise = self.promise(len)?;
        Ok(self.fulfil(&promise, keep, read)?.then(|| promise.payload()))
    }

    /// Like [`Self::put`], for a source that cannot fail.
    pub fn put_filled(
        &self,
        len: u64,
        keep: Keep,
        fill: impl Fn(u64, &mut [u8]) + Sync,
    ) -> io::Result<Payload> {
        let payload = self.put(len, keep, &|offset, into| {
            fill(offset, into);
            true
        })?;
        payload.ok_or_else(not_copied)
    }

    /// Stores a payload as [`Keep::Settled`], reading its chunks in order on this thread. Returns
    /// `None` if `read` fails.
    pub fn put_in_order(
        &self,
        len: u64,
        mut read: impl FnMut(u64, &mut [u8]) -> bool,
    ) -> io::Result<Option<Payload>> {
        let promise = self.promise(len)?;
        for chunk in 0..promise.chunk_count() {
            if !self.put_chunk(&promise, chunk, Keep::Settled, &mut read)? {
                return Ok(None);
            }
        }
        Ok(Some(promise.payload()))
    }

    pub fn fulfil(&self, promise: &Promise, keep: Keep, read: Source) -> io::Result<bool> {
        let failure = FirstFailure::default();
        let put = |chunk| failure.record(self.put_chunk(promise, chunk, keep, read));
        failure.result(match promise.chunk_count() {
            few @ ..=2 => (0..few).all(put),
            many => self.pool.run(many, &put),
        })
    }

    pub fn begin_put(
        &'static self,
        len: u64,
        read: impl Fn(u64, &mut [u8]) -> bool + Send + Sync + 'static,
    ) -> io::Result<PendingCopy> {
        let (promise, failure) = (self.promise(len)?, Arc::new(FirstFailure::default()));
        let (payload, chunks, shared) = (promise.payload(), promise.chunk_count(), failure.clone());
        let put = move |chunk| shared.record(self.put_chunk(&promise, chunk, Keep::Staged, &read));
        let job = self.pool.begin(chunks, Box::new(put));
        Ok(PendingCopy { pool: &self.pool, job, failure, payload })
    }

    /// Stores a payload of which only the chunks' hashes are known.
    pub fn put_hashes(
        &self,
        len: u64,
        hash: impl Fn(u64) -> io::Result<[u8; 32]>,
    ) -> io::Result<Payload> {
        let promise = self.promise(len)?;
        self.fulfil_with_hashes(&promise, hash).map(|()| promise.payload())
    }

    pub fn fulfil_with_hashes(
        &self,
        promise: &Promise,
        hash: impl Fn(u64) -> io::Result<[u8; 32]>,
    ) -> io::Result<()> {
        for chunk in 0..promise.chunk_count() {
            let header = ChunkHeader {
                hash: hash(chunk as u64)?,
                ..ChunkHeader::unhashed(promise.chunk_len(chunk))
            };
            promise.set(chunk, Cell::Digest(self.heap.write_small(&header.as_digest(), &[])?));
        }
        Ok(())
    }

    /// Stores one chunk, and returns whether `read` succeeded. The bytes are copied before they are
    /// hashed, so that a racing store to the source cannot make the hash and the bytes disagree.
    fn put_chunk(
        &self,
        promise: &Promise,
        chunk: usize,
        keep: Keep,
        mut read: impl FnMut(u64, &mut [u8]) -> bool,
    ) -> io::Result<bool> {
        let offset = (chunk * CHUNK) as u64;
        let len = promise.chunk_len(chunk);
        if keep == Keep::Staged && len >= LARGE {
            let (heap, staging) = (self.heap.clone(), self.staging.clone());
            if let Some(mut slot) = staging.take() {
                if !read(offset, slot.prepare(len)) {
                    staging.give_back(slot);
                    return Ok(false);
                }
                promise.set(chunk, Cell::Staged(slot.at));
                let promise = promise.clone();
                // If the disk is full, the chunk stays in its slot, and a later caller gets the
                // error.
                self.pool.spawn(move || {
                    if let Ok(cell) = heap.put(slot.bytes(len), keep) {
                        promise.set(chunk, cell);
                        staging.give_back(slot);
                    }
                });
                return Ok(true);
            } else if staging.reserve_slot(heap.stored()) {
                self.pool.spawn(move || staging.add_slot());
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
