//! The order that a program has asked for: which piece of work must end before which.
//!
//! This is a vector clock. Each stream, and each branch of a graph, is a queue whose work runs in
//! turn. A piece of work has a clock, which holds the last piece on each queue that it waits for.
//! Work that the host has waited for precedes all later work, so clocks leave it out, and stay
//! short however many streams there have been.
//!
//! The rules are those of the API, not of one runtime. A trace does not show the program's locks,
//! so the host's threads are taken to be ordered as their calls were.

mod clock;
mod history;
mod joins;
mod signals;

use std::collections::{BTreeMap, HashMap};

use hrr_format::{Call, Platform};

use crate::call::{Invocation, NULL_STREAM, PER_THREAD_STREAM};
use crate::spec::{Effect, Memory, Object};
use crate::state::{Allocations, Devices, Ended, PendingLaunch};
use crate::table::{Api, Behaviour};
pub use clock::{Clock, Epoch, QueueId};
use history::{CallStarts, Recordings};
use joins::Joins;
use signals::PacketQueue;

#[derive(Default)]
struct Queue {
    clock: Clock,
    /// The tick of a stream's last piece of work.
    last: u64,
    /// The last tick that the host has waited for.
    finished: u64,
    is_null: bool,
    is_non_blocking: bool,
    device: u64,
    /// The queues on which the branches of this stream's graphs run.
    branches: Vec<QueueId>,
    /// For such a branch, its stream.
    branch_of: Option<QueueId>,
}

#[derive(Default)]
pub struct Order {
    all: Vec<Queue>,
    /// Each stream's queue, by its handle. The default streams are also told apart by device and by
    /// thread, and HSA's work by its signal.
    queues: HashMap<(u64, u64, u32), QueueId>,
    null_streams: Vec<QueueId>,
    /// Every stream that may have unfinished work, by the tick of its last piece.
    busy: BTreeMap<u64, QueueId>,
    events: HashMap<u64, Recordings>,
    /// HSA's queues, by their handles.
    packet_queues: HashMap<u64, PacketQueue>,
    /// See [`Self::with_clocks_up_to`].
    longest_clock: Option<usize>,
    joins: Joins,
    starts: CallStarts,
    /// If other threads made calls during the current call's wait, the last tick before them.
    horizon: Option<u64>,
    devices: Devices,
    pending: PendingLaunch,
    /// The device of each live allocation.
    allocations: Allocations<u64>,
    /// The unfinished waits for a value in memory.
    value_waits: Vec<Epoch>,
    ticks: u64,
    /// Whether the program has used a context. A trace may not say which device a context is on, so
    /// from then on all devices count as one.
    has_contexts: bool,
    /// Whether a context's work and memory end with it. HIP's contexts are only names of devices.
    contexts_end: bool,
    waits_to_destroy: bool,
}

impl Order {
    pub fn new(platform: Platform) -> Self {
        let Behaviour { has_contexts, destroying_a_stream_waits, .. } = Api::of(platform).behaviour;
        Self {
            has_contexts,
            contexts_end: has_contexts,
            waits_to_destroy: destroying_a_stream_waits,
            ..Self::default()
        }
    }

    /// Shortens the clock of work that waits for more queues than this. [`Clock::epochs`] then no
    /// longer lists all that the work waits for, and only [`Self::is_before`] can tell.
    pub fn with_clocks_up_to(self, longest: usize) -> Self {
        Self { longest_clock: Some(longest), ..self }
    }

    /// Takes in the time of the next call. Without it, a wait covers all the work that comes before
    /// it in the trace.
    pub fn begin(&mut self, call: &Call, invocation: Invocation) {
        let end_ns = call.start_ns.saturating_add(call.duration_ns);
        let only_waits = invocation.waits() && !invocation.is_work();
        self.horizon = self.starts.last_tick_before(call.start_ns, end_ns).filter(|_| only_waits);
        self.starts.add(call.start_ns, self.ticks);
    }

    /// Whether the host has waited for this work.
    pub fn is_finished(&self, epoch: Epoch) -> bool {
        self.all.get(epoch.queue).is_none_or(|track| epoch.tick <= track.finished)
    }

    /// Whether the work at `epoch` must end before work that has this clock.
    pub fn is_before(&self, epoch: Epoch, clock: &Clock) -> bool {
        self.is_finished(epoch)
            || clock.has(epoch)
            || self.joins.after(epoch).any(|waiting| self.is_before(waiting, clock))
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
    pub fn event(&self, event: u64) -> Clock {
        let recordings = self.events.get(&event);
        recordings
            .and_then(|it| it.at(self.horizon.unwrap_or(u64::MAX)))
            .cloned()
            .unwrap_or_default()
    }

    pub fn record(&mut self, event: u64, clock: Clock) {
        self.events.entry(event).or_default().add(self.ticks, clock);
    }

    /// See [`Devices::current`].
    pub fn current_device(&self, thread: u32) -> Option<u64> {
        self.devices.current(thread)
    }

    fn device_of(&self, thread: u32) -> u64 {
        self.devices.current(thread).unwrap_or(0)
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
            self.null_streams.extend((stream == NULL_STREAM).then_some(self.all.len()));
            self.all.push(Queue { is_null: stream == NULL_STREAM, device, ..Queue::default() });
            self.all.len() - 1
        })
    }

    /// The queue for one branch of a graph that is launched on this stream.
    pub fn branch(&mut self, stream: QueueId, nth: usize) -> QueueId {
        while self.all[stream].branches.len() <= nth {
            let new = self.all.len();
            self.all[stream].branches.push(new);
            self.all.push(Queue { branch_of: Some(stream), ..Queue::default() });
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
        let Queue { is_null, is_non_blocking, device, last, .. } = self.all[queue];
        let is_awaited =
            |it: &&QueueId| !self.all[**it].is_non_blocking && self.is_on(**it, device);
        if is_null {
            // The stream's last piece has waited for the work before it.
            let since = self.busy.range(last..).map(|(_, other)| other);
            clock.join(&Clock::of_all(since.filter(is_awaited).map(|it| self.clock(*it))));
        } else if !is_non_blocking {
            self.null_streams.iter().filter(is_awaited).for_each(|it| clock.join(self.clock(*it)));
        }
        let epoch = self.run(queue, &mut clock);
        if self.longest_clock.is_some_and(|longest| clock.0.len() > longest) {
            // Only these two kinds of join are shortened, so a search takes at most two steps.
            let is_joined = |it: &mut Epoch| {
                let other = &self.all[it.queue];
                is_null && !other.is_null || other.branch_of == Some(queue)
            };
            clock.0.extract_if(.., is_joined).for_each(|it| self.joins.add(it, epoch));
        }
        (self.all[queue].clock, self.all[queue].last) = (clock, epoch.tick);
        self.busy.remove(&last);
        self.busy.insert(epoch.tick, queue);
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
        if call.function.orders_by_signals() {
            return Some(self.enter_signalled(thread, call, *streams.first()?));
        }
        let (events, mut after) = (call.handles(Object::Event), Clock::default());
        let awaits = call.has(|effect| matches!(effect, Effect::AwaitsEvent));
        let is_empty = || call.transfer().is_some_and(|copy| copy.is_empty());
        let (&first, others) = streams.split_first().filter(|_| !is_empty())?;
        events.iter().filter(|_| awaits).for_each(|event| after.join(&self.event(*event)));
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
            .for_each(|it| self.record(*it, self.clock(queue).clone()));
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
        if call.function.orders_by_signals() {
            return self.leave_signalled(call, entered.filter(|_| completes));
        }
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
        let (device, ended) = (self.device_of(thread), self.ended_by(thread, call));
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
            (_, [event], _) if is_for_event => self.learn(&self.event(*event)),
            (_, [event], _) if has_context => self.record(*event, self.of_all(Some(device))),
            _ if has(|it| matches!(it, Effect::WaitsForDevice)) => {
                self.learn(&self.of_all(Some(device)))
            }
            _ if is_for_event && has_context => self.learn(&self.of_all(None)),
            _ => match (ended, freed) {
                (Some(Ended::Device(device)), _) => self.learn(&self.of_all(device)),
                (Some(Ended::Context), _) => self.learn(&self.of_all(None)),
                (None, Some(freed)) => self.learn(&self.of_all(Some(freed.value))),
                (None, None) => {}
            },
        }
        self.devices.follow(thread, call);
        self.horizon = None;
    }

    /// Takes in a successful query. Some succeed only once their events have been reached.
    pub fn follow_query(&mut self, call: Invocation) {
        self.horizon = None; // a wait that failed has left it set
        call.reached_events().into_iter().for_each(|event| self.learn(&self.event(event)));
    }

    /// What a call that has not been taken in yet will end, on this API's runtime.
    pub fn ended_by(&self, thread: u32, call: Invocation) -> Option<Ended> {
        self.devices.ended_by(thread, call).filter(|it| self.contexts_end || *it != Ended::Context)
    }

    fn of_all(&self, device: Option<u64>) -> Clock {
        let is_wanted = |queue: &&QueueId| device.is_none_or(|device| self.is_on(**queue, device));
        Clock::of_all(self.busy.values().filter(is_wanted).map(|queue| self.clock(*queue)))
    }

    /// Notes that the host knows the work in this clock to be done, as far as that work was queued
    /// when the current call began.
    pub fn learn(&mut self, clock: &Clock) {
        let mut open = clock.0.clone();
        while let Some(epoch) = open.pop() {
            open.extend(self.joins.before(epoch));
            let queue = &mut self.all[epoch.queue];
            queue.finished = queue.finished.max(epoch.tick.min(self.horizon.unwrap_or(u64::MAX)));
            self.joins.forget(Epoch { tick: queue.finished, ..epoch });
            if queue.last <= queue.finished {
                self.busy.remove(&queue.last);
            }
        }
        let value_waits = self.value_waits.len();
        self.value_waits.retain(|wait| wait.tick > self.all[wait.queue].finished);
        if self.value_waits.len() < value_waits {
            self.learn(&self.of_all(None));
        }
    }
}
