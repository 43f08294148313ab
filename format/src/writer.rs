//! Writes a trace so that it is readable at every moment.

use std::collections::{HashMap, HashSet};
use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

use crate::mapping::OpenSegment;
use crate::notes::Note;
use crate::record::encode;
use crate::segment::{self, BLOB, CALLS, COMMIT, HEAD, NOTES, PREAMBLE, VERSION};
use crate::value::Hash;
use crate::{
    Bequest, CHUNK, Device, End, Flow, Gone, NO_THREAD, Payload, Process, Roster, ThreadLog,
};

/// Segments start small, so that a short trace is small, and double up to a limit.
const FIRST_SEGMENT: usize = 1 << 10;
const LARGEST_SEGMENT: usize = 256 << 10;
/// Set aside at the start, so that even a full disk has room to say why recording stopped.
const RESERVE: usize = 256;

pub(crate) fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The growing end of the file. No descriptor is held, as the program may close them all.
pub(crate) struct Tail {
    path: PathBuf,
    inode: u64,
    end: Mutex<u64>,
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

    fn open(&self) -> io::Result<File> {
        self.find().map(|(file, _)| file)
    }

    /// Adds an empty segment, and returns where it starts. `capacity` is a multiple of 8.
    fn claim(&self, file: &File, kind: u32, thread: u32, capacity: usize) -> io::Result<u64> {
        let too_large = || io::Error::from(io::ErrorKind::FileTooLarge);
        let head = [kind, thread, capacity.try_into().map_err(|_| too_large())?];
        let len = (HEAD + capacity) as u64;
        let mut end = self.end.lock();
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
        Ok(start)
    }

    fn start(&self, file: &File, kind: u32, thread: u32, room: usize) -> io::Result<OpenSegment> {
        let capacity = room.next_multiple_of(8);
        OpenSegment::map(file, self.claim(file, kind, thread, capacity)?, capacity)
    }
}

/// A run of segments of one kind.
pub(crate) struct Stream {
    kind: u32,
    thread: u32,
    segment: Option<OpenSegment>,
    record: Vec<u8>,
}

impl Stream {
    fn new(kind: u32, thread: u32) -> Self {
        Self { kind, thread, segment: None, record: Vec::new() }
    }

    pub fn append(&mut self, tail: &Tail, encode: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        self.record.clear();
        encode(&mut self.record);
        if !self.segment.as_mut().is_some_and(|segment| segment.append(&self.record)) {
            let doubled = self.segment.as_ref().map_or(0, |full| full.capacity() * 2);
            let room = doubled.clamp(FIRST_SEGMENT, LARGEST_SEGMENT).max(self.record.len());
            let segment = tail.start(&tail.open()?, self.kind, self.thread, room)?;
            self.segment.insert(segment).append(&self.record);
        }
        Ok(())
    }
}

/// Shared by all threads of the recorded process.
pub struct Writer {
    pub(crate) tail: Tail,
    /// Its mapping also holds the file's lock, which shows [`seal`] that the process is alive.
    reserve: Mutex<OpenSegment>,
    notes: Mutex<Stream>,
    functions: Mutex<HashMap<String, usize>>,
    stored: Mutex<HashSet<Hash>>,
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
        let tail = Tail { path, inode, end: Mutex::new(PREAMBLE as u64) };
        let reserve = Mutex::new(tail.start(&file, NOTES, 0, RESERVE)?);
        file.write_all_at(&segment::preamble(VERSION), 0)?;
        let writer = Self {
            tail,
            reserve,
            notes: Mutex::new(Stream::new(NOTES, 0)),
            functions: Mutex::default(),
            stored: Mutex::default(),
            start_ns: now(),
            orders: AtomicU64::new(1),
            threads: AtomicU32::new(1),
        };
        process.origin.iter_mut().for_each(|origin| origin.start_ns = writer.start_ns);
        writer.note(&Note { process: Some(process), ..Note::default() })?;
        Ok(writer)
    }

    fn note(&self, note: &Note) -> io::Result<()> {
        self.notes.lock().append(&self.tail, |to| encode(to, note))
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

    /// Supplies a payload that the call entered at `order` left open.
    pub fn supply(&self, order: u64, flow: Flow, payload: Payload) -> io::Result<()> {
        self.note(&Note { late: Some((order, flow, payload)), ..Note::default() })
    }

    /// Says why recording stops here. Needs no room on the disk.
    pub fn stop(&self, reason: &str) {
        let reason = reason.chars().take(RESERVE / 4 - 4).collect();
        let mut record = Vec::new();
        encode(&mut record, &Note { stopped: Some(reason), ..Note::default() });
        self.reserve.lock().append(&record);
    }

    pub fn store(&self, bytes: &[u8]) -> io::Result<Payload> {
        let chunks = bytes.chunks(CHUNK).map(|chunk| self.store_chunk(chunk));
        Ok(Payload { len: bytes.len() as u64, chunks: chunks.collect::<Result<_, _>>()? })
    }

    /// Stores `len` bytes that `read` gives a chunk at a time, told their offset. They are copied
    /// before they are hashed, so a racing writer cannot make the two disagree.
    /// `None` if `read` fails.
    pub fn store_from(
        &self,
        len: u64,
        mut read: impl FnMut(u64, &mut [u8]) -> bool,
    ) -> io::Result<Option<Payload>> {
        let mut buffer = vec![0; len.min(CHUNK as u64) as usize];
        let mut chunks = Vec::new();
        for offset in (0..len).step_by(CHUNK) {
            let chunk = &mut buffer[..(len - offset).min(CHUNK as u64) as usize];
            if !read(offset, chunk) {
                return Ok(None);
            }
            chunks.push(self.store_chunk(chunk)?);
        }
        Ok(Some(Payload { len, chunks }))
    }

    /// A hash counts as stored only once it is in the file, so two threads may both write it.
    fn store_chunk(&self, chunk: &[u8]) -> io::Result<Hash> {
        let hash: Hash = blake3::hash(chunk).into();
        if !self.stored.lock().contains(&hash) {
            let (file, len) = (self.tail.open()?, hash.len() + chunk.len());
            let start = self.tail.claim(&file, BLOB, 0, len.next_multiple_of(8))?;
            file.write_all_at(&hash, start + HEAD as u64)?;
            file.write_all_at(chunk, start + (HEAD + hash.len()) as u64)?;
            let commit = segment::commit_word(len, crc32fast::hash(&hash));
            file.write_all_at(&commit.to_le_bytes(), start + COMMIT as u64)?;
            self.stored.lock().insert(hash);
        }
        Ok(hash)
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

/// Names the other traces of the run. Fails as [`seal`] does.
pub fn enrol(path: &Path, roster: Roster) -> io::Result<()> {
    add(path, &Note { roster: Some(roster), ..Note::default() })
}

fn add(path: &Path, note: &Note) -> io::Result<()> {
    let file = File::options().read(true).write(true).open(path)?;
    if is_in_use(&file) {
        return Err(io::ErrorKind::WouldBlock.into());
    }
    // A process that died while adding a segment left zeros, which the new segment replaces.
    let start = crate::reader::end_of_segments(&crate::mapping::read_only(&file)?);
    file.set_len(start)?;
    let tail = Tail { path: path.into(), inode: 0, end: Mutex::new(start) };
    let mut record = Vec::new();
    encode(&mut record, note);
    tail.start(&file, NOTES, 0, record.len())?.append(&record);
    Ok(())
}
