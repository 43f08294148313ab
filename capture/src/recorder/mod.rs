//! Records each call: its entry before the runtime sees it, and its outcome afterwards.
//!
//! A call takes the first of these ways that applies. All of them write the same record.
//!
//! 1. [`record_bare_query`]: a query with no recorded arguments costs a few stores.
//! 2. `fast_path`: an ordinary call is encoded with no lock, allocation or system call.
//! 3. `slow_path`: any other call goes past every feature, in the order that is written there.
//!
//! HSA's calls go through `signals`, which puts them on the slow path along with the `packets`.
//! Those of NCCL and RCCL go through `collectives`.
//!
//! The process's `session` owns the features. This layer is the only one that calls them.

pub mod annotations;
pub mod caller;
mod collectives;
mod fast_path;
mod lifecycle;
mod packets;
pub mod script_ranges;
mod session;
mod signals;
mod slow_path;
mod stream_turn;
mod unwinding;

use std::sync::OnceLock;

use hrr_api::{Api, Function};

pub use fast_path::record_bare_query;
pub use lifecycle::follow_forks;

use stream_turn::TurnRule;

use crate::encode::Plan;
use crate::output::fork_gate::without_fork;
use crate::output::{guarded_lock_free, settings};
use crate::sys::call::{CallFrame, Returned};

/// A function of a runtime that the program can call.
pub struct EntryPoint {
    pub name: String,
    pub api: &'static Api,
    /// `None` for a function that the table does not have.
    pub function: Option<Function>,
    /// The function's number in the trace, from its first call on. A forked child keeps it.
    id: OnceLock<usize>,
    /// Made at the function's second call. `None` if its calls always need the slow path.
    plan: OnceLock<Option<Plan>>,
    turn_rule: OnceLock<TurnRule>,
}

impl EntryPoint {
    pub fn new(name: String, api: &'static Api) -> Self {
        let function = Function::named(&name);
        Self {
            name,
            api,
            function,
            id: OnceLock::new(),
            plan: OnceLock::new(),
            turn_rule: OnceLock::new(),
        }
    }

    #[inline]
    fn turn_rule(&self) -> TurnRule {
        let make = || {
            let (function, session) = self.function.zip(lifecycle::session_for(self))?;
            let rule = || TurnRule::of(function, session.recording.runtime);
            Some(*without_fork(|| self.turn_rule.get_or_init(rule)))
        };
        let first = || guarded_lock_free(|| Ok(make())).flatten();
        self.turn_rule.get().copied().or_else(first).unwrap_or(TurnRule::None)
    }

    fn is_query(&self) -> bool {
        self.function.is_some_and(|function| function.is_query())
    }
}

/// Makes a call of the program, and records it if this process is being recorded.
pub fn record(entry: &'static EntryPoint, frame: &CallFrame) -> Returned {
    if entry.api.behaviour.orders_by_signals {
        return signals::record(entry, frame);
    } else if entry.api.is_for_collectives() {
        return collectives::record(entry, frame);
    }
    // The window's gate is held until the call has been recorded.
    let mut _gate = None;
    if (settings().window.is_some() || script_ranges::are_expected())
        && let Some(session) = guarded_lock_free(|| Ok(lifecycle::session_for(entry))).flatten()
        && let Some(window) = &session.window
    {
        _gate = session.admit(entry);
        let is_in_window = session.recording.trace.is_in_window();
        let leaves_no_state = || entry.is_query() || fast_path::is_mere_work(session, entry, frame);
        if window.is_closed() || !is_in_window && leaves_no_state() {
            return frame.forward();
        }
    }
    let turn = entry.turn_rule().apply(frame);
    fast_path::record(entry, frame).unwrap_or_else(|| slow_path::record(entry, frame, turn))
}
