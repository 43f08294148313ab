//! The launch that the calling thread is setting up in steps. Only the first step names the stream.

use std::cell::RefCell;

use hrr_api::{Invocation, PendingLaunch};

thread_local! {
    static PENDING: RefCell<PendingLaunch> = const { RefCell::new(PendingLaunch::new()) };
}

/// Each thread has its own tracker, so any one number can stand for the thread.
const THIS_THREAD: u32 = 0;

/// Notes the stream of a successful call that configures a launch.
pub fn update(call: Invocation) {
    let _ = PENDING.try_with(|pending| pending.borrow_mut().follow(THIS_THREAD, call));
}

/// The streams that a call's work goes on, even if it is the last step of a launch.
pub fn streams(call: Invocation) -> Vec<u64> {
    let known = PENDING.try_with(|pending| pending.borrow().streams(THIS_THREAD, call));
    known.unwrap_or_else(|_| call.streams())
}
