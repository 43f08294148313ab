//! The clock, locks and thread set-up, in forms that are safe inside another program.
#![allow(unsafe_code)]

use std::fs::{File, TryLockError};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The monotonic clock, in nanoseconds.
pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call only writes `time`. This uses libc because rustix calls `dlsym` on first
    // use, which deadlocks if a library's constructor holds the loader's lock and waits for this
    // thread.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Locks a mutex, ignoring poisoning. The standard library's mutexes, unlike `parking_lot`'s, share
/// no global table that a fork could copy while it is locked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether a writer holds the file's lock. If none does, `file` takes the lock. Returns false on a
/// file system that has no locks, such as some cluster file systems.
pub fn is_locked(file: &File) -> bool {
    matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

/// Runs `work` with all signals blocked. Threads that it spawns inherit the mask, so they can never
/// receive one of the program's signals.
pub fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: both sets are written before they are read, and the old mask is put back.
    unsafe {
        let (mut all, mut old) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut old);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &old, std::ptr::null_mut());
        result
    }
}

/// Gives this thread an empty file descriptor table of its own. Then it cannot take a descriptor
/// number that the program expects, and the program cannot close one that it uses. Linux before 5.9
/// refuses, and the table stays shared.
pub fn unshare_descriptors() {
    // SAFETY: the call closes only this thread's copies, which it has never used.
    unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, libc::CLOSE_RANGE_UNSHARE) };
}
