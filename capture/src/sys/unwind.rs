//! Walks the calling thread's native stack, and recognises a stack that it has walked before.
//!
//! The unwinder takes tens of microseconds for a framework's stack. To see that the same return
//! addresses are in the same places takes one load for each.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use super::memory::read_number;

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: unsafe extern "C" fn(usize, *mut c_void) -> c_int,
        found: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIP(context: usize) -> usize;
    fn _Unwind_GetCFA(context: usize) -> usize;
}

/// The place and the value of each return address of a stack, innermost first.
pub struct NativeStack(Box<[(usize, usize)]>);

impl NativeStack {
    /// At most `MOST` frames, of those that lie above `depth`: the address of a caller's local
    /// variable.
    pub fn walk<const MOST: usize>(depth: usize) -> Self {
        type Found = (usize, Vec<(usize, usize)>);
        unsafe extern "C" fn visit<const MOST: usize>(context: usize, found: *mut c_void) -> c_int {
            const STOP: c_int = 5;
            // SAFETY: the unwinder has just passed the context, and our own list.
            let (frame, address, (depth, found)) = unsafe {
                (_Unwind_GetCFA(context), _Unwind_GetIP(context), &mut *found.cast::<Found>())
            };
            if frame > *depth && address != 0 {
                found.push((frame - size_of::<usize>(), address));
            }
            if found.len() < MOST { 0 } else { STOP }
        }
        let mut found: Found = (depth, Vec::with_capacity(MOST));
        // SAFETY: the callback matches its data.
        unsafe { _Unwind_Backtrace(visit::<MOST>, (&raw mut found).cast()) };
        Self(found.1.into())
    }

    pub fn return_addresses(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|(_, address)| *address)
    }

    /// Forgets all but the innermost frames.
    pub fn truncate(&mut self, frames: usize) {
        self.0 = self.0[..frames.min(self.0.len())].into();
    }

    /// Whether the calling thread has this stack again.
    ///
    /// # Safety
    /// This thread must have walked the stack, and be at the same depth as it was then.
    pub unsafe fn is_current(&self) -> bool {
        // SAFETY: the first place is in the caller's own frame. Each later one is read only if all
        // before it match, and so lies in the frame that they return to.
        self.0.iter().all(|&(at, address)| unsafe { read_number(at as u64, 8) } == address as u64)
    }
}
