//! Signals and their timestamps.

use std::sync::atomic::Ordering::SeqCst;

use super::{Answer, SUCCESS, Status, status};
use crate::signal::{Engine, Signal, holds, wait_for};

/// Not the copy engine: a handler may run the program's callback, which can take any time.
static HANDLERS: Engine = Engine::new("softgpu-event");

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_create(value: i64, _: u32, _consumers: usize, answer: Answer) -> Status {
    answer.created(Signal::create(value))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_signal_create(
    value: i64,
    _consumer_count: u32,
    _consumers: usize,
    _attributes: u64,
    answer: Answer,
) -> Status {
    answer.created(Signal::create(value))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_destroy(signal: Option<&'static Signal>) -> Status {
    status(signal.map(Signal::destroy).is_some())
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_signal_value_pointer(signal: &Signal, answer: Answer) -> Status {
    answer.give(signal.value.as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_load_relaxed(signal: &Signal) -> i64 {
    signal.load()
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_store_relaxed(signal: &Signal, value: i64) {
    signal.store(value);
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_store_screlease(signal: &Signal, value: i64) {
    signal.store(value);
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_silent_store_relaxed(signal: &Signal, value: i64) {
    signal.value.store(value, SeqCst);
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_add_relaxed(signal: &Signal, amount: i64) {
    signal.add(amount);
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_subtract_relaxed(signal: &Signal, amount: i64) {
    signal.add(amount.wrapping_neg());
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_wait_scacquire(
    signal: &Signal,
    condition: u32,
    against: i64,
    timeout: u64,
) -> i64 {
    let deadline = crate::now().saturating_add(timeout);
    wait_for(|| {
        let value = signal.load();
        (holds(condition, value, against) || crate::now() >= deadline).then_some(value)
    })
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_signal_async_handler(
    signal: &'static Signal,
    condition: u32,
    against: i64,
    handler: extern "C" fn(value: i64, data: usize) -> bool,
    data: usize,
) -> Status {
    HANDLERS.submit(
        move || holds(condition, signal.load(), against),
        move || {
            if handler(signal.load(), data) {
                hsa_amd_signal_async_handler(signal, condition, against, handler, data);
            }
        },
    );
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_profiling_get_async_copy_time(signal: &Signal, answer: Answer) -> Status {
    answer.give([signal.started.load(SeqCst), signal.ended.load(SeqCst)])
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_profiling_get_dispatch_time(
    _: u64,
    signal: &Signal,
    answer: Answer,
) -> Status {
    hsa_amd_profiling_get_async_copy_time(signal, answer)
}
