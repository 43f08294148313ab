//! Gives each payload its cells.

use std::io;
use std::sync::Arc;

use crate::model::{CHUNK, Payload, Place};
use crate::wire::cell::{CELL, Cell};
use crate::wire::mapping::MappedCells;
use crate::wire::segment::CELLS;
use crate::write::allocator::{Allocator, Counter};

/// A payload that has its cells, so that records can refer to it, but no bytes yet.
#[derive(Clone)]
pub struct Promise {
    segment: Arc<MappedCells>,
    /// The position of the payload's first cell in `segment`.
    index: usize,
    /// The number of the payload's first cell in the trace.
    number: u64,
    len: u64,
}

impl Promise {
    pub fn payload(&self) -> Payload {
        Payload { len: self.len, place: Place::Cells(self.number) }
    }

    pub(super) fn chunk_count(&self) -> usize {
        self.payload().chunk_count() as usize
    }

    pub(super) fn chunk_len(&self, chunk: usize) -> usize {
        self.payload().chunk_len(chunk as u64)
    }

    pub(super) fn set(&self, chunk: usize, cell: Cell) {
        self.segment.set(self.index + chunk, cell);
    }
}

/// Hands out consecutive cells from the newest segment of cells.
#[derive(Default)]
pub struct CellAllocator {
    segment: Option<Arc<MappedCells>>,
    /// The number of that segment's first cell.
    first: u64,
    used: usize,
}

impl CellAllocator {
    /// Takes a cell for each chunk of `len` bytes, and marks them all as promised.
    pub fn promise(&mut self, allocator: &Allocator, len: u64) -> io::Result<Promise> {
        let count = len.div_ceil(CHUNK as u64) as usize;
        let segment = match &self.segment {
            Some(segment) if self.used + count <= segment.count() => segment.clone(),
            full => {
                let previous = full.as_ref().map_or(0, |segment| segment.count());
                let capacity = (previous * 2).clamp(64, 1 << 15).max(count);
                let file = allocator.open()?;
                let start = allocator.add_raw(&file, CELLS, capacity * CELL)?;
                *self = Self { segment: None, first: self.first + previous as u64, used: 0 };
                // A reader numbers the segment's cells even if it cannot be mapped here.
                let segment = MappedCells::map(&file, start, capacity)
                    .inspect_err(|_| self.first += capacity as u64)?;
                self.segment.insert(Arc::new(segment)).clone()
            }
        };
        let number = self.first + self.used as u64;
        let promise = Promise { segment, index: self.used, number, len };
        self.used += count;
        (0..count).for_each(|chunk| promise.set(chunk, Cell::Promised));
        Ok(promise)
    }

    /// Takes one cell to hold a count.
    pub fn counter(&mut self, allocator: &Allocator) -> io::Result<Counter> {
        let Promise { segment, index, .. } = self.promise(allocator, 1)?;
        Ok(Counter { segment, index })
    }
}
