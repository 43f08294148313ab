//! Calls that never return, because a C++ exception or a thread's cancellation unwinds through
//! them.
//!
//! Such a call's record must still be closed: the thread may go on to make other calls, and in a
//! thread's log every entry but the last is followed by its outcome.

use hrr_format::Outcome;
use scopeguard::ScopeGuard;

use crate::sys::call::Returned;

/// The status that stands for an unknown error, in every API.
const UNKNOWN_ERROR: i32 = 999;

/// The outcome of a call that unwound. Nobody knows how much of it was done, so it is not replayed.
pub fn outcome() -> Outcome {
    let gap = Some("it ended in an exception, or its thread was cancelled".into());
    Outcome { status: UNKNOWN_ERROR, gap, ..Outcome::default() }
}

/// Makes a call. If it returns, `state` is given back. If it unwinds, `close` gets the state.
#[inline(always)]
pub fn run<T>(state: T, call: impl FnOnce() -> Returned, close: impl FnOnce(T)) -> (T, Returned) {
    let guard = scopeguard::guard(state, close);
    let returned = call();
    (ScopeGuard::into_inner(guard), returned)
}
