//! Spares a readback its callback where the thread's next call waits for it, as in `tensor.item()`.
//!
//! A callback adds some 100 µs to that wait. So a thread whose last readback went that way leaves
//! the next one here, and records its bytes when the wait returns. Any other call, of any thread,
//! queues the callback first, so the stream's order is what it would have been.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use hrr_api::Invocation;
use parking_lot::Mutex;

use crate::runtime::{Runtime, StreamOf, Work};

thread_local! {
    /// The stream of the readback that was this thread's last call.
    static JUST_READ: Cell<Option<u64>> = const { Cell::new(None) };
    static WAITS_AT_ONCE: Cell<bool> = const { Cell::new(false) };
}

/// Work that is done once, by the wait or the callback. The later of them waits for the earlier.
#[derive(Clone)]
pub struct Ticket(Arc<Mutex<Option<Work>>>);

impl Ticket {
    fn redeem(&self, healthy: bool) {
        let mut work = self.0.lock();
        work.take().into_iter().for_each(|work| work(healthy));
    }
}

#[derive(Default)]
pub struct Deferral {
    held: Mutex<Option<(StreamOf, Ticket)>>,
    is_held: AtomicBool,
}

impl Deferral {
    /// Whether a call that is no query need not come by [`Self::before`].
    #[inline]
    pub fn is_idle(&self) -> bool {
        !self.is_held.load(SeqCst) && JUST_READ.get().is_none()
    }

    /// As [`Runtime::when_reached`], for a readback that has just been queued.
    pub fn when_reached(&self, runtime: &Runtime, stream: u64, work: Work) -> bool {
        JUST_READ.set(Some(stream));
        let mut held = self.held.lock();
        match WAITS_AT_ONCE
            .get()
            .then(|| runtime.stream_of(stream))
            .flatten()
            .filter(|_| held.is_none())
        {
            Some(stream) => *held = Some((stream, Ticket(Arc::new(Mutex::new(Some(work)))))),
            None => {
                drop(held);
                return runtime.when_reached(stream, work);
            }
        }
        self.is_held.store(true, SeqCst);
        true
    }

    /// Before a call that is no query, or that the table lacks. A ticket goes to [`Self::after`].
    pub fn before(&self, runtime: &Runtime, call: Option<Invocation>) -> Option<Ticket> {
        let awaited = call.and_then(|call| call.awaited_stream());
        let own = JUST_READ.take().inspect(|own| WAITS_AT_ONCE.set(awaited == Some(*own)));
        if !self.is_held.load(SeqCst) {
            return None;
        }
        let mut held = self.held.lock();
        let (stream, ticket) = held.clone()?;
        if own.is_some()
            && own == awaited
            && own.and_then(|own| runtime.stream_of(own)) == Some(stream)
        {
            return Some(ticket);
        }
        // Its own thread may be in the wait already, and so not wait for the callback.
        runtime.when_reached_of(stream, move |healthy| ticket.redeem(healthy));
        *held = None;
        self.is_held.store(false, SeqCst);
        None
    }

    pub fn after(&self, ticket: &Ticket, status: i32) {
        ticket.redeem(status == 0);
        let mut held = self.held.lock();
        held.take_if(|(_, held)| Arc::ptr_eq(&held.0, &ticket.0));
        self.is_held.store(held.is_some(), SeqCst);
    }
}
