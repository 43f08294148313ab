//! The framing of the file: its preamble and the headers of its segments.

use std::ops::Range;

pub const MAGIC: [u8; 8] = *b"\x89HRR\r\n\x1a\n";
/// The size of the preamble: the magic number, the version and their checksum.
pub const PREAMBLE: usize = 16;

/// The size of a segment's header.
pub const HEADER: usize = 24;
/// The offset in a header of the commit word. That word holds the length and the CRC-32 of the
/// body's committed bytes, so that one store updates both.
pub const COMMIT: usize = 16;

// The kinds of segment.
pub const NOTES: u32 = 1;
pub const CALLS: u32 = 2;
/// Segments of cells and of chunks have no committed bytes, because each cell and chunk has a check
/// of its own. See [`super::cell`].
pub const CELLS: u32 = 3;
pub const CHUNKS: u32 = 4;
/// The body is the uncompressed length of the records, and then the records as a Zstandard frame.
pub const PACKED_CALLS: u32 = 5;

/// The lookup table for computing a CRC-32 one byte at a time.
pub static CRC_TABLE: [u32; 256] = {
    let (mut steps, mut bit) = ([0; 256], 0);
    while bit < 256 * 8 {
        let state = if bit % 8 == 0 { bit as u32 / 8 } else { steps[bit / 8] };
        steps[bit / 8] = state >> 1 ^ ((state & 1) * 0xEDB8_8320);
        bit += 1;
    }
    steps
};

/// Three words and their CRC-32. The preamble and the fixed part of a header both have this shape.
pub fn with_checksum(words: [u32; 3]) -> [u8; 16] {
    let mut bytes = [0; 16];
    bytes[..12].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
    let checksum = crc32fast::hash(&bytes[..12]);
    bytes[12..].copy_from_slice(&checksum.to_le_bytes());
    bytes
}

/// Reads element `index` of an array of little-endian 32-bit words.
pub fn u32_at(bytes: &[u8], index: usize) -> u32 {
    u32::from_le_bytes(bytes.as_chunks().0[index])
}

pub fn preamble(version: u32) -> [u8; PREAMBLE] {
    with_checksum([u32_at(&MAGIC, 0), u32_at(&MAGIC, 1), version])
}

#[inline]
pub fn commit_word(len: usize, checksum: u32) -> u64 {
    u64::from(checksum) << 32 | len as u64
}

#[derive(Clone, Copy)]
pub struct SegmentHeader {
    pub kind: u32,
    pub thread: u32,
    /// The size of the body.
    pub capacity: usize,
    /// How many bytes of the body are committed.
    pub len: usize,
    /// The CRC-32 of the committed bytes.
    pub checksum: u32,
}

impl SegmentHeader {
    pub fn holds_calls(&self) -> bool {
        self.kind == CALLS || self.kind == PACKED_CALLS && self.len >= 4
    }

    /// The range of the committed bytes in the file, for a segment that starts at `at`.
    pub fn committed(&self, at: usize) -> Range<usize> {
        at + HEADER..at + HEADER + self.len
    }

    /// The segment's size in the file, with its header.
    pub fn size(&self) -> usize {
        HEADER + self.capacity
    }

    /// Returns `None` if the header is damaged.
    pub fn parse(bytes: &[u8; HEADER]) -> Option<Self> {
        let [kind, thread, capacity, _, len, checksum] = std::array::from_fn(|n| u32_at(bytes, n));
        let intact = bytes[..COMMIT] == with_checksum([kind, thread, capacity])
            && len <= capacity
            && capacity % 8 == 0;
        intact.then_some(Self { kind, thread, capacity: capacity as _, len: len as _, checksum })
    }
}
