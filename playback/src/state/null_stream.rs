//! Whether the null stream may have unfinished work, and draining it.
//!
//! Many calls that look synchronous only queue work on the null stream, and a non-blocking stream
//! does not wait for it. A program that was lucky in the recording may not be in the replay, which
//! runs without the program's own pauses. So that work is finished first.

use std::time::Duration;

use foldhash::HashSet;
use hrr_api::{Effect, NULL_STREAM};
use hrr_format::Flow;

use super::Step;
use crate::runtime::Runtime;

#[derive(Default)]
pub struct NullStream {
    /// The recorded streams that do not wait for the null stream.
    non_blocking: HashSet<u64>,
    /// The last call on the null stream, if it is not known to have finished.
    pub unfinished: Option<u64>,
    /// The last unfinished call that was not drained, and the call that did not wait for it.
    pub undrained: Option<(u64, u64)>,
    /// The null stream has outlasted a wait, and has not been seen idle since.
    is_stuck: bool,
}

impl NullStream {
    /// Whether work on this recorded stream could overtake work on the null stream.
    pub fn can_be_overtaken_by(&self, stream: u64) -> bool {
        self.unfinished.is_some() && self.non_blocking.contains(&stream)
    }

    /// Waits on behalf of an allocation, and returns whether the null stream became idle. The
    /// program's allocation waited for nothing, so after one wait in vain, later ones only query.
    pub fn wait(&mut self, runtime: &Runtime, timeout: Duration) -> bool {
        let timeout = if self.is_stuck { Duration::ZERO } else { timeout };
        self.is_stuck = !runtime.wait_for_stream(NULL_STREAM, timeout);
        !self.is_stuck
    }

    /// Takes note of a call that succeeded.
    pub fn follow(&mut self, step: &Step) {
        let call = step.invocation;
        if let Some((stream, true)) = call.created_stream() {
            self.non_blocking.insert(stream);
        } else {
            for (_, handle) in call.handles_made() {
                self.non_blocking.remove(&handle);
            }
        }
        let on_null = call.is_work() && !step.captured && call.streams().contains(&NULL_STREAM);
        // Even a blocking upload may return while its last piece is on the way.
        let read_back = step.call.data().iter().any(|data| data.flow == Flow::Readback);
        let waited = call.has(|effect| match effect {
            Effect::WaitsForDevice | Effect::Resets => true,
            Effect::WaitsForStream(stream) => call.stream(call.number(stream)) == NULL_STREAM,
            Effect::BlocksForHost => on_null && read_back,
            _ => false,
        });
        if waited {
            self.unfinished = None;
        } else if on_null {
            self.unfinished = Some(step.call.number);
        }
    }
}
