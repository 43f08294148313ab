//! The framing of the file: its preamble and the heads of its segments.

pub const VERSION: u32 = 2;
pub const MAGIC: [u8; 8] = *b"\x89HRR\r\n\x1a\n";
pub const PREAMBLE: usize = 16;

pub const HEAD: usize = 24;
/// Where in a head the commit word is: the length of the valid bytes, and their CRC-32.
pub const COMMIT: usize = 16;

pub const NOTES: u32 = 1;
pub const CALLS: u32 = 2;
/// See [`crate::cell`]. These two kinds have no valid part: what is in them checks itself.
pub const CELLS: u32 = 3;
pub const CHUNKS: u32 = 4;
/// The length of a segment of calls, and its records as a Zstandard frame.
pub const PACKED_CALLS: u32 = 5;

/// What each byte does to the state of a CRC-32.
pub static CRC_STEPS: [u32; 256] = {
    let (mut steps, mut bit) = ([0; 256], 0);
    while bit < 256 * 8 {
        let state = if bit % 8 == 0 { bit as u32 / 8 } else { steps[bit / 8] };
        steps[bit / 8] = state >> 1 ^ ((state & 1) * 0xEDB8_8320);
        bit += 1;
    }
    steps
};

/// Three words and their CRC-32, the shape of both the preamble and the fixed part of a head.
pub fn with_checksum(words: [u32; 3]) -> [u8; 16] {
    let mut bytes = [0; 16];
    bytes[..12].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
    let checksum = crc32fast::hash(&bytes[..12]);
    bytes[12..].copy_from_slice(&checksum.to_le_bytes());
    bytes
}

pub fn word(bytes: &[u8], index: usize) -> u32 {
    u32::from_le_bytes(bytes.as_chunks().0[index])
}

pub fn preamble(version: u32) -> [u8; PREAMBLE] {
    with_checksum([word(&MAGIC, 0), word(&MAGIC, 1), version])
}

#[inline]
pub fn commit_word(len: usize, checksum: u32) -> u64 {
    u64::from(checksum) << 32 | len as u64
}

#[derive(Clone, Copy)]
pub struct Head {
    pub kind: u32,
    pub thread: u32,
    pub capacity: usize,
    pub len: usize,
    pub checksum: u32,
}

impl Head {
    pub fn holds_calls(&self) -> bool {
        self.kind == CALLS || self.kind == PACKED_CALLS && self.len >= 4
    }

    /// `None` if it is damaged.
    pub fn parse(bytes: &[u8; HEAD]) -> Option<Self> {
        let [kind, thread, capacity, _, len, checksum] = std::array::from_fn(|n| word(bytes, n));
        let intact = bytes[..COMMIT] == with_checksum([kind, thread, capacity])
            && len <= capacity
            && capacity % 8 == 0;
        intact.then_some(Self { kind, thread, capacity: capacity as _, len: len as _, checksum })
    }
}
