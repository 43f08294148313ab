//! GPU time for each kernel and graph, by a pair of events around each launch.
//!
//! No event is touched while any stream is being captured, as that could end the capture.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use hrr_api::{Effect, Invocation, Object};

use super::Instrument;
use crate::protocol::{Event, Timed};
use crate::runtime::Runtime;
use crate::state::{State, Step};

const MOST_PENDING: usize = 1024;
/// How long to wait for a launch, which may itself be waiting for a later call.
const TIMEOUT: Duration = Duration::from_secs(10);

/// A launch whose time is yet to be read.
struct Pending {
    /// Its index in [`Timer::totals`].
    total: usize,
    /// The device or context that owns the events.
    scope: u64,
    stream: u64,
    events: [u64; 2],
}

#[derive(Default)]
pub struct Timer {
    totals: Vec<Timed>,
    /// The index in `totals` of each recorded kernel and graph.
    indices: HashMap<(Object, u64), usize>,
    /// The launch that is being issued. Only its first event is recorded yet.
    current: Option<Pending>,
    pending: VecDeque<Pending>,
    /// Pairs of events that can be used again, by their device or context.
    spare: HashMap<u64, Vec<[u64; 2]>>,
    /// The oldest launch has outlasted a wait.
    is_stuck: bool,
}

impl Instrument for Timer {
    fn needs_slow_path(&self) -> bool {
        true
    }

    fn just_before(&mut self, state: &mut State, step: &Step) {
        let call = step.invocation;
        let ends_stream = matches!(call.destroyed(), Some((Object::Stream, _)));
        // Either kind of call may make the events unusable.
        if call.function.may_end_context()
            || ends_stream && state.runtime.api.behaviour.events_point_to_their_stream
        {
            self.settle(state);
        }
        self.forget_destroyed(call);
        let is_timed = runs_kernels(call) || state.settings.times_each && call.is_work();
        if is_timed && !step.captured && step.call.succeeded() {
            self.begin(state, step, None);
        }
    }

    fn before_node(&mut self, state: &mut State, step: &Step, node: u64) {
        self.begin(state, step, Some(node));
    }

    fn after_node(&mut self, state: &mut State, status: i32) {
        self.just_after(state, status);
    }

    fn just_after(&mut self, state: &mut State, status: i32) {
        let Some(launch) = self.current.take() else { return };
        match status == 0 && state.runtime.record_event(launch.events[1], launch.stream) == 0 {
            true => self.pending.push_back(launch),
            false => self.spare.entry(launch.scope).or_default().push(launch.events),
        }
    }

    fn thread_ends(&mut self, state: &mut State) {
        self.settle(state);
    }

    fn finish(&mut self, state: &mut State) {
        self.settle(state);
        state.journal.write(&Event::Timed(std::mem::take(&mut self.totals)));
    }
}

/// Whether a call launches a kernel or a graph, and does not just describe or set up a launch.
fn runs_kernels(call: Invocation) -> bool {
    use Effect::*;
    call.has(|effect| matches!(effect, Launches | LaunchesAsConfigured | LaunchesGraph))
        && !call.has(|effect| matches!(effect, InGraph | Configures))
}

impl Timer {
    pub fn new(state: &State) -> Option<Self> {
        state.settings.timing.then(Self::default)
    }

    fn begin(&mut self, state: &State, step: &Step, node: Option<u64>) {
        let total = if state.settings.times_each {
            self.totals.push(Timed { first_call: step.call.number, node, ..Timed::default() });
            self.totals.len() - 1
        } else {
            self.total_of(step)
        };
        self.totals[total].launches += 1;
        if let [stream] = state.streams_of(step)[..]
            && !state.captures.any()
            && let Some(stream) = state.handles.get(Object::Stream, stream)
        {
            self.current = self.start(&state.runtime, total, stream);
        }
    }

    /// The handle of a kernel or graph that a call destroys may be given out again, for another.
    fn forget_destroyed(&mut self, call: Invocation) {
        match call.destroyed() {
            Some((Object::Module | Object::Context, _)) => {
                self.indices.retain(|it, _| it.0 != Object::Kernel)
            }
            Some(destroyed) => _ = self.indices.remove(&destroyed),
            None if call.has(|effect| matches!(effect, Effect::Resets)) => self.indices.clear(),
            None => {}
        }
    }

    /// The index in `totals` of the kernel or graph that a call launches.
    fn total_of(&mut self, step: &Step) -> usize {
        let mut subject = None;
        step.invocation.inputs(|part| {
            let is_launched =
                |it: &(Object, u64)| matches!(it.0, Object::Kernel | Object::Executable);
            subject = subject.or(part.handle().filter(is_launched));
        });
        *self.indices.entry(subject.unwrap_or((Object::Kernel, 0))).or_insert_with(|| {
            self.totals.push(Timed { first_call: step.call.number, ..Timed::default() });
            self.totals.len() - 1
        })
    }

    /// Records the event before a launch. `None` if the launch cannot be timed.
    fn start(&mut self, runtime: &Runtime, total: usize, stream: u64) -> Option<Pending> {
        self.collect(runtime, MOST_PENDING - 1);
        if self.pending.len() >= MOST_PENDING {
            return None;
        }
        let scope = runtime.scope();
        let spare = self.spare.entry(scope).or_default();
        let create = || Some([runtime.create_event()?, runtime.create_event()?]);
        let events = spare.pop().or_else(create)?;
        if runtime.record_event(events[0], stream) != 0 {
            spare.push(events);
            return None;
        }
        Some(Pending { total, scope, stream, events })
    }

    /// Reads the oldest launches' times, until only `left` are pending or one does not end.
    fn collect(&mut self, runtime: &Runtime, left: usize) {
        while self.pending.len() > left {
            let Pending { total, scope, events: [start, stop], .. } = self.pending[0];
            let timeout = if self.is_stuck { Duration::ZERO } else { TIMEOUT };
            self.is_stuck = !runtime.wait_for_event(stop, timeout);
            if self.is_stuck {
                return;
            }
            if let Some(seconds) = runtime.seconds_between(start, stop) {
                self.totals[total].timed += 1;
                self.totals[total].seconds += seconds;
            }
            self.pending.pop_front();
            self.spare.entry(scope).or_default().push([start, stop]);
        }
    }

    /// Reads all the times that can be had, and keeps no event.
    fn settle(&mut self, state: &State) {
        if !state.captures.any() {
            self.collect(&state.runtime, 0);
            let events = self.spare.values().flatten().flatten();
            events.for_each(|event| state.runtime.destroy_event(*event));
        }
        self.pending.clear();
        self.spare.clear();
        self.is_stuck = false;
    }
}
