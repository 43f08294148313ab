//! All tracked regions, indexed so that a call costs only as much as the regions that it concerns.

use std::collections::BTreeSet;

use hrr_api::Ranges;

use super::region::{Region, RegionKind};

/// Each set holds the starts of the regions that have one property.
#[derive(Default)]
pub struct Regions {
    all: Ranges<Region>,
    /// See [`Region::is_named`].
    named: BTreeSet<u64>,
    /// See [`Region::is_reached`].
    reached: BTreeSet<u64>,
    /// See [`Region::is_reached_by_any_launch`].
    open: BTreeSet<u64>,
    /// Those whose work has ended since the program last waited. It may not know that.
    unawaited: BTreeSet<u64>,
    /// Those that a node of some graph was given.
    in_graphs: BTreeSet<u64>,
}

impl Regions {
    /// The region that holds an address.
    pub fn at(&self, address: u64) -> Option<&Region> {
        self.all.at(address).map(|it| &it.value)
    }

    pub fn at_mut(&mut self, address: u64) -> Option<&mut Region> {
        self.all.at_mut(address).map(|it| &mut it.value)
    }

    /// The starts of the regions that overlap these addresses, lowest first.
    pub fn overlapping(&self, start: u64, end: u64) -> Vec<u64> {
        let mut starts: Vec<_> = self.all.overlapping(start, end).map(|it| it.start).collect();
        starts.reverse();
        starts
    }

    pub fn all(&self) -> Vec<u64> {
        self.all.iter().map(|it| it.start).collect()
    }

    pub fn reached(&self) -> Vec<u64> {
        self.reached.iter().copied().collect()
    }

    /// Before a wait: the regions in which a store of the host may have come too early. That is so
    /// even if the work happened to end first.
    pub fn take_unawaited(&mut self) -> BTreeSet<u64> {
        &std::mem::take(&mut self.unawaited) | &self.reached
    }

    pub fn is_any_reached(&self) -> bool {
        !self.reached.is_empty()
    }

    /// At least this many regions count as reached although new work would not reach them.
    pub fn left_behind(&self) -> usize {
        self.reached.len().saturating_sub(self.open.len())
    }

    pub fn is_any_reached_by_any_launch(&self) -> bool {
        !self.open.is_empty()
    }

    /// The regions that work may reach: that in flight, and that of the current call.
    pub fn reached_with_new_work(&self) -> BTreeSet<u64> {
        &(&self.reached | &self.open) | &self.named
    }

    /// The region must overlap no other.
    pub fn insert(&mut self, region: Region) {
        let (start, end) = (region.bytes.start, region.bytes.end);
        self.open.extend(region.is_reached_by_any_launch().then_some(start));
        self.all.insert(start, end - start, region);
    }

    /// Removes and returns the regions that overlap these addresses.
    pub fn remove_all(&mut self, start: u64, end: u64) -> Vec<Region> {
        let removed = self.all.remove_all(start, end);
        for set in [
            &mut self.named,
            &mut self.reached,
            &mut self.open,
            &mut self.unawaited,
            &mut self.in_graphs,
        ] {
            removed.iter().for_each(|region| _ = set.remove(&region.start));
        }
        removed.into_iter().map(|it| it.value).collect()
    }

    /// Begins a call, which so far names all regions or none.
    pub fn begin_call(&mut self, names_all: bool) {
        for start in std::mem::take(&mut self.named) {
            self.at_mut(start).into_iter().for_each(|region| region.is_named = false);
        }
        if names_all {
            self.all().into_iter().for_each(|start| self.name(start));
        }
    }

    /// Notes that the current call names the region at an address.
    pub fn name(&mut self, address: u64) {
        if let Some(region) = self.all.at_mut(address) {
            region.value.is_named = true;
            self.named.insert(region.start);
        }
    }

    /// Notes that the current call describes a node, so that any graph may reach what it names.
    pub fn give_to_graphs(&mut self) {
        self.in_graphs.extend(&self.named);
    }

    /// Notes that the current call launches a graph.
    pub fn name_those_in_graphs(&mut self) {
        self.in_graphs.clone().into_iter().for_each(|start| self.name(start));
    }

    /// Notes that any kernel can find the address of the region at an address.
    pub fn escape(&mut self, address: u64) {
        if let Some(region) = self.all.at_mut(address) {
            region.value.has_escaped = true;
            self.open.extend(region.value.is_reached_by_any_launch().then_some(region.start));
        }
    }

    /// Notes that work may have written to the region at an address.
    pub fn reach(&mut self, address: u64) {
        if let Some(region) = self.all.at_mut(address) {
            region.value.is_reached = true;
            self.reached.insert(region.start);
        }
    }

    /// Notes new work, and says whether it may reach any region.
    pub fn note_work(&mut self, reaches_all: bool) -> bool {
        let starts =
            if reaches_all { self.all() } else { Vec::from_iter(&self.open | &self.named) };
        for &start in &starts {
            self.reach(start);
            if self.at_mut(start).is_some_and(|region| !region.count_launch()) {
                self.open.remove(&start);
            }
        }
        !starts.is_empty()
    }

    /// Notes that no work is in flight any more. That ends the tracking of pageable memory.
    pub fn end_work(&mut self) {
        for start in std::mem::take(&mut self.reached) {
            match self.at_mut(start).filter(|region| region.kind == RegionKind::Allocation) {
                Some(region) => {
                    region.is_reached = false;
                    self.unawaited.insert(start);
                }
                None => _ = self.remove_all(start, start + 1),
            }
        }
    }
}
