//! Why a trace cannot be read.

use std::{fmt, io};

use serde::Serialize;

/// The format version that this crate writes, and the latest that it reads.
pub const VERSION: u32 = 2;

/// Why a trace cannot be read. Each message is written to follow the file's name, and ends with
/// what the user can do.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no such file; make a trace with `hrr capture ./app`")]
    Missing,
    #[error("cannot be read: {0}; check the path and its permissions")]
    Unreadable(io::Error),
    #[error("is not a regular file; give the file that `hrr capture` wrote")]
    NotAFile,
    #[error("is empty; capture the program again")]
    Empty,
    #[error("is not an hrr trace; give the file that `hrr capture` wrote")]
    Foreign,
    /// The file holds or stands for a trace, as an archive does. The text is the whole message.
    #[error("{0}")]
    Wrapped(&'static str),
    #[error("has format version {0}, and this hrr reads up to {VERSION}; upgrade hrr")]
    TooNew(u32),
    #[error("ends before its header does; copy or capture it again")]
    TruncatedHeader,
    #[error("does not hold bytes that are needed; capture again, without --digests-only")]
    NotKept,
    #[error("is packed, and its calls cannot be expanded: {0}; set TMPDIR to a folder with room")]
    NoRoom(String),
    #[error("{0}; copy or capture it again")]
    Corrupt(Damage),
    #[error("goes past a limit at byte {at}: {limit}; if hrr wrote it, capture a smaller run")]
    PastLimit { at: usize, limit: &'static str },
    #[error("the work was interrupted")]
    Interrupted,
}

pub(crate) fn corrupt(at: usize, what: impl Into<String>) -> Error {
    Error::Corrupt(Damage::new(at, what))
}

/// A part of a trace that fails its check.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Damage {
    /// The part's offset in the file.
    pub at: usize,
    pub what: String,
}

impl Damage {
    pub(crate) fn new(at: usize, what: impl Into<String>) -> Self {
        Self { at, what: what.into() }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "is corrupt at byte {}: {}", self.at, self.what)
    }
}
