//! Stops every device between two accesses, so that the pages behind an address can be changed.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{RwLock, RwLockReadGuard};

static RUNNING: RwLock<()> = RwLock::new(());
static WAITING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static GUARD: RefCell<Option<RwLockReadGuard<'static, ()>>> = const { RefCell::new(None) };
}

/// Runs a kernel or a copy.
pub fn pausable<T>(work: impl FnOnce() -> T) -> T {
    GUARD.set(Some(RUNNING.read()));
    let result = work();
    GUARD.set(None);
    result
}

/// For a thread with a pass that is to wait for others with passes.
pub fn while_idle<T>(work: impl FnOnce() -> T) -> T {
    GUARD.set(None);
    let result = work();
    GUARD.set(Some(RUNNING.read()));
    result
}

/// Called before each access, since a kernel may be waiting for the thread that wants it stopped.
#[inline]
pub fn poll() {
    #[cold]
    fn wait() {
        GUARD.with_borrow_mut(|guard| guard.as_mut().map(RwLockReadGuard::bump));
    }
    if WAITING.load(Relaxed) != 0 {
        wait();
    }
}

pub fn all_devices<T>(work: impl FnOnce() -> T) -> T {
    WAITING.fetch_add(1, Relaxed);
    let _paused = RUNNING.write();
    WAITING.fetch_sub(1, Relaxed);
    work()
}
