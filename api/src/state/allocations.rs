//! The allocations that are live at some point of a run.

use crate::call::{Allocation, Invocation};
use crate::ranges::{Range, Ranges};
use crate::spec::Memory;

/// A live allocation, with what the tracker's user keeps about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Live<T> {
    pub start: u64,
    pub end: u64,
    pub memory: Memory,
    pub value: T,
}

/// Live allocations by address. A new allocation ends all that it overlaps, since the runtime can
/// only have handed those bytes out again if they were freed.
///
/// A trace does not always say which context owned an allocation. So what a reset or the end of a
/// context takes with it is left to the user, who has [`Self::clear`] and [`Self::retain`].
#[derive(Clone, Debug)]
pub struct Allocations<T = ()>(Ranges<(Memory, T)>);

impl<T> Default for Allocations<T> {
    fn default() -> Self {
        Self::new()
    }
}

fn owned<T>(Range { start, end, value: (memory, value) }: Range<(Memory, T)>) -> Live<T> {
    Live { start, end, memory, value }
}

fn borrowed<T>(Range { start, end, value: (memory, value) }: &Range<(Memory, T)>) -> Live<&T> {
    Live { start: *start, end: *end, memory: *memory, value }
}

impl<T> Allocations<T> {
    pub const fn new() -> Self {
        Self(Ranges::new())
    }

    /// Takes in a successful call. Returns the allocation that it freed, if any.
    pub fn follow(&mut self, call: Invocation, value: impl FnOnce() -> T) -> Option<Live<T>> {
        if let Some(new) = call.allocation() {
            self.insert(new, value());
        }
        self.free(call.freed()?)
    }

    /// Returns the allocations that the new one overlaps, and so ends.
    pub fn insert(&mut self, new: Allocation, value: T) -> Vec<Live<T>> {
        self.0.insert(new.address, new.len, (new.memory, value)).into_iter().map(owned).collect()
    }

    /// Ends the allocation that starts exactly at `address`.
    pub fn free(&mut self, address: u64) -> Option<Live<T>> {
        self.0.remove(address).map(owned)
    }

    pub fn clear(&mut self) {
        *self = Self::new();
    }

    pub fn retain(&mut self, mut keep: impl FnMut(Live<&T>) -> bool) {
        self.0.retain(|range| keep(borrowed(range)));
    }

    /// The allocation that holds this byte.
    pub fn at(&self, address: u64) -> Option<Live<&T>> {
        self.0.at(address).map(borrowed)
    }

    /// The allocation that a pointer belongs to. A pointer may stand just past the last byte.
    pub fn at_or_ending_at(&self, address: u64) -> Option<Live<&T>> {
        self.0.at_or_ending_at(address).map(borrowed)
    }

    pub fn value_mut(&mut self, address: u64) -> Option<&mut T> {
        self.0.at_mut(address).map(|range| &mut range.value.1)
    }

    pub fn memory_at(&self, address: u64) -> Option<Memory> {
        self.at(address).map(|it| it.memory)
    }

    /// The allocations that overlap `start..end`, highest first.
    pub fn overlapping(&self, start: u64, end: u64) -> impl Iterator<Item = Live<&T>> {
        self.0.overlapping(start, end).map(borrowed)
    }

    /// All live allocations, lowest first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Live<&T>> {
        self.0.iter().map(borrowed)
    }
}
