//! Stops a thread's long work from another thread.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::model::Error;

thread_local! {
    static WATCHED: RefCell<Option<Interrupt>> = const { RefCell::new(None) };
}

/// A request to stop. Nearly all long work reads a trace's calls, and those then end with
/// [`Error::Interrupted`]. Work that waits for something else calls [`Interrupt::check`].
#[derive(Clone, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    /// Makes the calling thread the one that this stops.
    pub fn watch(self) {
        WATCHED.set(Some(self));
    }

    pub fn raise(&self) {
        self.0.store(true, Relaxed);
    }

    /// Fails if the calling thread is to stop.
    pub fn check() -> Result<(), Error> {
        let is_raised = WATCHED.with_borrow(|it| it.as_ref().is_some_and(|it| it.0.load(Relaxed)));
        if is_raised { Err(Error::Interrupted) } else { Ok(()) }
    }
}
