//! The process and its raw memory: host bytes that the runtime and the GPU also touch, shared
//! counters, waiting and exiting.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use memmap2::{Mmap, MmapOptions, MmapRaw};
use rustix::mm::{self, MapFlags, ProtFlags};

pub const PAGE: u64 = 4096;

/// The address of something that the runtime is to read or write during one call.
pub fn address_of<T>(value: &mut T) -> u64 {
    std::ptr::from_mut(value) as u64
}

/// Whether this process has anything at a page's address. GPU drivers reserve their addresses too.
pub fn is_mapped(page: u64) -> bool {
    // SAFETY: an asynchronous `msync` touches no memory. It fails only where nothing is mapped.
    unsafe { mm::msync(page as *mut c_void, PAGE as usize, mm::MsyncFlags::ASYNC) }.is_ok()
}

/// Host bytes that belong to this replay. Every access is checked against their end, so that no
/// address or length from a trace can reach anything else.
#[derive(Clone, Copy)]
pub struct HostSlice {
    start: u64,
    len: u64,
}

impl HostSlice {
    /// # Safety
    /// The bytes must be readable and writable whenever this slice, or a part of it, is accessed.
    /// No Rust reference may point into them at those times.
    pub unsafe fn from_raw(start: u64, len: u64) -> Self {
        Self { start, len }
    }

    pub fn start(self) -> u64 {
        self.start
    }

    pub fn size(self) -> u64 {
        self.len
    }

    /// The bytes from `offset` on. It is empty if `offset` is past the end.
    pub fn skip(self, offset: u64) -> Self {
        let offset = offset.min(self.len);
        Self { start: self.start + offset, len: self.len - offset }
    }

    /// The first `len` bytes, if there are that many.
    pub fn first(self, len: u64) -> Option<Self> {
        (len <= self.len).then_some(Self { len, ..self })
    }

    fn at(self, offset: u64, len: usize) -> *mut u8 {
        assert!(offset <= self.len && len as u64 <= self.len - offset, "outside the host slice");
        (self.start + offset) as *mut u8
    }

    pub fn read(self, offset: u64, into: &mut [u8]) {
        // SAFETY: `at` checked the range, and no Rust reference points into a host slice.
        unsafe { self.at(offset, into.len()).copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) }
    }

    pub fn write(self, offset: u64, bytes: &[u8]) {
        // SAFETY: `at` checked the range, and no Rust reference points into a host slice.
        unsafe {
            self.at(offset, bytes.len()).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        }
    }

    pub fn fill(self, byte: u8) {
        // SAFETY: the range is the slice's own, and no Rust reference points into it.
        unsafe { self.at(0, 0).write_bytes(byte, self.len as usize) }
    }

    pub fn to_text(self) -> String {
        String::from_utf8_lossy(&self.to_vec()).into()
    }

    pub fn to_vec(self) -> Vec<u8> {
        let mut bytes = vec![0; self.len as usize];
        self.read(0, &mut bytes);
        bytes
    }
}

/// Zeroed pages that cost nothing until they are touched.
pub struct Pages(HostSlice);

impl Pages {
    /// The pages start at `hint` if nothing is there. They never replace another mapping.
    pub fn new(hint: u64, len: u64) -> Option<Self> {
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: without MAP_FIXED the kernel picks a vacant range.
        let start = unsafe { mm::mmap_anonymous(hint as *mut c_void, len as usize, access, flags) };
        Some(Self(HostSlice { start: start.ok()? as u64, len }))
    }

    /// The slice must not be accessed after the pages are dropped.
    pub fn slice(&self) -> HostSlice {
        self.0
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the range is the one that `new` mapped.
        let _ = unsafe { mm::munmap(self.0.start as *mut c_void, self.0.len as usize) };
    }
}

/// `N` counters at the start of a file. Each costs one store to update, and other processes see it.
pub struct SharedCounters<const N: usize>(MmapRaw);

impl<const N: usize> SharedCounters<N> {
    /// The file must be long enough to hold the counters.
    pub fn map(file: &File) -> io::Result<Self> {
        MmapOptions::new().len(size_of::<[AtomicU64; N]>()).map_raw(file).map(Self)
    }

    pub fn all(&self) -> &[AtomicU64; N] {
        // SAFETY: the mapping is aligned, and as long as the counters.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

/// Maps a whole file, whose writer must have ended.
pub fn map_for_reading(file: &File) -> io::Result<Mmap> {
    // SAFETY: nothing writes to the file any more.
    unsafe { Mmap::map(file) }
}

/// Polls `done`, ever less often. Returns false if `timeout` passes first.
pub fn wait_until(timeout: Duration, mut done: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !done() {
        if started.elapsed() > timeout {
            return false;
        }
        std::thread::sleep((started.elapsed() / 8).min(Duration::from_millis(2)));
    }
    true
}

/// The most bytes that this process has had resident. `getrusage` would count its parent's too.
pub fn peak_memory() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    line.and_then(|line| line.split_whitespace().next()?.parse().ok()).unwrap_or(0u64) << 10
}

/// Ends the process without the runtime's own clean-up, which may wait for a kernel for ever.
pub fn exit_now(code: i32) -> ! {
    // SAFETY: a null stream means all streams, and `_exit` takes any code.
    unsafe {
        libc::fflush(std::ptr::null_mut());
        libc::_exit(code)
    }
}

/// Ends the process because a write to the temporary folder failed.
pub fn exit_unwritable(error: io::Error) -> ! {
    eprintln!("hrr: cannot write to the temporary folder: {error}; set TMPDIR to another");
    exit_now(2)
}
