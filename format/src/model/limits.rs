//! Limits on the sizes that a trace may declare. Each is far above real use, and bounds the time
//! and memory of a reader.

use super::error::Error;

/// How deep arguments nest.
pub const DEPTH: usize = 32;
/// The bytes of a segment of records, and so of one record.
pub const RECORDS: usize = 16 << 20;
/// The bytes of all threads' next calls together, which the reader holds in order to merge them.
pub const NEXT_CALLS: usize = 24 << 20;
/// How many functions a trace may name.
pub const FUNCTIONS: usize = 1 << 16;
/// Packed records may decompress to [`RECORDS`] bytes, plus this many times the file's size.
pub const EXPANSION: usize = 8192;
/// How many times calls may refer to a cell, on average.
pub const USES_OF_CELL: u64 = 64;

/// Fails unless `is_within`. `at` is an offset in the file, and `limit` describes the limit.
pub fn check(is_within: bool, at: usize, limit: &'static str) -> Result<(), Error> {
    is_within.then_some(()).ok_or(Error::PastLimit { at, limit })
}
