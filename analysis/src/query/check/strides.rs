//! Traces a strided access back to the buffer that it started in.
//!
//! A kernel with too large a stride steps out of its buffer and over others. The buffer nearest to
//! the bad address is then a bystander.

use std::ops::Range;

use crate::model::{Access, AccessKind};

/// Fewer rows than this at equal distances may be chance.
const MIN_ROWS: usize = 3;

/// If `address` is in or next after a series of rows at equal distances, an address in the first.
/// The accesses of each kind must be sorted.
pub fn first_row(accesses: &[Access], address: u64) -> Option<u64> {
    [AccessKind::Read, AccessKind::Write, AccessKind::Atomic].into_iter().find_map(|kind| {
        let below = accesses.iter().filter(|it| it.kind == kind && it.range.start <= address);
        first_of(&below.map(|it| &it.range).collect::<Vec<_>>(), address)
    })
}

fn first_of(rows: &[&Range<u64>], address: u64) -> Option<u64> {
    let [.., before, last] = rows else { return None };
    let stride = last.start.checked_sub(before.start).filter(|it| *it > 0)?;
    let (mut first, mut count) = (last.start, 1);
    // The first rows may lie within a longer range, if the kernel also reads the buffer as a whole.
    for row in rows.iter().rev().skip(1) {
        let Some(expected) = first.checked_sub(stride).filter(|it| row.contains(it)) else { break };
        (first, count) = (expected, count + 1);
        if row.start != expected {
            break;
        }
    }
    (count >= MIN_ROWS && (address - last.start) / stride <= 1).then_some(first)
}
