//! The ordinary memory that each graph copies from and to.
//!
//! The program may free it once it launches the graph no more, so it is watched only during a launch.

use std::collections::HashMap;
use std::ops::Range;

use hrr_api::{Effect, Invocation, Location, Object};

use super::locate;
use super::region::Sort;
use crate::session::Session;

pub type Loan = (Range<u64>, Sort);

/// Stands for the graphs that streams are being captured into.
const CAPTURED: u64 = 0;

#[derive(Default)]
pub struct Loans {
    /// By graph or instance, each with its node if that is known.
    held: HashMap<u64, Vec<(u64, Loan)>>,
    /// The graph of each node, and the parent of each graph that a node gave.
    owners: HashMap<u64, u64>,
}

/// The ordinary memory that a node, a captured copy or a batch names.
pub fn named_by(session: &Session, call: Invocation) -> Vec<Loan> {
    let copies = call.transfers().into_iter();
    let sides =
        copies.flat_map(|copy| [(copy, copy.from, Sort::Source), (copy, copy.to, Sort::Target)]);
    let loans = sides.filter(|(_, side, _)| locate(session, *side) == Location::Pageable);
    loans
        .filter_map(|(copy, side, sort)| {
            Some((side.base..side.base.checked_add(copy.reach(&side))?, sort))
        })
        .collect()
}

impl Loans {
    pub fn of(&self, executable: u64) -> Vec<Loan> {
        self.held.get(&executable).into_iter().flatten().map(|(_, loan)| loan.clone()).collect()
    }

    fn root(&self, handle: u64) -> u64 {
        self.owners.get(&handle).copied().unwrap_or(handle)
    }

    /// After a successful call that names a graph, an instance or a node, or that was captured.
    pub fn follow(&mut self, session: &Session, call: Invocation, captured: bool) {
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
        let new_whole = first(&made, Object::Executable).or(first(&made, Object::Graph));
        let new_node = first(&made, Object::Node);
        let subject = executable
            .or(graph)
            .or(node)
            .or(new_whole)
            .map_or(CAPTURED, |handle| self.root(handle));
        let parts = made.iter().filter(|(object, _)| {
            *object == Object::Node || *object == Object::Graph && node.or(new_node).is_some()
        });
        self.owners.extend(parts.map(|(_, part)| (*part, subject)));

        let new_whole = new_whole.filter(|_| node.is_none() && new_node.is_none());
        let holder = new_whole.unwrap_or(subject);
        new_whole.map(|whole| self.owners.remove(&whole));
        let source = call.find(|effect| match effect {
            Effect::ReadsGraph(at) => Some(self.root(call.number(at))),
            Effect::EndsCapture(_) => Some(CAPTURED),
            _ => None,
        });
        if let Some(source) = source {
            let taken = self.held.get(&source).cloned().unwrap_or_default();
            let held = self.held.entry(holder).or_default();
            if source != CAPTURED && new_node.or(node).is_none() {
                held.clear();
            }
            held.extend(taken);
            if !session.known.graphs.is_capturing() {
                self.held.remove(&CAPTURED);
            }
        } else if call.is_in_graph() || captured {
            let (node, held) =
                (new_node.or(node).unwrap_or(0), self.held.entry(holder).or_default());
            held.retain(|(of, _)| node == 0 || *of != node);
            held.extend(named_by(session, call).into_iter().map(|loan| (node, loan)));
        }
        match call.destroyed() {
            Some((Object::Node, node)) => {
                self.held.entry(subject).or_default().retain(|(of, _)| *of != node)
            }
            Some((_, whole)) => {
                self.held.remove(&whole);
                self.owners.retain(|_, owner| *owner != whole);
            }
            None => {}
        }
    }
}
