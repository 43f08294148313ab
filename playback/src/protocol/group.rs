//! Where each pass of a group stands: a few words that they all have mapped.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64};

use memmap2::MmapRaw;

/// Times are the recording's, by its machine's monotonic clock.
#[repr(C, align(64))]
pub struct PeerState {
    /// Every call of this pass that returned before this time is done.
    pub done_until: AtomicU64,
    /// The time that it waits for every `done_until` to reach, or 0.
    pub waits_until: AtomicU64,
    /// It will issue no more calls.
    pub stopped: AtomicBool,
}

pub struct PeerProgress(MmapRaw);

impl PeerProgress {
    pub fn create(folder: &Path, members: usize) -> io::Result<Self> {
        std::fs::write(folder.join("board"), vec![0; members * size_of::<PeerState>()])?;
        Self::open(folder)
    }

    pub fn open(folder: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(folder.join("board"))?;
        MmapRaw::map_raw(&file).map(Self)
    }

    pub fn slots(&self) -> &[PeerState] {
        let count = self.0.len() / size_of::<PeerState>();
        // SAFETY: the mapping is aligned, starts as zeros, and changes only through these atomics.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), count) }
    }
}
