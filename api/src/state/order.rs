//! The order that a program has asked for: which piece of work must end before which.
//!
//! This is a vector clock. Each stream, and each branch of a graph, is a queue whose work runs in
//! turn. A piece of work has a clock, which holds the last piece on each queue that it waits for.
//! Work that the host has waited for precedes all later work, so clocks leave it out, and stay
//! short however many streams there have been.
//!
//! The rules are those of the API, not of one runtime. A trace does not show the program's locks,
//! so the host's threads are taken to be ordered as their calls were.

use std::collections::HashMap;

use hrr_format::Platform;

use crate::call::{Invocation, NULL_STREAM, PER_THREAD_STREAM};
use crate::spec::{Effect, Memory, Object};
use crate::state::{Allocations, PendingLaunch};
use crate::table::{Api, Behaviour};

/// A stream, or a branch of a graph that runs on one.
pub type QueueId = usize;

/// One piece of work: its queue, and its number among all work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Epoch {
    pub queue: QueueId,
    pub tick: u64,
}

/// The last piece of work on each queue that something waits for, sorted by queue.
#[derive(Clone, Debug, Default)]
pub struct Clock(Vec<Epoch>);

impl Clock {
    fn include(&mut self, epoch: Epoch) {
        match self.0.binary_search_by_key(&epoch.queue, |it| it.queue) {
            Ok(at) => self.0[at].tick = self.0[at].tick.max(epoch.tick),
            Err(at) => self.0.insert(at, epoch),
        }
    }

    pub fn join(&mut self, other: &Self) {
        other.0.iter().for_each(|epoch| self.include(*epoch));
    }

    pub fn epochs(&self) -> &[Epoch] {
        &self.0
    }
}

#[derive(Default)]
struct Queue {
    clock: Clock,
    /// The last tick that the host has waited for.
    finished: u64,
    is_null: bool,
    is_non_blocking: bool,
    is_listed: bool,
    device: u64,
    /// The queues on which the branches of this stream's graphs run.
    branches: Vec<QueueId>,
}

#[derive(Default)]
pub struct Order {
    all: Vec<Queue>,
    /// Each stream's queue, by its handle. The default streams are also told apart by device and by
    /// thread.
    queues: HashMap<(u64, u64, u32), QueueId>,
    /// Every stream that may have unfinished work.
    busy: Vec<QueueId>,
    events: HashMap<u64, Clock>,
    /// Each thread's current device.
    devices: HashMap<u32, u64>,
    pending: PendingLaunch,
    /// The device of each live allocation.
    allocations: Allocations<u64>,
    /// The unfinished waits for a value in memory.
    value_waits: Vec<Epoch>,
    ticks: u64,
    /// Whether the program has used a context. A trace may not say which device a context is on, so
    /// from then on all devices count as one.
    has_contexts: bool,
    waits_to_destroy: bool,
}

impl Order {
    pub fn new(platform: Platform) -> Self {
        let Behaviour { has_contexts, destroying_a_stream_waits, .. } = Api::of(platform).behaviour;
        Self { has_contexts, waits_to_destroy: destroying_a_stream_waits, ..Self::default() }
    }

    /// Whether the host has waited for this work.
    pub fn is_finished(&self, epoch: Epoch) -> bool {
        self.all.get(epoch.queue).is_none_or(|track| epoch.tick <= track.finished)
    }

    /// Whether the work at `epoch` must end before work that has this clock.
    pub fn is_before(&self, epoch: Epoch, clock: &Clock) -> bool {
        let known = clock.0.binary_search_by_key(&epoch.queue, |it| it.queue);
        self.is_finished(epoch) || known.is_ok_and(|at| epoch.tick <= clock.0[at].tick)
    }

    /// Whether some stream waits for a value in memory. Anything may store that value, so the order
    /// is not known.
    pub fn has_value_wait(&self) -> bool {
        !self.value_waits.is_empty()
    }

    pub fn is_null(&self, queue: QueueId) -> bool {
        self.all[queue].is_null
    }

    pub fn device(&self, queue: QueueId) -> u64 {
        self.all[queue].device
    }

    pub fn is_non_blocking(&self, queue: QueueId) -> bool {
        self.all[queue].is_non_blocking
    }

    /// The clock of the queue's last piece of work. It includes that piece.
    pub fn clock(&self, queue: QueueId) -> &Clock {
        &self.all[queue].clock
    }

    /// The clock of the work that an event was last recorded after.
    pub fn event(&mut self, event: u64) -> &mut Clock {
        self.events.entry(event).or_default()
    }

    fn device_of(&self, thread: u32) -> u64 {
        self.devices.get(&thread).copied().unwrap_or(0)
    }

    fn is_on(&self, queue: QueueId, device: u64) -> bool {
        self.has_contexts || self.all[queue].device == device
    }

    /// The queue of a stream, as this thread names it.
    pub fn queue(&mut self, thread: u32, stream: u64) -> QueueId {
        let device = self.device_of(thread);
        let key = match stream {
            NULL_STREAM => (stream, device, 0),
            PER_THREAD_STREAM => (stream, device, thread),
            _ => (stream, 0, 0),
        };
        *self.queues.entry(key).or_insert_with(|| {
            self.all.push(Queue { is_null: stream == NULL_STREAM, device, ..Queue::default() });
            self.all.len() - 1
        })
    }

    /// The queue for one branch of a graph that is launched on this stream.
    pub fn branch(&mut self, stream: QueueId, nth: usize) -> QueueId {
        while self.all[stream].branches.len() <= nth {
            let new = self.all.len();
            self.all[stream].branches.push(new);
            self.all.push(Queue::default());
        }
        self.all[stream].branches[nth]
    }

    /// Makes a new piece of work that waits for `clock`, and adds it to `clock`.
    pub fn run(&mut self, queue: QueueId, clock: &mut Clock) -> Epoch {
        self.ticks += 1;
        let epoch = Epoch { queue, tick: self.ticks };
        clock.0.retain(|it| !self.is_finished(*it));
        clock.include(epoch);
        epoch
    }

    /// Adds a piece of work to a stream. It waits for the stream's earlier work, for `after`, and
    /// for what the rules of the null stream require.
    pub fn enqueue(&mut self, queue: QueueId, after: &Clock) -> Epoch {
        let mut clock = std::mem::take(&mut self.all[queue].clock);
        clock.join(after);
        let Queue { is_null, is_non_blocking, device, .. } = self.all[queue];
        for &other in self.busy.iter().filter(|_| !is_non_blocking) {
            let track = &self.all[other];
            if (is_null || track.is_null) && !track.is_non_blocking && self.is_on(other, device) {
                clock.join(&track.clock);
            }
        }
        let epoch = self.run(queue, &mut clock);
        let track = &mut self.all[queue];
        track.clock = clock;
        self.busy.extend((!std::mem::replace(&mut track.is_listed, true)).then_some(queue));
        epoch
    }

    /// The streams that a call queues work on or waits for. This must be given every call that
    /// configures a launch.
    pub fn streams_of(&mut self, thread: u32, call: Invocation) -> Vec<u64> {
        let awaited = call.find(|effect| match effect {
            Effect::WaitsForStream(at) => Some(call.stream(call.number(at))),
            _ => None,
        });
        if call.is_work()
            || call.launches()
            || call.has(|effect| matches!(effect, Effect::RunsOn(_)))
        {
            self.pending.follow(thread, call);
            self.pending.streams(thread, call)
        } else {
            awaited.into_iter().collect()
        }
    }

    /// Queues the work of a successful call that was not captured into a graph.
    pub fn enter(&mut self, thread: u32, call: Invocation, streams: &[u64]) -> Option<Epoch> {
        let (events, mut after) = (call.handles(Object::Event), Clock::default());
        let awaits = call.has(|effect| matches!(effect, Effect::AwaitsEvent));
        let (&first, others) = streams.split_first()?;
        events.iter().filter(|_| awaits).for_each(|event| after.join(self.event(*event)));
        // A launch on several devices is one piece of work, for which all its streams wait.
        let others: Vec<_> = others.iter().map(|stream| self.queue(thread, *stream)).collect();
        for &other in &others {
            self.enqueue(other, &Clock::default());
            after.join(self.clock(other));
        }
        let queue = self.queue(thread, first);
        let epoch = self.enqueue(queue, &after);
        others.into_iter().for_each(|other| _ = self.enqueue(other, &self.clock(queue).clone()));
        events
            .iter()
            .filter(|_| !awaits)
            .for_each(|it| *self.event(*it) = self.clock(queue).clone());
        self.value_waits.extend(call.awaits_value().then_some(epoch));
        Some(epoch)
    }

    /// Takes in what the return of a successful call tells the host about finished work.
    /// `completes` is the result of [`Invocation::completes`].
    pub fn leave(
        &mut self,
        thread: u32,
        call: Invocation,
        entered: Option<Epoch>,
        completes: bool,
    ) {
        let mut has_context = !call.handles(Object::Context).is_empty();
        for (object, handle) in call.handles_made() {
            has_context |= object == Object::Context;
            if object == Object::Stream && !object.is_constant(handle) {
                self.queues.remove(&(handle, 0, 0));
                let queue = self.queue(thread, handle);
                self.all[queue].is_non_blocking = call.created_stream() == Some((handle, true));
            }
        }
        self.has_contexts |= has_context;
        let has = |test: fn(Effect) -> bool| call.has(test);
        let is_for_stream = completes || has(|it| matches!(it, Effect::WaitsForStream(_)));
        let is_for_event =
            has(|it| matches!(it, Effect::WaitsForEvent | Effect::Polls(_) | Effect::AwaitsEvent));
        let device = self.device_of(thread);
        // A free waits for the streams of the memory's own device. To give memory back to a pool, or
        // to free reserved addresses or a null pointer, waits for nothing.
        let freed = self.allocations.follow(call, || device);
        let freed = freed
            .filter(|it| !matches!(it.memory, Memory::Pooled | Memory::OfGraph | Memory::Virtual));
        match (entered, &call.handles(Object::Event)[..], call.destroyed()) {
            (Some(epoch), ..) if is_for_stream => self.learn(&self.clock(epoch.queue).clone()),
            (Some(_), ..) => {}
            (_, _, Some((Object::Event, event))) => _ = self.events.remove(&event),
            (_, _, Some((Object::Stream, stream))) => {
                let queue = self.queues.remove(&(stream, 0, 0)).filter(|_| self.waits_to_destroy);
                queue.into_iter().for_each(|queue| self.learn(&self.clock(queue).clone()));
            }
            (_, [event], _) if is_for_event => {
                let clock = self.event(*event).clone();
                self.learn(&clock)
            }
            (_, [event], _) if has_context => *self.event(*event) = self.of_all(Some(device)),
            _ if has(|it| matches!(it, Effect::WaitsForDevice)) => {
                self.learn(&self.of_all(Some(device)))
            }
            _ if is_for_event && has_context || call.function.may_end_context() => {
                self.learn(&self.of_all(None))
            }
            _ => freed.into_iter().for_each(|it| self.learn(&self.of_all(Some(it.value)))),
        }
        if let [Effect::Selects(at)] = call.function.spec.effects {
            self.devices.insert(thread, call.number(*at));
        }
    }

    fn of_all(&self, device: Option<u64>) -> Clock {
        let queues = self
            .busy
            .iter()
            .filter(|queue| device.is_none_or(|device| self.is_on(**queue, device)));
        let mut clock = Clock::default();
        queues.for_each(|queue| clock.join(self.clock(*queue)));
        clock
    }

    /// Notes that the host knows all the work in this clock to be done.
    pub fn learn(&mut self, clock: &Clock) {
        for &Epoch { queue, tick } in &clock.0 {
            self.all[queue].finished = self.all[queue].finished.max(tick);
        }
        let value_waits = self.value_waits.len();
        self.value_waits.retain(|wait| wait.tick > self.all[wait.queue].finished);
        if self.value_waits.len() < value_waits {
            return self.learn(&self.of_all(None));
        }
        self.busy.retain(|queue| {
            let track = &mut self.all[*queue];
            track.is_listed =
                track.clock.0.iter().any(|it| it.queue == *queue && it.tick > track.finished);
            track.is_listed
        });
    }
}
