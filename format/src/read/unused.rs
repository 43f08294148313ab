//! The unused bytes of a trace, which no checksum or hash covers: the ends of segments, and stale
//! data such as the last contents of the staging slots.
//!
//! No reader needs these bytes. But they are either zeros or listed with a checksum when the trace
//! is sealed, so that a change to any byte of the file can be detected.

use std::ops::Range;

use super::trace::Trace;
use crate::model::{CHUNK, Checksum, Damage};
use crate::wire::cell::{CHUNK_HEADER, Cell};
use crate::wire::segment::{CELLS, HEADER, PREAMBLE};

impl Trace {
    /// The ranges of the file that no header, record, cell or chunk covers, nor any of `listed`.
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
            let extent = if is_digest { 0 } else { self.chunk_header(at).ok()?.extent as usize };
            Some(at as usize..at as usize + CHUNK_HEADER + extent)
        });
        let segments = self.index.segments.iter().map(|(at, header)| {
            *at..at + HEADER + if header.kind == CELLS { header.capacity } else { header.len }
        });
        let listed = listed.iter().map(|(start, len, _)| *start..start + len);
        let mut used: Vec<_> = chunks.chain(segments).chain(listed).collect();
        used.push(self.map.len()..self.map.len());
        used.sort_unstable_by_key(|range| range.start);
        let mut end = PREAMBLE;
        let gaps = used.into_iter().map(|range| {
            let gap = end..range.start.min(self.map.len());
            end = end.max(range.end);
            gap
        });
        gaps.filter(|gap| !gap.is_empty()).collect()
    }

    fn pieces_of(&self, range: &Range<usize>) -> impl Iterator<Item = &[u8]> {
        self.map[range.clone()].chunks(CHUNK).inspect(|piece| self.count_read(piece.len()))
    }

    /// The file offset of the first byte in a range that is not zero.
    fn first_nonzero(&self, range: &Range<usize>) -> Option<usize> {
        let has_nonzero = |piece: &[u8]| piece.iter().fold(0, |all, byte| all | byte) != 0;
        let start = range.start + self.pieces_of(range).position(has_nonzero)? * CHUNK;
        Some(start + self.map[start..].iter().position(|byte| *byte != 0)?)
    }

    fn checksum(&self, range: &Range<usize>) -> Checksum {
        let mut checksum = crc32fast::Hasher::new();
        self.pieces_of(range).for_each(|piece| checksum.update(piece));
        (range.start, range.len(), checksum.finalize())
    }

    /// The checksums of the unused ranges that are not all zeros, which sealing stores.
    pub(crate) fn unused_checksums(&self) -> Vec<Checksum> {
        // A process that died while adding a segment left zeros after the last, which sealing replaces.
        let kept = self.unused(&[]).into_iter().map(|it| it.start..it.end.min(self.index.end()));
        let nonzero = kept.filter(|range| !range.is_empty() && self.first_nonzero(range).is_some());
        nonzero.map(|range| self.checksum(&range)).collect()
    }

    /// Returns the first damage in the unused bytes. Fails if the trace was never sealed, since
    /// they cannot be checked then. The trace must be complete, and have no other damage.
    pub fn check_unused(&self) -> Result<Option<Damage>, &'static str> {
        let listed = self
            .index
            .checksums
            .as_deref()
            .ok_or("hrr did not finalize the trace, so some bytes have no checksum")?;
        let mut end = 0;
        for entry @ &(start, len, _) in listed {
            let range = start..start.saturating_add(len);
            if start < end || range.end > self.map.len() || self.checksum(&range) != *entry {
                return Ok(Some(Damage::new(start, format!("{len} bytes fail their checksum"))));
            }
            end = range.end;
        }
        let nonzero = self.unused(listed).iter().find_map(|range| self.first_nonzero(range));
        Ok(nonzero.map(|at| Damage::new(at, "an unused byte is not zero")))
    }
}
