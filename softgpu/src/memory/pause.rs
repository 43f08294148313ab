//! Pauses every device between two memory accesses, so that the pages behind an address can be
//! changed.
//!
//! A thread that runs a kernel or a copy holds a read lock, and a pause takes the write lock.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{RwLock, RwLockReadGuard};

static RUNNING: RwLock<()> = RwLock::new(());
static WAITING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static GUARD: RefCell<Option<RwLockReadGuard<'static, ()>>> = const { RefCell::new(None) };
}

/// Runs a kernel or a copy. A pause waits until it ends or calls [`poll`].
pub fn pausable<T>(work: impl FnOnce() -> T) -> T {
    GUARD.set(Some(RUNNING.read()));
    let result = work();
    GUARD.set(None);
    result
}

/// Inside [`pausable`], runs `work` without holding up a pause. A thread must use this to wait for
/// other pausable threads.
pub fn while_idle<T>(work: impl FnOnce() -> T) -> T {
    GUARD.set(None);
    let result = work();
    GUARD.set(Some(RUNNING.read()));
    result
}

/// Lets a waiting pause happen. This is called before each access, because a kernel may be waiting
/// for the very thread that wants to pause it.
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

/// Runs `work` while every device is paused.
pub fn all_devices<T>(work: impl FnOnce() -> T) -> T {
    WAITING.fetch_add(1, Relaxed);
    let _paused = RUNNING.write();
    WAITING.fetch_sub(1, Relaxed);
    work()
}
