//! Journals where the waves of a kernel stand that faults or does not end, as the software GPU reports it.
#![allow(unsafe_code)]

use std::sync::OnceLock;

use crate::protocol::{Event, Journal};
use crate::state::State;
use crate::sys::HostSlice;

/// The listeners have no user data, so they find the journal here.
static JOURNAL: OnceLock<&Journal> = OnceLock::new();

/// # Safety
/// `text` must point to `len` readable bytes.
unsafe extern "C" fn listen_for_hang(text: u64, len: u64, address: u64) {
    // SAFETY: the caller vouches for the bytes.
    let text = unsafe { HostSlice::from_raw(text, len) }.to_text();
    JOURNAL.wait().write(&match len {
        0 => Event::NotStuck,
        _ => Event::Stuck { text, address: (address != 0).then_some(address) },
    });
}

/// # Safety
/// `text` must point to `len` readable bytes.
unsafe extern "C" fn listen_for_fault(text: u64, len: u64, is_register: bool) {
    // SAFETY: the caller vouches for the bytes.
    let text = unsafe { HostSlice::from_raw(text, len) }.to_text();
    JOURNAL.wait().write(&if is_register {
        Event::FaultRegister(text)
    } else {
        Event::FaultCode(text)
    });
}

/// The report of a hang is due well before the pass's parent would end it.
pub fn watch(state: &State) {
    if state.settings.isolate_faults {
        JOURNAL.get_or_init(|| state.journal);
        state.runtime.watch_faults(listen_for_fault);
        if let Some(seconds) = state.settings.timeout {
            state.runtime.watch_hangs(listen_for_hang, seconds.saturating_mul(500));
        }
    }
}
