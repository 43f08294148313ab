//! Gives the blocks of the program's own allocator, such as a framework's tensors, guard pages of
//! their own.
//!
//! A block that is handed out again at the same address and size gets the same memory. So work that
//! the program has ordered for the block's reuse is ordered here too, and nothing need be waited for.

use std::collections::{HashMap, HashSet};

use hrr_api::{Function, HostRecord, Invocation, Memory, Ranges};
use hrr_format::{Error, Trace};

use crate::protocol::Settings;
use crate::runtime::GRANULE;
use crate::state::{Guards, State};

/// Allocators round a block up to at most this, and libraries rely on the alignment that results.
const MOST_ALIGNMENT: u64 = 512;
/// Once the memory of blocks has grown by this much, that of the freed ones is given back.
const MOST_GROWTH: u64 = 4 << 30;

/// A recorded address, a size, and whether the block ends at its guard.
type Key = (u64, u64, bool);

#[derive(Default)]
pub struct Blocks {
    /// The records of the blocks that may be moved.
    movable: HashSet<u64>,
    /// The replay's address of each block's memory.
    memory: HashMap<Key, u64>,
    live: HashMap<u64, Key>,
    /// The blocks that a graph may use, although they are freed.
    in_graphs: HashSet<Key>,
    growth: u64,
}

/// The blocks of the allocations in which no copy or fill touches more than one block.
fn movable(trace: &Trace) -> Result<HashSet<u64>, Error> {
    let (functions, mut allocations, mut blocks) =
        (Function::all_of(trace), Ranges::new(), Ranges::new());
    let mut records = HashMap::<u64, Vec<u64>>::new();
    for call in trace.calls() {
        let call = call?;
        let Some(function) = functions[call.function].filter(|it| !it.is_query()) else { continue };
        let invocation = Invocation::of(function, &call);
        if let Some(new) = invocation.allocation() {
            allocations.insert(new.address, new.len, call.number);
            blocks.remove_all(new.address, new.address.saturating_add(new.len));
            if matches!(new.memory, Memory::Device | Memory::Pooled | Memory::Virtual) {
                records.insert(call.number, Vec::new());
            }
        } else if let Some(HostRecord::AllocatesBlock { at, size, .. }) = invocation.host_record() {
            blocks.insert(at, size, ());
            let known = allocations.at(at).and_then(|whole| records.get_mut(&whole.value));
            known.into_iter().for_each(|known| known.push(call.number));
        }
        for copy in invocation.transfers().into_iter().filter(|_| !function.is_checkpoint()) {
            for side in [copy.from, copy.to] {
                let fits =
                    blocks.at(side.base).is_some_and(|it| copy.reach(&side) <= it.end - side.base);
                allocations
                    .at(side.base)
                    .filter(|_| !fits)
                    .map(|whole| records.remove(&whole.value));
            }
        }
    }
    Ok(records.into_values().flatten().collect())
}

impl Blocks {
    pub fn new(trace: &Trace, settings: &Settings) -> Result<Self, Error> {
        let movable = if settings.guard.is_some() { movable(trace)? } else { HashSet::new() };
        Ok(Self { movable, ..Self::default() })
    }

    /// The address of guarded memory for the block that `call` hands out. `None` if the block is to
    /// stay in its allocation.
    pub fn guard(
        &mut self,
        state: &mut State,
        guards: &mut Guards,
        call: u64,
        (at, size): (u64, u64),
    ) -> Option<u64> {
        self.movable.contains(&call).then_some(())?;
        let alignment = 1 << (at | MOST_ALIGNMENT).trailing_zeros();
        let key = (at, size.max(1).checked_next_multiple_of(alignment)?, guards.is_tight(call));
        if !self.memory.contains_key(&key) {
            if self.growth > MOST_GROWTH && state.settle() {
                self.release_freed(state, guards);
            }
            let runtime = &state.runtime;
            let device =
                state.addresses.live(at)?.value.device.map_or(runtime.device(), |it| it as i32);
            let allocate = || runtime.on_device(device, || guards.allocate(runtime, call, key.1));
            self.memory.insert(key, runtime.outside_captures(allocate)?);
            self.growth += key.1.next_multiple_of(GRANULE);
        }
        self.live.insert(at, key);
        if state.captures.any() {
            self.in_graphs.insert(key);
        }
        Some(self.memory[&key])
    }

    pub fn free(&mut self, state: &State, at: u64) {
        let key = self.live.remove(&at);
        self.in_graphs.extend(key.filter(|_| state.captures.any()));
    }

    /// The device must be idle.
    fn release_freed(&mut self, state: &mut State, guards: &mut Guards) {
        let is_freed =
            |key: &Key| self.live.get(&key.0) != Some(key) && !self.in_graphs.contains(key);
        for ((at, ..), actual) in self.memory.extract_if(|key, _| is_freed(key)) {
            state.addresses.forget_block(at, actual);
            guards.free(&state.runtime, actual);
        }
        self.growth = 0;
    }
}
