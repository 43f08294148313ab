//! Edits to a graph that the program makes with no call.
//!
//! A kernel node hands out pointers to its own arguments, and programs write through them. So
//! before the runtime reads a graph, each node that was handed out is compared with what it held
//! then.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hrr_api::{Effect, Function, Invocation, Object, OwnCall};
use hrr_format::{Outcome, Value};
use parking_lot::RwLock;

use crate::encode::ArgumentReader;
use crate::state::Recording;

#[derive(Default)]
pub struct GraphEdits {
    /// The parameters that each node had when it was handed out, or last compared.
    handed_out: RwLock<HashMap<u64, Value>>,
    has_handed_out: AtomicBool,
}

/// The table's entry for the record of an edit.
fn edit_record(recording: &Recording) -> Function {
    let entry = recording.runtime.api.own_function(OwnCall::EditKernelNode);
    entry.expect("an API that hands out a node's arguments has a record for edits")
}

fn parameters(recording: &'static Recording, node: u64) -> io::Result<Value> {
    ArgumentReader::new(recording)
        .read_kernel_node(node, edit_record(recording).spec.params[1].kind)
}

impl GraphEdits {
    pub fn may_have_edits(&self) -> bool {
        self.has_handed_out.load(Relaxed)
    }

    /// Before a call: records the edits to a graph that it reads, or forgets a graph that it
    /// destroys. Returns whether there was an edit.
    pub fn before(&self, recording: &'static Recording, call: Invocation) -> io::Result<bool> {
        let read =
            call.find(|effect| if let Effect::ReadsGraph(at) = effect { Some(at) } else { None });
        let destroyed = call.destroyed().filter(|(object, _)| *object == Object::Graph);
        let graph = read.map(|at| call.number(at)).or(destroyed.map(|(_, graph)| graph));
        let Some(graph) = graph.filter(|_| !self.handed_out.read().is_empty()) else {
            return Ok(false);
        };
        let mut has_edited = false;
        for node in recording.runtime.kernel_nodes(graph) {
            let before = self.handed_out.write().remove(&node);
            let (Some(before), None) = (before, destroyed) else { continue };
            let now = parameters(recording, node)?;
            if now != before {
                let (name, args) =
                    (edit_record(recording).spec.name, [Value::Number(node), now.clone()]);
                recording.trace.add_record(name, &args, &Outcome::default())?;
                has_edited = true;
            }
            self.handed_out.write().insert(node, now);
        }
        Ok(has_edited)
    }

    /// After a successful call: remembers a node that it handed out, or forgets one that it set or
    /// destroyed.
    pub fn after(&self, recording: &'static Recording, call: Invocation) -> io::Result<()> {
        // A call about a node has the node as its first parameter.
        let first = call.function.spec.params.first().and_then(|_| call.input(0).handle());
        let Some((Object::Node, node)) = first else { return Ok(()) };
        if call.has(|effect| matches!(effect, Effect::HandsOutArguments(_))) {
            let now = parameters(recording, node)?;
            self.handed_out.write().insert(node, now);
            self.has_handed_out.store(true, Relaxed);
        } else if call.is_in_graph() || call.destroyed().is_some() {
            self.handed_out.write().remove(&node);
        }
        Ok(())
    }
}
