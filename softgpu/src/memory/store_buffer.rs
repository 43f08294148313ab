//! Buffered stores, with which work-groups can run speculatively.

use std::ops::Range;

use crate::base::fault::Fault;

/// A conservative summary of accesses: a few ranges that cover all those added, and perhaps more.
#[derive(Clone, Default)]
pub struct Footprint(Vec<Range<u64>>);

impl Footprint {
    const MAX_RANGES: usize = 16;
    const MERGE_DISTANCE: u64 = 2048;

    #[inline(always)]
    fn add(&mut self, new: Range<u64>) {
        let is_near = |old: &&mut Range<u64>| {
            old.start <= new.end + Self::MERGE_DISTANCE
                && new.start <= old.end + Self::MERGE_DISTANCE
        };
        match self.0.iter_mut().find(is_near) {
            Some(old) => *old = old.start.min(new.start)..old.end.max(new.end),
            None => self.add_distant(new),
        }
    }

    #[inline(never)]
    fn add_distant(&mut self, new: Range<u64>) {
        let gap = |old: &Range<u64>| {
            old.start.saturating_sub(new.end).max(new.start.saturating_sub(old.end))
        };
        let is_full = self.0.len() == Self::MAX_RANGES;
        match (0..self.0.len()).filter(|_| is_full).min_by_key(|at| gap(&self.0[*at])) {
            Some(at) => self.0[at] = self.0[at].start.min(new.start)..self.0[at].end.max(new.end),
            None => self.0.push(new),
        }
    }

    #[inline]
    fn overlaps_range(&self, other: &Range<u64>) -> bool {
        self.0.iter().any(|own| own.start < other.end && other.start < own.end)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        other.0.iter().any(|range| self.overlaps_range(range))
    }
}

#[derive(Default)]
pub struct StoreBuffer {
    pub read: Footprint,
    pub written: Footprint,
    /// The stores, in order. Their data follow each other in `bytes`.
    stores: Vec<Range<u64>>,
    bytes: Vec<u8>,
}

impl StoreBuffer {
    const MAX_BYTES: usize = 16 << 20;

    pub fn clear(&mut self) {
        self.read.0.clear();
        self.written.0.clear();
        self.stores.clear();
        self.bytes.clear();
    }

    /// Records a load. Loads are not served from the buffer, so one that may overlap a buffered
    /// store ends the speculation.
    #[inline(always)]
    pub fn load(&mut self, range: Range<u64>) -> Result<(), Fault> {
        if self.written.overlaps_range(&range) {
            return Err(Fault::SpeculationFailed);
        }
        self.read.add(range);
        Ok(())
    }

    #[inline(always)]
    pub fn store(&mut self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        let range = address..address + bytes.len() as u64;
        self.written.add(range.clone());
        self.bytes.extend_from_slice(bytes);
        match self.stores.last_mut().filter(|last| last.end == address) {
            Some(last) => last.end = range.end,
            None => self.stores.push(range),
        }
        if self.bytes.len() + self.stores.len() * 16 > Self::MAX_BYTES {
            Err(Fault::SpeculationFailed)
        } else {
            Ok(())
        }
    }

    pub fn stores(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.stores.iter().scan(&self.bytes[..], |rest, range| {
            Some((range.start, rest.split_off(..(range.end - range.start) as usize)?))
        })
    }
}
