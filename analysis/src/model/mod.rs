//! A model of a run: the work that its calls queue, what that work touches, and what it waits for.
//!
//! [`Model`] is given the calls in order. It keeps the state of memory, graphs and ordering, and
//! hands each [`Execution`] of some work to a visitor. Calls and objects are referred to by number.

mod callbacks;
mod debug_info;
mod graphs;
mod kernel;
mod memory;
mod names;
mod operations;
mod shadow;
mod types;
mod work;

use std::collections::{BTreeSet, HashMap};

use hrr_api::{
    Api, Captures, Clock, Effect, Epoch, Function, HostRecord, Invocation, Object, Observed, Order,
    QueueId, Ranges,
};
use hrr_format::{Call, Error, Exit, Trace};

use callbacks::Callbacks;
pub use debug_info::{Declared, Shape};
use graphs::{Action, Graph, Graphs};
pub use kernel::{Kernel, Kernels, Parameter, chip_of};
pub use memory::{
    AddressKind, BadAddress, Buffer, MemoryState, Pointer, PointerSource, host_stores,
};
pub use names::{BufferName, HandleName, Names, Place, StreamName, demangle};
pub use operations::{Issued, Operations};
pub use shadow::Shadow;
pub use types::{TypeSource, Typed, Types};
pub use work::{Access, AccessKind, Given, Launch, Operand, OperandKind, Work, WorkKey, WorkKind};

/// See [`Order::with_clocks_up_to`].
const LONGEST_CLOCK: usize = 32;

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
    kernels: Kernels,
    /// See [`work::kernel_pointers`].
    kernel_pointers: BTreeSet<u64>,
    /// The tensor that a graph last wrote at each address. `torch.compile` hands these to the
    /// program as its graph's results, although its allocator has them as freed.
    graph_tensors: Ranges<work::Given>,
    observed: Observed,
    pub callbacks: Callbacks,
    stream_names: HashMap<QueueId, StreamName>,
    /// Whether the last call was captured into a graph rather than run.
    pub was_captured: bool,
    /// The last call that waited for any work.
    pub last_wait: u64,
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
    pub fn new(trace: &'a Trace, mut observed: Observed) -> Result<Self, Error> {
        // They are taken from the end.
        observed.values_mut().for_each(|dispatches| dispatches.reverse());
        Ok(Self {
            trace,
            api: Api::of_trace(trace),
            functions: Function::all_of(trace),
            names: Names::default(),
            memory: MemoryState::default(),
            order: Order::new(trace.header.process.platform).with_clocks_up_to(LONGEST_CLOCK),
            graphs: Graphs::default(),
            graph_tensors: Ranges::new(),
            kernels: Kernels::default(),
            kernel_pointers: work::kernel_pointers(trace)?,
            observed,
            callbacks: Callbacks::default(),
            stream_names: HashMap::new(),
            was_captured: false,
            last_wait: 0,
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

    /// Whether some work is HSA's, which only signals order.
    pub fn is_of_hsa(&self, work: WorkKey) -> bool {
        self.functions[work.function].is_some_and(|it| it.orders_by_signals())
    }

    /// Whether the program exited with 0.
    pub fn has_succeeded(&self) -> bool {
        self.trace.header.end.as_ref().is_some_and(|end| end.exit == Exit::Code(0))
    }

    /// Whether this call launches a graph whose nodes a replay can run one at a time.
    pub fn launches_separable_graph(&self, call: Invocation) -> bool {
        let graph = || self.graphs.get(Object::Executable, call.number(0));
        call.has(|effect| matches!(effect, Effect::LaunchesGraph))
            && graph().sorted().is_some()
            && graph().is_separable()
    }

    /// Like [`Self::follow`], but does not read the call's payloads, and so misses the pointers in
    /// them.
    pub fn follow_without_data(&mut self, mut call: Call, visit: &mut Visit) -> Result<(), Error> {
        call.outcome.iter_mut().for_each(|outcome| outcome.data.clear());
        self.follow(&call, visit)
    }

    pub fn is_capturing(&self) -> bool {
        self.graphs.is_capturing()
    }

    pub fn stream_name(&self, queue: QueueId) -> &StreamName {
        self.stream_names.get(&queue).unwrap_or(&StreamName::Unknown)
    }

    /// Applies one call. `visit` gets each execution that the call queues, before any wait by the
    /// call takes effect.
    pub fn follow(&mut self, call: &Call, visit: &mut Visit) -> Result<(), Error> {
        self.was_captured = false;
        let Some(function) = self.functions[call.function] else { return Ok(()) };
        let invocation = Invocation::of(function, call);
        if function.is_query() {
            if call.succeeded() {
                self.order.follow_query(invocation);
            }
            return Ok(());
        } else if function.step().is_some() {
            // Its work is in the records of what it sent and received.
            return Ok(());
        }
        self.order.begin(call, invocation);
        let (thread, streams) = (call.thread, self.order.streams_of(call.thread, invocation));
        if !call.succeeded() {
            if invocation.has(|effect| matches!(effect, Effect::EndsCapture(_)))
                && call.outcome.as_ref().is_some_and(|it| Captures::ends_with(it.status))
            {
                let queue = self.stream_argument(thread, invocation);
                self.graphs.end_capture(queue);
            }
            return Ok(());
        }
        self.names.follow(call.number, invocation);
        self.kernels.follow(invocation);
        // Only entering tells which queue of the clocks some work of HSA's is on.
        let is_of_hsa = function.orders_by_signals();
        let queue = streams.first().filter(|_| !is_of_hsa).map(|stream| {
            let queue = self.order.queue(thread, *stream);
            self.name_queue(queue, thread, *stream)
        });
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
        if let Some(epoch) = entered.filter(|_| is_of_hsa) {
            self.name_queue(epoch.queue, thread, streams[0]);
        }
        match (entered, invocation.host_record()) {
            (Some(epoch), _) => self.run(call, invocation, epoch, visit),
            (None, Some(HostRecord::EntersCallback { function, data })) => {
                self.callbacks.begin((function, data), &mut self.order)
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
        if completes || invocation.waits() || invocation.ends_something() {
            self.last_wait = call.number;
            self.callbacks.settle(&mut self.order);
        }
        Ok(())
    }

    /// The queue of the call's `stream` parameter.
    fn stream_argument(&mut self, thread: u32, call: Invocation) -> Option<QueueId> {
        Some(self.order.queue(thread, call.stream(call.named("stream")?.handle()?.1)))
    }

    /// Keeps the name of a queue's stream, since a report may need it after the stream is destroyed.
    fn name_queue(&mut self, queue: QueueId, thread: u32, stream: u64) -> QueueId {
        self.stream_names.entry(queue).or_insert_with(|| match stream {
            hrr_api::PER_THREAD_STREAM => StreamName::PerThread { thread },
            hrr_api::NULL_STREAM => StreamName::Null { device: self.order.device(queue) },
            hrr_api::COPY_ENGINES => StreamName::CopyEngines,
            hrr_api::CALLING_THREAD => StreamName::CallingThread { thread },
            _ => StreamName::Created(self.names.handle(Object::Stream, stream)),
        });
        queue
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
            let before = self.order.clock(stream).clone();
            let after = self.order.enqueue(stream, &Clock::default());
            self.callbacks.queue((invocation.number(1), invocation.number(2)), before, after);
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
                Action::Nothing | Action::Other | Action::Unknown => {}
                Action::Works(work) => {
                    let work = self.observe(call, work.clone());
                    let given = work.launch.iter().flat_map(|it| &it.buffers);
                    for it in given.filter(|it| it.may_write && it.tensor.is_some()) {
                        self.graph_tensors.insert(
                            it.range.start,
                            it.range.end - it.range.start,
                            it.clone(),
                        );
                    }
                    (launch.visit)(
                        self,
                        &Execution { call, work: &work, stream, epoch, clock: &clock },
                    )
                }
                &Action::CallsBack(function, data) => {
                    let (before, after) = (clock.clone(), self.order.run(queue, &mut clock));
                    self.callbacks.queue((function, data), before, after);
                }
                Action::Records(event) => self.order.record(*event, clock.clone()),
                Action::Awaits(event) => clock.join(&self.order.event(*event)),
                Action::Runs(child) => clock = self.run_graph(child, clock, launch)?,
            }
            end.join(&clock);
            done[index] = (clock, Some(queue));
        }
        Some(end)
    }
}
