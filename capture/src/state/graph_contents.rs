//! Keeps some items for each node of each graph, as graphs are captured, edited, copied and
//! instantiated.

use std::collections::HashMap;

use hrr_api::{Effect, Invocation, Object};

use super::StateTracker;

/// Stands for the graphs that streams are being captured into.
const CAPTURED: u64 = 0;

pub struct GraphContents<T> {
    /// The items of each graph or instantiated graph. Each comes with its node, or 0 if that is not
    /// known.
    items: HashMap<u64, Vec<(u64, T)>>,
    /// The graph of each node, and the parent of each graph that a node gave.
    owners: HashMap<u64, u64>,
}

impl<T> Default for GraphContents<T> {
    fn default() -> Self {
        Self { items: HashMap::new(), owners: HashMap::new() }
    }
}

impl<T: Clone> GraphContents<T> {
    /// An instantiated graph's items, in the order in which they were added.
    pub fn of(&self, executable: u64) -> Vec<T> {
        self.items.get(&executable).into_iter().flatten().map(|(_, item)| item.clone()).collect()
    }

    /// The outermost graph that a node or a graph belongs to.
    fn root(&self, handle: u64) -> u64 {
        self.owners.get(&handle).copied().unwrap_or(handle)
    }

    /// Takes in a successful call that concerns graphs, or that was captured into one. If it
    /// describes a node, `items_of_node` gives the node's items.
    pub fn update(
        &mut self,
        state: &StateTracker,
        (call, is_captured): (Invocation, bool),
        items_of_node: impl FnOnce() -> Vec<T>,
    ) {
        let (mut given, made) = (Vec::new(), call.handles_made());
        call.inputs(|part| given.extend(part.handle()));
        let first = |handles: &[(Object, u64)], wanted| {
            handles
                .iter()
                .find(|(object, handle)| *object == wanted && *handle != 0)
                .map(|(_, handle)| *handle)
        };
        let [executable, graph, node] =
            [Object::Executable, Object::Graph, Object::Node].map(|object| first(&given, object));
        let new_graph = first(&made, Object::Executable).or(first(&made, Object::Graph));
        let new_node = first(&made, Object::Node);
        let subject = executable
            .or(graph)
            .or(node)
            .or(new_graph)
            .map_or(CAPTURED, |handle| self.root(handle));
        let parts = made.iter().filter(|(object, _)| {
            *object == Object::Node || *object == Object::Graph && node.or(new_node).is_some()
        });
        self.owners.extend(parts.map(|(_, part)| (*part, subject)));

        let new_graph = new_graph.filter(|_| node.is_none() && new_node.is_none());
        let holder = new_graph.unwrap_or(subject);
        new_graph.map(|graph| self.owners.remove(&graph));
        let source = call.find(|effect| match effect {
            Effect::ReadsGraph(at) => Some(self.root(call.number(at))),
            Effect::EndsCapture(_) => Some(CAPTURED),
            _ => None,
        });
        if let Some(source) = source {
            let taken = self.items.get(&source).cloned().unwrap_or_default();
            let items = self.items.entry(holder).or_default();
            if source != CAPTURED && new_node.or(node).is_none() {
                items.clear();
            }
            items.extend(taken);
            if !state.captures.any() {
                self.items.remove(&CAPTURED);
            }
        } else if call.is_in_graph() || is_captured {
            let (node, items) =
                (new_node.or(node).unwrap_or(0), self.items.entry(holder).or_default());
            items.retain(|(of, _)| node == 0 || *of != node);
            items.extend(items_of_node().into_iter().map(|item| (node, item)));
        }
        match call.destroyed() {
            Some((Object::Node, node)) => {
                self.items.entry(subject).or_default().retain(|(of, _)| *of != node)
            }
            Some((_, graph)) => {
                self.items.remove(&graph);
                self.owners.retain(|_, owner| *owner != graph);
            }
            None => {}
        }
    }
}
