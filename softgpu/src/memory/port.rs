//! Checked loads, stores and atomics on device addresses.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use super::{LOCKED, region_at};
use crate::fault::Fault;

/// One thread's way into memory. It remembers the regions that it used last, so it must not
/// outlive the packet that it was made for.
#[derive(Default)]
pub struct Port {
    /// Start and end.
    recent: [(u64, u64); 4],
}

impl Port {
    #[inline]
    fn locate(&mut self, address: u64, len: u64) -> Result<*mut u8, Fault> {
        let holds =
            |(start, end): (u64, u64)| address >= start && address.saturating_add(len) <= end;
        if !self.recent.into_iter().any(holds) {
            self.look_up(address, len)?;
        }
        Ok((address & !LOCKED) as *mut u8)
    }

    #[cold]
    fn look_up(&mut self, address: u64, len: u64) -> Result<(), Fault> {
        let mut end = address;
        let mut start = address;
        // An access may run from one region into the next.
        while end < address.saturating_add(len) {
            let region = region_at(end).ok_or(Fault::Memory(end))?;
            (start, end) = (start.min(region.start), region.start + region.len);
        }
        self.recent.rotate_right(1);
        self.recent[0] = (start, end);
        Ok(())
    }

    #[inline]
    pub fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        let from = self.locate(address, into.len() as u64)?;
        // SAFETY: `locate` found the range in memory that was given to the device.
        unsafe { from.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    #[inline]
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        let to = self.locate(address, bytes.len() as u64)?;
        // SAFETY: as in `read`.
        unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    pub fn fill(&mut self, address: u64, len: u64, byte: u8) -> Result<(), Fault> {
        let to = self.locate(address, len)?;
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
        let at = self.locate(address, len as u64)?;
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
