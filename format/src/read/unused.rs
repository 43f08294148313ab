//! The bytes that no checksum or hash covers: the ends of segments, and what a process left behind.
//!
//! No reader needs them. But they are zeros, or else a sealed trace lists their checksums, so that
//! a change to any byte of the file shows.

use std::ops::Range;

use crate::wire::cell::{CHUNK_HEAD, Cell};
use crate::wire::segment::{CELLS, HEAD, PREAMBLE};
use crate::{CHUNK, Damage, Trace};

/// The start, the length and the CRC-32 of some bytes.
pub(crate) type Checksum = (usize, usize, u32);

impl Trace {
    /// The runs that lie outside all that is checked in other ways, and outside `listed`.
    fn unused(&self, listed: &[Checksum]) -> Vec<Range<usize>> {
        let mut places: Vec<_> =
            (self.all_cells().filter_map(|(.., word)| match Cell::parse(word)? {
                cell @ (Cell::Stored(at) | Cell::Packed(at) | Cell::Digest(at)) => {
                    Some((at, matches!(cell, Cell::Digest(_))))
                }
                _ => None,
            }))
            .collect();
        places.sort_unstable();
        places.dedup();
        let chunks = places.into_iter().filter_map(|(at, is_digest)| {
            let extent = if is_digest { 0 } else { self.head(at).ok()?.extent as usize };
            Some(at as usize..at as usize + CHUNK_HEAD + extent)
        });
        let segments = self.index.segments.iter().map(|(at, head)| {
            *at..at + HEAD + if head.kind == CELLS { head.capacity } else { head.len }
        });
        let listed = listed.iter().map(|(start, len, _)| *start..start + len);
        let mut used: Vec<_> = chunks.chain(segments).chain(listed).collect();
        used.push(self.map.len()..self.map.len());
        used.sort_unstable_by_key(|run| run.start);
        let mut end = PREAMBLE;
        let gaps = used.into_iter().map(|run| {
            let gap = end..run.start.min(self.map.len());
            end = end.max(run.end);
            gap
        });
        gaps.filter(|gap| !gap.is_empty()).collect()
    }

    fn pieces_of(&self, run: &Range<usize>) -> impl Iterator<Item = &[u8]> {
        self.map[run.clone()].chunks(CHUNK).inspect(|piece| self.count_read(piece.len()))
    }

    /// Where the first byte is that is not zero.
    fn first_mark(&self, run: &Range<usize>) -> Option<usize> {
        let is_marked = |piece: &[u8]| piece.iter().fold(0, |all, byte| all | byte) != 0;
        let start = run.start + self.pieces_of(run).position(is_marked)? * CHUNK;
        Some(start + self.map[start..].iter().position(|byte| *byte != 0)?)
    }

    fn checksum(&self, run: &Range<usize>) -> Checksum {
        let mut checksum = crc32fast::Hasher::new();
        self.pieces_of(run).for_each(|piece| checksum.update(piece));
        (run.start, run.len(), checksum.finalize())
    }

    /// What a seal lists.
    pub(crate) fn leftovers(&self) -> Vec<Checksum> {
        let marked = self.unused(&[]).into_iter().filter(|run| self.first_mark(run).is_some());
        marked.map(|run| self.checksum(&run)).collect()
    }

    /// The first damage in these bytes. It fails if the trace was never sealed, so that they cannot
    /// be checked. It is for a trace with no other damage, and no cut.
    pub fn check_unused(&self) -> Result<Option<Damage>, &'static str> {
        let listed = self
            .index
            .checksums
            .as_deref()
            .ok_or("hrr did not seal it, so some bytes have no checksum")?;
        let mut end = 0;
        for entry @ &(start, len, _) in listed {
            let run = start..start.saturating_add(len);
            if start < end || run.end > self.map.len() || self.checksum(&run) != *entry {
                return Ok(Some(Damage::new(start, format!("{len} bytes fail their checksum"))));
            }
            end = run.end;
        }
        let mark = self.unused(listed).iter().find_map(|run| self.first_mark(run));
        Ok(mark.map(|at| Damage::new(at, "an unused byte is not zero")))
    }
}
