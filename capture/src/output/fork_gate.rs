//! Keeps a fork from copying capture's state while another thread is changing it.
//!
//! A thread passes the gate before it takes any of capture's locks, and a fork waits until no other
//! thread is inside. Every wait is bounded, since a thread inside may itself be waiting for the one
//! that forks.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::sys::process::{on_fork, preserving_errno};

/// How many threads are inside, plus [`FORK`] for each fork in progress.
static GATE: AtomicU64 = AtomicU64::new(0);
const FORK: u64 = 1 << 32;

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

fn wait_until(timeout: Duration, ready: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !ready() {
        if start.elapsed() > timeout {
            return false;
        }
        std::thread::sleep(Duration::from_micros(50));
    }
    true
}

/// Runs work that takes a lock of capture's, which a child may need. Calls may be nested.
pub fn without_fork<T>(work: impl FnOnce() -> T) -> T {
    if IS_INSIDE.get() {
        return work();
    }
    let enter = || GATE.fetch_update(SeqCst, SeqCst, |gate| (gate < FORK).then_some(gate + 1));
    if enter().is_err() && !wait_until(Duration::from_secs(1), || enter().is_ok()) {
        GATE.fetch_add(1, SeqCst);
    }
    IS_INSIDE.set(true);
    scopeguard::defer! {
        GATE.fetch_sub(1, SeqCst);
        IS_INSIDE.set(false);
    }
    work()
}

fn no_other_thread_inside() -> bool {
    GATE.load(SeqCst) % FORK == u64::from(IS_INSIDE.get())
}

/// Makes forks wait at the gate. `in_child` runs in each child, and must call [`reset_in_child`].
pub fn install(in_child: extern "C" fn()) {
    extern "C" fn before() {
        GATE.fetch_add(FORK, SeqCst);
        preserving_errno(|| wait_until(Duration::from_secs(3), no_other_thread_inside));
    }
    extern "C" fn in_parent() {
        GATE.fetch_sub(FORK, SeqCst);
    }
    on_fork(before, in_parent, in_child);
}

/// Opens the gate in a new child. Returns false if a thread was inside at the fork, in which case
/// the child may hold copies of taken locks.
pub fn reset_in_child() -> bool {
    let was_empty = no_other_thread_inside() && !IS_INSIDE.get();
    GATE.store(IS_INSIDE.get().into(), SeqCst);
    was_empty
}
