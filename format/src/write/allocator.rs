//! Allocates segments at the end of the file.
//!
//! The file is opened anew for each operation, because the program may close any descriptor.

use std::fs::File;
use std::io;
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use memmap2::MmapMut;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::sys::lock;
use crate::wire::cell::Cell;
use crate::wire::mapping::{self, MappedCells, OpenSegment};
use crate::wire::segment::{self, HEADER};

/// A cell that holds a count.
pub struct Counter {
    pub segment: Arc<MappedCells>,
    pub index: usize,
}

impl Counter {
    pub fn set(&self, count: u64) {
        self.segment.set(self.index, Cell::Counter(count));
    }
}

pub(crate) struct Allocator {
    path: PathBuf,
    inode: u64,
    end: Mutex<u64>,
    /// The size that the file must not exceed.
    pub limit: OnceLock<u64>,
    /// The cell [`MIN_FILE_SIZE`](crate::wire::cell::MIN_FILE_SIZE), once it exists.
    pub min_file_size: OnceLock<Counter>,
}

impl Allocator {
    pub fn new(path: PathBuf, file: &File, end: usize) -> io::Result<Self> {
        let (inode, end) = (file.metadata()?.ino(), Mutex::new(end as u64));
        Ok(Self { path, inode, end, limit: OnceLock::new(), min_file_size: OnceLock::new() })
    }

    /// Opens the file, and returns its current path too. `hrr capture` renames the file when it
    /// ends, and a recorded process may outlive it, so the folder is searched for the inode if need
    /// be.
    pub fn find(&self) -> io::Result<(File, PathBuf)> {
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

    /// Adds an empty segment, and returns its offset. `capacity` must be a multiple of 8.
    fn add(&self, file: &File, kind: u32, thread: u32, capacity: usize) -> io::Result<u64> {
        let too_large = || io::Error::from(io::ErrorKind::FileTooLarge);
        let header = [kind, thread, capacity.try_into().map_err(|_| too_large())?];
        let len = (HEADER + capacity) as u64;
        let mut end = lock(&self.end);
        let start = *end;
        if self.limit.get().is_some_and(|limit| start + len > *limit) {
            return Err(io::Error::other("the trace reached --max-size"));
        }
        // Growing a file past this limit would kill the program with `SIGXFSZ`.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| start + len > limit) {
            return Err(too_large());
        }
        // Reserve the disk space: a store to a mapped page that the disk has no room for would kill
        // the program with `SIGBUS`.
        match fallocate(file, FallocateFlags::empty(), start, len) {
            Err(Errno::OPNOTSUPP) => file.write_all_at(&vec![0; len as usize], start)?,
            other => other?,
        }
        file.write_all_at(&segment::with_checksum(header), start)?;
        *end += len;
        self.min_file_size.get().inspect(|cell| cell.set(*end));
        Ok(start)
    }

    /// Adds a segment of cells or chunks, and returns the offset of its body.
    pub fn add_raw(&self, file: &File, kind: u32, capacity: usize) -> io::Result<u64> {
        Ok(self.add(file, kind, 0, capacity)? + HEADER as u64)
    }

    /// Like [`Self::add_raw`], and also maps the body.
    pub fn add_mapped(&self, kind: u32, capacity: usize) -> io::Result<(u64, MmapMut)> {
        let file = self.open()?;
        let start = self.add_raw(&file, kind, capacity)?;
        Ok((start, mapping::writable(&file, start, capacity)?))
    }

    /// Adds a segment of calls or notes, and maps it for appending.
    pub fn add_for_records(
        &self,
        file: &File,
        kind: u32,
        thread: u32,
        min_capacity: usize,
    ) -> io::Result<OpenSegment> {
        let capacity = min_capacity.next_multiple_of(8);
        OpenSegment::map(file, self.add(file, kind, thread, capacity)?, capacity)
    }
}
