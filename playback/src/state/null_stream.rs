//! Null-stream drains.
//!
//! Many calls that look synchronous only queue work on the null stream, and a non-blocking stream
//! does not wait for it. A program that was lucky in the recording may not be in the replay, which
//! runs without the program's own pauses. So that work is finished first.

use std::time::Duration;

use foldhash::HashSet;
use hrr_api::{Effect, NOT_READY, NULL_STREAM};

use crate::player::host_records::wait_until;
use crate::player::pass::{Player, Step};
use crate::runtime::calls::{QUERY_STREAM, Runtime};

/// The null stream may be waiting for the very work that the drain holds back.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Ordering {
    non_blocking: HashSet<u64>,
    /// The last call on the null stream, if it is not known to have finished.
    pub unfinished: Option<u64>,
    /// The last such call that was not drained, and the call that did not wait for it.
    pub undrained: Option<(u64, u64)>,
    /// The null stream has outlasted a wait, and has not been seen idle since.
    is_stuck: bool,
}

impl Ordering {
    /// Whether work on this stream could overtake some on the null stream.
    pub fn would_overtake(&self, stream: u64) -> bool {
        self.unfinished.is_some() && self.non_blocking.contains(&stream)
    }

    /// For what an allocation needs of the null stream. The program's allocation waited for
    /// nothing, so after one wait in vain, later ones only look.
    pub fn null_stream_ends(&mut self, runtime: &Runtime, patience: Duration) -> bool {
        let patience = if self.is_stuck { Duration::ZERO } else { patience };
        self.is_stuck =
            !wait_until(patience, || runtime.own(QUERY_STREAM, &[NULL_STREAM]) != NOT_READY);
        !self.is_stuck
    }
}

impl Player<'_> {
    /// It is less than the timeout, so that a wait of replay's own is never taken for a hang.
    fn patience_with_streams(&self) -> Duration {
        self.settings.timeout.map_or(PATIENCE, |it| PATIENCE.min(Duration::from_secs(it) / 4))
    }

    pub fn patience_with_null_stream(&self) -> Duration {
        self.underway.patience_if_blocked().unwrap_or(PATIENCE).min(self.patience_with_streams())
    }

    pub fn drain_before(&mut self, step: &Step) {
        let Some(unfinished) =
            self.ordering.unfinished.filter(|_| step.invocation.is_work() && !step.captured)
        else {
            return;
        };
        if !step.invocation.streams().iter().any(|stream| self.ordering.would_overtake(*stream)) {
            return;
        }
        // A look at the null stream would break a capture into a graph.
        if self.settings.drain && !self.captures.any() {
            self.ordering.unfinished = None;
            if self.wait_for_stream(NULL_STREAM) {
                self.tally.drains += 1;
                return;
            }
            self.tally.drains_abandoned += 1;
        }
        self.ordering.undrained = Some((unfinished, step.call.number));
    }

    pub fn wait_for_stream(&self, stream: u64) -> bool {
        wait_until(self.patience_with_streams(), || {
            self.runtime.own(QUERY_STREAM, &[stream]) != NOT_READY
        })
    }

    /// After a call that succeeded.
    pub fn follow_streams(&mut self, step: &Step) {
        let (call, ordering) = (step.invocation, &mut self.ordering);
        match call.created_stream() {
            Some((stream, true)) => _ = ordering.non_blocking.insert(stream),
            _ => call
                .handles_made()
                .into_iter()
                .for_each(|(_, handle)| _ = ordering.non_blocking.remove(&handle)),
        }
        let on_null = call.is_work() && !step.captured && call.streams().contains(&NULL_STREAM);
        // Even a blocking upload may return while its last piece is on the way.
        let read_back = step.call.data().iter().any(|data| data.flow == hrr_format::Flow::Readback);
        let waited = call.has(|effect| match effect {
            Effect::WaitsForDevice | Effect::Resets => true,
            Effect::WaitsForStream(stream) => call.stream(call.number(stream)) == NULL_STREAM,
            Effect::BlocksForHost => on_null && read_back,
            _ => false,
        });
        if waited {
            ordering.unfinished = None;
        } else if on_null {
            ordering.unfinished = Some(step.call.number);
        }
    }
}
