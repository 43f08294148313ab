//! The growing end of the file. No descriptor is held, as the program may close them all.

use std::fs::File;
use std::io;
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::{Mutex, OnceLock};

use memmap2::MmapMut;
use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::Promise;
use crate::wire::cell::Cell;
use crate::wire::mapping::OpenSegment;
use crate::wire::segment::{self, HEAD};
use crate::write::store::lock;

pub(crate) struct Tail {
    path: PathBuf,
    inode: u64,
    end: Mutex<u64>,
    /// The most that the file may grow to.
    pub limit: OnceLock<u64>,
    /// See [`crate::wire::cell::REACH`].
    pub reach: OnceLock<Promise>,
}

impl Tail {
    pub fn new(path: PathBuf, file: &File, end: usize) -> io::Result<Self> {
        let (inode, end) = (file.metadata()?.ino(), Mutex::new(end as u64));
        Ok(Self { path, inode, end, limit: OnceLock::new(), reach: OnceLock::new() })
    }

    /// `hrr capture` renames the file when it ends, which a process of its run may outlive.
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

    /// Adds an empty segment, and returns where it starts. `capacity` is a multiple of 8.
    fn claim(&self, file: &File, kind: u32, thread: u32, capacity: usize) -> io::Result<u64> {
        let too_large = || io::Error::from(io::ErrorKind::FileTooLarge);
        let head = [kind, thread, capacity.try_into().map_err(|_| too_large())?];
        let len = (HEAD + capacity) as u64;
        let mut end = lock(&self.end);
        let start = *end;
        if self.limit.get().is_some_and(|limit| start + len > *limit) {
            return Err(io::Error::other("the trace reached --max-size"));
        }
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
        Ok((start, crate::wire::shared::writable(&file, start, capacity)?))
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
