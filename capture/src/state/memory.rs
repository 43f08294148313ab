//! The program's live allocations.
#![allow(unsafe_code)]

use hrr_api::{Allocation, Allocations, Live, Location, Memory, Side};
use parking_lot::{RwLock, RwLockReadGuard};

use crate::sys::memory;

/// Holds only memory that is still mapped: the recorder removes an allocation before it passes on
/// the call that frees it.
#[derive(Default)]
pub struct LiveMemory(RwLock<Allocations>);

impl LiveMemory {
    /// All allocations. The program cannot free any until the guard is dropped.
    pub fn lock(&self) -> RwLockReadGuard<'_, Allocations> {
        self.0.read()
    }

    pub fn kind_at(&self, address: u64) -> Option<Memory> {
        self.lock().memory_at(address)
    }

    /// Where one side of a copy lies.
    pub fn locate(&self, side: Side) -> Location {
        side.locate(self.kind_at(side.base))
    }

    /// The start and end of each host-visible allocation, lowest first.
    pub fn host_visible(&self) -> Vec<(u64, u64)> {
        let all = self.lock();
        let visible = all.iter().filter(|range| range.memory.is_host_visible());
        visible.map(|range| (range.start, range.end)).collect()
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

    pub(super) fn insert(&self, new: Allocation) {
        self.0.write().insert(new, ());
    }

    pub(super) fn remove(&self, address: u64) -> Option<Live<()>> {
        self.0.write().free(address)
    }

    pub(super) fn clear(&self) {
        self.0.write().clear();
    }
}
