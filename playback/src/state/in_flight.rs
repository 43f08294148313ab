//! The unfinished work that could touch tracked host memory.
//!
//! A stream callback behind each piece of such work, its marker, tells when it has ended. A callback
//! holds up its stream, so some are held back in the hope that they can be merged or left out.

use std::sync::{Arc, Weak};
use std::time::Duration;

use hrr_api::{Invocation, Object};
use hrr_format::Call;

use super::stall::StallWatch;
use super::{Handles, Step, TRACKED};
use crate::runtime::{Runtime, StreamCallback};
use crate::sys::wait_until;

/// How much longer than in the recording work may take. Work that is known to have ended there, and
/// work that may not have, get ten times their recorded time as well.
const FOR_ENDED_WORK: Duration = Duration::from_secs(60);
const FOR_RUNNING_WORK: Duration = Duration::from_secs(2);
/// For work that is likely to be waiting for the host.
const FOR_BLOCKED_WORK: Duration = Duration::from_millis(100);

/// The comparison of a readback. It needs a callback, unless the next call waits for its stream.
pub struct Deferred {
    pub recorded_stream: u64,
    pub stream: u64,
    pub work: StreamCallback,
}

#[derive(Default)]
pub struct InFlight {
    /// Each marker that is yet to run holds a clone.
    markers: Arc<()>,
    /// The recorded time at which the oldest unfinished work was queued.
    since_ns: u64,
    /// A stream waits for a value, or the work has outlasted a wait before.
    is_blocked: bool,
    /// The host wrote to tracked memory while the work ran in the recording, and the replay has had
    /// to do so too. So the two may have taken more turns than capture saw.
    pub may_have_missed_turns: bool,
    /// Set during a call that may wait for such work.
    pub(super) watch: Option<StallWatch>,
    /// False only if no host memory is tracked. It spares a look at [`TRACKED`], which has a lock.
    pub may_track_memory: bool,
    /// The recorded stream of the last launches on the fast path, if they have no marker yet.
    unmarked: Option<u64>,
    /// The comparison of the last readback, if its callback is not queued yet.
    pub deferred: Option<Deferred>,
    /// The recorded address at which each readback that is compared in stream order begins. Its
    /// comparison holds the other pointer.
    readbacks: Vec<(u64, Weak<()>)>,
}

impl InFlight {
    pub fn any(&self) -> bool {
        Arc::strong_count(&self.markers) > 1
    }

    /// Whether the end of a call's work must be known, for the host's stores and loads to follow it.
    pub fn must_follow(&self, call: Invocation) -> bool {
        let tracks_memory = || self.may_track_memory && !TRACKED.lock().slices.is_empty();
        (call.is_work() || call.is_open_ended())
            && (call.awaits_value() || call.calls_back() || tracks_memory())
    }

    /// Takes note of work that a call has queued on these recorded streams.
    pub fn follow(&mut self, runtime: &Runtime, handles: &Handles, step: &Step, streams: &[u64]) {
        self.begin(step.call);
        self.is_blocked |= step.invocation.awaits_value();
        streams.iter().for_each(|stream| self.queue_marker(runtime, handles, *stream));
    }

    /// Takes note of a launch on the fast path. A run of them on one stream gets one marker.
    #[inline]
    pub fn follow_fast(&mut self, call: &Call, stream: u64) {
        if self.may_track_memory && self.unmarked.is_none() {
            self.may_track_memory = !TRACKED.lock().slices.is_empty();
            if self.may_track_memory {
                self.begin(call);
                self.unmarked = Some(stream);
            }
        }
    }

    /// Between calls: queues the deferred comparison, and the marker of a run of launches unless the
    /// next launch is on the same stream.
    #[inline]
    pub(super) fn flush(&mut self, runtime: &Runtime, handles: &Handles, next: Option<u64>) {
        self.watch = None;
        self.queue_deferred(runtime);
        if let Some(stream) = self.unmarked.take_if(|stream| Some(*stream) != next) {
            self.queue_marker(runtime, handles, stream);
        }
    }

    #[inline]
    pub fn queue_deferred(&mut self, runtime: &Runtime) {
        if let Some(Deferred { stream, work, .. }) = self.deferred.take() {
            runtime.when_reached(stream, work);
        }
    }

    /// Takes note of a readback to a recorded address. It counts as unfinished while the result lives.
    pub fn follow_readback(&mut self, at: u64) -> Arc<()> {
        if self.readbacks.len() == self.readbacks.capacity() {
            self.readbacks.retain(|(_, comparison)| comparison.strong_count() > 0);
            self.readbacks.reserve(self.readbacks.len());
        }
        let comparison = Arc::new(());
        self.readbacks.push((at, Arc::downgrade(&comparison)));
        comparison
    }

    /// Gives the readbacks to some recorded addresses time to end and be compared.
    pub fn let_readbacks_end(&mut self, runtime: &Runtime, is_wanted: impl Fn(u64) -> bool) {
        self.queue_deferred(runtime);
        let mut wanted: Vec<_> = self.readbacks.iter().filter(|(at, _)| is_wanted(*at)).collect();
        wait_until(FOR_RUNNING_WORK, || {
            wanted.retain(|(_, comparison)| comparison.strong_count() > 0);
            wanted.is_empty()
        });
    }

    /// Before a call that waits for this recorded stream: if the deferred comparison is on that
    /// stream, waits here and makes the comparison with no callback.
    pub fn run_deferred_on(&mut self, runtime: &Runtime, recorded_stream: u64) {
        let is_due = |it: &mut Deferred| it.recorded_stream == recorded_stream;
        // Nothing would watch this wait for a stall.
        if !self.may_have_missed_turns
            && let Some(deferred) = self.deferred.take_if(is_due)
        {
            (deferred.work)(runtime.synchronize_stream(deferred.stream) == 0);
        }
    }

    /// Waits for something that had happened in the recording by the time of `record`.
    pub fn wait_for_recorded(&self, record: &Call, has_happened: impl FnMut() -> bool) -> bool {
        wait_until(FOR_ENDED_WORK + self.recorded_time(record).saturating_mul(10), has_happened)
    }

    /// Gives the work time to end, though it may still have been running at the time of `record`.
    /// Waits for `longest` at most.
    pub fn let_end(&mut self, record: &Call, longest: Duration) {
        let timeout = match self.is_blocked {
            true => FOR_BLOCKED_WORK + self.recorded_time(record),
            false => FOR_RUNNING_WORK + self.recorded_time(record).saturating_mul(10),
        };
        if !wait_until(timeout.min(longest), || !self.any()) {
            (self.since_ns, self.is_blocked) = (record.start_ns, true);
        }
    }

    /// Gives work that is likely to be waiting for the host as long as it had had at the time of
    /// `record`.
    pub fn let_run(&self, record: &Call) {
        wait_until(self.recorded_time(record).min(FOR_BLOCKED_WORK), || !self.any());
    }

    /// How long a call may take before it counts as stalled. `None` if there is no reason to doubt
    /// that the work will end.
    pub(super) fn patience(&self, call: &Call) -> Option<Duration> {
        (self.may_have_missed_turns && self.any()).then(|| {
            let recorded = self.recorded_time(call) + Duration::from_nanos(call.duration_ns);
            FOR_ENDED_WORK + recorded.saturating_mul(10)
        })
    }

    /// Cuts a timeout short if the work is likely to be waiting for the host.
    pub fn shorten_if_blocked(&self, timeout: Duration) -> Duration {
        if self.is_blocked && self.any() { timeout.min(FOR_BLOCKED_WORK) } else { timeout }
    }

    /// How long the oldest work had been running in the recording at the time of `record`.
    fn recorded_time(&self, record: &Call) -> Duration {
        Duration::from_nanos(record.start_ns.saturating_sub(self.since_ns))
    }

    fn begin(&mut self, call: &Call) {
        if !self.any() {
            (self.since_ns, self.is_blocked) = (call.start_ns, false);
            self.may_have_missed_turns = false;
        }
    }

    fn queue_marker(&self, runtime: &Runtime, handles: &Handles, recorded_stream: u64) {
        if let Some(stream) = handles.get(Object::Stream, recorded_stream) {
            let marker = self.markers.clone();
            runtime.when_reached(stream, move |_| drop(marker));
        }
    }
}
