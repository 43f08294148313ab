//! GPU time for each kernel and graph, by a pair of events around each launch.
//!
//! No event is touched while any stream is being captured, as that could end the capture.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use hrr_api::{Effect, Invocation, NOT_READY, Object};
use hrr_format::Platform;

use crate::Timed;
use crate::player::host_records::wait_until;
use crate::player::pass::{Player, Step};
use crate::runtime::calls::{Own, Runtime};
use crate::sys::address_of;

const MOST_PENDING: usize = 1024;
/// A launch may be waiting for a later call.
const PATIENCE: Duration = Duration::from_secs(10);

const RECORD: Own = ["hipEventRecord", "cuEventRecord"];

/// A launch whose time is yet to be read.
pub struct Pending {
    total: usize,
    /// The device or context that owns the events.
    owner: u64,
    stream: u64,
    events: [u64; 2],
}

#[derive(Default)]
pub struct Timing {
    pub totals: Vec<Timed>,
    /// The place in `totals` of each recorded kernel and graph.
    places: HashMap<(Object, u64), usize>,
    pending: VecDeque<Pending>,
    spare: HashMap<u64, Vec<[u64; 2]>>,
    /// The oldest launch has outlasted a wait.
    stuck: bool,
    /// The streams of the launch that is being set up in steps.
    configured: Vec<u64>,
}

impl Timing {
    fn total_of(&mut self, step: &Step) -> usize {
        let mut subject = None;
        step.invocation.inputs(|part| {
            let is_launched =
                |it: &(Object, u64)| matches!(it.0, Object::Kernel | Object::Executable);
            subject = subject.or(part.handle().filter(is_launched));
        });
        *self.places.entry(subject.unwrap_or((Object::Kernel, 0))).or_insert_with(|| {
            self.totals.push(Timed { first_call: step.call.number, ..Timed::default() });
            self.totals.len() - 1
        })
    }

    /// Reads the oldest launches' times, until so many are left or one does not end.
    fn collect(&mut self, runtime: &Runtime, left: usize) {
        while self.pending.len() > left {
            let Pending { total, owner, events: [start, stop], .. } = self.pending[0];
            let has_ended = || runtime.own(["hipEventQuery", "cuEventQuery"], &[stop]) != NOT_READY;
            self.stuck = !wait_until(if self.stuck { Duration::ZERO } else { PATIENCE }, has_ended);
            if self.stuck {
                return;
            }
            let mut milliseconds = 0f32;
            let elapsed = ["hipEventElapsedTime", "cuEventElapsedTime"];
            if runtime.own(elapsed, &[address_of(&mut milliseconds), start, stop]) == 0 {
                self.totals[total].timed += 1;
                self.totals[total].seconds += f64::from(milliseconds) / 1e3;
            }
            self.pending.pop_front();
            self.spare.entry(owner).or_default().push([start, stop]);
        }
    }

    fn start(&mut self, runtime: &Runtime, total: usize, stream: u64) -> Option<Pending> {
        self.collect(runtime, MOST_PENDING - 1);
        if self.pending.len() >= MOST_PENDING {
            return None;
        }
        let mut owner = 0u64;
        runtime.own(["hipGetDevice", "cuCtxGetCurrent"], &[address_of(&mut owner)]);
        let create = || {
            let mut event = 0u64;
            let status = runtime
                .own(["hipEventCreateWithFlags", "cuEventCreate"], &[address_of(&mut event), 0]);
            (status == 0).then_some(event)
        };
        let spare = self.spare.entry(owner).or_default();
        let events = spare.pop().or_else(|| Some([create()?, create()?]))?;
        if runtime.own(RECORD, &[events[0], stream]) != 0 {
            spare.push(events);
            return None;
        }
        Some(Pending { total, owner, stream, events })
    }
}

/// Whether events may be lost by it. AMD's keep a pointer to their stream.
fn endangers_events(call: Invocation, platform: Platform) -> bool {
    call.may_end_context()
        || platform == Platform::Amd && matches!(call.destroyed(), Some((Object::Stream, _)))
}

impl Player<'_> {
    /// Just before any call. The result goes to [`Self::stop_timing`].
    pub fn start_timing(&mut self, step: &Step) -> Option<Pending> {
        let call = step.invocation;
        if self.timing.is_some() && endangers_events(call, self.runtime.platform) {
            self.settle_timing();
        }
        let timing = self.timing.as_mut()?;
        // A handle may be given out again, for something else.
        match call.destroyed() {
            Some((Object::Module | Object::Context, _)) => {
                timing.places.retain(|it, _| it.0 != Object::Kernel)
            }
            Some(destroyed) => _ = timing.places.remove(&destroyed),
            None if call.has(|effect| matches!(effect, Effect::Resets)) => timing.places.clear(),
            None => {}
        }
        let streams = call.streams_after(&mut timing.configured);
        let launches = call.has(|effect| {
            matches!(
                effect,
                Effect::Launches | Effect::LaunchesAsConfigured | Effect::LaunchesGraph
            )
        });
        let only_describes =
            call.has(|effect| matches!(effect, Effect::InGraph | Effect::Configures));
        if !launches || only_describes || step.captured || !step.call.succeeded() {
            return None;
        }
        let total = timing.total_of(step);
        timing.totals[total].launches += 1;
        match streams[..] {
            [stream] if !self.captures.any() => {
                timing.start(&self.runtime, total, self.handles.get(Object::Stream, stream)?)
            }
            _ => None,
        }
    }

    pub fn stop_timing(&mut self, started: Option<Pending>, status: i32) {
        let Some((timing, launch)) = self.timing.as_mut().zip(started) else { return };
        match status == 0 && self.runtime.own(RECORD, &[launch.events[1], launch.stream]) == 0 {
            true => timing.pending.push_back(launch),
            false => timing.spare.entry(launch.owner).or_default().push(launch.events),
        }
    }

    /// Reads all the times that can be had, and keeps no event.
    pub fn settle_timing(&mut self) {
        let Some(timing) = &mut self.timing else { return };
        if !self.captures.any() {
            timing.collect(&self.runtime, 0);
            for event in timing.spare.values().flatten().flatten() {
                self.runtime.own(["hipEventDestroy", "cuEventDestroy_v2"], &[*event]);
            }
        }
        timing.pending.clear();
        timing.spare.clear();
        timing.stuck = false;
    }
}
