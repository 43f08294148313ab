//! The host's pages behind device memory.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::os::fd::BorrowedFd;

use rustix::mm::{self, Advice, MapFlags, ProtFlags};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const LAZY: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

/// Maps zero pages at exactly `start`, unless the process has something there.
pub fn claim(start: u64, len: u64) -> bool {
    let flags = LAZY | MapFlags::FIXED_NOREPLACE;
    // SAFETY: the mapping replaces nothing.
    unsafe { mm::mmap_anonymous(start as *mut c_void, len as usize, READ_WRITE, flags) }
        .is_ok_and(|got| got as u64 == start)
}

/// Zeroes claimed pages and gives their memory back.
pub fn discard(start: u64, len: u64) {
    // SAFETY: the range is claimed device memory, which no Rust reference points into.
    let _ = unsafe { mm::madvise(start as *mut c_void, len as usize, Advice::LinuxDontNeed) };
}

/// A range of addresses that nothing else in the process will be given.
pub struct Reservation {
    start: u64,
    len: u64,
}

impl Reservation {
    /// `hint` is granted if it is vacant.
    pub fn new(hint: u64, len: u64) -> Option<Self> {
        // SAFETY: without MAP_FIXED the mapping replaces nothing.
        let start = unsafe {
            mm::mmap_anonymous(hint as *mut c_void, len as usize, ProtFlags::empty(), LAZY)
        };
        Some(Self { start: start.ok()? as u64, len })
    }

    pub fn start(&self) -> u64 {
        self.start
    }

    /// Backs a part with the start of a file, or with nothing. False if it is not a part.
    pub fn back(&self, start: u64, len: u64, file: Option<BorrowedFd>) -> bool {
        if start < self.start || start.saturating_add(len) > self.start + self.len {
            return false;
        }
        let (at, len) = (start as *mut c_void, len as usize);
        // SAFETY: the range lies inside this reservation, which no Rust reference points into.
        unsafe {
            match file {
                Some(file) => {
                    mm::mmap(at, len, READ_WRITE, MapFlags::SHARED | MapFlags::FIXED, file, 0)
                }
                None => mm::mmap_anonymous(at, len, ProtFlags::empty(), LAZY | MapFlags::FIXED),
            }
        }
        .is_ok()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: the range is this reservation's own.
        let _ = unsafe { mm::munmap(self.start as *mut c_void, self.len as usize) };
    }
}
