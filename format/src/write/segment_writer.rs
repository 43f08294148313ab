//! Appends the records of one thread, or the notes, and starts a new segment when one is full.

use std::io;
use std::sync::{Arc, Mutex};

use super::allocator::Allocator;
use super::pool::WorkerPool;
use super::sys::lock;
use crate::model::limits;
use crate::wire::mapping::OpenSegment;

/// Segments start small, so that a short trace is small, and double up to a limit.
const FIRST_SEGMENT: usize = 1 << 10;
const LARGEST_SEGMENT: usize = 256 << 10;

/// The next segment. Faulting in a segment's pages costs more than filling them, so the worker pool
/// prepares one ahead of time.
#[derive(Default)]
enum Spare {
    #[default]
    None,
    Wanted,
    Ready(OpenSegment),
}

pub struct SegmentWriter {
    allocator: Arc<Allocator>,
    pool: Arc<WorkerPool>,
    kind: u32,
    thread: u32,
    segment: Option<OpenSegment>,
    spare: Arc<Mutex<Spare>>,
    /// The buffer in which each record is encoded.
    record: Vec<u8>,
}

impl SegmentWriter {
    pub fn new(allocator: &Arc<Allocator>, pool: &Arc<WorkerPool>, kind: u32, thread: u32) -> Self {
        Self {
            allocator: allocator.clone(),
            pool: pool.clone(),
            kind,
            thread,
            segment: None,
            spare: Arc::default(),
            record: Vec::new(),
        }
    }

    #[inline]
    pub fn has_room(&self, len: usize) -> bool {
        self.segment.as_ref().is_some_and(|segment| len <= segment.room())
    }

    /// Appends a record of a few bytes. Returns false if that would need a new segment.
    #[inline(always)]
    pub fn append_if_room(&mut self, record: &[u8]) -> bool {
        self.segment.as_mut().is_some_and(|segment| segment.append_short(record))
    }

    /// Appends the record that `encode` writes.
    #[inline]
    pub fn append(&mut self, encode: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        self.record.clear();
        encode(&mut self.record);
        match self.segment.as_mut().is_some_and(|segment| segment.append(&self.record)) {
            true => Ok(()),
            false => self.append_to_next(),
        }
    }

    #[cold]
    fn append_to_next(&mut self) -> io::Result<()> {
        if self.record.len() > limits::RECORDS {
            return Err(io::Error::other("a call's record is over 16 MiB"));
        }
        let (kind, thread, allocator) = (self.kind, self.thread, self.allocator.clone());
        let doubled = self.segment.as_ref().map_or(0, |full| full.capacity() * 2);
        let capacity = doubled.clamp(FIRST_SEGMENT, LARGEST_SEGMENT).max(self.record.len());
        // A thread's segments are read in file order, so they must be used in the order in which
        // they are allocated. The lock is held across each allocation to ensure that.
        let mut spare = lock(&self.spare);
        let mut next = match std::mem::take(&mut *spare) {
            Spare::Ready(segment) if self.record.len() <= segment.capacity() => segment,
            _ => allocator.add_for_records(&allocator.open()?, kind, thread, capacity)?,
        };
        next.append(&self.record);
        let full = self.segment.replace(next);
        if doubled > LARGEST_SEGMENT {
            *spare = Spare::Wanted;
            drop(spare);
            let spare = Arc::downgrade(&self.spare);
            self.pool.spawn(move || {
                drop(full);
                let Some(spare) = spare.upgrade() else { return };
                // An error is ignored here: the recording thread meets it again when it needs the
                // segment.
                let mut spare = lock(&spare);
                if let Spare::Wanted = *spare {
                    let started = allocator.open().and_then(|file| {
                        allocator.add_for_records(&file, kind, thread, LARGEST_SEGMENT)
                    });
                    *spare = started.map_or(Spare::None, Spare::Ready);
                }
            });
        }
        Ok(())
    }
}
