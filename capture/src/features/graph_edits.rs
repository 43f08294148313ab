//! What capture must know of graphs: whether a call goes into one, and edits that come with no call.
//!
//! A kernel node hands out pointers to its own arguments, and programs write through them. So before
//! the runtime reads a graph, each node that was handed out is compared with what it held then.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{
    AtomicBool,
    Ordering::{Acquire, Release},
};

use hrr_api::{Captures, Effect, Function, Invocation, Object};
use hrr_format::{Platform, Value};
use parking_lot::{Mutex, RwLock};

use crate::arguments::Reader;
use crate::log::note;
use crate::session::Session;

#[derive(Default)]
pub struct Graphs {
    captures: Mutex<Captures>,
    is_capturing: AtomicBool,
    handed_out: RwLock<HashMap<u64, Value>>,
}

fn edit(session: &Session) -> Function {
    let on_amd = session.runtime.platform == Platform::Amd;
    Function::named(if on_amd { "hostEditsHipNode" } else { "hostEditsCudaNode" })
        .expect("it is in the table")
}

fn parameters(session: &'static Session, node: u64) -> io::Result<Value> {
    let Some(raw) = session.runtime.kernel_node(node) else { return Ok(Value::None) };
    Reader::new(session).behind(edit(session).spec.params[1].kind, raw.as_ptr() as u64)
}

impl Graphs {
    /// Whether the call, which is about to be made, will go into a graph and not run.
    pub fn will_capture(&self, session: &Session, call: Invocation) -> bool {
        let is_capturing = |stream| session.runtime.is_capturing(stream);
        self.is_capturing() && call.capturable_streams().into_iter().any(is_capturing)
    }

    pub fn is_capturing(&self) -> bool {
        self.is_capturing.load(Acquire)
    }

    pub fn before(&self, session: &'static Session, call: Invocation) -> io::Result<()> {
        let read =
            call.find(|effect| if let Effect::ReadsGraph(at) = effect { Some(at) } else { None });
        let destroyed = call.destroyed().filter(|(object, _)| *object == Object::Graph);
        let graph = read.map(|at| call.number(at)).or(destroyed.map(|(_, graph)| graph));
        let Some(graph) = graph.filter(|_| !self.handed_out.read().is_empty()) else {
            return Ok(());
        };
        for node in session.runtime.kernel_nodes(graph) {
            let before = self.handed_out.write().remove(&node);
            let (Some(before), None) = (before, destroyed) else { continue };
            let now = parameters(session, node)?;
            if now != before {
                note(
                    session,
                    edit(session).spec.name,
                    &[Value::Number(node), now.clone()],
                    Vec::new(),
                )?;
            }
            self.handed_out.write().insert(node, now);
        }
        Ok(())
    }

    pub fn after(
        &self,
        session: &'static Session,
        call: Invocation,
        status: i32,
    ) -> io::Result<()> {
        use Effect::*;
        if call.has(|effect| matches!(effect, BeginsCapture(_) | EndsCapture(_))) {
            let mut captures = self.captures.lock();
            captures.follow(call, status);
            self.is_capturing.store(captures.any(), Release);
        }
        if status != 0 {
            return Ok(());
        }
        // A node's own calls name it first.
        let node = call.function.spec.params.first().and_then(|_| call.input(0).handle());
        let node = node.filter(|(object, _)| *object == Object::Node).map(|(_, node)| node);
        match (node, call.function.spec.effects) {
            (Some(node), [HandsOutArguments(_)]) => {
                let now = parameters(session, node)?;
                self.handed_out.write().insert(node, now);
            }
            (Some(node), [InGraph, ..] | [Destroys(_)]) => {
                _ = self.handed_out.write().remove(&node)
            }
            _ => {}
        }
        Ok(())
    }
}
