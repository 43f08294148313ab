//! Tells the program's calls from those that a runtime makes itself.
//!
//! A runtime calls its own exports, and one API may run on another, as HIP does on HSA. Only the
//! outermost call on a thread is the program's. So each thread has one flag, for all APIs together,
//! that is set while the thread is inside a hooked call.
//!
//! The flag does not cover a runtime's own threads. Their calls to the same runtime bypass the stubs,
//! and those to the one beneath are told by `interpose::runtimes`.
//!
//! A `longjmp` out of a call leaves the flag set, so the thread's later calls are not recorded. An
//! exception, or the cancellation of the thread, does clear it.

use std::cell::Cell;

thread_local! {
    static IS_IN_CALL: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is inside a hooked call.
pub fn is_in_call() -> bool {
    IS_IN_CALL.get()
}

/// Runs `outermost` with the thread marked as inside a call, or `nested` if it already is.
#[inline(always)]
pub fn dispatch<T>(outermost: impl FnOnce() -> T, nested: impl FnOnce() -> T) -> T {
    IS_IN_CALL.with(|is_in_call| {
        if is_in_call.replace(true) {
            return nested();
        }
        scopeguard::defer!(is_in_call.set(false));
        outermost()
    })
}
