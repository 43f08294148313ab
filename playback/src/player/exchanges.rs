//! What a rank sent and received inside a graph.
//!
//! Each such copy becomes two nodes: the copy, to or from pinned memory of its own, and a host
//! function that compares that memory or fills it. Each launch of the graph is given its data first.
//! Outside graphs these records are ordinary copies.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use hrr_api::{Object, PEER_ADDRESS, Transfer};
use hrr_format::{Call, Flow};
use parking_lot::Mutex;

use crate::state::{Checker, Contents, Expected, Skip, State, Step, UNKNOWN_MEMORY, left_out};
use crate::sys::{HostSlice, Pages, wait_until};

const NOT_REACHED: &str = "its stream had not reached it when the recording ended";

/// A node's data for one launch.
struct Feed {
    call: (u64, usize),
    /// `None` if the recorded launch never got to the node.
    data: Option<(Contents, Expected)>,
}

struct Node {
    /// The number and the function of its record.
    call: (u64, usize),
    flow: Flow,
    size: u64,
    memory: HostSlice,
    feeds: Mutex<VecDeque<Feed>>,
    /// A graph may never run, so the pass must not wait for it as it does for a callback.
    checker: Weak<Checker>,
}

impl Node {
    fn run(&self) {
        let Some(checker) = self.checker.upgrade() else { return };
        let feed = self.feeds.lock().pop_front();
        match feed.map(|it| it.data) {
            Some(Some((contents, _))) if self.flow == Flow::Upload => checker
                .or_refuse(contents.visit(|offset, bytes| self.memory.write(offset as u64, bytes))),
            Some(Some((contents, expected))) => {
                checker.compare(&contents, &expected, |offset, into| {
                    self.memory.read(offset as u64, into)
                })
            }
            Some(None) => {}
            None => {
                let reason = "the trace lacks what it moved in a launch of its graph";
                checker.journal.leave_out(self.call.0, self.call.1, reason)
            }
        }
    }
}

/// The nodes, by their recorded numbers. They and their memory last as long as the process.
#[derive(Default)]
pub struct GraphExchanges(HashMap<u64, &'static Node>);

impl GraphExchanges {
    /// Adds the nodes for a record whose stream is being captured.
    pub fn add(&mut self, state: &State, step: &Step, copy: Transfer) -> Result<(), Skip> {
        let (runtime, size) = (&state.runtime, copy.size());
        // The host's side has the lower address.
        let (flow, host, device) = match copy.to.base < copy.from.base {
            true => (Flow::Readback, copy.to.base, copy.from.base),
            false => (Flow::Upload, copy.from.base, copy.to.base),
        };
        let fits = state.addresses.live(device).is_some_and(|it| size <= it.end - device);
        let device = state.addresses.actual(device).filter(|_| fits);
        let stream = state.handles.get(Object::Stream, step.invocation.streams()[0]);
        let (device, stream) = device.zip(stream).ok_or_else(|| left_out(UNKNOWN_MEMORY))?;
        let pages =
            Pages::new(0, size).ok_or_else(|| left_out("there was no room for its host memory"))?;
        let pages: &Pages = Box::leak(pages.into());
        let node: &Node = Box::leak(Box::new(Node {
            call: (step.call.number, step.call.function),
            flow,
            size,
            memory: pages.slice(),
            feeds: Mutex::default(),
            checker: Arc::downgrade(&state.checker),
        }));
        self.0.insert(host.wrapping_sub(PEER_ADDRESS), node);
        let add_copy = || runtime.copy_pinned(flow, pages, (device, size), stream);
        let add_function = || runtime.in_each_launch(stream, || node.run());
        let is_added = runtime.outside_captures(|| runtime.pin(pages))
            && match flow {
                Flow::Readback => add_copy() && add_function(),
                Flow::Upload => add_function() && add_copy(),
            };
        is_added.then_some(()).ok_or_else(|| left_out("the runtime refused to add it to its graph"))
    }

    /// Gives a node its data for the next launch.
    pub fn feed(
        &self,
        state: &State,
        (call, node): (&Call, u64),
        contents: &[(Flow, Contents)],
    ) -> Result<(), Skip> {
        let node = self.0.get(&node).ok_or_else(|| left_out("its node was not replayed"))?;
        let data = match contents.first() {
            Some((flow, it)) if (*flow, it.size() as u64) != (node.flow, node.size) => {
                return Err(Skip::Corrupt("its data does not fit its node"));
            }
            Some((_, contents)) => {
                // It is read again when the graph runs, which may be many launches later.
                let (mut contents, context) = (contents.clone(), state.readback_context());
                contents.unload();
                Some((contents, Expected { call: call.number, at: 0, moved: Vec::new(), context }))
            }
            None => None,
        };
        let call = (call.number, call.function);
        let result = if data.is_some() { Ok(()) } else { Err(left_out(NOT_REACHED)) };
        node.feeds.lock().push_back(Feed { call, data });
        result
    }

    /// Lets the graphs that are under way use their data.
    pub fn finish(&self, state: &State) {
        let is_done = || self.0.values().all(|node| node.feeds.lock().is_empty());
        if !is_done() && !state.captures.any() {
            wait_until(state.stream_timeout(), is_done);
        }
        for Feed { call, .. } in
            self.0.values().flat_map(|it| std::mem::take(&mut *it.feeds.lock()))
        {
            state.journal.leave_out(call.0, call.1, "the replay did not run its node");
        }
    }
}
