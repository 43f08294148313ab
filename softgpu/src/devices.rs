//! How many devices there are, and which one a thread works for.

use std::cell::Cell;
use std::sync::LazyLock;

/// One bit for each device.
pub type Set = u16;

pub const MOST: usize = Set::BITS as usize;
pub const ALL: Set = Set::MAX;

pub static COUNT: LazyLock<usize> = LazyLock::new(|| {
    let Some(text) = std::env::var_os("HRR_SOFTGPU_DEVICES") else { return 1 };
    let count = text.to_str().and_then(|text| text.parse().ok());
    count.filter(|count| (1..=MOST).contains(count)).unwrap_or_else(|| {
        eprintln!("hrr: ignoring HRR_SOFTGPU_DEVICES={text:?}: give a number from 1 to {MOST}");
        1
    })
});

thread_local! {
    static SERVED: Cell<Option<usize>> = const { Cell::new(None) };
}

/// From now on, this thread reaches only the memory that `device` may.
pub fn serve(device: usize) {
    SERVED.set(Some(device));
}

/// A thread that serves no device, as when it loads code, is in every set.
pub fn include_this_thread(set: Set) -> bool {
    SERVED.get().is_none_or(|device| set >> device & 1 == 1)
}
