//! Signals.
//!
//! A replay keeps the order that signals gave, and not their values: a wait is for the work that was
//! given the signal. So the host's changes to a signal are recorded, and not issued.

use crate::spec::{Kind, Style};
use crate::table::words::*;

const SHARED: &str = "hrr does not replay signals that are shared with other processes";
const GROUPS: &str = "hrr does not follow waits for a group of signals";

params! {
    Value = Kind::Number(8, Style::Signed);
    Condition = Kind::Number(4, Style::Enum(&[(0, "Eq"), (1, "Ne"), (2, "Lt"), (3, "Gte")]));
}

calls! {
    hsa_signal_create(value: Value, count: Count, consumers: Array<AgentId>, signal: Out<Event>);
    hsa_amd_signal_create(value: Value, count: Count, consumers: Array<AgentId>, flags: Hex64, signal: Out<Event>);
    hsa_signal_destroy(signal: Event) => [destroys(signal)];
    hsa_amd_signal_async_handler(signal: Event, condition: Condition, value: Value, handler: Dropped, data: Dropped)
        => [Query, attaches_handler(signal, handler)];
    hsa_amd_signal_wait_any(count: Count, signals: Array<Event>) -> Nothing => [Query, WatchesSignals];
    hsa_amd_signal_wait_all(count: Count, signals: Array<Event>) -> Nothing => [Query, WatchesSignals];
}

alike! { CHANGES:
    hsa_signal_store_relaxed hsa_signal_store_release hsa_signal_store_screlease hsa_signal_silent_store_relaxed
    hsa_signal_silent_store_screlease hsa_signal_add_relaxed hsa_signal_add_acquire hsa_signal_add_release
    hsa_signal_add_acq_rel hsa_signal_add_scacquire hsa_signal_add_screlease hsa_signal_add_scacq_screl
    hsa_signal_subtract_relaxed hsa_signal_subtract_acquire hsa_signal_subtract_release hsa_signal_subtract_acq_rel
    hsa_signal_subtract_scacquire hsa_signal_subtract_screlease hsa_signal_subtract_scacq_screl
    hsa_signal_and_relaxed hsa_signal_and_acquire hsa_signal_and_release hsa_signal_and_acq_rel
    hsa_signal_and_scacquire hsa_signal_and_screlease hsa_signal_and_scacq_screl hsa_signal_or_relaxed
    hsa_signal_or_acquire hsa_signal_or_release hsa_signal_or_acq_rel hsa_signal_or_scacquire
    hsa_signal_or_screlease hsa_signal_or_scacq_screl hsa_signal_xor_relaxed hsa_signal_xor_acquire
    hsa_signal_xor_release hsa_signal_xor_acq_rel hsa_signal_xor_scacquire hsa_signal_xor_screlease
    hsa_signal_xor_scacq_screl hsa_signal_exchange_relaxed hsa_signal_exchange_acquire hsa_signal_exchange_release
    hsa_signal_exchange_acq_rel hsa_signal_exchange_scacquire hsa_signal_exchange_screlease
    hsa_signal_exchange_scacq_screl
    (signal: Event, value: Value) -> Nothing => [Query, sets_signal(signal)]
}

alike! { EXCHANGES:
    hsa_signal_cas_relaxed hsa_signal_cas_acquire hsa_signal_cas_release hsa_signal_cas_acq_rel
    hsa_signal_cas_scacquire hsa_signal_cas_screlease hsa_signal_cas_scacq_screl
    (signal: Event, expected: Value, value: Value) -> Nothing => [Query, sets_signal(signal)]
}

alike! { LOADS:
    hsa_signal_load_relaxed hsa_signal_load_acquire hsa_signal_load_scacquire
    (signal: Event) -> SignalValue => [Polls("hostSeesSignal")]
}

alike! { WAITS:
    hsa_signal_wait_relaxed hsa_signal_wait_acquire hsa_signal_wait_scacquire
    (signal: Event, condition: Condition, value: Value, timeout: Hex64, how: Uint)
        -> SignalValue => [Polls("hostSeesSignal"), WaitsForEvent]
}

queries! { QUERIES -> Status: hsa_amd_signal_value_pointer hsa_signal_group_create hsa_signal_group_destroy }

refused! {
    SHARED: hsa_amd_ipc_signal_create hsa_amd_ipc_signal_attach;
    GROUPS: hsa_signal_group_wait_any_relaxed hsa_signal_group_wait_any_scacquire;
}
