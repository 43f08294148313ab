//! What Linux can tell of the program's pages: which can be read, and which the CPU has written.
//!
//! Writes are found by asynchronous write-protection, which needs Linux 6.7. Linux resolves each
//! fault by itself, so there is no signal, and a system call can write to a protected page. A GPU's
//! writes do not show.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_ulong};
use std::ops::Range;

use super::memory::{self, PAGE};
use super::process::errno;

const UFFD_USER_MODE_ONLY: c_int = 1;
const UFFD_API: u64 = 0xAA;
const UFFD_FEATURES: u64 = 1 << 13 | 1 << 15; // unpopulated pages, and no handler
const UFFDIO_API: c_ulong = 0xC018_AA3F;
const UFFDIO_REGISTER: c_ulong = 0xC020_AA00;
const UFFDIO_UNREGISTER: c_ulong = 0x8010_AA01;
const REGISTER_WRITE_PROTECT: u64 = 2;
const PAGEMAP_SCAN: c_ulong = 0xC060_6610;
const SCAN_FLAGS: u64 = 3; // protect again, and fail on a range that is not registered
const PAGE_IS_WRITTEN: u64 = 2;

/// Reads part of one page, and returns false if the page is unmapped. Unlike `process_vm_readv`,
/// this works on a driver's mappings too.
pub fn read(address: u64, into: &mut [u8]) -> bool {
    // SAFETY: Linux only reads the signal set, and then refuses the first argument.
    unsafe { libc::syscall(libc::SYS_rt_sigprocmask, -1, address / PAGE * PAGE, 0, 8) };
    let readable = address >= PAGE && errno() != libc::EFAULT;
    assert!(address % PAGE + into.len() as u64 <= PAGE);
    if readable {
        // SAFETY: Linux has just read from this page.
        unsafe { memory::read(address, into) };
    }
    readable
}

/// Lists the pages that the CPU has written.
///
/// Its file descriptors are never closed: the program may have closed them already, and be using
/// their numbers for something else.
pub struct DirtyPages {
    faults: c_int,
    pagemap: c_int,
}

/// # Safety
/// `words` must be the struct that the request takes, with room behind any pointer in it.
unsafe fn control<const WORDS: usize>(
    file: c_int,
    request: c_ulong,
    words: &mut [u64; WORDS],
) -> Option<usize> {
    // SAFETY: the caller vouches for the struct, and no other kind of file knows these requests.
    unsafe { libc::ioctl(file, request, words.as_mut_ptr()) }.try_into().ok()
}

fn whole_pages(bytes: &Range<u64>) -> Range<u64> {
    bytes.start / PAGE * PAGE..bytes.end.next_multiple_of(PAGE)
}

impl DirtyPages {
    pub fn open() -> Option<Self> {
        // SAFETY: the request is a `uffdio_api`, the path is terminated, and no call keeps a
        // pointer.
        let (faults, pagemap) = unsafe {
            let faults = libc::syscall(libc::SYS_userfaultfd, libc::O_CLOEXEC | UFFD_USER_MODE_ONLY)
                as c_int;
            if control(faults, UFFDIO_API, &mut [UFFD_API, UFFD_FEATURES, 0]).is_none() {
                libc::close(faults);
                return None;
            }
            (faults, libc::open(c"/proc/self/pagemap".as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC))
        };
        Some(Self { faults, pagemap })
    }

    /// Starts tracking writes to these bytes. Returns false if this memory does not allow it. Every
    /// page counts as written until it is first scanned.
    pub fn track(&self, bytes: &Range<u64>) -> bool {
        let Range { start, end } = whole_pages(bytes);
        let mut request = [start, end - start, REGISTER_WRITE_PROTECT, 0];
        // SAFETY: this is a `uffdio_register`.
        unsafe { control(self.faults, UFFDIO_REGISTER, &mut request) }.is_some()
    }

    /// Stops tracking these bytes. A page that they only partly cover may hold other tracked bytes,
    /// so it stays tracked.
    pub fn release(&self, bytes: &Range<u64>) {
        let start = bytes.start.next_multiple_of(PAGE);
        let mut request = [start, (bytes.end / PAGE * PAGE).saturating_sub(start)];
        // SAFETY: this is a `uffdio_range`.
        unsafe { control(self.faults, UFFDIO_UNREGISTER, &mut request) };
    }

    /// Calls `written` with each page that the CPU wrote since the last scan. Returns false if
    /// tracking has been lost.
    pub fn scan(&self, bytes: &Range<u64>, mut written: impl FnMut(u64)) -> bool {
        let Range { mut start, end } = whole_pages(bytes);
        let mut found = [[0u64; 3]; 128];
        while start < end {
            let (into, room) = (found.as_mut_ptr() as u64, found.len() as u64);
            let mut request = [
                96,
                SCAN_FLAGS,
                start,
                end,
                0,
                into,
                room,
                0,
                0,
                PAGE_IS_WRITTEN,
                0,
                PAGE_IS_WRITTEN,
            ];
            // SAFETY: this is a `pm_scan_arg`, and `found` has the room that it claims.
            let Some(count) = (unsafe { control(self.pagemap, PAGEMAP_SCAN, &mut request) }) else {
                return false;
            };
            for [first, end, _] in &found[..count] {
                (*first..*end).step_by(PAGE as usize).for_each(&mut written);
            }
            start = request[4];
        }
        true
    }
}
