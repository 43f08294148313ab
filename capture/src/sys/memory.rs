//! Reads the program's memory by address.
//!
//! [`CheckedMemory`] lets Linux check each read, at the cost of a system call. The `unsafe`
//! functions read directly, and are for memory that the runtime itself uses for the current call.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hrr_api::code_object::{Source, text_size};

use super::process::errno;

pub const PAGE: u64 = 4096;

/// Copies the bytes at `address` into a buffer.
///
/// # Safety
/// The bytes must be readable, or be bytes on which the runtime is about to fault anyway.
#[inline]
pub unsafe fn read(address: u64, into: &mut [u8]) {
    // SAFETY: the caller vouches for the address.
    unsafe { (address as *const u8).copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) }
}

/// Copies `len` bytes at `address` into a new vector.
///
/// # Safety
/// As for [`read`].
pub unsafe fn read_vec(address: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    // SAFETY: the caller vouches for the address.
    unsafe { read(address, &mut bytes) };
    bytes
}

/// Reads an unsigned number of 1, 2, 4 or 8 bytes.
///
/// # Safety
/// As for [`read`].
#[inline]
pub unsafe fn read_number(address: u64, width: usize) -> u64 {
    // SAFETY: the caller vouches for the address.
    unsafe {
        match width {
            8 => (address as *const u64).read_unaligned(),
            4 => (address as *const u32).read_unaligned().into(),
            2 => (address as *const u16).read_unaligned().into(),
            _ => (address as *const u8).read().into(),
        }
    }
}

/// Reads the pageable side of a copy. Returns false if the address is not host memory after all.
///
/// Linux is asked only whether a page is the host's, so a small read from a page that was read
/// before costs no system call.
///
/// # Safety
/// The runtime must be copying, or have just copied, these bytes for the current call.
pub unsafe fn read_pageable(address: u64, into: &mut [u8]) -> bool {
    static READ_BEFORE: [AtomicU64; 1024] = [const { AtomicU64::new(u64::MAX) }; 1024];
    let page = address / PAGE;
    let seen = &READ_BEFORE[page as usize % READ_BEFORE.len()];
    if address % PAGE + into.len() as u64 <= PAGE && seen.load(Relaxed) == page {
        // SAFETY: the page is the host's, and the copy shows that it is still mapped.
        unsafe { read(address, into) };
        return true;
    }
    let is_read = CheckedMemory(address).read(0, into);
    seen.store(if is_read { page } else { u64::MAX }, Relaxed);
    is_read
}

/// Replaces the function pointer at `address` with what `replace` makes of it.
///
/// # Safety
/// The runtime must have just stored a pointer there.
pub unsafe fn replace_pointer(address: u64, replace: impl FnOnce(usize) -> usize) {
    // SAFETY: the caller vouches for the address.
    unsafe { *(address as *mut usize) = replace(*(address as *const usize)) }
}

/// Memory from an address on, which may end anywhere. Linux does the reading, so a bad address
/// fails the read instead of crashing the program.
pub struct CheckedMemory(pub u64);

impl Source for CheckedMemory {
    fn read(&self, offset: u64, into: &mut [u8]) -> bool {
        let address = self.0.wrapping_add(offset);
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        let remote = libc::iovec { iov_base: address as *mut c_void, iov_len: into.len() };
        // SAFETY: `local` is our buffer, and Linux checks `remote`.
        let count = unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) };
        let is_forbidden = count < 0 && errno() != libc::EFAULT;
        if is_forbidden {
            // SAFETY: some sandboxes refuse the system call. Capture cannot work there unless it
            // trusts the addresses that the program passes.
            unsafe { read(address, into) };
        }
        is_forbidden || count as usize == into.len()
    }
}

impl CheckedMemory {
    /// The first `len` bytes, if all can be read.
    pub fn bytes(&self, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.read(0, &mut bytes).then_some(bytes)
    }

    /// The C string that starts here, without its terminator. `None` for a null pointer too.
    pub fn text(&self) -> Option<Vec<u8>> {
        let len = (self.0 != 0).then(|| text_size(self))??;
        // SAFETY: finding the length has just read every one of these bytes.
        Some(unsafe { read_vec(self.0, len as usize - 1) })
    }
}
