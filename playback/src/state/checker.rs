//! Compares what was read back, on whichever thread has it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use hrr_format::{CHUNK, Error};
use parking_lot::Mutex;

use super::runtime_memory::RuntimeMemory;
use super::{Addresses, Contents, Moved};
use crate::protocol::{Event, Journal, ReadbackContext, TraceError};
use crate::sys::Pages;

/// What a readback is compared with.
pub struct Expected {
    pub call: u64,
    /// The recorded address of the bytes.
    pub at: u64,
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
    /// How many words were found to point into the runtime's own memory.
    pub pointers_found: AtomicU64,
    runtime_memory: Arc<RuntimeMemory>,
    /// How many recorded bytes wait in memory for their stream.
    pub queued: AtomicUsize,
    /// Staging pages whose readback has been compared.
    pub spare: Mutex<Vec<Pages>>,
}

impl Checker {
    pub fn new(journal: &'static Journal, addresses: &Addresses) -> Self {
        let (readbacks, bytes, bytes_differing, pointers_found, queued, spare) = Default::default();
        let (started, runtime_memory) = (Instant::now(), Arc::clone(&addresses.runtime_memory));
        Self {
            journal,
            started,
            readbacks,
            bytes,
            bytes_differing,
            pointers_found,
            runtime_memory,
            queued,
            spare,
        }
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
        let (&Expected { call, at, ref moved, context }, len) = (expected, recorded.size());
        self.readbacks.fetch_add(1, Relaxed);
        self.bytes.fetch_add(len as u64, Relaxed);
        let fetch = |moved: &[Moved], start: usize, chunk: &mut Vec<u8>| {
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
        let mut first_difference = |moved: &[Moved]| {
            (0..len).step_by(CHUNK).find(|start| {
                fetch(moved, *start, &mut chunk);
                !self.or_refuse(recorded.matches(*start, &chunk))
            })
        };
        let Some(mut differs) = first_difference(moved) else { return };
        let mut all = self.pair_pointers(recorded, at, &read);
        let has_more = !all.is_empty();
        all.extend(moved);
        all.sort_by_key(|word| word.offset);
        if has_more {
            let Some(start) = first_difference(&all) else { return };
            differs = start;
        }
        self.bytes_differing.fetch_add(len as u64, Relaxed);
        self.journal.write_with(&Event::Readback { call, len, context }, |write| {
            for start in (0..len).step_by(CHUNK) {
                // The memory may yet change, and the journal must have what differed.
                if start != differs {
                    fetch(&all, start, &mut other);
                }
                write(if start == differs { &chunk } else { &other });
            }
        });
    }

    /// The words of a readback that differ because they point into the runtime's own memory.
    fn pair_pointers(
        &self,
        recorded: &Contents,
        at: u64,
        read: impl Fn(usize, &mut [u8]),
    ) -> Vec<Moved> {
        let (mut found, mut replayed) = (Vec::new(), Vec::new());
        let search = |start: usize, bytes: &[u8]| {
            let skipped = bytes.len().min(at.wrapping_neg() as usize % 8);
            replayed.resize(bytes.len(), 0);
            read(start, &mut replayed);
            let [before, now] = [bytes, &replayed].map(|it| it[skipped..].as_chunks().0);
            for (index, (before, now)) in before.iter().zip(now).enumerate() {
                let [recorded, actual] = [*before, *now].map(u64::from_le_bytes);
                if recorded != actual && self.runtime_memory.pair(recorded, actual) {
                    found.push(Moved { offset: start + skipped + index * 8, recorded, actual });
                }
            }
        };
        if recorded.has_bytes() {
            self.or_refuse(recorded.visit(search));
        }
        for word in &found {
            self.journal.write(&Event::Paired { recorded: word.recorded, actual: word.actual });
        }
        self.pointers_found.fetch_add(found.len() as u64, Relaxed);
        found
    }
}
