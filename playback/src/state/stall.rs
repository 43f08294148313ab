//! Ends a pass whose work waits for stores of the host that the trace may lack.
//!
//! Capture sees tracked memory only during calls. If the host and a running kernel take turns in
//! between, the trace has only the last values, and the replay's kernel waits for the first for
//! ever. That is a gap in the recording, and no hang of the program.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use hrr_format::Call;

use super::{State, TRACKED};
use crate::protocol::{Cost, Event, Tally};
use crate::sys;

const REASON: &str = "it waits for work that did not end, so the replay ends here; the host wrote to tracked memory while that work ran, and capture may have missed a value that the work waits for";

/// Watches one call, until it is dropped.
pub struct StallWatch {
    _is_in_call: Sender<()>,
}

/// Before a call or record: watches it, if it returned in the recording but may not now.
pub fn watch_for_stall(state: &mut State, call: &Call) {
    let Some(patience) = state.in_flight.patience(call).filter(|_| call.outcome.is_some()) else {
        return;
    };
    // The parent must not take the wait for a hang first.
    let limit = state.settings.timeout.map_or(patience, |it| Duration::from_secs(it) / 4 * 3);
    let (journal, checker, (number, function)) =
        (state.journal, Arc::clone(&state.checker), (call.number, call.function));
    let pointers_translated = state.addresses.pointers_translated;
    let tally = state.tally.clone();
    let (sender, returned) = channel();
    let watch = move || {
        if returned.recv_timeout(limit) != Err(RecvTimeoutError::Timeout) {
            return;
        }
        journal.leave_out(number, function, REASON);
        let tally = Tally {
            bytes_stored_by_host: TRACKED.lock().bytes_stored,
            readbacks: checker.readbacks.load(Relaxed),
            bytes_read_back: checker.bytes.load(Relaxed),
            pointers_translated,
            ..tally
        };
        let seconds = checker.started.elapsed().as_secs_f64();
        journal
            .end(&Event::Finished(tally, Cost { seconds, peak_memory_bytes: sys::peak_memory() }))
    };
    if std::thread::Builder::new().spawn(watch).is_ok() {
        state.in_flight.watch = Some(StallWatch { _is_in_call: sender });
    }
}
