//! Journals where the waves of a kernel stand that does not end, as the software GPU reports it.
#![allow(unsafe_code)]

use std::sync::OnceLock;

use crate::protocol::{Event, Journal};
use crate::state::State;
use crate::sys::HostSlice;

/// The listener has no user data, so it finds the journal here.
static JOURNAL: OnceLock<&Journal> = OnceLock::new();

/// # Safety
/// `text` must point to `len` readable bytes.
unsafe extern "C" fn listen(text: u64, len: u64, address: u64) {
    // SAFETY: the caller vouches for the bytes.
    let text =
        String::from_utf8_lossy(&unsafe { HostSlice::from_raw(text, len) }.to_vec()).into_owned();
    JOURNAL.wait().write(&match len {
        0 => Event::NotStuck,
        _ => Event::Stuck { text, address: (address != 0).then_some(address) },
    });
}

/// The report is due well before the pass's parent would end it.
pub fn watch(state: &State) {
    if let Some(seconds) = state.settings.timeout.filter(|_| state.settings.isolate_faults) {
        JOURNAL.get_or_init(|| state.journal);
        state.runtime.watch_hangs(listen, seconds.saturating_mul(500));
    }
}
