//! Avoids a readback's callback where the thread's next call waits for it, as in `tensor.item()`.
//!
//! A callback adds some 100 µs to that wait. So if a thread waited at once for its last readback,
//! its next one is held here, and its bytes are recorded when the wait returns. Any other call, of
//! any thread, queues the callback first, so the stream's order is what it would have been.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use hrr_api::Invocation;
use parking_lot::Mutex;

use crate::state::runtime::{Runtime, SharedStream, StreamWork};

thread_local! {
    /// The stream of the readback that was this thread's last call.
    static JUST_READ: Cell<Option<u64>> = const { Cell::new(None) };
    /// This thread's last readback was followed at once by a wait for its stream.
    static WAITS_AT_ONCE: Cell<bool> = const { Cell::new(false) };
}

/// The work of recording a readback. The wait or the callback does it, whichever comes first, and
/// the other waits until it is done.
#[derive(Clone)]
pub struct Deferred(Arc<Mutex<Option<StreamWork>>>);

impl Deferred {
    fn run(&self, is_healthy: bool) {
        let mut work = self.0.lock();
        work.take().into_iter().for_each(|work| work(is_healthy));
    }
}

#[derive(Default)]
pub struct DeferredReadback {
    held: Mutex<Option<(SharedStream, Deferred)>>,
    is_held: AtomicBool,
}

impl DeferredReadback {
    /// Whether a call can skip [`Self::before`].
    #[inline]
    pub fn is_idle(&self) -> bool {
        !self.is_held.load(SeqCst) && JUST_READ.get().is_none()
    }

    /// Like [`Runtime::when_reached`], for a readback that has just been queued, but the work may
    /// be held back instead.
    pub fn when_reached(&self, runtime: &Runtime, stream: u64, work: StreamWork) -> bool {
        JUST_READ.set(Some(stream));
        let mut held = self.held.lock();
        match WAITS_AT_ONCE
            .get()
            .then(|| runtime.shared_stream(stream))
            .flatten()
            .filter(|_| held.is_none())
        {
            Some(stream) => *held = Some((stream, Deferred(Arc::new(Mutex::new(Some(work)))))),
            None => {
                drop(held);
                return runtime.when_reached(stream, work);
            }
        }
        self.is_held.store(true, SeqCst);
        true
    }

    /// Before a call that is not a query: queues the callback of the held readback. If the call is
    /// the wait for that readback, this returns its work instead, for [`Self::after`]. `call` is
    /// `None` if the table lacks the function.
    pub fn before(&self, runtime: &Runtime, call: Option<Invocation>) -> Option<Deferred> {
        let awaited = call.and_then(|call| call.awaited_stream());
        let own = JUST_READ.take().inspect(|own| WAITS_AT_ONCE.set(awaited == Some(*own)));
        if !self.is_held.load(SeqCst) {
            return None;
        }
        let mut held = self.held.lock();
        let (stream, deferred) = held.clone()?;
        if own.is_some()
            && own == awaited
            && own.and_then(|own| runtime.shared_stream(own)) == Some(stream)
        {
            return Some(deferred);
        }
        // The readback's thread may be in its wait already, and so not wait for the callback.
        runtime.when_shared_reached(stream, move |is_healthy| deferred.run(is_healthy));
        *held = None;
        self.is_held.store(false, SeqCst);
        None
    }

    /// Records the readback once the wait for it has returned.
    pub fn after(&self, deferred: &Deferred, status: i32) {
        deferred.run(status == 0);
        let mut held = self.held.lock();
        held.take_if(|(_, held)| Arc::ptr_eq(&held.0, &deferred.0));
        self.is_held.store(held.is_some(), SeqCst);
    }
}
