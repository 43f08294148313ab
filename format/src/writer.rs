//! Writes a trace so that it is readable at every moment.

use std::collections::HashMap;
use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use memmap2::MmapMut;
use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::cell::{Cell, ChunkHead};
use crate::mapping::OpenSegment;
use crate::notes::Note;
use crate::record::encode;
use crate::segment::{self, CALLS, HEAD, NOTES, PREAMBLE, VERSION};
use crate::store::{Store, lock};
use crate::stream::Stream;
use crate::{
    Bequest, Census, Device, End, Gone, Keep, NO_THREAD, Payload, Process, Promise, Roster, Source,
    Taking, ThreadLog, Trace,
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

/// The growing end of the file. No descriptor is held, as the program may close them all.
pub(crate) struct Tail {
    path: PathBuf,
    inode: u64,
    end: std::sync::Mutex<u64>,
    /// See [`crate::cell::REACH`].
    pub reach: OnceLock<Promise>,
}

impl Tail {
    /// `hrr capture` renames the file when it ends, which a process of its run may outlive.
    fn find(&self) -> io::Result<(File, PathBuf)> {
        let open = |path: PathBuf| {
            let file = File::options().read(true).write(true).open(&path)?;
            match file.metadata()?.ino() == self.inode {
                true => Ok((file, path)),
                false => Err(io::Error::other("the trace file was replaced")),
            }
        };
        open(self.path.clone()).or_else(|error| {
            let mut entries = crate::set::folder_of(&self.path).read_dir()?.map_while(Result::ok);
            open(entries.find(|entry| entry.ino() == self.inode).ok_or(error)?.path())
        })
    }

    pub fn open(&self) -> io::Result<File> {
        self.find().map(|(file, _)| file)
    }

    /// Adds an empty segment, and returns where it starts. `capacity` is a multiple of 8.
    fn claim(&self, file: &File, kind: u32, thread: u32, capacity: usize) -> io::Result<u64> {
        let too_large = || io::Error::from(io::ErrorKind::FileTooLarge);
        let head = [kind, thread, capacity.try_into().map_err(|_| too_large())?];
        let len = (HEAD + capacity) as u64;
        let mut end = lock(&self.end);
        let start = *end;
        // Past this limit the kernel would kill the program.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| start + len > limit) {
            return Err(too_large());
        }
        // A store to a mapped page that the disk has no room for would kill it too.
        match fallocate(file, FallocateFlags::empty(), start, len) {
            Err(Errno::OPNOTSUPP) => file.write_all_at(&vec![0; len as usize], start)?,
            other => other?,
        }
        file.write_all_at(&segment::with_checksum(head), start)?;
        *end += len;
        self.reach.get().inspect(|reach| reach.set(0, Cell::Tally(*end)));
        Ok(start)
    }

    /// Adds a segment that has no valid part, and returns where its body starts.
    pub fn body(&self, file: &File, kind: u32, capacity: usize) -> io::Result<u64> {
        Ok(self.claim(file, kind, 0, capacity)? + HEAD as u64)
    }

    pub fn map(&self, kind: u32, capacity: usize) -> io::Result<(u64, MmapMut)> {
        let file = self.open()?;
        let start = self.body(&file, kind, capacity)?;
        Ok((start, crate::shared::writable(&file, start, capacity)?))
    }

    pub fn start(
        &self,
        file: &File,
        kind: u32,
        thread: u32,
        room: usize,
    ) -> io::Result<OpenSegment> {
        let capacity = room.next_multiple_of(8);
        OpenSegment::map(file, self.claim(file, kind, thread, capacity)?, capacity)
    }
}

/// Shared by all threads of the recorded process.
pub struct Writer {
    pub(crate) tail: Arc<Tail>,
    /// Its mapping also holds the file's lock, which shows [`seal`] that the process is alive.
    reserve: Mutex<OpenSegment>,
    notes: Mutex<Stream>,
    functions: Mutex<HashMap<String, usize>>,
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
        let (path, inode) = (std::path::absolute(path)?, file.metadata()?.ino());
        let tail =
            Arc::new(Tail { path, inode, end: (PREAMBLE as u64).into(), reach: OnceLock::new() });
        let reserve = Mutex::new(tail.start(&file, NOTES, 0, RESERVE)?);
        file.write_all_at(&segment::preamble(VERSION), 0)?;
        let writer = Self {
            store: Store::new(tail.clone())?,
            tail,
            reserve,
            notes: Mutex::new(Stream::new(NOTES, 0)),
            functions: Mutex::default(),
            start_ns: now(),
            orders: AtomicU64::new(1),
            threads: AtomicU32::new(1),
        };
        process.origin.iter_mut().for_each(|origin| origin.start_ns = writer.start_ns);
        writer.note(&Note { process: Some(process), ..Note::default() })?;
        Ok(writer)
    }

    fn note(&self, note: &Note) -> io::Result<()> {
        self.notes.lock().append(self, |to| encode(to, note))
    }

    /// See [`crate::Origin::start_ns`].
    pub fn start_ns(&self) -> u64 {
        self.start_ns
    }

    /// For a child that has just been forked. It is all that a child may ask of this writer.
    pub fn bequeath(&self) -> io::Result<Bequest> {
        let file = crate::mapping::read_only(&self.tail.open()?)?;
        Ok(Bequest { file, order: self.orders.load(Relaxed) })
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

    /// Says why recording stops here. Needs no room on the disk.
    pub fn stop(&self, reason: &str) {
        let reason = reason.chars().take(RESERVE / 4 - 4).collect();
        let mut record = Vec::new();
        encode(&mut record, &Note { stopped: Some(reason), ..Note::default() });
        self.reserve.lock().append(&record);
    }

    /// Says that readbacks will be kept as [`Keep::Digests`].
    pub fn note_digests_only(&self) -> io::Result<()> {
        self.note(&Note { digests_only: Some(true), ..Note::default() })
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

    /// For a call's `data`. Until it is fulfilled, a reader sees no payload there.
    pub fn promise(&self, len: u64) -> io::Result<Promise> {
        self.store.promise(len)
    }

    /// False if `read` fails.
    pub fn fulfil(&self, promise: &Promise, keep: Keep, read: Source) -> io::Result<bool> {
        self.store.fulfil(promise, keep, read)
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

/// Takes the file's lock if it is free. Some cluster file systems have no locks.
fn is_in_use(file: &File) -> bool {
    matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

pub fn is_being_written(path: &Path) -> bool {
    File::options().write(true).open(path).is_ok_and(|file| is_in_use(&file))
}

/// Ends a trace. Fails with `WouldBlock` if its process is still writing it.
pub fn seal(path: &Path, end: End) -> io::Result<()> {
    add(path, &Note { end: Some(end), ..Note::default() })
}

/// As [`seal`], without an exit status.
pub fn seal_unseen(path: &Path, gone: Gone) -> io::Result<()> {
    add(path, &Note { gone: Some(gone), ..Note::default() })
}

/// Fails as [`seal`] does.
pub fn keep_census(path: &Path, census: Census) -> io::Result<()> {
    add(path, &Note { census: Some(census), ..Note::default() })
}

/// Names the other traces of the run. Fails as [`seal`] does.
pub fn enrol(path: &Path, roster: Roster) -> io::Result<()> {
    add(path, &Note { roster: Some(roster), ..Note::default() })
}

/// Hashes, where they lie, the chunks that a process left staged, so that damage to them shows.
fn hash_staged(trace: &Trace, file: &File) -> io::Result<()> {
    for (number, place, word) in trace.all_cells() {
        if let Some(Cell::Staged(at)) = Cell::parse(word)
            && let Ok(bytes) = trace.chunk(number)
        {
            file.write_all_at(&ChunkHead::of(&bytes).bytes(), at)?;
            file.write_all_at(&Cell::Stored(at).word().to_le_bytes(), place as u64)?;
        }
    }
    Ok(())
}

fn add(path: &Path, note: &Note) -> io::Result<()> {
    let file = File::options().read(true).write(true).open(path)?;
    if is_in_use(&file) {
        return Err(io::ErrorKind::WouldBlock.into());
    }
    Trace::of(&file).iter().try_for_each(|trace| hash_staged(trace, &file))?;
    // A process that died while adding a segment left zeros, which the new segment replaces.
    let start = crate::reader::end_of_segments(&crate::mapping::read_only(&file)?, &file);
    file.set_len(start)?;
    let tail = Tail { path: path.into(), inode: 0, end: start.into(), reach: OnceLock::new() };
    let mut record = Vec::new();
    encode(&mut record, note);
    tail.start(&file, NOTES, 0, record.len())?.append(&record);
    Ok(())
}
