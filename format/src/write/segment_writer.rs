//! A run of segments of one kind.

use std::io;
use std::sync::{Arc, Mutex};

use crate::wire::mapping::OpenSegment;
use crate::write::store::lock;
use crate::{Writer, model::limits};

/// Segments start small, so that a short trace is small, and double up to a limit.
const FIRST_SEGMENT: usize = 1 << 10;
const LARGEST_SEGMENT: usize = 256 << 10;

/// Faulting in a segment's pages costs more than filling them, so another thread does it ahead.
#[derive(Default)]
enum Spare {
    #[default]
    None,
    Wanted,
    Ready(OpenSegment),
}

pub(crate) struct Stream {
    kind: u32,
    thread: u32,
    segment: Option<OpenSegment>,
    spare: Arc<Mutex<Spare>>,
    record: Vec<u8>,
}

impl Stream {
    pub fn new(kind: u32, thread: u32) -> Self {
        Self { kind, thread, segment: None, spare: Arc::default(), record: Vec::new() }
    }

    #[inline]
    pub fn has_room(&self, len: usize) -> bool {
        self.segment.as_ref().is_some_and(|segment| len <= segment.room())
    }

    /// For a few bytes. False if they would take a new segment.
    #[inline(always)]
    pub fn append_if_room(&mut self, record: &[u8]) -> bool {
        self.segment.as_mut().is_some_and(|segment| segment.append_short(record))
    }

    #[inline]
    pub fn append(&mut self, writer: &Writer, encode: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        self.record.clear();
        encode(&mut self.record);
        match self.segment.as_mut().is_some_and(|segment| segment.append(&self.record)) {
            true => Ok(()),
            false => self.append_to_next(writer),
        }
    }

    #[cold]
    fn append_to_next(&mut self, writer: &Writer) -> io::Result<()> {
        if self.record.len() > limits::RECORDS {
            return Err(io::Error::other("a call's record is over 16 MiB"));
        }
        let (kind, thread, tail) = (self.kind, self.thread, writer.tail.clone());
        let doubled = self.segment.as_ref().map_or(0, |full| full.capacity() * 2);
        let room = doubled.clamp(FIRST_SEGMENT, LARGEST_SEGMENT).max(self.record.len());
        // Segments are read in the order of their claims, so the lock is held across each.
        let mut spare = lock(&self.spare);
        let mut next = match std::mem::take(&mut *spare) {
            Spare::Ready(segment) if self.record.len() <= segment.capacity() => segment,
            _ => tail.start(&tail.open()?, kind, thread, room)?,
        };
        next.append(&self.record);
        let full = self.segment.replace(next);
        if doubled > LARGEST_SEGMENT {
            *spare = Spare::Wanted;
            drop(spare);
            let spare = Arc::downgrade(&self.spare);
            writer.store.later(move || {
                drop(full);
                let Some(spare) = spare.upgrade() else { return };
                // The owner meets any error itself.
                let mut spare = lock(&spare);
                if let Spare::Wanted = *spare {
                    let started = tail
                        .open()
                        .and_then(|file| tail.start(&file, kind, thread, LARGEST_SEGMENT));
                    *spare = started.map_or(Spare::None, Spare::Ready);
                }
            });
        }
        Ok(())
    }
}
