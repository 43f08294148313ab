//! The mappings through which payloads are written and read.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};

use memmap2::{Advice, Mmap, MmapMut, MmapOptions, MmapRaw, UncheckedAdvice};

use crate::wire::cell::{CELL, Cell};

/// A part of the file that was claimed for the caller alone.
pub fn writable(file: &File, start: u64, len: usize) -> io::Result<MmapMut> {
    // SAFETY: nothing else writes to this range.
    let map = unsafe { MmapOptions::new().offset(start).len(len).map_mut(file)? };
    // A forked child must not write here.
    map.advise(Advice::DontFork)?;
    Ok(map)
}

/// A row of cells, which any thread may set.
pub struct Cells(MmapRaw);

impl Cells {
    /// `start` is a multiple of 8.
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

/// Reads a cell that a live writer may change. 0 if it is not aligned or not in the file.
pub fn load(file: &[u8], at: usize) -> u64 {
    let word = file.get(at..at + CELL).map(|bytes| bytes.as_ptr().cast::<u64>());
    std::sync::atomic::fence(Ordering::SeqCst);
    // SAFETY: the word is inside the slice, and aligned.
    word.filter(|word| word.is_aligned()).map_or(0, |word| unsafe { word.read_volatile() })
}

/// Takes what was read out of the process's resident memory.
pub fn release(file: &Mmap) {
    // SAFETY: the pages of a shared file mapping come back as they were when they are next read.
    let _ = unsafe { file.unchecked_advise(UncheckedAdvice::DontNeed) };
}
