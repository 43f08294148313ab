//! Sets of devices, and the device that the current thread belongs to.

use std::cell::Cell;

/// One bit for each device.
pub type DeviceSet = u16;

pub const MAX: usize = DeviceSet::BITS as usize;
pub const ALL: DeviceSet = DeviceSet::MAX;

thread_local! {
    static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Assigns this thread to `device`. From then on it reaches only the memory that the device may.
pub fn set_current(device: usize) {
    CURRENT.set(Some(device));
}

pub fn current() -> usize {
    CURRENT.get().unwrap_or(0)
}

/// Whether this thread's device is in `set`. A thread that belongs to no device, such as one that
/// loads code, is in every set.
pub fn includes_current(set: DeviceSet) -> bool {
    CURRENT.get().is_none_or(|device| set >> device & 1 == 1)
}
