//! Keeps a fork from copying capture's state while another thread is changing it.
//!
//! Every wait here is bounded, since a thread at work may itself be waiting for the one that forks.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::{host, session};

/// How many threads are at work, plus [`FORK`] for each fork under way.
static GATE: AtomicU64 = AtomicU64::new(0);
const FORK: u64 = 1 << 32;

thread_local! {
    static AT_WORK: Cell<bool> = const { Cell::new(false) };
}

fn wait_until(patience: Duration, ready: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !ready() {
        if start.elapsed() > patience {
            return false;
        }
        std::thread::sleep(Duration::from_micros(50));
    }
    true
}

/// Runs work that takes a lock of capture's, which a child may need. It may be nested.
pub fn apart<T>(work: impl FnOnce() -> T) -> T {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            GATE.fetch_sub(1, SeqCst);
            AT_WORK.set(false);
        }
    }
    if AT_WORK.get() {
        return work();
    }
    let enter = || GATE.fetch_update(SeqCst, SeqCst, |gate| (gate < FORK).then_some(gate + 1));
    if enter().is_err() && !wait_until(Duration::from_secs(1), || enter().is_ok()) {
        GATE.fetch_add(1, SeqCst);
    }
    AT_WORK.set(true);
    let _leave = Leave;
    work()
}

fn no_other_at_work() -> bool {
    GATE.load(SeqCst) % FORK == u64::from(AT_WORK.get())
}

pub fn watch() {
    extern "C" fn before() {
        let errno = host::errno();
        GATE.fetch_add(FORK, SeqCst);
        wait_until(Duration::from_secs(3), no_other_at_work);
        host::set_errno(errno);
    }
    extern "C" fn in_parent() {
        GATE.fetch_sub(FORK, SeqCst);
    }
    extern "C" fn in_child() {
        let errno = host::errno();
        let is_whole = no_other_at_work() && !AT_WORK.get();
        GATE.store(AT_WORK.get().into(), SeqCst);
        session::forked(is_whole);
        host::set_errno(errno);
    }
    // SAFETY: the handlers are plain functions.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), None) };
    host::on_fork(in_child);
}

pub fn at_exit(finish: extern "C" fn()) {
    // SAFETY: the handler is a plain function.
    unsafe { libc::atexit(finish) };
}
