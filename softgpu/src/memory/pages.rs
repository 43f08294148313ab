//! The host's pages behind device memory.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};

use super::PAGE;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const LAZY: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);

/// Maps zero pages at exactly `start`, unless the process has something there.
pub fn claim(start: u64, len: u64) -> bool {
    let flags = LAZY | MapFlags::FIXED_NOREPLACE;
    // SAFETY: the mapping replaces nothing.
    unsafe { mm::mmap_anonymous(start as *mut c_void, len as usize, READ_WRITE, flags) }
        .is_ok_and(|got| got as u64 == start)
}

/// Puts private zero pages into a claimed range, and gives back the memory that was there.
///
/// # Safety
/// The range must be claimed or reserved for device memory, with no Rust reference into it.
pub unsafe fn reset(start: u64, len: u64) {
    let flags = LAZY | MapFlags::FIXED;
    // SAFETY: the caller vouches that the range may be replaced.
    let _ = unsafe { mm::mmap_anonymous(start as *mut c_void, len as usize, READ_WRITE, flags) };
}

/// Puts the same zero pages into two claimed ranges.
///
/// # Safety
/// Both ranges must be claimed for device memory, with no Rust reference into them.
pub unsafe fn map_twice(first: u64, second: u64, len: u64) -> bool {
    let (first, second, len) = (first as *mut c_void, second as *mut c_void, len as usize);
    let flags = MapFlags::SHARED | MapFlags::NORESERVE | MapFlags::FIXED;
    // SAFETY: the caller vouches that both ranges may be replaced.
    // With an old size of 0, `mremap` leaves the old mapping.
    unsafe {
        mm::mmap_anonymous(first, len, READ_WRITE, flags)
            .and_then(|_| mm::mremap_fixed(first, 0, len, MremapFlags::MAYMOVE, second))
    }
    .is_ok()
}

/// Whether the process has memory that it may write at this page.
pub fn is_writable(page: u64) -> bool {
    // SAFETY: this only makes the page present, and changes none of its bytes.
    unsafe { mm::madvise(page as *mut c_void, PAGE as usize, Advice::LinuxPopulateWrite) }.is_ok()
}

/// A file of zeros, in memory.
pub fn file(name: &str, len: u64) -> Option<File> {
    let file = File::from(memfd_create(name, MemfdFlags::CLOEXEC).ok()?);
    file.set_len(len).ok().map(|()| file)
}

/// Puts the start of a file into a claimed or reserved range.
///
/// # Safety
/// The range must be claimed or reserved for device memory, with no Rust reference into it.
pub unsafe fn map_file(file: BorrowedFd, start: u64, len: u64) -> bool {
    let flags = MapFlags::SHARED | MapFlags::FIXED;
    // SAFETY: the caller vouches that the range may be replaced.
    unsafe { mm::mmap(start as *mut c_void, len as usize, READ_WRITE, flags, file, 0) }.is_ok()
}

/// Backs a claimed range with a new file, and keeps its bytes.
///
/// # Safety
/// The range must be device memory with no Rust reference into it, and every device must be paused.
pub unsafe fn move_into(file: &File, start: u64, len: u64) -> bool {
    const ZERO: [u8; PAGE as usize] = [0; _];
    // SAFETY: the range is mapped, and no device runs. The slice ends before the range is replaced.
    let bytes = unsafe { std::slice::from_raw_parts(start as *const u8, len as usize) };
    let mut pages = bytes.chunks(ZERO.len()).zip((0..).step_by(ZERO.len()));
    pages.all(|(page, at)| page == ZERO || file.write_all_at(page, at).is_ok())
        // SAFETY: the caller vouches that the range may be replaced.
        && unsafe { map_file(file.as_fd(), start, len) }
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

    pub fn end(&self) -> u64 {
        self.start + self.len
    }

    /// Backs a part with the start of a file, or with nothing. False if it is not a part.
    pub fn back(&self, start: u64, len: u64, file: Option<BorrowedFd>) -> bool {
        if start < self.start || start.saturating_add(len) > self.end() {
            return false;
        }
        if let Some(file) = file {
            // SAFETY: the range lies inside this reservation, which no Rust reference points into.
            return unsafe { map_file(file, start, len) };
        }
        let (at, len) = (start as *mut c_void, len as usize);
        // SAFETY: the range lies inside this reservation, which no Rust reference points into.
        unsafe { mm::mmap_anonymous(at, len, ProtFlags::empty(), LAZY | MapFlags::FIXED) }.is_ok()
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // SAFETY: the range is this reservation's own.
        let _ = unsafe { mm::munmap(self.start as *mut c_void, self.len as usize) };
    }
}

/// Whether the process has mapped the library with this soname.
pub fn is_loaded(soname: &std::ffi::CStr) -> bool {
    // SAFETY: the name ends in a zero, and with this flag no code is loaded or run.
    !unsafe { libc::dlopen(soname.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }.is_null()
}
