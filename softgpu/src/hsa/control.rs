//! The exports that are not HSA's. A capture or a replay looks them up by name, to steer the
//! device.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::InArray;
use crate::base::architecture;
use crate::base::observer::{
    FAULT_LISTENER, FLOAT_LISTENER, FaultListener, FloatListener, HANG_LISTENER, HangListener,
    LISTENER, Listener, WATCHES_FLOATS,
};
use crate::base::settings::LARGE_BAR;
use crate::memory::unwritten::{UNWRITTEN, is_on_device};
use crate::memory::{self, Region};

/// A replay calls this before the runtime starts. See [`memory::use_replay_arena`].
#[unsafe(no_mangle)]
extern "C" fn hrr_softgpu_prepare_replay() {
    memory::use_replay_arena();
}

/// A capture calls this with the architectures of each bundle. See [`architecture::offer`].
#[unsafe(no_mangle)]
extern "C" fn hrr_softgpu_offer(names: InArray<u8>, len: usize) {
    architecture::offer(&String::from_utf8_lossy(&names.to_vec(len)));
}

/// A replay calls this to learn what each dispatch accesses. See [`Listener`].
#[unsafe(no_mangle)]
extern "C" fn hrr_softgpu_observe(listener: Listener) {
    LISTENER.get_or_init(|| listener);
}

/// An observing replay calls this for memory that the program has not written yet. Memory that the
/// host can store to directly is left alone, since those stores are not seen.
#[unsafe(no_mangle)]
extern "C" fn hrr_softgpu_mark_unwritten(address: u64, len: u64) {
    let is_closed = |it: &Region| !it.fine_grained && !*LARGE_BAR && is_on_device(address);
    if memory::region_at(address).is_some_and(|it| is_closed(&it)) {
        UNWRITTEN.lock().set(address..address.saturating_add(len), true);
    }
}

/// A replay calls this to get a recorded address again. See [`memory::request_address`].
#[unsafe(no_mangle)]
extern "C" fn hrr_softgpu_place_next(address: u64, len: u64) {
    memory::request_address(address, len);
}

/// A replay calls this before any code runs, and again around the launch that it asks about. See
/// [`FloatListener`].
#[unsafe(no_mangle)]
extern "C" fn hrr_softgpu_watch_floats(listener: FloatListener, is_on: bool) {
    FLOAT_LISTENER.get_or_init(|| listener);
    WATCHES_FLOATS.store(is_on, Relaxed);
}

/// A replay calls this to learn where a dispatch stands once it has run for so long. See
/// [`HangListener`].
#[unsafe(no_mangle)]
extern "C" fn hrr_softgpu_watch_hangs(listener: HangListener, milliseconds: u64) {
    HANG_LISTENER.get_or_init(|| (listener, Duration::from_millis(milliseconds)));
}

/// A replay calls this to be given the code around a fault. See [`FaultListener`].
#[unsafe(no_mangle)]
extern "C" fn hrr_softgpu_watch_faults(listener: FaultListener) {
    FAULT_LISTENER.get_or_init(|| listener);
}
