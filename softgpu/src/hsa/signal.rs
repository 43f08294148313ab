//! Signals and their timestamps.

use std::sync::atomic::Ordering::SeqCst;

use super::handlers::finish_if_exiting;
use super::{Out, Status, status};
use crate::base::sys;
use crate::device::signal::{Signal, condition_holds, wait_for};

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_create(value: i64, _: u32, _consumers: usize, out: Out) -> Status {
    out.write_created(Signal::create(value))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_signal_create(
    value: i64,
    _consumer_count: u32,
    _consumers: usize,
    _attributes: u64,
    out: Out,
) -> Status {
    out.write_created(Signal::create(value))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_destroy(signal: Option<&'static Signal>) -> Status {
    finish_if_exiting();
    status(signal.map(Signal::destroy).is_some())
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_signal_value_pointer(signal: &Signal, out: Out) -> Status {
    out.write(signal.value.as_ptr())
}

in_any_order! {
    [hsa_signal_load_relaxed hsa_signal_load_scacquire hsa_signal_load_acquire]
    (signal: &Signal) -> i64 {
        let value = signal.load();
        finish_if_exiting();
        value
    }
}

in_any_order! {
    [hsa_signal_store_relaxed hsa_signal_store_screlease hsa_signal_store_release]
    (signal: &Signal, value: i64) { signal.store(value) }
}

in_any_order! {
    [hsa_signal_silent_store_relaxed hsa_signal_silent_store_screlease]
    (signal: &Signal, value: i64) { signal.value.store(value, SeqCst) }
}

in_any_order! {
    [hsa_signal_add_relaxed hsa_signal_add_scacquire hsa_signal_add_screlease
     hsa_signal_add_scacq_screl hsa_signal_add_acquire hsa_signal_add_release hsa_signal_add_acq_rel]
    (signal: &Signal, amount: i64) { signal.add(amount) }
}

in_any_order! {
    [hsa_signal_subtract_relaxed hsa_signal_subtract_scacquire hsa_signal_subtract_screlease
     hsa_signal_subtract_scacq_screl hsa_signal_subtract_acquire hsa_signal_subtract_release
     hsa_signal_subtract_acq_rel]
    (signal: &Signal, amount: i64) { signal.add(amount.wrapping_neg()) }
}

in_any_order! {
    [hsa_signal_wait_relaxed hsa_signal_wait_scacquire hsa_signal_wait_acquire]
    (signal: &Signal, condition: u32, against: i64, timeout: u64) -> i64 {
        let deadline = sys::now().saturating_add(timeout);
        let value = wait_for(|| {
            let value = signal.load();
            (condition_holds(condition, value, against) || sys::now() >= deadline).then_some(value)
        });
        finish_if_exiting();
        value
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_profiling_get_async_copy_time(signal: &Signal, out: Out) -> Status {
    out.write([signal.started.load(SeqCst), signal.ended.load(SeqCst)])
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_profiling_get_dispatch_time(_: u64, signal: &Signal, out: Out) -> Status {
    hsa_amd_profiling_get_async_copy_time(signal, out)
}
