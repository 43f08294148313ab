//! Stops every device between two accesses, so that the pages behind an address can be changed.

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{RwLock, RwLockReadGuard};

static GATE: RwLock<()> = RwLock::new(());
static WAITING: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static PASS: RefCell<Option<RwLockReadGuard<'static, ()>>> = const { RefCell::new(None) };
}

/// Runs a kernel or a copy.
pub fn pass<T>(work: impl FnOnce() -> T) -> T {
    PASS.set(Some(GATE.read()));
    let result = work();
    PASS.set(None);
    result
}

/// For a thread with a pass that is to wait for others with passes.
pub fn outside<T>(work: impl FnOnce() -> T) -> T {
    PASS.set(None);
    let result = work();
    PASS.set(Some(GATE.read()));
    result
}

/// Called before each access, since a kernel may be waiting for the thread that wants it stopped.
#[inline]
pub fn give_way() {
    #[cold]
    fn wait() {
        PASS.with_borrow_mut(|pass| pass.as_mut().map(RwLockReadGuard::bump));
    }
    if WAITING.load(Relaxed) != 0 {
        wait();
    }
}

pub fn closed<T>(work: impl FnOnce() -> T) -> T {
    WAITING.fetch_add(1, Relaxed);
    let _closed = GATE.write();
    WAITING.fetch_sub(1, Relaxed);
    work()
}
