//! Sets of devices, and the one that a thread works for.

use std::cell::Cell;

/// One bit for each device.
pub type DeviceSet = u16;

pub const MAX: usize = DeviceSet::BITS as usize;
pub const ALL: DeviceSet = DeviceSet::MAX;

thread_local! {
    static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// From now on, this thread reaches only the memory that `device` may.
pub fn set_current(device: usize) {
    CURRENT.set(Some(device));
}

pub fn current() -> usize {
    CURRENT.get().unwrap_or(0)
}

/// A thread that serves no device, as when it loads code, is in every set.
pub fn includes_current(set: DeviceSet) -> bool {
    CURRENT.get().is_none_or(|device| set >> device & 1 == 1)
}
