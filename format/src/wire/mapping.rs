//! Shared mappings of the trace file, and the atomic accesses through them.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{Advice, Mmap, MmapMut, MmapOptions, MmapRaw, UncheckedAdvice};

use super::cell::{CELL, Cell};
use super::segment::{COMMIT, CRC_TABLE, HEADER, commit_word};

pub fn read_only(file: &File) -> io::Result<Mmap> {
    // SAFETY: traces only grow, and committed bytes never change.
    unsafe { Mmap::map(file) }
}

/// Maps a range of the file that was allocated for the caller alone.
pub fn writable(file: &File, start: u64, len: usize) -> io::Result<MmapMut> {
    // SAFETY: nothing else writes to this range.
    let map = unsafe { MmapOptions::new().offset(start).len(len).map_mut(file)? };
    // A forked child must neither write here nor keep the file's lock.
    map.advise(Advice::DontFork)?;
    Ok(map)
}

/// The body of a segment of cells. Any thread may set them.
pub struct MappedCells(MmapRaw);

impl MappedCells {
    /// `start` must be a multiple of 8.
    pub fn map(file: &File, start: u64, count: usize) -> io::Result<Self> {
        writable(file, start, count * CELL).map(|map| Self(map.into()))
    }

    pub fn count(&self) -> usize {
        self.0.len() / CELL
    }

    pub fn set(&self, index: usize, cell: Cell) {
        assert!(index < self.count());
        // SAFETY: the word is inside the mapping and aligned, and is only ever used atomically.
        let word = unsafe { AtomicU64::from_ptr(self.0.as_mut_ptr().cast::<u64>().add(index)) };
        word.store(cell.word(), Ordering::SeqCst);
    }
}

/// Reads a cell that a live writer may change. Returns 0 if `at` is misaligned or outside the file.
pub fn load_cell(file: &[u8], at: usize) -> u64 {
    let word = file.get(at..at + CELL).map(|bytes| bytes.as_ptr().cast::<u64>());
    std::sync::atomic::fence(Ordering::SeqCst);
    // SAFETY: the word is inside the slice, and aligned.
    word.filter(|word| word.is_aligned()).map_or(0, |word| unsafe { word.read_volatile() })
}

/// Drops a mapping's pages from the process's resident memory.
pub fn release(file: &Mmap) {
    // SAFETY: the pages of a shared file mapping come back as they were when they are next read.
    let _ = unsafe { file.unchecked_advise(UncheckedAdvice::DontNeed) };
}

/// A segment that is being filled with records.
pub struct OpenSegment {
    map: MmapMut,
    len: usize,
    checksum: u32,
}

impl OpenSegment {
    /// The segment's header must be in the file at `start`, which is a multiple of 8.
    pub fn map(file: &File, start: u64, capacity: usize) -> io::Result<Self> {
        let map = writable(file, start, HEADER + capacity)?;
        // One system call costs less than a fault for each page. Linux has it from 5.14 on.
        let _ = map.advise(Advice::PopulateWrite);
        Ok(Self { map, len: 0, checksum: 0 })
    }

    #[inline]
    pub fn capacity(&self) -> usize {
        self.map.len() - HEADER
    }

    #[inline]
    pub fn room(&self) -> usize {
        self.capacity() - self.len
    }

    /// Appends a record, or returns false if it does not fit. A single store commits the record, so
    /// a process that dies cannot leave it half written.
    #[inline]
    pub fn append(&mut self, record: &[u8]) -> bool {
        if record.len() <= 8 {
            return self.append_short(record);
        }
        let Some(room) = self.map[HEADER + self.len..].get_mut(..record.len()) else {
            return false;
        };
        room.copy_from_slice(record);
        let mut checksum = crc32fast::Hasher::new_with_initial(self.checksum);
        checksum.update(record);
        self.commit(record.len(), checksum.finalize());
        true
    }

    /// Like [`Self::append`], for a record of a few bytes, where calling `memcpy` and the CRC
    /// library would take most of the time.
    #[inline(always)]
    pub fn append_short(&mut self, record: &[u8]) -> bool {
        let Some(room) = self.map[HEADER + self.len..].get_mut(..record.len()) else {
            return false;
        };
        let mut state = !self.checksum;
        for (to, byte) in room.iter_mut().zip(record) {
            *to = *byte;
            state = CRC_TABLE[usize::from(state as u8 ^ byte)] ^ state >> 8;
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
