//! What the program's streams are doing: capturing a graph, or running work that capture counts.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use hrr_api::{Captures, Effect, Invocation};
use parking_lot::Mutex;

use super::Runtime;

/// The stream captures that are in progress.
#[derive(Default)]
pub struct StreamCaptures {
    captures: Mutex<Captures>,
    /// A copy of `captures.any()` that the fast path can read without the lock.
    any: AtomicBool,
}

impl StreamCaptures {
    #[inline]
    pub fn any(&self) -> bool {
        self.any.load(Acquire)
    }

    /// Whether a call that is about to be made will go into a graph, and not run.
    pub fn will_capture(&self, runtime: &Runtime, call: Invocation) -> bool {
        let streams =
            || call.capturable_streams().into_iter().chain(call.stream_of_blocking_copy());
        self.any() && streams().any(|it| runtime.is_capturing(it))
    }

    /// Updates the list after a call, which may have failed.
    pub fn update(&self, call: Invocation, status: i32) {
        if call.has(|effect| matches!(effect, Effect::BeginsCapture(_) | Effect::EndsCapture(_))) {
            let mut captures = self.captures.lock();
            captures.follow(call, status);
            self.any.store(captures.any(), Release);
        }
    }
}

/// Counts pieces of work that have been queued and have not finished.
#[derive(Default)]
pub struct WorkCounter(Arc<()>);

/// Stands for one piece of work in a [`WorkCounter`], until it and all its clones are dropped.
#[derive(Clone)]
pub struct WorkToken {
    _count: Arc<()>,
}

impl WorkCounter {
    pub fn add(&self) -> WorkToken {
        WorkToken { _count: self.0.clone() }
    }

    pub fn is_zero(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}
