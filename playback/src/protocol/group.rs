//! How the passes of one group see each other's progress: a few words that they all have mapped.
//!
//! A group is the traces of processes that shared memory or events. Their passes run at the same time.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64};

use hrr_format::Call;
use memmap2::MmapRaw;
use serde::{Deserialize, Serialize};

const FILE_NAME: &str = "board";

/// A pass's place in its group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupMember {
    /// Holds the [`PeerProgress`], and a file for each exported handle.
    pub folder: PathBuf,
    pub index: usize,
}

/// How far one pass has got. Times are the recording's, by its machine's monotonic clock.
#[repr(C, align(64))]
pub struct PeerState {
    /// The pass has replayed all of its calls that returned before this time.
    pub done_until: AtomicU64,
    /// The time that the pass waits for every peer's `done_until` to reach, or 0.
    pub waits_until: AtomicU64,
    /// The pass will issue no more calls.
    pub stopped: AtomicBool,
}

/// The [`PeerState`] of each pass of a group.
pub struct PeerProgress(MmapRaw);

impl PeerProgress {
    pub fn create(folder: &Path, members: usize) -> io::Result<Self> {
        std::fs::write(folder.join(FILE_NAME), vec![0; members * size_of::<PeerState>()])?;
        Self::open(folder)
    }

    pub fn open(folder: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(folder.join(FILE_NAME))?;
        MmapRaw::map_raw(&file).map(Self)
    }

    pub fn slots(&self) -> &[PeerState] {
        let count = self.0.len() / size_of::<PeerState>();
        // SAFETY: the mapping is aligned, starts as zeros, and changes only through these atomics.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), count) }
    }
}

/// When a call returned, in a trace that began at `start_ns`. `u64::MAX` if it never did.
pub fn returned_at(start_ns: u64, call: &Call) -> u64 {
    let end = start_ns.saturating_add(call.start_ns).saturating_add(call.duration_ns);
    if call.outcome.is_some() { end } else { u64::MAX }
}
