//! Which memory that graphs allocated has outlived their launches.
//!
//! Such memory exists only once its graph has run. So a snapshot has a replay launch that graph
//! again, and then restores all memory over what the launch did.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::thread::ThreadId;

use hrr_api::{Effect, Invocation, Kind, Memory, Object};

use crate::state::StateTracker;

/// What a launch of a graph does to graphs' memory.
#[derive(Clone, Default)]
struct Changes {
    /// The address and the size of each allocation.
    allocated: Vec<(u64, u64)>,
    freed: Vec<u64>,
}

#[derive(Default)]
pub struct GraphMemory {
    /// Of the graph that each thread is capturing from a stream.
    captured: HashMap<ThreadId, Changes>,
    /// By graph or executable.
    known: HashMap<(Object, u64), Changes>,
    /// By address, the size and the executable of each allocation that is there now.
    live: BTreeMap<u64, (u64, u64)>,
}

/// The address that a call frees, at once or as a node.
fn freed(call: Invocation) -> Option<u64> {
    let adds_node = call.handles_made().iter().any(|it| it.0 == Object::Node);
    let mut address = None;
    if adds_node && !call.launches() && call.transfers().is_empty() && call.allocation().is_none() {
        call.inputs(|part| {
            address = address.or(matches!(part.kind, Kind::Address).then(|| part.value.number()))
        });
    }
    call.freed().or(address)
}

impl GraphMemory {
    /// Follows a successful call.
    pub fn update(&mut self, state: &StateTracker, call: Invocation, is_captured: bool) {
        let (thread, graph) = (std::thread::current().id(), call.handles(Object::Graph).pop());
        let allocated = call.allocation().filter(|it| it.memory == Memory::OfGraph || is_captured);
        let freed = freed(call).filter(|at| state.memory.kind_at(*at) == Some(Memory::OfGraph));
        let made = |object| call.handles_made().into_iter().find(|it| it.0 == object);
        if allocated.is_some() || freed.is_some() {
            let changes = match graph {
                Some(graph) => self.known.entry((Object::Graph, graph)).or_default(),
                None if is_captured => self.captured.entry(thread).or_default(),
                None => return freed.into_iter().for_each(|at| _ = self.live.remove(&at)),
            };
            changes.allocated.extend(allocated.map(|it| (it.address, it.len)));
            changes.freed.extend(freed);
        } else if call.has(|it| matches!(it, Effect::EndsCapture(_))) {
            self.known.extend(made(Object::Graph).zip(self.captured.remove(&thread)));
        } else if let Some((executable, graph)) = made(Object::Executable).zip(graph) {
            let changes = self.known.get(&(Object::Graph, graph)).cloned();
            self.known.extend(changes.map(|it| (executable, it)));
        } else if call.has(|it| matches!(it, Effect::LaunchesGraph)) && !is_captured {
            let executable = call.number(0);
            let Some(changes) = self.known.get(&(Object::Executable, executable)) else { return };
            self.live.extend(changes.allocated.iter().map(|&(at, len)| (at, (len, executable))));
            changes.freed.iter().for_each(|at| _ = self.live.remove(at));
        } else if let Some(destroyed) = call.destroyed() {
            self.known.remove(&destroyed);
        }
    }

    /// The address and the size of each allocation that is there.
    pub fn live(&self) -> Vec<(u64, u64)> {
        self.live.iter().map(|(at, (len, _))| (*at, *len)).collect()
    }

    /// The executables that made those. `None` if one has been destroyed.
    pub fn makers(&self) -> Option<BTreeSet<u64>> {
        let exists = |it: &u64| self.known.contains_key(&(Object::Executable, *it));
        self.live.values().map(|(_, executable)| Some(*executable).filter(exists)).collect()
    }
}
