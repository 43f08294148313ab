//! The file mappings, and so all of this crate's `unsafe`.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{Advice, Mmap, MmapMut, MmapOptions};

use crate::wire::segment::{COMMIT, CRC_STEPS, HEAD, commit_word};

pub fn read_only(file: &File) -> io::Result<Mmap> {
    // SAFETY: traces only grow, and committed bytes never change.
    unsafe { Mmap::map(file) }
}

/// A segment that is being filled with records.
pub struct OpenSegment {
    map: MmapMut,
    len: usize,
    checksum: u32,
}

impl OpenSegment {
    /// The segment's head must be in the file at `start`, a multiple of 8.
    pub fn map(file: &File, start: u64, capacity: usize) -> io::Result<Self> {
        // SAFETY: this range of the file was claimed for this segment alone.
        let map = unsafe { MmapOptions::new().offset(start).len(HEAD + capacity).map_mut(file)? };
        // A forked child must neither write here nor keep the file's lock.
        map.advise(Advice::DontFork)?;
        // One system call costs less than a fault for each page. Linux has it from 5.14 on.
        let _ = map.advise(Advice::PopulateWrite);
        Ok(Self { map, len: 0, checksum: 0 })
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.map.len() - HEAD
    }

    #[inline]
    pub fn room(&self) -> usize {
        self.capacity() - self.len
    }

    /// False if the record does not fit. One store makes it valid, so no death can tear it.
    #[inline]
    pub fn append(&mut self, record: &[u8]) -> bool {
        let Some(room) = self.map[HEAD + self.len..].get_mut(..record.len()) else { return false };
        room.copy_from_slice(record);
        let mut checksum = crc32fast::Hasher::new_with_initial(self.checksum);
        checksum.update(record);
        self.commit(record.len(), checksum.finalize());
        true
    }

    /// The same for a few bytes, where the calls above would take most of the time.
    #[inline(always)]
    pub fn append_short(&mut self, record: &[u8]) -> bool {
        let Some(room) = self.map[HEAD + self.len..].get_mut(..record.len()) else { return false };
        let mut state = !self.checksum;
        for (to, byte) in room.iter_mut().zip(record) {
            *to = *byte;
            state = CRC_STEPS[usize::from(state as u8 ^ byte)] ^ state >> 8;
        }
        self.commit(record.len(), !state);
        true
    }

    #[inline(always)]
    fn commit(&mut self, more: usize, checksum: u32) {
        (self.len, self.checksum) = (self.len + more, checksum);
        // SAFETY: the word is inside the mapping, and aligned because the segment is.
        let commit = unsafe { AtomicU64::from_ptr(self.map.as_mut_ptr().add(COMMIT).cast()) };
        commit.store(commit_word(self.len, checksum), Ordering::Release);
    }
}
