//! Checked loads, stores and atomics on device addresses.
#![allow(unsafe_code)]

use super::store_buffer::Draft;
use crate::base::observer::{Touch, note};
use crate::base::settings::CHECKS;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use super::{LOCKED, pause, reachable_at};
use crate::base::devices::include_this_thread;
use crate::base::fault::Fault;

#[derive(Clone, Copy, Default)]
struct Window {
    start: u64,
    end: u64,
    /// From an address to its bytes.
    shift: u64,
    writable: bool,
}

/// One thread's way into memory. It remembers the regions that it used last, so it must not
/// outlive the packet that it was made for.
#[derive(Default)]
pub struct Port {
    recent: [Window; 4],
    /// An allocation ends where the program asked, and not with its last page.
    is_exact: bool,
    pub draft: Option<Draft>,
}

impl Port {
    pub fn for_kernel() -> Self {
        Self { is_exact: CHECKS.bounds, ..Self::default() }
    }

    /// For what cannot be done ahead of its turn.
    pub fn require_present(&self) -> Result<(), Fault> {
        if self.draft.is_some() { Err(Fault::OutOfTurn) } else { Ok(()) }
    }

    #[inline]
    fn locate(&mut self, address: u64, len: u64, writes: bool) -> Result<*mut u8, Fault> {
        pause::give_way();
        let end = address.saturating_add(len);
        let serves = |w: &&Window| address >= w.start && end <= w.end && (w.writable || !writes);
        let shift = match self.recent.iter().find(serves) {
            Some(window) => window.shift,
            None if len == 0 => 0,
            None => self.look_up(address, end, writes)?,
        };
        Ok(address.wrapping_add(shift) as *mut u8)
    }

    /// Returns the shift.
    #[cold]
    fn look_up(&mut self, address: u64, end: u64, writes: bool) -> Result<u64, Fault> {
        let is_exact = self.is_exact;
        let window_at = |at| {
            let region = reachable_at(at).filter(|region| include_this_thread(region.readers));
            let window = region.map(|region| Window {
                start: region.start,
                end: if is_exact { region.start + region.asked } else { region.end() },
                shift: region.view.wrapping_sub(region.start),
                writable: include_this_thread(region.writers),
            });
            window
                .filter(|window| at < window.end && (window.writable || !writes))
                .ok_or(Fault::Memory(at))
        };
        let first = window_at(address)?;
        self.recent.rotate_right(1);
        self.recent[0] = first;
        // An access may run into the next region, which only the first mappings have in a row.
        let mut reached = first.end;
        while reached < end {
            reached = window_at(reached)?.end;
        }
        Ok(if end <= first.end { first.shift } else { (address & LOCKED).wrapping_neg() })
    }

    #[inline]
    pub fn read(&mut self, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        let from = self.locate(address, into.len() as u64, false)?;
        note(Touch::Read, address, into.len() as u64);
        if let Some(draft) = &mut self.draft {
            draft.load(address..address + into.len() as u64)?;
        }
        // SAFETY: `locate` found the range in memory that was given to the device.
        unsafe { from.copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) };
        Ok(())
    }

    #[inline]
    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        let to = self.locate(address, bytes.len() as u64, true)?;
        note(Touch::Write, address, bytes.len() as u64);
        if let Some(draft) = &mut self.draft {
            return draft.store(address, bytes);
        }
        // SAFETY: as in `read`.
        unsafe { to.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }

    pub fn fill(&mut self, address: u64, len: u64, byte: u8) -> Result<(), Fault> {
        let to = self.locate(address, len, true)?;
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
        self.require_present()?;
        let at = self.locate(address, len as u64, true)?;
        note(Touch::Atomic, address, len as u64);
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
