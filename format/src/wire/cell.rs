//! Cells and chunk headers.
//!
//! A cell is an 8-byte word that says where a chunk is. A single store changes it, so a process
//! that dies while moving a chunk leaves either the old place or the new one.

use super::segment::u32_at;
use crate::model::Hash;

/// The size of a cell.
pub const CELL: usize = 8;
/// The number of the cell that counts the bytes of all stored chunks.
pub const STORED_BYTES: u64 = 0;
/// The number of the cell that holds the size that the file has reached, so that truncation between
/// two segments can be detected.
pub const MIN_FILE_SIZE: u64 = 1;

/// The state of a chunk. Except in `Counter`, the number is the file offset of a [`ChunkHeader`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell {
    /// There are no bytes yet: the GPU stream has not reached the copy, or no call has used the
    /// code object.
    Promised,
    /// The chunk is not hashed yet. The writer may reuse its place once the cell has changed.
    Staged(u64),
    /// The chunk is hashed, and in its final place.
    Stored(u64),
    /// Only the hash was kept, so no bytes follow the header.
    Digest(u64),
    /// The chunk is stored as a Zstandard frame.
    Packed(u64),
    /// A code object that `hrr pack` left out.
    Dropped,
    /// Not a chunk: the value of [`STORED_BYTES`] or [`MIN_FILE_SIZE`].
    Counter(u64),
}

fn checksum(low: u64) -> u64 {
    u64::from(crc32fast::hash(&low.to_le_bytes()[..6]) as u16)
}

impl Cell {
    /// The stored form: 3 bits of state, a 45-bit number and a 16-bit checksum.
    pub fn word(self) -> u64 {
        let (state, number) = match self {
            Self::Promised => (1, 0),
            Self::Staged(at) => (2, at),
            Self::Stored(at) => (3, at),
            Self::Digest(at) => (4, at),
            Self::Packed(at) => (5, at),
            Self::Dropped => (6, 0),
            Self::Counter(bytes) => (7, bytes),
        };
        let low = (number << 3 | state) & ((1 << 48) - 1);
        checksum(low) << 48 | low
    }

    /// Returns `None` if the cell is damaged or unused.
    pub fn parse(word: u64) -> Option<Self> {
        let number = word << 16 >> 19;
        let cell = match word & 7 {
            1 => Self::Promised,
            2 => Self::Staged(number),
            3 => Self::Stored(number),
            4 => Self::Digest(number),
            5 => Self::Packed(number),
            6 => Self::Dropped,
            _ => Self::Counter(number),
        };
        (cell.word() == word).then_some(cell)
    }
}

/// The size of a [`ChunkHeader`] in the file.
pub const CHUNK_HEADER: usize = 40;

/// Precedes a chunk's bytes in the file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ChunkHeader {
    pub hash: Hash,
    /// The chunk's uncompressed length.
    pub len: u32,
    /// How many bytes follow the header. A digest has no bytes against which to check its hash, so
    /// there this is the checksum of the other two fields.
    pub extent: u32,
}

impl ChunkHeader {
    pub fn of(bytes: &[u8]) -> Self {
        Self { hash: blake3::hash(bytes).into(), ..Self::unhashed(bytes.len()) }
    }

    pub fn unhashed(len: usize) -> Self {
        Self { hash: [0; 32], len: len as u32, extent: len as u32 }
    }

    pub fn as_digest(self) -> Self {
        Self { extent: crc32fast::hash(&self.bytes()[..36]), ..self }
    }

    pub fn bytes(&self) -> [u8; CHUNK_HEADER] {
        let mut bytes = [0; CHUNK_HEADER];
        bytes[..32].copy_from_slice(&self.hash);
        bytes[32..].copy_from_slice([self.len, self.extent].map(u32::to_le_bytes).as_flattened());
        bytes
    }

    /// Reads the header at an offset. Returns `None` if the file ends first.
    pub fn at(file: &[u8], at: u64) -> Option<Self> {
        let bytes = file.get(at as usize..)?.first_chunk::<CHUNK_HEADER>()?;
        let [len, extent] = [8, 9].map(|index| u32_at(bytes, index));
        Some(Self { hash: *bytes.first_chunk()?, len, extent })
    }
}
