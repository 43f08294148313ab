//! What a trace may claim. Each is far above real use, and bounds the time and memory of a reader.

use crate::Error;

/// How deep arguments nest.
pub const DEPTH: usize = 32;
/// The bytes of a segment of records, and so of one record.
pub const RECORDS: usize = 16 << 20;
/// The bytes of all threads' next calls together.
pub const WAITING: usize = 24 << 20;
pub const FUNCTIONS: usize = 1 << 16;
/// Packed records expand to one segment's worth, and this many times the file.
pub const EXPANSION: usize = 8192;
/// How often calls name a cell, on average.
pub const USES_OF_CELL: u64 = 64;

pub fn check(is_within: bool, at: usize, limit: &'static str) -> Result<(), Error> {
    is_within.then_some(()).ok_or(Error::PastLimit { at, limit })
}
