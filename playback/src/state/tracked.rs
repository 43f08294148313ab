//! The replay's copy of the host memory whose changes capture recorded, and the host's stores to it.
//!
//! The runtime's threads also store to this memory, from callbacks. A pass has a process to itself,
//! so the state is global.

use hrr_api::{Author, Changes, Ranges};
use hrr_format::Trace;
use parking_lot::Mutex;

use super::Skip;
use super::data_bytes;
use crate::sys::HostSlice;

pub static TRACKED: Mutex<TrackedMemory> = Mutex::new(TrackedMemory {
    slices: Ranges::new(),
    moved: Ranges::new(),
    early: Vec::new(),
    ahead: Vec::new(),
    bytes_stored: 0,
});

/// Bytes are put down to the host or to the device in words of this size. Smaller words are too often
/// unchanged by chance.
const WORD: u64 = 4;

/// Bytes of tracked memory that changed with no call.
#[derive(Clone)]
pub struct Change {
    at: u64,
    before: Vec<u8>,
    after: Vec<u8>,
    pub by: Author,
}

impl Change {
    /// Reads the bytes of a record's changes.
    pub fn read_all(trace: &Trace, changes: Changes) -> Result<Vec<Self>, Skip> {
        let read = |hrr_api::Change { at, before, after, by, .. }| {
            let (before, after) = (data_bytes(trace, before)?, data_bytes(trace, after)?);
            match before.len() == after.len() {
                true => Ok(Self { at, before, after, by }),
                false => Err(Skip::Corrupt("a change to host memory is malformed")),
            }
        };
        changes.iter().map(read).collect()
    }

    /// Takes in what a later change made of the words that this one changed.
    pub fn follow_with(&mut self, later: &Self) {
        let end_of = |it: &Self| it.at.saturating_add(it.after.len() as u64);
        let (mut at, end) = (self.at.max(later.at), end_of(self).min(end_of(later)));
        while at < end {
            let next = end.min(at.saturating_add(WORD - at % WORD));
            let word_in = |it: &Self| (at - it.at) as usize..(next - it.at) as usize;
            let (own, other) = (word_in(self), word_in(later));
            let is_changed = self.after[own.clone()] != self.before[own.clone()];
            if is_changed && self.after[own.clone()] == later.before[other.clone()] {
                self.after[own].copy_from_slice(&later.after[other]);
            }
            at = next;
        }
    }
}

/// One run of a callback: the callback's index, and how many of its runs come later.
pub type RunId = (usize, usize);

pub struct TrackedMemory {
    /// The replay's bytes, by their recorded addresses.
    pub slices: Ranges<HostSlice>,
    /// Where each allocation is that is not at its recorded address.
    pub moved: Ranges<u64>,
    /// What callbacks stored in memory before the trace began to track it.
    pub early: Vec<Change>,
    /// What callbacks have stored whose records the player is yet to reach, earliest first. A store
    /// that the trace has before those records must not undo them.
    pub ahead: Vec<(RunId, Vec<Change>)>,
    pub bytes_stored: u64,
}

impl TrackedMemory {
    /// Exactly these bytes, if they are tracked.
    pub fn slice(&self, at: u64, len: u64) -> Option<HostSlice> {
        let range = self.slices.at(at).filter(|range| len <= range.end - at)?;
        range.value.skip(at - range.start).first(len)
    }

    /// Translates each aligned word that looks like a pointer to memory that has moved, and returns
    /// how many did. The bytes lie at the recorded address `at`.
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
    /// memory is not tracked.
    pub fn store(&mut self, change: &Change) -> Option<bool> {
        let slice = self.slice(change.at, change.after.len() as u64)?;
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
                slice.read(start as u64, now);
                if change.by == Author::Host || now == before {
                    for at in (0..now.len()).filter(|at| before[*at] != after[*at]) {
                        (now[at], self.bytes_stored) = (after[at], self.bytes_stored + 1);
                    }
                    slice.write(start as u64, now);
                }
            }
            start = end;
        }
        Some(self.bytes_stored > stored_so_far)
    }
}
