//! Arguments and payloads.

/// Payloads are stored in chunks of this many bytes.
pub const CHUNK: usize = 1 << 20;

/// A BLAKE3 hash.
pub(crate) type Hash = [u8; 32];

/// A payload of at most this many bytes can be stored inside its record.
pub(crate) const INLINE: usize = 31;

/// A reference to bytes of any length. Only the trace that it came from can read them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload {
    pub(crate) len: u64,
    pub(crate) place: Place,
}

/// Where a payload's bytes are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Inline([u8; INLINE]),
    /// The number of the first chunk's cell. The cells of the other chunks follow it.
    Cells(u64),
}

impl Payload {
    pub fn size(&self) -> u64 {
        self.len
    }

    pub(crate) fn chunk_count(&self) -> u64 {
        self.len.div_ceil(CHUNK as u64)
    }

    /// The length of chunk `nth`, which is 0 past the last chunk.
    pub(crate) fn chunk_len(&self, nth: u64) -> usize {
        self.len.saturating_sub(nth.saturating_mul(CHUNK as u64)).min(CHUNK as u64) as usize
    }

    /// The number of the cell of chunk `nth`. `None` if the payload is inline.
    pub(crate) fn cell(&self, nth: u64) -> Option<u64> {
        if let Place::Cells(first) = self.place { Some(first.saturating_add(nth)) } else { None }
    }

    /// The numbers of the payload's cells. Empty if the payload is inline.
    pub(crate) fn cells(&self) -> impl Iterator<Item = u64> {
        (0..self.chunk_count()).map_while(|nth| self.cell(nth))
    }
}

/// A cheap fingerprint of `len` bytes: the CRC-32 of up to 64 evenly spread pieces of 8 bytes.
/// `read` gets their offsets in rising order, and no piece crosses a chunk boundary. Returns `None`
/// if `read` fails.
pub fn sample(len: u64, mut read: impl FnMut(u64, &mut [u8]) -> bool) -> Option<u32> {
    let mut checksum = crc32fast::Hasher::new();
    for offset in (0..len).step_by(len.div_ceil(64).max(1).next_multiple_of(8) as usize) {
        let piece = &mut [0; 8][..(len - offset).min(8) as usize];
        read(offset, piece).then(|| checksum.update(piece))?;
    }
    Some(checksum.finalize())
}

/// An argument or an output of a call. The API table says what it means.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Value {
    /// A null pointer, or something that was not recorded.
    #[default]
    None,
    /// Signed numbers are sign-extended.
    Number(u64),
    Bytes(Vec<u8>),
    List(Vec<Value>),
    Payload(Payload),
}

impl Value {
    /// Returns 0 if the value is not a number.
    pub fn number(&self) -> u64 {
        if let Self::Number(number) = self { *number } else { 0 }
    }

    /// Returns an empty slice if the value is not bytes.
    pub fn bytes(&self) -> &[u8] {
        if let Self::Bytes(bytes) = self { bytes } else { &[] }
    }

    /// Returns an empty slice if the value is not a list.
    pub fn list(&self) -> &[Value] {
        if let Self::List(values) = self { values } else { &[] }
    }

    /// Returns `values[index]`, or [`Value::None`] past the end.
    pub fn nth(values: &[Value], index: usize) -> &Value {
        values.get(index).unwrap_or(&Self::None)
    }

    pub(crate) fn visit_payloads<'a>(&'a self, visit: &mut impl FnMut(&'a Payload)) {
        match self {
            Self::Payload(payload) => visit(payload),
            other => other.list().iter().for_each(|value| value.visit_payloads(visit)),
        }
    }
}
