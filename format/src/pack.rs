//! Compression.

/// `None` if it is damaged, or holds more than `most` bytes.
pub(crate) fn expand(frame: &[u8], most: usize) -> Option<Vec<u8>> {
    zstd::bulk::decompress(frame, most).ok()
}
