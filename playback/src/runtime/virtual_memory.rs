//! Replay's own use of the virtual memory calls: reserving addresses, and mapping memory there.
#![allow(unsafe_code)]

use std::ops::Range;

use hrr_api::OwnCall;

use super::Runtime;
use crate::sys::address_of;

/// The unit in which memory is mapped.
pub const GRANULE: u64 = 2 << 20;

/// A location is a type and an id. A device's id is its number.
const ON_DEVICE: i32 = 1;
const FIRST_HOST_NODE: [i32; 2] = [3, 0];

impl Runtime {
    /// Reserves addresses, and returns the first. The runtime may ignore `hint`.
    pub(crate) fn reserve(&self, hint: u64, len: u64) -> Option<u64> {
        Some(self.get(OwnCall::ReserveAddresses, [len, 0, hint, 0]).0).filter(|start| *start != 0)
    }

    /// Reserves exactly these addresses, or none.
    pub(crate) fn reserve_at(&self, start: u64, len: u64) -> bool {
        let got = self.reserve(start, len).unwrap_or(0);
        tracing::debug!("asked for {len:#x} bytes at {start:#x}, and got {got:#x}");
        if got != start && got != 0 {
            self.run(OwnCall::FreeAddresses, &[got, len]);
        }
        got == start
    }

    /// Maps new memory, of the current device or of the host, at reserved addresses. `for_peers` lets
    /// the other devices use it too. If that fails, no memory is taken.
    pub(crate) fn map(&self, span: Range<u64>, on_host: bool, for_peers: bool) -> bool {
        const PINNED: i32 = 1;
        let (start, len) = (span.start, span.end - span.start);
        let (device, mut backing) = (self.device(), 0u64);
        let [kind, id] = if on_host { FIRST_HOST_NODE } else { [ON_DEVICE, device] };
        let mut properties = [PINNED, 0, kind, id, 0, 0, 0, 0];
        let words = [address_of(&mut backing), len, address_of(&mut properties), 0];
        // SAFETY: the pointers lead to a handle and to a whole struct of allocation properties.
        if unsafe { self.own(OwnCall::CreateBacking, &words) } != 0 {
            return false;
        }
        let is_mapped = self.run(OwnCall::Map, &[start, len, 0, backing, 0]) == 0;
        let is_usable = is_mapped
            && self.permit_device(&span, device)
            && (!on_host || self.permit(&span, FIRST_HOST_NODE));
        if is_mapped && !is_usable {
            self.unmap(&span);
        }
        let devices = if is_usable && (for_peers || on_host) { self.device_count() } else { 0 };
        for peer in (0..devices).filter(|peer| *peer != device) {
            self.permit_device(&span, peer); // not every pair of devices can be peers
        }
        // The mapping keeps the memory alive.
        self.run(OwnCall::ReleaseBacking, &[backing]);
        is_usable
    }

    pub(crate) fn unmap(&self, span: &Range<u64>) {
        self.run(OwnCall::Unmap, &[span.start, span.end - span.start]);
    }

    /// Lets a device read and write mapped memory.
    pub(crate) fn permit_device(&self, span: &Range<u64>, device: i32) -> bool {
        self.permit(span, [ON_DEVICE, device])
    }

    fn permit(&self, span: &Range<u64>, [kind, id]: [i32; 2]) -> bool {
        const READ_WRITE: i32 = 3;
        let mut access = [kind, id, READ_WRITE];
        let words = [span.start, span.end - span.start, address_of(&mut access), 1];
        // SAFETY: the pointer leads to one access descriptor.
        unsafe { self.own(OwnCall::SetAccess, &words) == 0 }
    }
}
