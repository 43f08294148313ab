//! Walks the calling thread's native stack.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(usize, *mut c_void) -> c_int,
        found: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(context: usize) -> usize;
}

/// The return addresses of at most `MOST` frames, innermost first.
pub fn return_addresses<const MOST: usize>() -> Vec<usize> {
    unsafe extern "C" fn visit<const MOST: usize>(context: usize, found: *mut c_void) -> c_int {
        const STOP: c_int = 5;
        // SAFETY: the unwinder has just passed the context, and our own list.
        let (address, found) =
            unsafe { (_Unwind_GetIP(context), &mut *found.cast::<Vec<usize>>()) };
        found.push(address);
        if found.len() < MOST { 0 } else { STOP }
    }
    let mut found = Vec::with_capacity(MOST);
    // SAFETY: the callback matches its data.
    unsafe { _Unwind_Backtrace(visit::<MOST>, (&raw mut found).cast()) };
    found
}
