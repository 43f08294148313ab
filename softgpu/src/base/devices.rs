//! Sets of devices, and the one that a thread works for.

use std::cell::Cell;

/// One bit for each device.
pub type Set = u16;

pub const MOST: usize = Set::BITS as usize;
pub const ALL: Set = Set::MAX;

thread_local! {
    static SERVED: Cell<Option<usize>> = const { Cell::new(None) };
}

/// From now on, this thread reaches only the memory that `device` may.
pub fn serve(device: usize) {
    SERVED.set(Some(device));
}

pub fn served() -> usize {
    SERVED.get().unwrap_or(0)
}

/// A thread that serves no device, as when it loads code, is in every set.
pub fn include_this_thread(set: Set) -> bool {
    SERVED.get().is_none_or(|device| set >> device & 1 == 1)
}
