//! Runs capture's own work so that the program cannot notice it, even if it fails.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{fork_gate, status};
use crate::sys::process::preserving_errno;

/// Runs `work` with forks held off, and preserves `errno`. An error or a panic stops the recording
/// and gives `None`; the program runs on.
pub fn guarded<T>(work: impl FnOnce() -> io::Result<T>) -> Option<T> {
    guarded_lock_free(|| fork_gate::without_fork(work))
}

/// Like [`guarded`], but does not hold off forks. This is for work that takes no lock.
pub fn guarded_lock_free<T>(work: impl FnOnce() -> io::Result<T>) -> Option<T> {
    preserving_errno(|| {
        catch_unwind(AssertUnwindSafe(work))
            .unwrap_or_else(|_| Err(io::Error::other("a bug in hrr")))
            .inspect_err(|error| status::stop(&error.to_string()))
            .ok()
    })
}
