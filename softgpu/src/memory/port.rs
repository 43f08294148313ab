//! Checked loads, stores and atomics on device addresses.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use super::store_buffer::StoreBuffer;
use super::{LOCKED, pause, reachable_at};
use crate::base::devices::includes_current;
use crate::base::fault::Fault;
use crate::base::settings::CHECKS;

/// A cached translation of one region.
#[derive(Clone, Copy, Default)]
struct TlbEntry {
    start: u64,
    end: u64,
    /// What is added to a device address to find its bytes in this process.
    shift: u64,
    writable: bool,
}

/// One thread's checked access to device memory. Its TLB is never invalidated, so it must not
/// outlive the packet that it was made for.
#[derive(Default)]
pub struct MemoryPort {
    tlb: [TlbEntry; 8],
    /// The `bounds` check: an allocation ends at its requested size, and not with its last page.
    is_exact: bool,
    /// Present during speculation. Stores then go here instead of to memory.
    pub store_buffer: Option<StoreBuffer>,
    /// While present, gets the range of each [`Self::read`] and [`Self::write`], and whether it is a write.
    pub log: Option<Vec<(Range<u64>, bool)>>,
}

impl MemoryPort {
    pub fn for_kernel() -> Self {
        Self { is_exact: CHECKS.bounds, ..Self::default() }
    }

    /// Fails during speculation. An operation whose result depends on the order of groups calls
    /// this.
    pub fn require_in_order(&self) -> Result<(), Fault> {
        if self.store_buffer.is_some() { Err(Fault::SpeculationFailed) } else { Ok(()) }
    }

    #[inline(always)]
    fn lookup(&self, address: u64, end: u64, writes: bool) -> Option<TlbEntry> {
        pause::poll();
        let covers = |entry: &&TlbEntry| {
            address >= entry.start && end <= entry.end && (entry.writable || !writes)
        };
        self.tlb.iter().find(covers).copied()
    }

    #[inline(always)]
    fn translate(&mut self, address: u64, len: u64, writes: bool) -> Result<*mut u8, Fault> {
        let end = address.saturating_add(len);
        let shift = match self.lookup(address, end, writes) {
            Some(entry) => entry.shift,
            None if len == 0 => 0,
            None => self.refill(address, end, writes)?,
        };
        Ok(address.wrapping_add(shift) as *mut u8)
    }

    /// Handles a TLB miss, and returns the shift for the range.
    #[cold]
    fn refill(&mut self, address: u64, end: u64, writes: bool) -> Result<u64, Fault> {
        let is_exact = self.is_exact;
        let entry_at = |at| {
            let region = reachable_at(at).filter(|region| includes_current(region.readers));
            let entry = region.map(|region| TlbEntry {
                start: region.start,
                end: if is_exact { region.start + region.requested_len } else { region.end() },
                shift: region.device_view.wrapping_sub(region.start),
                writable: includes_current(region.writers),
            });
            entry
                .filter(|entry| at < entry.end && (entry.writable || !writes))
                .ok_or(Fault::Memory(at))
        };
        let first = entry_at(address)?;
        self.tlb.rotate_right(1);
        self.tlb[0] = first;
        // An access may run into the next region. Only the program's mappings are contiguous then,
        // and not the devices' second mappings, so such an access uses the program's.
        let mut reached = first.end;
        while reached < end {
            reached = entry_at(reached)?.end;
        }
        Ok(if end <= first.end { first.shift } else { (address & LOCKED).wrapping_neg() })
    }

    #[inline(always)]
    pub fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        let from = self.translate(address, into.len() as u64, false)?;
        if let Some(log) = &mut self.log {
            log.push((address..address + into.len() as u64, false));
        }
        if let Some(store_buffer) = &mut self.store_buffer {
            store_buffer.load(address..address + into.len() as u64)?;
        }
        // SAFETY: `translate` found the range in memory that was given to the device.
        unsafe { from.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    /// Lends the whole region around an address, and gives its start. The caller loads what it wants
    /// and then calls [`Self::note_loads`]. `None` if the address is bad.
    #[inline(always)]
    pub fn region(&mut self, address: u64) -> Option<(u64, &[u8])> {
        let TlbEntry { start, end, shift, .. } =
            match self.lookup(address, address.saturating_add(1), false) {
                Some(entry) => entry,
                None => self
                    .refill(address, address.saturating_add(1), false)
                    .ok()
                    .map(|_| self.tlb[0])?,
            };
        let from = start.wrapping_add(shift) as *const u8;
        // SAFETY: the region is memory that was given to the device. If the program races on it, the
        // kernel loads some mixture of old and new bytes, as it would on hardware.
        let bytes = unsafe { std::slice::from_raw_parts(from, (end - start) as usize) };
        Some((start, bytes))
    }

    /// Lends some bytes of one region, which does not count as a load.
    pub fn peek(&mut self, address: u64, len: usize) -> Option<&[u8]> {
        let (start, bytes) = self.region(address)?;
        bytes[(address - start) as usize..].get(..len)
    }

    /// Takes a range that covers what was loaded from a [`Self::region`].
    #[inline(always)]
    pub fn note_loads(&mut self, range: Range<u64>) -> Result<(), Fault> {
        match &mut self.store_buffer {
            Some(buffer) => buffer.load(range),
            None => Ok(()),
        }
    }

    #[inline(always)]
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        let to = self.translate(address, bytes.len() as u64, true)?;
        if let Some(log) = &mut self.log {
            log.push((address..address + bytes.len() as u64, true));
        }
        if let Some(store_buffer) = &mut self.store_buffer {
            return store_buffer.store(address, bytes);
        }
        // SAFETY: as in `read`.
        unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    pub fn fill(&mut self, address: u64, len: u64, byte: u8) -> Result<(), Fault> {
        let to = self.translate(address, len, true)?;
        // SAFETY: as in `read`.
        unsafe { to.write_bytes(byte, len as usize) };
        Ok(())
    }

    /// Atomically replaces a value of 4 or 8 bytes, and returns the old one.
    pub fn update(
        &mut self,
        address: u64,
        len: usize,
        change: impl Fn(u64) -> u64,
    ) -> Result<u64, Fault> {
        if !address.is_multiple_of(len as u64) {
            return Err(Fault::Misaligned(address));
        }
        self.require_in_order()?;
        let at = self.translate(address, len as u64, true)?;
        let (Ok(old) | Err(old)) = if len == 8 {
            // SAFETY: as in `read`, and the address is aligned.
            let cell = unsafe { AtomicU64::from_ptr(at.cast()) };
            cell.fetch_update(SeqCst, SeqCst, |old| Some(change(old)))
        } else {
            // SAFETY: as above.
            let cell = unsafe { AtomicU32::from_ptr(at.cast()) };
            let old = cell.fetch_update(SeqCst, SeqCst, |old| Some(change(old.into()) as u32));
            old.map(u64::from).map_err(u64::from)
        };
        Ok(old)
    }
}
