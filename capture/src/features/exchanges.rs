//! Records what a rank sends, as hashes, and what it receives, whole.
//!
//! Both are copied on the operation's own stream, just before it and just after it. The program does
//! not wait for that, but the stream does. In a graph each piece gets a node of its own, and each launch
//! of the graph gets a record for each such node.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hrr_api::{Effect, Function, HostRecord, Invocation};
use hrr_format::{Data, Flow, Keep, Moment, Outcome, Promise};
use parking_lot::Mutex;

use crate::output::guarded;
use crate::state::staging::{self, PIECE};
use crate::state::{GraphContents, Recording, StateTracker};

const NOT_DEVICE_MEMORY: &str =
    "hrr follows only device memory through a collective, send or receive";
const REFUSED: &str = "the runtime refused to copy what the operation moved";

/// Some memory of one operation.
pub struct Buffer {
    pub bytes: Range<u64>,
    /// An upload for what is received, since that is how a replay gives it back.
    pub flow: Flow,
    pub stream: u64,
    /// The stack of the operation's call.
    pub stack: u32,
    /// Why it cannot be copied.
    pub gap: Option<&'static str>,
}

#[derive(Clone)]
struct Node {
    number: u64,
    size: u64,
    flow: Flow,
    /// The place for its data in each launch that has yet to run it. `None` outside the window.
    launches: Arc<Mutex<VecDeque<Option<Promise>>>>,
}

#[derive(Default)]
pub struct Exchanges {
    graphs: Mutex<GraphContents<Node>>,
    nodes: AtomicU64,
}

fn keep(flow: Flow) -> Keep {
    if flow == Flow::Upload { Keep::Staged } else { Keep::Digests }
}

impl Exchanges {
    /// Whether calls about graphs need the slow path.
    #[inline]
    pub fn has_nodes(&self) -> bool {
        self.nodes.load(Relaxed) > 0
    }

    /// Copies and records a buffer as it will be at this point of its stream.
    pub fn record(&self, recording: &Recording, buffer: &Buffer) -> io::Result<()> {
        let (Recording { trace, runtime, state }, &Buffer { flow, stream, .. }) =
            (*recording, buffer);
        let is_captured = state.captures.any() && stream != 0 && runtime.is_capturing(stream);
        if !is_captured && !trace.is_in_window() {
            return Ok(());
        }
        let is_on_device = state.memory.reachable_at(buffer.bytes.start).is_none()
            && state
                .memory
                .lock()
                .at(buffer.bytes.start)
                .is_some_and(|it| buffer.bytes.end <= it.end);
        let mut gap = buffer.gap.or((!is_on_device).then_some(NOT_DEVICE_MEMORY));
        for at in buffer.bytes.clone().step_by(PIECE as usize) {
            let size = PIECE.min(buffer.bytes.end - at);
            let (mut node, mut data) = (None, None);
            if gap.is_none() && is_captured {
                node = self.add_node(recording, at..at + size, buffer);
            } else if gap.is_none() {
                let promise = trace.writer.promise(size)?;
                let payload = Some(promise.payload());
                let is_queued =
                    staging::queue(recording, &(at..at + size), (promise, keep(flow)), stream)?;
                data = is_queued.then(|| Data::new(flow, payload));
            }
            gap = gap.or((node.is_none() && data.is_none()).then_some(REFUSED));
            let number = node.as_ref().map_or(0, |it| it.number);
            let record = match flow {
                Flow::Readback => HostRecord::Sends { node: number, at, size, stream },
                Flow::Upload => HostRecord::Receives { node: number, at, size, stream },
            };
            let (id, args) = (trace.writer.function(record.name())?, record.args());
            if let Some((node, function)) = node.zip(Function::named(record.name())) {
                let call = Invocation { function, args: &args, outputs: &[] };
                self.graphs.lock().update(state, (call, true), || vec![node]);
            }
            let outcome = Outcome {
                data: Vec::from_iter(data),
                gap: gap.map(String::from),
                ..Outcome::default()
            };
            trace.with_log(|log| {
                log.enter_from(id, &args, buffer.stack)?;
                log.leave(&outcome, Moment::Entry)
            })?;
            if gap.is_some() {
                break;
            }
        }
        Ok(())
    }

    fn add_node(&self, recording: &Recording, bytes: Range<u64>, buffer: &Buffer) -> Option<Node> {
        let (Recording { trace, runtime, .. }, size) = (*recording, bytes.end - bytes.start);
        let (number, flow) = (self.nodes.fetch_add(1, Relaxed) + 1, buffer.flow);
        let node = Node { number, size, flow, launches: Arc::default() };
        let (pinned, launches) = (runtime.new_pinned_buffer(size)?, Arc::clone(&node.launches));
        let store = move || {
            let promise = launches.lock().pop_front().flatten();
            let read = |offset, into: &mut [u8]| pinned.read(offset, into);
            promise.inspect(|it| _ = guarded(|| trace.writer.fulfil(it, keep(flow), &read)));
        };
        let is_added = runtime.queue_download(pinned, bytes.start, size, buffer.stream)
            && runtime.in_each_launch(buffer.stream, store);
        is_added.then_some(node)
    }

    fn nodes_of(&self, call: Invocation) -> Vec<Node> {
        match self.has_nodes() && call.has(|it| matches!(it, Effect::LaunchesGraph)) {
            true => self.graphs.lock().of(call.number(0)),
            false => Vec::new(),
        }
    }

    /// Before a call: if it launches a graph, records the data of that graph's nodes.
    pub fn before(&self, &Recording { trace, .. }: &Recording, call: Invocation) -> io::Result<()> {
        for Node { number, size, flow, launches } in self.nodes_of(call) {
            let promise = trace.is_in_window().then(|| trace.writer.promise(size)).transpose()?;
            if let Some(promise) = &promise {
                let record = HostRecord::FeedsNode { node: number, size };
                let data = vec![Data::new(flow, Some(promise.payload()))];
                trace.add_record(
                    record.name(),
                    &record.args(),
                    &Outcome { data, ..Outcome::default() },
                )?;
            }
            launches.lock().push_back(promise);
        }
        Ok(())
    }

    /// After a call that is not a query.
    pub fn after(&self, state: &StateTracker, call: Invocation, has_succeeded: bool) {
        if !has_succeeded {
            self.nodes_of(call).iter().for_each(|node| drop(node.launches.lock().pop_back()));
        } else if self.has_nodes() && call.function.concerns_graphs() {
            self.graphs.lock().update(state, (call, false), Vec::new);
        }
    }
}
