//! Compares what was read back, on whichever thread has it.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use hrr_format::{CHUNK, Error};
use parking_lot::Mutex;

use super::Contents;
use super::Moved;
use crate::protocol::{Event, Journal, ReadbackContext, TraceError};
use crate::sys::Pages;

/// What a readback is compared with.
pub struct Expected {
    pub call: u64,
    /// The pointers in the recorded bytes to memory that has moved, lowest offset first.
    pub moved: Vec<Moved>,
    pub context: ReadbackContext,
}

/// Each callback or job that is yet to compare or upload something holds an `Arc` of this, so the
/// count of references tells when all are done.
pub struct Checker {
    pub journal: &'static Journal,
    /// When the pass began.
    pub started: Instant,
    pub readbacks: AtomicU64,
    pub bytes: AtomicU64,
    /// The size of the readbacks that differ.
    pub bytes_differing: AtomicU64,
    /// How many recorded bytes wait in memory for their stream.
    pub queued: AtomicUsize,
    /// Staging pages whose readback has been compared.
    pub spare: Mutex<Vec<Pages>>,
}

impl Checker {
    pub fn new(journal: &'static Journal) -> Self {
        let (readbacks, bytes, bytes_differing, queued, spare) = Default::default();
        Self { journal, started: Instant::now(), readbacks, bytes, bytes_differing, queued, spare }
    }

    /// Ends the pass if the trace could not be read.
    pub fn or_refuse<T>(&self, result: Result<T, Error>) -> T {
        result.unwrap_or_else(|error| self.journal.refuse(TraceError::Unreadable(error)))
    }

    /// Journals the replay's bytes if they differ from the recorded ones. `read` gives them from an
    /// offset. A pointer to memory that has moved is compared as the recorded pointer.
    pub fn compare(
        &self,
        recorded: &Contents,
        expected: &Expected,
        read: impl Fn(usize, &mut [u8]),
    ) {
        let (&Expected { call, ref moved, context }, len) = (expected, recorded.size());
        self.readbacks.fetch_add(1, Relaxed);
        self.bytes.fetch_add(len as u64, Relaxed);
        let fetch = |start: usize, chunk: &mut Vec<u8>| {
            let end = len.min(start + CHUNK);
            chunk.resize(end - start, 0);
            read(start, chunk);
            let within = &moved[moved.partition_point(|word| word.offset + 8 <= start)..];
            for word in within.iter().take_while(|word| word.offset < end) {
                let mut found = [0; 8];
                read(word.offset, &mut found);
                if found == word.actual.to_le_bytes() {
                    let bytes = (word.offset..).zip(word.recorded.to_le_bytes());
                    bytes
                        .filter(|(at, _)| (start..end).contains(at))
                        .for_each(|(at, byte)| chunk[at - start] = byte);
                }
            }
        };
        let (mut chunk, mut other) = (Vec::new(), Vec::new());
        let differs = (0..len).step_by(CHUNK).find(|start| {
            fetch(*start, &mut chunk);
            !self.or_refuse(recorded.matches(*start, &chunk))
        });
        let Some(differs) = differs else { return };
        self.bytes_differing.fetch_add(len as u64, Relaxed);
        self.journal.write_with(&Event::Readback { call, len, context }, |write| {
            for start in (0..len).step_by(CHUNK) {
                // The memory may yet change, and the journal must have what differed.
                if start != differs {
                    fetch(start, &mut other);
                }
                write(if start == differs { &chunk } else { &other });
            }
        });
    }
}
