//! The marker ranges of hrr's Python package, which `hrr.window()` and `pytest --hrr` make.
//!
//! Such a range often holds the process's first GPU call, and so begins before there is a trace.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use super::annotations::leave_range;
use super::session::Session;
use super::{caller, lifecycle};
use crate::features::window::Window;
use crate::output::fork_gate::without_fork;
use crate::output::guarded;

static ARE_EXPECTED: AtomicBool = AtomicBool::new(false);
/// The ids start far above those of ROCTx and NVTX.
static NEXT_ID: AtomicU64 = AtomicU64::new(1 << 48);
/// The open ranges that began before the trace did, with their names.
static WAITING: Mutex<Vec<(u64, Vec<u8>)>> = Mutex::new(Vec::new());
static IS_ANY_WAITING: AtomicBool = AtomicBool::new(false);

/// From now on each call holds the window's gate, so that none is in flight during a snapshot.
pub fn expect() {
    ARE_EXPECTED.store(true, Relaxed);
}

#[inline]
pub fn are_expected() -> bool {
    ARE_EXPECTED.load(Relaxed)
}

fn window() -> Option<&'static Window> {
    lifecycle::current_session()?.window
}

/// Returns the range's id, or 0 if an earlier range has used up the script's window.
pub fn begin(name: Vec<u8>) -> u64 {
    if window().is_some_and(Window::is_spent) {
        return 0;
    }
    let id = NEXT_ID.fetch_add(1, Relaxed);
    without_fork(|| WAITING.lock().push((id, name)));
    IS_ANY_WAITING.store(true, Relaxed);
    // One record cannot stand inside another, so a range that begins in a callback waits too.
    if let Some(session) = lifecycle::current_session().filter(|_| !caller::is_in_call()) {
        enter_waiting(session);
    }
    id
}

/// Records the starts of the ranges that have waited for the trace. No record may be open on this thread.
#[inline]
pub fn enter_waiting(Session { ranges, recording, window, .. }: &Session) {
    if IS_ANY_WAITING.load(Relaxed) {
        let waiting = without_fork(|| {
            IS_ANY_WAITING.store(false, Relaxed);
            std::mem::take(&mut *WAITING.lock())
        });
        for (id, name) in waiting {
            guarded(|| ranges.enter(recording.trace, *window, &name, id));
        }
    }
}

/// Returns how many snapshots the process has taken, which tells whether the range used the GPU.
pub fn end(id: u64) -> u64 {
    let was_waiting = without_fork(|| WAITING.lock().extract_if(.., |it| it.0 == id).count() > 0);
    if !was_waiting {
        leave_range(id);
    }
    window().map_or(0, Window::snapshots_taken)
}
