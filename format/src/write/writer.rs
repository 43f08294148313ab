//! The writer that all threads of a recorded process share.

use std::collections::HashMap;
use std::fs::File;
use std::hash::Hash;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::allocator::Allocator;
use super::pool::WorkerPool;
use super::segment_writer::SegmentWriter;
use super::store::{Keep, PayloadStore, PendingCopy, Promise, Source};
use super::sys::{is_locked, now};
use super::thread_log::{ThreadLog, Timeline};
use crate::model::{
    Device, Location, NO_THREAD, Note, Payload, Process, UnobservedEnd, VERSION, digest_of_sum,
};
use crate::wire::mapping::OpenSegment;
use crate::wire::record::encode;
use crate::wire::segment::{self, CALLS, NOTES, PREAMBLE};

/// The size of a segment that is set aside at the start, so that even a full disk has room for the
/// note that says why recording stopped.
const RESERVE: usize = 256;

/// The numbers that have been given to things, from 0 in the order of their notes.
type Numbering<T> = Mutex<HashMap<T, u32>>;

/// Writes one trace. All threads of the recorded process share it.
pub struct Writer {
    pub(super) allocator: Arc<Allocator>,
    /// The segment for [`Self::stop`]. Its mapping also keeps the file locked, which tells other
    /// processes that the trace is still being written.
    reserve: Mutex<OpenSegment>,
    notes: Mutex<SegmentWriter>,
    functions: Numbering<String>,
    locations: Numbering<Location>,
    stacks: Numbering<Vec<u32>>,
    pub(super) store: PayloadStore,
    pool: Arc<WorkerPool>,
    pub(super) timeline: Timeline,
    /// The next thread's number.
    threads: AtomicU32,
}

impl Writer {
    /// Begins a trace in an existing empty file. Fails with `AlreadyExists` if another process has
    /// begun one there.
    pub fn begin(path: &Path, mut process: Process) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        if is_locked(&file) || file.metadata()?.len() != 0 {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let allocator = Arc::new(Allocator::new(std::path::absolute(path)?, &file, PREAMBLE)?);
        let reserve = Mutex::new(allocator.add_for_records(&file, NOTES, 0, RESERVE)?);
        file.write_all_at(&segment::preamble(VERSION), 0)?;
        let pool = Arc::default();
        let writer = Self {
            store: PayloadStore::new(&allocator, &pool)?,
            notes: Mutex::new(SegmentWriter::new(&allocator, &pool, NOTES, 0)),
            allocator,
            pool,
            reserve,
            functions: Mutex::default(),
            locations: Mutex::default(),
            stacks: Mutex::default(),
            timeline: Timeline { start_ns: now(), next_order: AtomicU64::new(1) },
            threads: AtomicU32::new(1),
        };
        process.origin.iter_mut().for_each(|origin| origin.start_ns = writer.start_ns());
        writer.note(&Note { process: Some(process), ..Note::default() })?;
        Ok(writer)
    }

    pub(crate) fn note(&self, note: &Note) -> io::Result<()> {
        self.notes.lock().append(|to| encode(to, note))
    }

    /// The monotonic clock's value when the trace began.
    pub fn start_ns(&self) -> u64 {
        self.timeline.start_ns
    }

    /// Marks the trace as ended, for a process that is about to exit when no other process will
    /// record its exit status.
    pub fn end_unobserved(&self) -> io::Result<()> {
        self.note(&Note { gone: Some(UnobservedEnd::default()), ..Note::default() })
    }

    /// Deletes the trace file.
    pub fn remove(&self) -> io::Result<()> {
        std::fs::remove_file(self.allocator.find()?.1)
    }

    /// Records the device.
    pub fn note_device(&self, device: Device) -> io::Result<()> {
        self.note(&Note { device: Some(device), ..Note::default() })
    }

    /// Returns a thing's number. If the thing is new, its `note` is written first, so that no
    /// record can use the number before the trace defines it.
    fn number<T: ToOwned<Owned: Eq + Hash> + Eq + Hash + ?Sized>(
        &self,
        numbering: &Numbering<T::Owned>,
        thing: &T,
        note: impl FnOnce(Option<T::Owned>) -> Note,
    ) -> io::Result<u32> {
        let mut numbers = numbering.lock();
        if let Some(number) = numbers.get(thing) {
            return Ok(*number);
        }
        self.note(&note(Some(thing.to_owned())))?;
        let number = numbers.len() as u32;
        numbers.insert(thing.to_owned(), number);
        Ok(number)
    }

    /// The number by which calls refer to a function.
    pub fn function(&self, name: &str) -> io::Result<usize> {
        let note = |function| Note { function, ..Note::default() };
        Ok(self.number(&self.functions, name, note)? as usize)
    }

    /// The number by which stacks refer to a location.
    pub fn location(&self, location: &Location) -> io::Result<u32> {
        self.number(&self.locations, location, |location| Note { location, ..Note::default() })
    }

    /// The number by which calls refer to a stack of locations. An empty stack is 0.
    pub fn stack(&self, locations: &Vec<u32>) -> io::Result<u32> {
        let note = |stack| Note { stack, ..Note::default() };
        Ok(if locations.is_empty() { 0 } else { self.number(&self.stacks, locations, note)? + 1 })
    }

    /// Records why recording stops here. This works on a full disk too.
    pub fn stop(&self, reason: &str) {
        let reason = reason.chars().take(RESERVE / 4 - 4).collect();
        let mut record = Vec::new();
        encode(&mut record, &Note { stopped: Some(reason), ..Note::default() });
        self.reserve.lock().append(&record);
    }

    /// Limits the file's size, including the notes that sealing will add.
    pub fn limit_to(&self, bytes: u64) {
        let for_seal = (8 << 10) + bytes / 1024;
        self.allocator.limit.get_or_init(|| bytes.saturating_sub(for_seal));
    }

    /// Records that readbacks will be kept as [`Keep::Digests`].
    pub fn note_digests_only(&self) -> io::Result<()> {
        self.note(&Note { digests_only: Some(true), ..Note::default() })
    }

    /// Records that each code object is stored when it is loaded, whether or not it is used.
    pub fn note_all_code(&self) -> io::Result<()> {
        self.note(&Note { all_code: Some(true), ..Note::default() })
    }

    /// Stores bytes as [`Keep::Settled`].
    pub fn store(&self, bytes: &[u8]) -> io::Result<Payload> {
        self.store_as(bytes, Keep::Settled)
    }

    pub(crate) fn store_as(&self, bytes: &[u8], keep: Keep) -> io::Result<Payload> {
        self.store.put_filled(bytes.len() as u64, keep, |offset, into| {
            into.copy_from_slice(&bytes[offset as usize..][..into.len()]);
        })
    }

    /// Stores the `len` bytes that `read` supplies, on several threads if that is faster. Returns
    /// `None` if `read` fails.
    pub fn store_from(&self, len: u64, keep: Keep, read: Source) -> io::Result<Option<Payload>> {
        self.store.put(len, keep, read)
    }

    /// Like [`Self::store_from`] with [`Keep::Staged`], but returns at once, while other threads copy the
    /// bytes.
    pub fn begin_store(
        &'static self,
        len: u64,
        read: impl Fn(u64, &mut [u8]) -> bool + Send + Sync + 'static,
    ) -> io::Result<PendingCopy> {
        self.store.begin_put(len, read)
    }

    /// Reserves a payload whose bytes may be supplied later, by [`Self::fulfil`]. Until then, a
    /// reader sees no payload in a call's `data`, and in an argument one for which
    /// `Trace::is_promised`.
    pub fn promise(&self, len: u64) -> io::Result<Promise> {
        self.store.promise(len)
    }

    /// Stores the bytes of a promised payload. Returns false if `read` fails.
    pub fn fulfil(&self, promise: &Promise, keep: Keep, read: Source) -> io::Result<bool> {
        self.store.fulfil(promise, keep, read)
    }

    /// Stores only the [`word_sum`](crate::word_sum) of each chunk of a promised payload.
    pub fn fulfil_with_sums(&self, promise: &Promise, sum: impl Fn(u64) -> u64) -> io::Result<()> {
        self.store.fulfil_with_hashes(promise, |chunk| Ok(digest_of_sum(sum(chunk))))
    }

    /// Tags the large [`Keep::Staged`] chunks that are stored from here on with an epoch, so that
    /// [`Self::expire`] can drop them. Chunks that are first stored in epoch 0 never expire.
    pub fn begin_epoch(&self, epoch: u64) {
        self.store.heap.begin_epoch(epoch);
    }

    /// Frees the disk space of the chunks that were last stored before `epoch`. The payloads that
    /// use those chunks must never be read.
    pub fn expire(&self, epoch: u64) -> io::Result<()> {
        self.store.heap.expire(epoch)
    }

    /// Returns the log of a new thread.
    pub fn thread(&self) -> ThreadLog<'_> {
        self.log(self.threads.fetch_add(1, Relaxed))
    }

    /// Returns the log of [`NO_THREAD`]. This must be called at most once for a trace.
    pub fn threadless(&self) -> ThreadLog<'_> {
        self.log(NO_THREAD)
    }

    fn log(&self, thread: u32) -> ThreadLog<'_> {
        ThreadLog::new(
            &self.timeline,
            SegmentWriter::new(&self.allocator, &self.pool, CALLS, thread),
        )
    }
}
