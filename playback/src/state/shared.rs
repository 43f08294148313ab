//! The state that every part of the player, and every instrument, works on.

use std::sync::Arc;
use std::time::Duration;

use hrr_api::{
    Captures, Effect, Invocation, NOT_READY, NULL_STREAM, Object, PendingLaunch, is_fault,
};
use hrr_format::{Flow, Trace};

use super::{
    Addresses, Callbacks, Checker, Contents, Expected, Handles, InFlight, NullStream, Peers, Skip,
    Step,
};
use crate::protocol::{Event, Journal, ReadbackContext, Settings, Tally};
use crate::runtime::Runtime;
use crate::sys::wait_until;

/// How long replay waits for a stream on its own account. The stream may be waiting for the very
/// call that this wait holds back.
const STREAM_TIMEOUT: Duration = Duration::from_secs(10);

pub struct State {
    pub trace: &'static Trace,
    pub settings: &'static Settings,
    pub journal: &'static Journal,
    pub runtime: Runtime,
    pub addresses: Addresses,
    pub handles: Handles,
    pub callbacks: Callbacks,
    pub captures: Captures,
    pub pending_launch: PendingLaunch,
    pub null_stream: NullStream,
    pub in_flight: InFlight,
    pub checker: Arc<Checker>,
    pub peers: Peers,
    pub tally: Tally,
}

impl State {
    /// The recorded streams that a call's work goes on.
    pub fn streams_of(&self, step: &Step) -> Vec<u64> {
        self.pending_launch.streams(step.call.thread, step.invocation)
    }

    /// Whether a call's work goes into a graph, because its stream is being captured.
    pub fn is_captured(&self, thread: u32, call: Invocation) -> bool {
        if !self.captures.any() {
            return false;
        }
        let streams = match call.has(|effect| matches!(effect, Effect::LaunchesAsConfigured)) {
            true => self.pending_launch.streams(thread, call),
            false => call.capturable_streams(),
        };
        // To ask about the null stream while another stream captures is an error.
        let streams = streams.into_iter().filter(|stream| *stream != NULL_STREAM);
        let mut actual = streams.filter_map(|stream| self.handles.get(Object::Stream, stream));
        actual.any(|stream| self.runtime.is_capturing(stream))
    }

    /// Whether a call needs the slow path at this point, because it may go into a graph or need a
    /// drain. `works_on` is its recorded stream, if it queues work.
    #[inline]
    pub fn needs_slow_path(&self, works_on: Option<u64>) -> bool {
        self.captures.any() || works_on.is_some_and(|it| self.null_stream.can_be_overtaken_by(it))
    }

    /// Queues the stream callbacks that were held back. `next` is the recorded stream of the next
    /// call, if that is work on the fast path. Any other call must be preceded by this with `None`.
    #[inline]
    pub fn flush_callbacks(&mut self, next: Option<u64>) {
        self.in_flight.flush(&self.runtime, &self.handles, next);
    }

    /// Ends the pass if a status, recorded or replayed, leads to a fault of the device. Which call
    /// is the first to report a fault is a matter of timing.
    pub fn end_if_faulted(&self, status: i32) {
        let status = if is_fault(status) { self.runtime.synchronize_device() } else { 0 };
        if is_fault(status) {
            self.journal.end(&Event::Fault(status));
        }
    }

    /// Journals a status that is not the recorded one. Returns whether the call succeeded both times.
    pub fn compare_status(&mut self, step: &Step, replayed: i32) -> bool {
        self.end_if_faulted(replayed);
        let Some(recorded) = step.call.outcome.as_ref().map(|outcome| outcome.status) else {
            return false;
        };
        self.tally.calls_replayed +=
            u64::from(step.invocation.function.host_record_kind().is_none());
        if replayed != recorded {
            self.end_if_faulted(recorded);
            self.journal.write(&Event::Status { call: step.call.number, recorded, replayed });
        }
        replayed == 0 && recorded == 0
    }

    /// Waits for the replay's streams, and returns whether they became idle. Ends the pass at a fault.
    pub fn wait_for_streams(&self, streams: &[u64], timeout: Duration) -> bool {
        let is_idle = |stream: &u64| {
            let status = self.runtime.query_stream(*stream);
            self.end_if_faulted(status);
            status != NOT_READY
        };
        wait_until(timeout, || streams.iter().all(is_idle))
    }

    /// Waits for every live stream, and returns whether they became idle. Ends the pass at a fault.
    pub fn wait_for_all_streams(&self, timeout: Duration) -> bool {
        let copies = self.runtime.hsa.map(|_| hrr_api::COPY_ENGINES);
        let streams: Vec<_> = self.handles.streams().chain([NULL_STREAM]).chain(copies).collect();
        self.wait_for_streams(&streams, timeout)
    }

    /// Lets all work end, and returns whether it did. Ends the pass at a fault.
    pub fn settle(&mut self) -> bool {
        self.flush_callbacks(None);
        // A wait would break a capture into a graph, and some work may be waiting for a later call.
        let may_wait = !self.captures.any()
            && (!self.in_flight.any() || self.wait_for_all_streams(self.null_stream_timeout()));
        if may_wait {
            self.end_if_faulted(self.runtime.synchronize_device());
        }
        may_wait
    }

    /// How long replay may wait for a stream on its own account. It is less than the pass's
    /// timeout, so that the parent never takes such a wait for a hang.
    pub fn stream_timeout(&self) -> Duration {
        let quarter = self.settings.timeout.map(|seconds| Duration::from_secs(seconds) / 4);
        quarter.map_or(STREAM_TIMEOUT, |quarter| quarter.min(STREAM_TIMEOUT))
    }

    /// How long replay may wait for work that may itself be waiting for the host.
    pub fn null_stream_timeout(&self) -> Duration {
        self.in_flight.shorten_if_blocked(self.stream_timeout())
    }

    /// Prepares to compare a readback whose bytes lie at the recorded address `at`. `also` sees each
    /// piece of the recorded bytes, with its offset.
    pub fn expect(
        &mut self,
        call: u64,
        at: u64,
        recorded: &Contents,
        also: impl Fn(usize, &[u8]),
    ) -> Result<Expected, Skip> {
        let mut moved = Vec::new();
        if recorded.has_bytes() {
            recorded.visit(|offset, bytes| {
                self.addresses.find_moved(Flow::Readback, at, (offset, bytes), &mut moved);
                also(offset, bytes);
            })?;
        }
        Ok(Expected { call, at, moved, context: self.readback_context() })
    }

    pub fn readback_context(&self) -> ReadbackContext {
        ReadbackContext {
            memory_reused: self.addresses.memory_reused,
            undrained: self.null_stream.undrained,
        }
    }
}
