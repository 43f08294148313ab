//! The pageable memory that each graph copies from and to.
//!
//! The program may free that memory once it no longer launches the graph, so it is tracked only
//! during a launch.

use std::collections::HashMap;
use std::ops::Range;

use hrr_api::code_object::Source;
use hrr_api::{Effect, Invocation, Location, Object};

use super::region::RegionKind;
use crate::state::StateTracker;
use crate::sys::memory::CheckedMemory;

pub type HostRange = (Range<u64>, RegionKind);

/// Stands for the graphs that streams are being captured into.
const CAPTURED: u64 = 0;

#[derive(Default)]
pub struct GraphHostRanges {
    /// The ranges of each graph or instantiated graph. Each comes with its node, or 0 if that is
    /// not known.
    ranges: HashMap<u64, Vec<(u64, HostRange)>>,
    /// The graph of each node, and the parent of each graph that a node gave.
    owners: HashMap<u64, u64>,
    /// What the source of each captured copy held at the time, until its graph is first launched.
    samples: HashMap<Range<u64>, Option<u32>>,
}

fn sample(bytes: &Range<u64>) -> Option<u32> {
    hrr_format::sample(bytes.end - bytes.start, |at, into| {
        CheckedMemory(bytes.start).read(at, into)
    })
}

/// The pageable memory that a node, a captured copy or a batch names.
pub fn pageable_ranges(state: &StateTracker, call: Invocation) -> Vec<HostRange> {
    let copies = call.transfers().into_iter();
    let sides = copies.flat_map(|copy| {
        [(copy, copy.from, RegionKind::PageableSource), (copy, copy.to, RegionKind::PageableTarget)]
    });
    let pageable = sides.filter(|(_, side, _)| state.memory.locate(*side) == Location::Pageable);
    pageable
        .filter_map(|(copy, side, kind)| {
            Some((side.base..side.base.checked_add(copy.reach(&side))?, kind))
        })
        .collect()
}

impl GraphHostRanges {
    pub fn of(&self, executable: u64) -> Vec<HostRange> {
        self.ranges.get(&executable).into_iter().flatten().map(|(_, range)| range.clone()).collect()
    }

    /// Before a launch: the sources that have changed since their copies were captured. Outside a
    /// capture, such a copy would have read its bytes at once.
    pub fn take_changed_sources(&mut self, executable: u64) -> Vec<Range<u64>> {
        let sources = self.of(executable).into_iter().map(|(bytes, _)| bytes);
        sources.filter(|it| self.samples.remove(it).is_some_and(|old| old != sample(it))).collect()
    }

    /// The outermost graph that a node or a graph belongs to.
    fn root(&self, handle: u64) -> u64 {
        self.owners.get(&handle).copied().unwrap_or(handle)
    }

    /// Updates the ranges after a successful call that concerns graphs, or that was captured into
    /// one.
    pub fn update(&mut self, state: &StateTracker, call: Invocation, is_captured: bool) {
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
            let taken = self.ranges.get(&source).cloned().unwrap_or_default();
            let ranges = self.ranges.entry(holder).or_default();
            if source != CAPTURED && new_node.or(node).is_none() {
                ranges.clear();
            }
            ranges.extend(taken);
            if !state.captures.any() {
                self.ranges.remove(&CAPTURED);
            }
        } else if call.is_in_graph() || is_captured {
            let (node, ranges) =
                (new_node.or(node).unwrap_or(0), self.ranges.entry(holder).or_default());
            ranges.retain(|(of, _)| node == 0 || *of != node);
            for (bytes, kind) in pageable_ranges(state, call) {
                if is_captured && kind == RegionKind::PageableSource {
                    self.samples.insert(bytes.clone(), sample(&bytes));
                }
                ranges.push((node, (bytes, kind)));
            }
        }
        match call.destroyed() {
            Some((Object::Node, node)) => {
                self.ranges.entry(subject).or_default().retain(|(of, _)| *of != node)
            }
            Some((_, graph)) => {
                self.ranges.remove(&graph);
                self.owners.retain(|_, owner| *owner != graph);
            }
            None => {}
        }
    }
}
