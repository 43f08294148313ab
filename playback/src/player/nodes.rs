//! Takes a graph's launch apart, and runs its nodes one at a time.
//!
//! A node that was captured from a stream is its own call again, on the launch's stream. Any other
//! node gets a graph to itself, which its own calls build. For the length of each such call, the
//! recorded handles in it stand for these.

use std::collections::{HashMap, HashSet};

use hrr_api::{Function, Invocation, Kind, Object, PER_THREAD_STREAM};
use hrr_format::{Call, Error, Trace, Value};

use super::issue::Issuer;
use crate::protocol::{Counter, Settings};
use crate::state::{Skip, State, Step, left_out};

const NOT_REBUILT: &str = "a node of its graph could not be run alone";

/// The calls that describe the nodes of [`Settings::nodes`], by number.
pub struct Nodes(HashMap<u64, Call>);

/// What the handles in a node's calls stand for.
#[derive(Clone, Copy, Default)]
struct Own {
    stream: u64,
    graph: Option<u64>,
    node: Option<u64>,
    executable: Option<u64>,
}

impl Nodes {
    pub fn read(trace: &Trace, settings: &Settings) -> Result<Self, Error> {
        let wanted: HashSet<_> = settings.nodes.values().flatten().flatten().collect();
        let calls = trace.calls().take(wanted.iter().max().map_or(0, |last| **last as usize));
        let calls =
            calls.filter(|call| call.as_ref().map_or(true, |it| wanted.contains(&it.number)));
        calls.map(|call| call.map(|it| (it.number, it))).collect::<Result<_, _>>().map(Self)
    }

    /// Stands in for a launch. Returns `None` if that is not to be taken apart.
    pub fn run(
        &self,
        state: &mut State,
        issuer: &mut Issuer,
        step: &Step,
    ) -> Option<Result<(), Skip>> {
        let nodes =
            state.settings.nodes.get(&step.call.number).filter(|_| !state.captures.any())?;
        let stream = state.handles.get(Object::Stream, step.invocation.streams()[0])?;
        state.settle();
        let result = nodes.iter().try_for_each(|calls| {
            let mut own = Own { stream, ..Own::default() };
            let result = self.run_node(state, issuer, (step, calls), &mut own);
            own.graph.inspect(|graph| state.runtime.destroy_graph(*graph, own.executable));
            result.ok_or_else(|| left_out(NOT_REBUILT))
        });
        Some(result.and_then(|()| issuer.stand_for(state, step)))
    }

    fn run_node(
        &self,
        state: &mut State,
        issuer: &mut Issuer,
        (launch, calls): (&Step, &[u64]),
        own: &mut Own,
    ) -> Option<()> {
        let (number, last) = calls.last().and_then(|it| self.0.get_key_value(it))?;
        if !invocation(state, last)?.is_capturable() {
            self.build(state, issuer, calls, own)?;
        }
        issuer.instruments.each().for_each(|it| it.before_node(state, launch, *number));
        state.journal.set(Counter::Node, *number);
        let status = match own.executable {
            Some(executable) => state.runtime.launch_graph(executable, own.stream),
            None => issue(state, issuer, last, *own).map_or(-1, |(status, _)| status),
        };
        issuer.instruments.each().rev().for_each(|it| it.after_node(state, status));
        state.end_if_faulted(status);
        // A call that was captured on a thread's own stream runs there again.
        state.wait_for_streams(&[own.stream, PER_THREAD_STREAM], state.stream_timeout());
        state.journal.set(Counter::Node, 0);
        (status == 0).then_some(())
    }

    /// Makes and instantiates a graph of one node.
    fn build(
        &self,
        state: &mut State,
        issuer: &mut Issuer,
        calls: &[u64],
        own: &mut Own,
    ) -> Option<()> {
        let graph = *own.graph.insert(state.runtime.create_graph()?);
        let mut calls = calls.iter().map(|it| self.0.get(it)).collect::<Option<Vec<_>>>()?;
        let edits_executable = |call: &&Call| {
            invocation(state, call).is_some_and(|it| !it.handles(Object::Executable).is_empty())
        };
        let update = calls.pop_if(|it| edits_executable(it));
        for call in calls {
            let (0, node) = issue(state, issuer, call, *own)? else { return None };
            own.node = own.node.or(node);
        }
        own.executable = Some(state.runtime.instantiate(graph)?);
        update.map_or(Some(()), |call| (issue(state, issuer, call, *own)?.0 == 0).then_some(()))
    }
}

fn invocation<'a>(state: &State, call: &'a Call) -> Option<Invocation<'a>> {
    Function::named(&state.trace.functions()[call.function]).map(|it| Invocation::of(it, call))
}

/// Issues a call of a node. Returns its status, and the node that it made.
fn issue(
    state: &mut State,
    issuer: &mut Issuer,
    call: &Call,
    own: Own,
) -> Option<(i32, Option<u64>)> {
    let recorded = invocation(state, call)?;
    // The node comes after no other.
    let params = recorded.function.spec.params.iter().zip(&call.args);
    let args = params.map(|(param, value)| match (param.name, param.kind) {
        ("after" | "edges", Kind::Array(_)) => Value::None,
        ("count", _) if recorded.named("after").is_some() => Value::Number(0),
        _ => value.clone(),
    });
    let args: Vec<_> = args.collect();
    let invocation = Invocation { args: &args, ..recorded };
    let entry_point = state.runtime.entry_point(invocation.function)?;

    let mut handles = Vec::new();
    invocation.inputs(|part| handles.extend(part.handle()));
    let exchanged = handles.into_iter().filter_map(|handle| {
        let actual = match handle.0 {
            Object::Stream => Some(own.stream),
            Object::Graph => own.graph,
            Object::Node => own.node,
            Object::Executable => own.executable,
            _ => None,
        };
        Some((handle, state.handles.exchange(handle, Some(actual?))))
    });
    let exchanged: Vec<_> = exchanged.collect();
    let step = Step { call, invocation, captured: false, entry_point, contents: &[] };
    let returned = issuer.call(state, &step);
    exchanged.into_iter().rev().for_each(|(handle, old)| _ = state.handles.exchange(handle, old));
    let (status, outputs) = returned.ok()?;
    let made = Invocation { outputs: &outputs, ..invocation }.handles_made();
    Some((status, made.first().map(|(_, node)| *node)))
}
