//! A cell is 8 bytes that say where a chunk is now. One store moves it, so no death can lose it.

use crate::model::value::Hash;

pub const CELL: usize = 8;
/// The cell that counts the stored bytes.
pub const TALLY: u64 = 0;
/// The one that says how long the file has been, so that a cut between two segments shows.
pub const REACH: u64 = 1;

/// The numbers are where a [`ChunkHead`] is in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    /// The stream has not reached the copy, or no call has used the code object.
    Promised,
    /// It is not hashed yet, and its place may be used again once the cell has changed.
    Staged(u64),
    Stored(u64),
    /// The head has no bytes after it.
    Digest(u64),
    /// The bytes are a Zstandard frame.
    Packed(u64),
    /// A code object that `hrr pack` left out.
    Dropped,
    Tally(u64),
}

fn check(low: u64) -> u64 {
    u64::from(crc32fast::hash(&low.to_le_bytes()[..6]) as u16)
}

impl Cell {
    pub fn word(self) -> u64 {
        let (state, number) = match self {
            Self::Promised => (1, 0),
            Self::Staged(at) => (2, at),
            Self::Stored(at) => (3, at),
            Self::Digest(at) => (4, at),
            Self::Packed(at) => (5, at),
            Self::Dropped => (6, 0),
            Self::Tally(bytes) => (7, bytes),
        };
        let low = (number << 3 | state) & ((1 << 48) - 1);
        check(low) << 48 | low
    }

    /// `None` if it is damaged or unused.
    pub fn parse(word: u64) -> Option<Self> {
        let number = word << 16 >> 19;
        let cell = match word & 7 {
            1 => Self::Promised,
            2 => Self::Staged(number),
            3 => Self::Stored(number),
            4 => Self::Digest(number),
            5 => Self::Packed(number),
            6 => Self::Dropped,
            _ => Self::Tally(number),
        };
        (cell.word() == word).then_some(cell)
    }
}

pub const CHUNK_HEAD: usize = 40;

/// What stands before a chunk's bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ChunkHead {
    pub hash: Hash,
    pub len: u32,
    /// How many bytes follow. For a digest, which has none to check it, the checksum of the rest.
    pub extent: u32,
}

impl ChunkHead {
    pub fn of(bytes: &[u8]) -> Self {
        Self { hash: blake3::hash(bytes).into(), ..Self::unhashed(bytes.len()) }
    }

    pub fn unhashed(len: usize) -> Self {
        Self { hash: [0; 32], len: len as u32, extent: len as u32 }
    }

    pub fn as_digest(self) -> Self {
        Self { extent: crc32fast::hash(&self.bytes()[..36]), ..self }
    }

    pub fn bytes(&self) -> [u8; CHUNK_HEAD] {
        let mut bytes = [0; CHUNK_HEAD];
        bytes[..32].copy_from_slice(&self.hash);
        bytes[32..].copy_from_slice([self.len, self.extent].map(u32::to_le_bytes).as_flattened());
        bytes
    }

    /// `None` if the file ends first.
    pub fn at(file: &[u8], at: u64) -> Option<Self> {
        let bytes = file.get(at as usize..)?.first_chunk::<CHUNK_HEAD>()?;
        let [len, extent] = [8, 9].map(|index| crate::wire::segment::word(bytes, index));
        Some(Self { hash: *bytes.first_chunk()?, len, extent })
    }
}
