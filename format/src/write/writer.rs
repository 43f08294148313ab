//! Writes a trace so that it is readable at every moment.

use crate::model::stacks::{Location, Numbering};
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::edit::seal::is_in_use;
use crate::model::notes::Note;
use crate::wire::mapping::OpenSegment;
use crate::wire::record::encode;
use crate::wire::segment::{self, CALLS, NOTES, PREAMBLE, VERSION};
use crate::write::allocator::Tail;
use crate::write::segment_writer::Stream;
use crate::write::store::Store;
use crate::{
    Device, ForkSnapshot, Gone, Keep, NO_THREAD, Payload, Process, Promise, Source, Taking,
    ThreadLog,
};

/// Set aside at the start, so that even a full disk has room to say why recording stopped.
const RESERVE: usize = 256;

#[allow(unsafe_code)]
pub(crate) fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes `time`. It is libc's because rustix calls `dlsym` on first use,
    // which deadlocks if a library's constructor holds the loader's lock and waits for this thread.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Shared by all threads of the recorded process.
pub struct Writer {
    pub(crate) tail: Arc<Tail>,
    /// Its mapping also holds the file's lock, which shows [`crate::seal`] that the process is alive.
    reserve: Mutex<OpenSegment>,
    notes: Mutex<Stream>,
    functions: Mutex<HashMap<String, usize>>,
    locations: Mutex<Numbering<Location>>,
    stacks: Mutex<Numbering<Vec<u32>>>,
    pub(crate) store: Store,
    pub(crate) start_ns: u64,
    pub(crate) orders: AtomicU64,
    threads: AtomicU32,
}

impl Writer {
    /// Takes over an empty file. Fails with `AlreadyExists` if another process was first.
    pub fn begin(path: &Path, mut process: Process) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        if is_in_use(&file) || file.metadata()?.len() != 0 {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        let tail = Arc::new(Tail::new(std::path::absolute(path)?, &file, PREAMBLE)?);
        let reserve = Mutex::new(tail.start(&file, NOTES, 0, RESERVE)?);
        file.write_all_at(&segment::preamble(VERSION), 0)?;
        let writer = Self {
            store: Store::new(tail.clone())?,
            tail,
            reserve,
            notes: Mutex::new(Stream::new(NOTES, 0)),
            functions: Mutex::default(),
            locations: Mutex::default(),
            stacks: Mutex::default(),
            start_ns: now(),
            orders: AtomicU64::new(1),
            threads: AtomicU32::new(1),
        };
        process.origin.iter_mut().for_each(|origin| origin.start_ns = writer.start_ns);
        writer.note(&Note { process: Some(process), ..Note::default() })?;
        Ok(writer)
    }

    pub(crate) fn note(&self, note: &Note) -> io::Result<()> {
        self.notes.lock().append(self, |to| encode(to, note))
    }

    /// See [`crate::Origin::start_ns`].
    pub fn start_ns(&self) -> u64 {
        self.start_ns
    }

    /// For a child that has just been forked. It is all that a child may ask of this writer.
    pub fn fork_snapshot(&self) -> io::Result<ForkSnapshot> {
        let file = crate::wire::mapping::read_only(&self.tail.open()?)?;
        Ok(ForkSnapshot { file, order: self.orders.load(Relaxed) })
    }

    /// For a process that is about to end, with nobody there to see how.
    pub fn end_unseen(&self) -> io::Result<()> {
        self.note(&Note { gone: Some(Gone::default()), ..Note::default() })
    }

    pub fn remove(&self) -> io::Result<()> {
        std::fs::remove_file(self.tail.find()?.1)
    }

    pub fn describe(&self, device: Device) -> io::Result<()> {
        self.note(&Note { device: Some(device), ..Note::default() })
    }

    /// The number by which calls name a function.
    pub fn function(&self, name: &str) -> io::Result<usize> {
        let mut functions = self.functions.lock();
        let next = functions.len();
        if !functions.contains_key(name) {
            self.note(&Note { function: Some(name.into()), ..Note::default() })?;
        }
        Ok(*functions.entry(name.into()).or_insert(next))
    }

    /// The number by which stacks name a location.
    pub fn location(&self, location: &Location) -> io::Result<u32> {
        let tell = || self.note(&Note { location: Some(location.clone()), ..Note::default() });
        self.locations.lock().of(location, tell)
    }

    /// The number by which calls name a stack.
    pub fn stack(&self, locations: &Vec<u32>) -> io::Result<u32> {
        let tell = || self.note(&Note { stack: Some(locations.clone()), ..Note::default() });
        Ok(if locations.is_empty() { 0 } else { self.stacks.lock().of(locations, tell)? + 1 })
    }

    /// Says why recording stops here. Needs no room on the disk.
    pub fn stop(&self, reason: &str) {
        let reason = reason.chars().take(RESERVE / 4 - 4).collect();
        let mut record = Vec::new();
        encode(&mut record, &Note { stopped: Some(reason), ..Note::default() });
        self.reserve.lock().append(&record);
    }

    /// The file will not grow past this, even when it is sealed.
    pub fn limit_to(&self, bytes: u64) {
        let for_seal = (8 << 10) + bytes / 1024;
        self.tail.limit.get_or_init(|| bytes.saturating_sub(for_seal));
    }

    /// Says that readbacks will be kept as [`Keep::Digests`].
    pub fn note_digests_only(&self) -> io::Result<()> {
        self.note(&Note { digests_only: Some(true), ..Note::default() })
    }

    /// Says that each code object is stored when it is loaded, whether or not it is used.
    pub fn note_all_code(&self) -> io::Result<()> {
        self.note(&Note { all_code: Some(true), ..Note::default() })
    }

    pub fn store(&self, bytes: &[u8]) -> io::Result<Payload> {
        let payload = self.take(bytes.len() as u64, Keep::Settled, &|offset, into| {
            into.copy_from_slice(&bytes[offset as usize..][..into.len()]);
            true
        })?;
        payload.ok_or_else(|| io::Error::other("a payload could not be copied"))
    }

    /// Stores `len` bytes that `read` gives a chunk at a time, in order, told their offset.
    /// `None` if `read` fails.
    pub fn store_from(
        &self,
        len: u64,
        read: impl FnMut(u64, &mut [u8]) -> bool,
    ) -> io::Result<Option<Payload>> {
        self.store.take_in_order(len, read)
    }

    /// As [`Self::store_from`], on several threads if that is quicker.
    pub fn take(&self, len: u64, keep: Keep, read: Source) -> io::Result<Option<Payload>> {
        self.store.take(len, keep, read)
    }

    /// As [`Self::take`], but other threads begin on it while the caller does something else.
    pub fn begin_taking(
        &'static self,
        len: u64,
        read: impl Fn(u64, &mut [u8]) -> bool + Send + Sync + 'static,
    ) -> io::Result<Taking> {
        self.store.begin_taking(len, read)
    }

    /// Names bytes that may come later. Until then a call's `data` has no payload, and an argument
    /// has one that [`crate::Trace::is_promised`].
    pub fn promise(&self, len: u64) -> io::Result<Promise> {
        self.store.promise(len)
    }

    /// False if `read` fails.
    pub fn fulfil(&self, promise: &Promise, keep: Keep, read: Source) -> io::Result<bool> {
        self.store.fulfil(promise, keep, read)
    }

    /// Lets [`Self::expire`] drop what is stored from now on, unless it is [`Keep::Settled`].
    pub fn begin_era(&self, era: u64) {
        self.store.heap.begin_era(era);
    }

    /// Gives back the disk under chunks that no payload has had since before an era. Those payloads must never be read.
    pub fn expire(&self, era: u64) -> io::Result<()> {
        self.store.heap.expire(era)
    }

    pub fn thread(&self) -> ThreadLog<'_> {
        self.log(self.threads.fetch_add(1, Relaxed))
    }

    /// The log of [`NO_THREAD`]. A trace has at most one.
    pub fn threadless(&self) -> ThreadLog<'_> {
        self.log(NO_THREAD)
    }

    fn log(&self, thread: u32) -> ThreadLog<'_> {
        ThreadLog::new(self, Stream::new(CALLS, thread))
    }
}
