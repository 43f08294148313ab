//! The program's live allocations.
#![allow(unsafe_code)]

use hrr_api::{Allocation, Allocations, Live, Location, Memory, Ranges, Side};
use parking_lot::{RwLock, RwLockReadGuard};

use crate::sys::memory::{self, PAGE};

/// A kernel that counts from 1 is given a pointer one element, or one row, before its array. This
/// is how far before an allocation such a pointer is recognised.
pub const FARTHEST_BEFORE: u64 = PAGE;
/// The same for a pointer that belongs to another allocation, which it most likely stands for.
const FARTHEST_BEFORE_IN_OTHER: u64 = 64;

/// Memory that both the host and the device can use with no call, with the kind of its allocation.
pub type Reachable = hrr_api::Range<Memory>;

/// Holds only memory that is still mapped: the recorder removes an allocation before it passes on
/// the call that frees it.
#[derive(Default)]
pub struct LiveMemory {
    all: RwLock<Allocations>,
    /// The host-visible allocations, and the device memory that the host can reach.
    reachable: RwLock<Ranges<Memory>>,
}

impl LiveMemory {
    /// All allocations. The program cannot free any until the guard is dropped.
    pub fn lock(&self) -> RwLockReadGuard<'_, Allocations> {
        self.all.read()
    }

    pub fn kind_at(&self, address: u64) -> Option<Memory> {
        self.lock().memory_at(address)
    }

    /// Where one side of a copy lies.
    pub fn locate(&self, side: Side) -> Location {
        side.locate(self.kind_at(side.base))
    }

    /// All memory that both sides can reach, lowest first.
    pub fn reachable(&self) -> Vec<Reachable> {
        self.reachable.read().iter().cloned().collect()
    }

    pub fn reachable_at(&self, address: u64) -> Option<Reachable> {
        self.reachable.read().at(address).cloned()
    }

    /// The starts of the reachable memory that a kernel may use through these pointers. A pointer
    /// may stand just past the end of its array, or a little before the start. So where allocations
    /// lie side by side, it counts for both.
    pub fn reachable_through(&self, pointers: impl Iterator<Item = u64>, starts: &mut Vec<u64>) {
        let all = self.lock();
        let reachable = self.reachable.read();
        for pointer in pointers {
            let around = all.at_or_ending_at(pointer);
            let before = around.map_or(FARTHEST_BEFORE, |_| FARTHEST_BEFORE_IN_OTHER);
            // The start of device memory is far too common to count as the end of something else.
            let is_on_device = all.at(pointer).is_some() && reachable.at(pointer).is_none();
            let lowest = pointer.saturating_sub((!is_on_device).into());
            let near = reachable.overlapping(lowest, pointer.saturating_add(before + 1));
            starts.extend(near.map(|it| it.start));
        }
    }

    pub(super) fn make_reachable(&self, part: Allocation) {
        self.reachable.write().insert(part.address, part.len, part.memory);
    }

    /// Makes capture treat memory as the device's alone.
    pub fn make_unreachable(&self, start: u64, end: u64) {
        self.reachable.write().remove_all(start, end);
    }

    /// Reads bytes that lie in one host-visible allocation directly, since Linux will not read a
    /// driver's mappings for capture. Any other bytes are left to `otherwise`.
    pub fn read_host(
        &self,
        address: u64,
        into: &mut [u8],
        otherwise: impl FnOnce(&mut [u8]) -> bool,
    ) -> bool {
        let all = self.lock();
        match all.at(address).filter(|range| range.memory.is_host_visible()) {
            Some(range) if into.len() as u64 <= range.end - address => {
                // SAFETY: the bytes lie in a live allocation, which the lock keeps from being
                // freed.
                unsafe { memory::read(address, into) };
                true
            }
            _ => otherwise(into),
        }
    }

    pub(super) fn insert(&self, new: Allocation, is_reachable: bool) {
        self.all.write().insert(new, ());
        match is_reachable {
            true => self.make_reachable(new),
            false => self.make_unreachable(new.address, new.address.saturating_add(new.len)),
        }
    }

    /// Returns the allocation, and whether the host could reach it.
    pub(super) fn remove(&self, address: u64) -> Option<(Live<()>, bool)> {
        let freed = self.all.write().free(address)?;
        Some((freed, !self.reachable.write().remove_all(freed.start, freed.end).is_empty()))
    }
}
