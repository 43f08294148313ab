//! The replay's copy of the host memory that capture watched, and the host's stores to it.
//!
//! The runtime's threads use it too, from callbacks. A pass has a process to itself, so it is global.
#![allow(unsafe_code)]

use hrr_api::{Author, Ranges};
use hrr_format::{Trace, Value};
use parking_lot::Mutex;

use crate::player::pass::Skip;
use crate::prepare::arguments::data;
use crate::sys::HostSlice;

pub static WATCHED: Mutex<Watched> = Mutex::new(Watched {
    windows: Ranges::new(),
    moved: Ranges::new(),
    early: Vec::new(),
    bytes_stored: 0,
});

/// The unit in which a byte is the host's or the device's. A smaller one is too often equal by chance.
const WORD: u64 = 4;

pub struct Change {
    at: u64,
    before: Vec<u8>,
    after: Vec<u8>,
    pub by: Author,
}

impl Change {
    pub fn all(trace: &Trace, list: &Value) -> Result<Vec<Self>, Skip> {
        let changes = list.list().iter().map(|change| {
            let [at, _, before, after, by] = change.list() else {
                return Err(Skip::Corrupt("a change to host memory is malformed"));
            };
            let (before, after) = (data(trace, before)?, data(trace, after)?);
            match before.len() == after.len() {
                true => Ok(Self { at: at.number(), before, after, by: Author::of(by.number()) }),
                false => Err(Skip::Corrupt("a change to host memory is malformed")),
            }
        });
        changes.collect()
    }
}

pub struct Watched {
    /// By their recorded addresses.
    pub windows: Ranges<HostSlice>,
    /// Where each allocation is that is not at its recorded address.
    pub moved: Ranges<u64>,
    /// What callbacks stored in memory that the trace had yet to bring under watch.
    pub early: Vec<Change>,
    pub bytes_stored: u64,
}

impl Watched {
    /// Exactly these bytes, if they are watched.
    pub fn window(&self, at: u64, len: u64) -> Option<HostSlice> {
        let range = self.windows.at(at).filter(|range| len <= range.end - at)?;
        // SAFETY: the bytes lie within a tracked slice.
        Some(unsafe { HostSlice::from_raw(range.value.start() + (at - range.start), len) })
    }

    /// Each aligned word that looks like a pointer to memory that has moved. The bytes lie at `at`.
    pub fn translate(&self, at: u64, bytes: &mut [u8]) -> u64 {
        let aligned =
            bytes.get_mut(at.wrapping_neg() as usize % 8..).filter(|_| !self.moved.is_empty());
        let words = aligned.unwrap_or_default().as_chunks_mut().0.iter_mut();
        let moved = words.filter_map(|word| {
            let recorded = u64::from_le_bytes(*word);
            let range = self.moved.at_or_ending_at(recorded)?;
            *word = (range.value + (recorded - range.start)).to_le_bytes();
            Some(())
        });
        moved.count() as u64
    }

    /// Stores what the host did, and says whether that was anything. Where the device may have been
    /// the author, a word is the host's only if the replay's device has left it alone. `None` if the
    /// memory is not watched.
    pub fn store(&mut self, change: &Change) -> Option<bool> {
        let window = self.window(change.at, change.after.len() as u64)?;
        let [before, after] = [&change.before, &change.after].map(|bytes| {
            let mut bytes = bytes.clone();
            self.translate(change.at, &mut bytes);
            bytes
        });
        let (stored_so_far, mut start) = (self.bytes_stored, 0);
        while start < after.len() {
            let end = after.len().min(start + (WORD - (change.at + start as u64) % WORD) as usize);
            let (before, after, now) =
                (&before[start..end], &after[start..end], &mut [0; WORD as usize][..end - start]);
            if before != after {
                window.read(start as u64, now);
                if change.by == Author::Host || now == before {
                    for at in (0..now.len()).filter(|at| before[*at] != after[*at]) {
                        (now[at], self.bytes_stored) = (after[at], self.bytes_stored + 1);
                    }
                    window.write(start as u64, now);
                }
            }
            start = end;
        }
        Some(self.bytes_stored > stored_so_far)
    }
}
