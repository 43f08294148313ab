//! A model of a run: the work that its calls queue, what that work touches, and what it waits for.
//!
//! [`Model`] is given the calls in order. It keeps the state of memory, graphs and ordering, and
//! hands each [`Execution`] of some work to a visitor. Calls and objects are referred to by number.

mod graphs;
mod kernel;
mod memory;
mod names;
mod shadow;
mod work;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::rc::Rc;

use hrr_api::{
    Api, Clock, Effect, Epoch, Function, HostRecord, Invocation, Object, Observed, Order, QueueId,
};
use hrr_format::{Call, Error, Trace};

use graphs::{Action, Graph, Graphs};
pub use kernel::{Kernel, Parameter};
pub use memory::{
    AddressKind, BadAddress, Buffer, MemoryState, Pointer, PointerSource, host_stores,
};
pub use names::{BufferName, HandleName, Names, Place, StreamName, demangle};
pub use shadow::Shadow;
pub use work::{AccessKind, Work, WorkKey, WorkKind};

/// One execution of some work. A graph's node is executed once for each launch of the graph.
pub struct Execution<'a> {
    /// The call that queued the work. For a graph's node, that is the graph's launch.
    pub call: u64,
    pub work: &'a Work,
    pub stream: QueueId,
    pub epoch: Epoch,
    /// The work that this execution waits for, and the execution itself.
    pub clock: &'a Clock,
}

/// The state of a run after the calls that it has been given. It must be given all calls, in order.
pub struct Model<'a> {
    pub trace: &'a Trace,
    pub api: &'static Api,
    functions: Vec<Option<Function>>,
    names: Names,
    pub memory: MemoryState,
    pub order: Order,
    graphs: Graphs,
    kernels: HashMap<u64, Rc<Kernel>>,
    /// See [`work::kernel_pointers`].
    kernel_pointers: BTreeSet<u64>,
    observed: Observed,
    /// The host callbacks that are queued and have not started, by function and user data.
    callbacks: HashMap<(u64, u64), VecDeque<(QueueId, Clock)>>,
    /// For each stream, a point just after its last callback. Until the host has waited for that
    /// point, the callback may be running.
    after_callbacks: HashMap<QueueId, Epoch>,
    stream_names: HashMap<QueueId, StreamName>,
    /// Whether the last call was captured into a graph rather than run.
    pub was_captured: bool,
}

type Visit<'a> = dyn FnMut(&Model, &Execution) + 'a;

/// The state of one launch of a graph, shared with its child graphs.
struct GraphLaunch<'a, 'b> {
    call: u64,
    stream: QueueId,
    /// How many queues its parallel branches have taken.
    branches: usize,
    visit: &'a mut Visit<'b>,
}

impl<'a> Model<'a> {
    /// Reads the whole trace once, to find the pointers that kernels are given.
    pub fn new(trace: &'a Trace, observed: Observed) -> Result<Self, Error> {
        Ok(Self {
            trace,
            api: Api::of_trace(trace),
            functions: Function::all_of(trace),
            names: Names::default(),
            memory: MemoryState::default(),
            order: Order::new(trace.header.process.platform),
            graphs: Graphs::default(),
            kernels: HashMap::new(),
            kernel_pointers: work::kernel_pointers(trace)?,
            observed,
            callbacks: HashMap::new(),
            after_callbacks: HashMap::new(),
            stream_names: HashMap::new(),
            was_captured: false,
        })
    }

    /// A call with its table entry. `None` for a query, and for a function that the table lacks.
    pub fn invocation<'c>(&self, call: &'c Call) -> Option<Invocation<'c>> {
        self.functions[call.function].filter(|it| !it.is_query()).map(|it| Invocation::of(it, call))
    }

    pub fn is_incidental(&self, call: &Call) -> bool {
        hrr_api::is_incidental(
            self.trace.header.process.platform,
            self.functions[call.function],
            call,
        )
    }

    pub fn is_capturing(&self) -> bool {
        self.graphs.is_capturing()
    }

    pub fn stream_name(&self, queue: QueueId) -> &StreamName {
        self.stream_names.get(&queue).unwrap_or(&StreamName::Unknown)
    }

    /// Whether a host callback may be running.
    pub fn may_be_calling_back(&self) -> bool {
        self.after_callbacks.values().any(|epoch| !self.order.is_finished(*epoch))
    }

    /// Applies one call. `visit` gets each execution that the call queues, before any wait by the
    /// call takes effect.
    pub fn follow(&mut self, call: &Call, visit: &mut Visit) -> Result<(), Error> {
        self.was_captured = false;
        let Some(invocation) = self.invocation(call) else { return Ok(()) };
        let (thread, streams) = (call.thread, self.order.streams_of(call.thread, invocation));
        if !call.succeeded() {
            if invocation.has(|effect| matches!(effect, Effect::EndsCapture(_))) {
                let queue = self.stream_argument(thread, invocation);
                self.graphs.end_capture(queue);
            }
            return Ok(());
        }
        self.names.follow(call.number, invocation);
        self.note_kernel_names(invocation);
        let queue = streams.first().map(|stream| self.name_stream(thread, *stream));
        if let Some(queue) = queue.filter(|queue| self.graphs.captures(*queue, invocation)) {
            self.was_captured = true;
            self.graphs.capture(queue, invocation, self.work_of(call, invocation, true));
            return self.memory.follow_captured(self.trace, &self.names, call, invocation);
        }
        // A stream-ordered allocation or free is work on its buffer, which must be live when that
        // work is visited.
        let frees = invocation.freed().is_some();
        if !frees {
            self.memory.follow(self.trace, &self.names, call, invocation)?;
        }
        let entered = self.order.enter(thread, invocation, &streams);
        match (entered, invocation.host_record()) {
            (Some(epoch), _) => self.run(call, invocation, epoch, visit),
            (None, Some(HostRecord::EntersCallback { function, data })) => {
                self.enter_callback((function, data))
            }
            _ if invocation.function.concerns_graphs() => {
                let queue = self.stream_argument(thread, invocation);
                self.graphs.follow(invocation, queue, self.work_of(call, invocation, true))
            }
            _ => {}
        }
        if frees {
            self.memory.follow(self.trace, &self.names, call, invocation)?;
        }
        let completes = invocation.completes(|address| self.memory.memory_at(address));
        self.order.leave(thread, invocation, entered, completes);
        Ok(())
    }

    /// The queue of the call's `stream` parameter.
    fn stream_argument(&mut self, thread: u32, call: Invocation) -> Option<QueueId> {
        Some(self.order.queue(thread, call.stream(call.named("stream")?.handle()?.1)))
    }

    /// The queue of a stream. Its name is kept, since a report may need it after the stream is
    /// destroyed.
    fn name_stream(&mut self, thread: u32, stream: u64) -> QueueId {
        let queue = self.order.queue(thread, stream);
        self.stream_names.entry(queue).or_insert_with(|| match stream {
            hrr_api::PER_THREAD_STREAM => StreamName::PerThread { thread },
            hrr_api::NULL_STREAM => StreamName::Null { device: self.order.device(queue) },
            _ => StreamName::Created(self.names.handle(Object::Stream, stream)),
        });
        queue
    }

    fn note_kernel_names(&mut self, call: Invocation) {
        let (handle, kernel) = match *call.function.spec.effects {
            [.., Effect::Names { kernel, name, .. }] => {
                (kernel, Kernel::named(call.value(name).bytes()).into())
            }
            [Effect::SameKernel(new, known)] => {
                (new, self.kernels.get(&call.number(known)).cloned().unwrap_or_default())
            }
            _ => return,
        };
        self.kernels.insert(call.number(handle), kernel);
    }

    fn run(&mut self, call: &Call, invocation: Invocation, epoch: Epoch, visit: &mut Visit) {
        let (number, stream) = (call.number, epoch.queue);
        let mut work = self.work_of(call, invocation, false);
        if invocation.has(|effect| matches!(effect, Effect::LaunchesGraph)) {
            let graph = self.graphs.get(Object::Executable, invocation.number(0));
            let (mut launch, start) = (
                GraphLaunch { call: number, stream, branches: 0, visit },
                self.order.clock(stream).clone(),
            );
            match self.run_graph(&graph, start, &mut launch) {
                Some(end) => {
                    self.order.enqueue(stream, &end);
                    return;
                }
                None => work.kind = WorkKind::Opaque,
            }
        }
        let work = self.observe(number, work.into());
        visit(
            self,
            &Execution {
                call: number,
                work: &work,
                stream,
                epoch,
                clock: self.order.clock(stream),
            },
        );
        if invocation.calls_back() {
            let clock = self.order.clock(stream).clone();
            self.callbacks
                .entry((invocation.number(1), invocation.number(2)))
                .or_default()
                .push_back((stream, clock));
            self.after_callbacks.insert(stream, self.order.enqueue(stream, &Clock::default()));
        }
    }

    /// Executes a graph's nodes. Returns a clock that follows all of them, or `None` if the graph
    /// is opaque.
    fn run_graph(
        &mut self,
        graph: &Graph,
        start: Clock,
        launch: &mut GraphLaunch,
    ) -> Option<Clock> {
        let (call, stream, sorted) = (launch.call, launch.stream, graph.sorted()?);
        // Each node's clock, and its queue until a successor has taken that over.
        let mut done = vec![(Clock::default(), None); sorted.len()];
        let mut end = start.clone();
        for index in sorted {
            let (node, mut clock) = (&graph.nodes[index], start.clone());
            node.after.iter().for_each(|before| clock.join(&done[*before].0));
            let queue =
                node.after.iter().find_map(|before| done[*before].1.take()).unwrap_or_else(|| {
                    launch.branches += 1;
                    self.order.branch(stream, launch.branches - 1)
                });
            let epoch = self.order.run(queue, &mut clock);
            match if node.is_enabled { &node.action } else { &Action::Nothing } {
                Action::Nothing | Action::Unknown => {}
                Action::Works(work) => {
                    let work = self.observe(call, work.clone());
                    (launch.visit)(
                        self,
                        &Execution { call, work: &work, stream, epoch, clock: &clock },
                    )
                }
                &Action::CallsBack(function, data) => {
                    self.callbacks
                        .entry((function, data))
                        .or_default()
                        .push_back((queue, clock.clone()));
                    self.after_callbacks.insert(queue, self.order.run(queue, &mut clock));
                }
                Action::Records(event) => *self.order.event(*event) = clock.clone(),
                Action::Awaits(event) => clock.join(self.order.event(*event)),
                Action::Runs(child) => clock = self.run_graph(child, clock, launch)?,
            }
            end.join(&clock);
            done[index] = (clock, Some(queue));
        }
        Some(end)
    }

    /// A callback has started, so the host knows that the work before it is done. The record does
    /// not say on which stream it runs, so the oldest queued run on each stream is taken to have
    /// started.
    fn enter_callback(&mut self, callback: (u64, u64)) {
        let Some(runs) = self.callbacks.get_mut(&callback) else { return };
        let mut queues = BTreeSet::new();
        let oldest = runs.iter().take(64).filter(|(queue, _)| queues.insert(*queue));
        oldest.for_each(|(_, clock)| self.order.learn(clock));
        runs.pop_front();
    }
}
