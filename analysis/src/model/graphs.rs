//! Graphs, as they are built from nodes or captured from streams, edited and instantiated.
//!
//! A graph whose structure cannot be known is *opaque*, and its launches are not analysed. That is
//! so if it has a conditional node or a wait for a value, or if it was edited through the handle of
//! a captured node: such handles come from a list in no stated order.

use std::collections::HashMap;
use std::rc::Rc;

use hrr_api::{Effect, GraphEdit, Invocation, Kind, Object, QueueId};

use super::work::{Work, WorkKind};

/// A graph is opaque if its child graphs have more nodes than this in all, or nest more deeply.
const MAX_NODES: usize = 1 << 17;
const MAX_DEPTH: usize = 32;

/// What a node does when its graph runs.
#[derive(Clone)]
pub enum Action {
    Nothing,
    /// Allocates, frees or copies, but touches no memory that the model follows.
    Other,
    Works(Rc<Work>),
    /// Runs a host callback: the function and its user data.
    CallsBack(u64, u64),
    Records(u64),
    Awaits(u64),
    Runs(Rc<Graph>),
    Unknown,
}

#[derive(Clone)]
pub struct Node {
    pub action: Action,
    /// The indices of the nodes that this one waits for.
    pub after: Vec<usize>,
    pub is_enabled: bool,
}

#[derive(Clone, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    is_opaque: bool,
    /// How many nodes its child graphs have in all.
    nested_nodes: usize,
    /// How deeply its child graphs nest.
    nested_depth: usize,
}

impl Graph {
    fn set(&mut self, index: usize, action: Action) {
        match &action {
            Action::Unknown => self.is_opaque = true,
            Action::Runs(child) => {
                self.nested_nodes = self
                    .nested_nodes
                    .saturating_add(child.nested_nodes)
                    .saturating_add(child.nodes.len());
                self.nested_depth = self.nested_depth.max(child.nested_depth + 1);
                self.is_opaque |= child.sorted().is_none();
            }
            _ => {}
        }
        self.is_opaque |= self.nested_nodes > MAX_NODES || self.nested_depth > MAX_DEPTH;
        match self.nodes.get_mut(index) {
            Some(node) if !self.is_opaque => node.action = action,
            _ => self.is_opaque = true,
        }
    }

    fn add(&mut self, action: Action, after: Vec<usize>) -> usize {
        self.nodes.push(Node { action: Action::Nothing, after, is_enabled: true });
        self.set(self.nodes.len() - 1, action);
        self.nodes.len() - 1
    }

    /// Whether the graph only runs kernels, copies and fills, so that a replay can run its nodes one
    /// at a time.
    pub fn is_separable(&self) -> bool {
        self.nodes.iter().all(|node| match &node.action {
            Action::Nothing => true,
            Action::Works(work) => !work.is_exchange,
            Action::Runs(child) => child.is_separable(),
            _ => false,
        })
    }

    /// The nodes in topological order, or `None` if the graph is opaque.
    pub fn sorted(&self) -> Option<Vec<usize>> {
        let mut followers = vec![Vec::new(); self.nodes.len()];
        for (index, node) in self.nodes.iter().enumerate() {
            for before in &node.after {
                followers.get_mut(*before)?.push(index);
            }
        }
        let mut waiting: Vec<_> = self.nodes.iter().map(|node| node.after.len()).collect();
        let mut sorted: Vec<_> = (0..waiting.len()).filter(|at| waiting[*at] == 0).collect();
        let mut next = 0;
        while let Some(&done) = sorted.get(next) {
            next += 1;
            for &follower in &followers[done] {
                waiting[follower] -= 1;
                sorted.extend((waiting[follower] == 0).then_some(follower));
            }
        }
        (sorted.len() == self.nodes.len() && !self.is_opaque).then_some(sorted)
    }
}

/// A graph that is being captured, and the nodes that the next one will follow.
type Frontier = (usize, Vec<usize>);

/// All graphs of a run, and the stream captures that are in progress.
#[derive(Default)]
pub struct Graphs {
    /// Graphs and executable graphs. An executable graph shares its source until either is edited.
    all: Vec<Rc<Graph>>,
    handles: HashMap<(Object, u64), usize>,
    /// By a node's handle: its graph, and its index there if that is known.
    nodes: HashMap<u64, (usize, Option<usize>)>,
    /// The streams that are being captured.
    streams: HashMap<QueueId, Frontier>,
    /// The events that were recorded within a capture.
    events: HashMap<u64, Frontier>,
}

impl Graphs {
    fn edit(&mut self, graph: usize) -> &mut Graph {
        Rc::make_mut(&mut self.all[graph])
    }

    fn create(&mut self, graph: Rc<Graph>) -> usize {
        self.all.push(graph);
        self.all.len() - 1
    }

    fn find(&self, call: Invocation, object: Object) -> Option<usize> {
        self.handles.get(&(object, *call.handles(object).first()?)).copied()
    }

    /// The graph behind a handle, or an opaque graph if the handle is not known.
    pub fn get(&self, object: Object, handle: u64) -> Rc<Graph> {
        let opaque = || Graph { is_opaque: true, ..Graph::default() }.into();
        self.handles.get(&(object, handle)).map_or_else(opaque, |at| self.all[*at].clone())
    }

    /// The indices of the nodes in a parameter. `graph` becomes opaque if one is not known.
    fn indices(&mut self, graph: usize, call: Invocation, name: &str) -> Vec<usize> {
        let mut found = Vec::new();
        call.named(name)
            .inspect(|part| part.walk(&mut |it| found.extend(it.handle().map(|it| it.1))));
        let known: Option<Vec<_>> = found.iter().map(|node| self.nodes.get(node)?.1).collect();
        self.edit(graph).is_opaque |= known.is_none();
        known.unwrap_or_default()
    }

    pub fn is_capturing(&self) -> bool {
        !self.streams.is_empty()
    }

    /// Whether a call on this stream goes into a graph. A wait for a captured event joins the
    /// capture.
    pub fn captures(&self, queue: QueueId, call: Invocation) -> bool {
        let joins = || {
            call.has(|effect| matches!(effect, Effect::AwaitsEvent))
                && call.handles(Object::Event).iter().any(|event| self.events.contains_key(event))
        };
        self.is_capturing() && (self.streams.contains_key(&queue) || joins())
    }

    /// Adds a call for which [`Self::captures`] holds to its stream's graph.
    pub fn capture(&mut self, queue: QueueId, call: Invocation, work: Work) {
        let action = self.action(call, work);
        if let Action::Awaits(event) = action
            && let Some((graph, last)) = self.events.get(&event).cloned()
        {
            let (captured, frontier) = self.streams.entry(queue).or_insert((graph, Vec::new()));
            frontier.extend(last.into_iter().filter(|_| *captured == graph));
            frontier.sort_unstable();
            return frontier.dedup();
        }
        let Some((graph, after)) = self.streams.remove(&queue) else { return };
        let event = if let Action::Records(event) = action { Some(event) } else { None };
        // Only an event that is flagged as external is recorded when the graph runs.
        let is_internal =
            event.is_some() && call.named("flags").is_none_or(|it| it.value.number() == 0);
        let last = if is_internal { after } else { vec![self.edit(graph).add(action, after)] };
        self.events
            .extend(event.filter(|_| is_internal).map(|event| (event, (graph, last.clone()))));
        self.streams.insert(queue, (graph, last));
    }

    /// What a captured call, or the node that a call describes, will do.
    fn action(&self, call: Invocation, work: Work) -> Action {
        let (mut action, mut callback) = (None, 0);
        call.inputs(|part| match (part.kind, part.name, part.value.number()) {
            (Kind::Callback(_), _, function) => callback = function,
            (Kind::UserData, _, data) => action = Some(Action::CallsBack(callback, data)),
            (_, "conditional" | "operations", _) => action = Some(Action::Unknown),
            (Kind::Handle(Object::Graph), parameter, child)
                if parameter == "child"
                    || child != 0
                        && parameter == "graph"
                        && call.named("graph").is_none_or(|it| it.value.number() != child) =>
            {
                action = Some(Action::Runs(self.get(Object::Graph, child)))
            }
            (Kind::Handle(Object::Event), parameter, event @ 1..) if work.launch.is_none() => {
                let awaits = parameter == "wait" || call.function.awaits_event();
                action = Some(if awaits { Action::Awaits(event) } else { Action::Records(event) })
            }
            _ => {}
        });
        match action {
            _ if call.awaits_value() || call.has(|it| matches!(it, Effect::LaunchesGraph)) => {
                Action::Unknown
            }
            Some(action) => action,
            None if work.kind == WorkKind::Ordering && !call.is_capturable() => Action::Nothing,
            None if work.launch.is_none() && work.accesses.is_empty() => Action::Other,
            None => Action::Works(work.into()),
        }
    }

    /// Applies a successful call that concerns graphs and queues no work. `queue` is the stream
    /// that the call names, if any.
    pub fn follow(&mut self, call: Invocation, queue: Option<QueueId>, work: Work) {
        let (edit, made) = (call.function.graph_edit(), call.handles_made());
        let made =
            |object| made.iter().filter(move |it| it.0 == object && it.1 != 0).map(|it| it.1);
        let node = call.named("node").and_then(|it| self.nodes.get(&it.handle()?.1)).copied();
        let capture = queue.and_then(|queue| self.streams.get(&queue)).map(|it| it.0);
        let graph = call
            .named("graph")
            .or(call.named("clone"))
            .and_then(|it| self.handles.get(&it.handle()?))
            .copied();
        let target =
            self.find(call, Object::Executable).or(graph).or(node.map(|it| it.0)).or(capture);

        if let Some(queue) = queue.filter(|_| call.has(|it| matches!(it, Effect::BeginsCapture(_))))
        {
            let graph = graph.unwrap_or_else(|| self.create(Rc::default()));
            let after = self.indices(graph, call, "after");
            self.streams.insert(queue, (graph, after));
        } else if call.has(|it| matches!(it, Effect::ReadsGraph(_)))
            && call.named("child").is_none()
        {
            // A clone or an instantiation makes a new graph, and an update replaces `target`.
            let copy = self.get(Object::Graph, call.number(1));
            match call.handles_made().first() {
                Some(new) => _ = self.handles.insert(*new, self.all.len()),
                None => return target.into_iter().for_each(|at| self.all[at] = copy.clone()),
            }
            self.create(copy);
        } else if let Some(new) =
            made(Object::Graph).next().filter(|_| edit == Some(GraphEdit::Create))
        {
            let graph = self.create(Rc::default());
            self.handles.insert((Object::Graph, new), graph);
        } else if let Some(target) = target {
            self.edit(target).is_opaque |= edit == Some(GraphEdit::Unfollowed);
            self.handles.extend(
                made(Object::Graph)
                    .filter(|_| capture.is_some())
                    .map(|it| ((Object::Graph, it), target)),
            );
            let index = self.change(target, call, work).or(node
                .and_then(|it| it.1)
                .filter(|_| call.has(|it| matches!(it, Effect::FindsInClone))));
            for handle in made(Object::Node) {
                if index.is_some() || self.nodes.get(&handle).is_none_or(|known| known.0 != target)
                {
                    self.nodes.insert(handle, (target, index));
                }
            }
        }
        if call.has(|it| matches!(it, Effect::EndsCapture(_))) {
            self.end_capture(queue);
        }
    }

    /// Ends the capture that a stream is part of.
    pub fn end_capture(&mut self, queue: Option<QueueId>) {
        let ended = queue.and_then(|queue| self.streams.get(&queue)).map(|it| it.0);
        self.streams.retain(|_, it| Some(it.0) != ended);
        self.events.retain(|_, it| Some(it.0) != ended);
    }

    /// Applies an edit to a graph. Returns the index of the node that the call added, if any.
    fn change(&mut self, graph: usize, call: Invocation, mut work: Work) -> Option<usize> {
        let edit = call.function.graph_edit();
        // Only a call that adds a node is given the nodes to come after.
        if call.named("after").is_some() {
            let (action, after) = (self.action(call, work), self.indices(graph, call, "after"));
            return Some(self.edit(graph).add(action, after));
        } else if let Some(GraphEdit::AddEdges | GraphEdit::RemoveEdges) = edit {
            let [from, to] = ["from", "to"].map(|name| self.indices(graph, call, name));
            for (from, to) in from.into_iter().zip(to) {
                let after = &mut self.edit(graph).nodes.get_mut(to)?.after;
                after.retain(|it| *it != from);
                after.extend((edit == Some(GraphEdit::AddEdges)).then_some(from));
            }
        } else if let Some(enabled) = call.named("enabled") {
            let index = self.indices(graph, call, "node").pop()?;
            self.edit(graph).nodes.get_mut(index)?.is_enabled = enabled.value.number() != 0;
        } else if let Some((Object::Node, _)) = call.destroyed() {
            let index = self.indices(graph, call, "node").pop()?;
            let nodes = &mut self.edit(graph).nodes;
            nodes.iter_mut().for_each(|node| node.after.retain(|it| *it != index));
            *nodes.get_mut(index)? =
                Node { action: Action::Nothing, after: Vec::new(), is_enabled: true };
        } else if call.destroyed().is_some() {
            self.all[graph] = Rc::default();
        } else if edit == Some(GraphEdit::SetNode) {
            let index = self.indices(graph, call, "node").pop()?;
            if let Action::Works(old) = &self.all[graph].nodes.get(index)?.action {
                work.earlier_calls = old.earlier_calls.clone();
                work.earlier_calls.extend(old.earlier_calls.is_empty().then_some(old.call));
            }
            let action = self.action(call, work);
            self.edit(graph).set(index, action);
        } else if call.function.is_setter() && call.named("attribute").is_some() {
            let index = self.nodes.get(&call.named("node")?.handle()?.1)?.1?;
            if let Action::Works(old) = &mut self.edit(graph).nodes.get_mut(index)?.action {
                let old = Rc::make_mut(old);
                old.earlier_calls.extend(old.earlier_calls.is_empty().then_some(old.call));
                old.earlier_calls.push(work.call);
            }
        }
        None
    }
}
