//! The order as it stood when a wait began.
//!
//! A trace has a wait at the place where it returned. While it waited, other threads may have queued
//! more work, or recorded its event again. It has waited for none of that.

use std::collections::VecDeque;

use super::clock::Clock;

/// A wait that outlasts more calls than this is taken to have begun later than it did.
const MAX_CALLS: usize = 1 << 16;
/// A wait that outlasts more recordings of its event than this is taken to wait for a later one.
const MAX_RECORDINGS: usize = 8;

/// When the latest calls began, each with the last tick before it.
#[derive(Default)]
pub struct CallStarts(VecDeque<(u64, u64)>);

impl CallStarts {
    pub fn add(&mut self, start_ns: u64, last_tick: u64) {
        let start_ns = self.0.back().map_or(start_ns, |(latest, _)| start_ns.max(*latest));
        if self.0.back().is_some_and(|(_, tick)| *tick == last_tick) {
            self.0.pop_back(); // that call queued nothing
        } else if self.0.len() == MAX_CALLS {
            self.0.pop_front();
        }
        self.0.push_back((start_ns, last_tick));
    }

    /// The last tick before a call that ran over this time, if other calls began within it.
    pub fn last_tick_before(&self, start_ns: u64, end_ns: u64) -> Option<u64> {
        // A call that hrr added to a trace may have no true time.
        self.0.back().filter(|(latest, _)| *latest <= end_ns)?;
        self.0.get(self.0.partition_point(|(began, _)| *began <= start_ns)).map(|(_, tick)| *tick)
    }
}

/// The latest recordings of an event, oldest first, each with the tick at which it was made.
#[derive(Default)]
pub struct Recordings(VecDeque<(u64, Clock)>);

impl Recordings {
    pub fn add(&mut self, tick: u64, clock: Clock) {
        if self.0.len() == MAX_RECORDINGS
            && let Some((_, second)) = self.0.remove(1)
        {
            self.0[0].1 = second;
        }
        self.0.push_back((tick, clock));
    }

    /// What the event stood for at this tick.
    pub fn at(&self, tick: u64) -> Option<&Clock> {
        self.0.iter().rfind(|(made, _)| *made <= tick).map(|(_, clock)| clock)
    }
}
