//! The memory of a run at one call: its allocations, the blocks that an allocator has cut from
//! them, and the pointers that were stored in them.

mod follow;
mod locate;

use std::collections::{BTreeMap, HashMap, HashSet};

use hrr_api::{Devices, Function, Invocation, Memory, Ranges, Tensor};
use hrr_format::{Error, Trace};
use serde::Serialize;

use super::names::{BufferName, Names, Place};
pub use follow::host_stores;
pub use locate::{AddressKind, BadAddress};

/// How far outside its array a pointer may stand: at the end, or before the start where indices do
/// not count from 0.
const SLACK: u64 = 4096;

/// An allocation, or a block of one.
#[derive(Clone, Serialize)]
pub struct Buffer {
    pub allocation: BufferName,
    pub size: u64,
    /// The call that allocated the buffer.
    pub made_by: u64,
    pub freed_by: Option<u64>,
    #[serde(skip)]
    pub start: u64,
    #[serde(skip)]
    pub memory: Memory,
    /// The device that was current when the buffer was allocated, if that is known.
    #[serde(skip)]
    pub device: Option<u64>,
    /// Whether the trace has the host's own stores to the buffer.
    #[serde(skip)]
    pub is_tracked: bool,
    /// Whether a pointer to the buffer was stored in memory, where any kernel may find it.
    #[serde(skip)]
    pub has_escaped: bool,
    /// Whether the buffer was given to a call whose effect on it is not known, such as an export.
    #[serde(skip)]
    pub has_unknown_use: bool,
    /// Whether the buffer is freed with its module, and not by the program.
    #[serde(skip)]
    pub is_module_owned: bool,
    /// What a framework has said that the block holds.
    #[serde(skip)]
    pub tensor: Option<Tensor>,
}

/// How a pointer got to the device.
#[derive(Clone, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum PointerSource {
    /// In a kernel's argument. `index` counts from 1.
    Argument { index: usize, offset: usize },
    /// In the bytes that a call uploaded or the host stored. `offset` is within those bytes.
    Upload { call: u64, offset: u64, into: Option<Place> },
}

#[derive(Clone, Serialize)]
pub struct Pointer {
    pub value: u64,
    #[serde(flatten)]
    pub carrier: PointerSource,
}

/// The allocations, blocks and stored pointers of a run at one call.
#[derive(Default)]
pub struct MemoryState {
    /// Every allocation so far, by the number of the call that made it.
    pub(crate) buffers: HashMap<u64, Buffer>,
    /// The key into `buffers` for each address. A freed allocation stays until its addresses are
    /// reused.
    by_address: Ranges<u64>,
    /// The blocks that allocators declared. A freed block stays until its bytes are handed out
    /// again.
    blocks: Ranges<Buffer>,
    block_count: u64,
    /// The host's address for each range that the device reaches by a different address.
    aliases: Ranges<u64>,
    /// Handles that kernels are given, and that look like pointers.
    pointer_like_handles: HashSet<u64>,
    devices: Devices,
    /// The address of each registered variable, by its symbol and device.
    variable_addresses: HashMap<(u64, u64), u64>,
    /// A variable's made-up addresses, and the true one that the last call gave it.
    pub(crate) moved_variable: Option<(std::ops::Range<u64>, u64)>,
    /// The uploads that restore memory at the start of a window. Much of what they hold is stale.
    pub(crate) snapshot_calls: HashSet<u64>,
    /// The symbol of each registered variable, by the call that registered it.
    symbols: HashMap<u64, u64>,
    /// Stored words that look like pointers, by the address at which each was stored.
    stored_pointers: BTreeMap<u64, Pointer>,
    /// Such words that were stored in variables and arrays, whose addresses a trace may lack.
    unplaced_pointers: Vec<Pointer>,
    /// The allocations to which the last call's data points.
    pub(crate) pointed_to: HashSet<u64>,
    /// The words in the arguments of the launch that [`Self::at`] was given.
    arguments: Vec<Pointer>,
    /// Whether the program is not position-independent, so that its heap lies below 4 GiB.
    has_low_heap: bool,
    /// The lowest address of any allocation.
    lowest: Option<u64>,
}

impl Buffer {
    pub fn range(&self) -> std::ops::Range<u64> {
        self.start..self.start.saturating_add(self.size)
    }
}

impl MemoryState {
    /// The state of memory as the launch with this number found it.
    pub fn at(trace: &Trace, launch: u64) -> Result<Self, Error> {
        Self::until(trace, launch, launch)
    }

    /// The state of memory as a graph's launch found it, for the node that the call `node` described.
    pub fn at_node(trace: &Trace, launch: u64, node: u64) -> Result<Self, Error> {
        Self::until(trace, launch, node)
    }

    /// The state of memory once the call with this number had returned.
    pub fn after(trace: &Trace, call: u64) -> Result<Self, Error> {
        Self::until(trace, call, 0)
    }

    fn until(trace: &Trace, last: u64, launch: u64) -> Result<Self, Error> {
        let (mut memory, mut names) = (Self::default(), Names::default());
        let functions = Function::all_of(trace);
        for call in trace.calls().take(last as usize) {
            let call = call?;
            let Some(invocation) = functions[call.function].map(|it| Invocation::of(it, &call))
            else {
                continue;
            };
            if call.succeeded() {
                names.follow(call.number, invocation);
            }
            if call.number == launch {
                let words = invocation.kernel_words().into_iter();
                memory.arguments.extend(words.map(|(index, offset, word)| Pointer {
                    value: word,
                    carrier: PointerSource::Argument { index: index + 1, offset },
                }));
            } else if call.succeeded() && !invocation.function.is_query() {
                memory.follow(trace, &names, &call, invocation)?;
            }
        }
        Ok(memory)
    }

    pub fn buffer(&self, made_by: u64) -> Option<Buffer> {
        let block = || self.blocks.iter().map(|it| &it.value).find(|it| it.made_by == made_by);
        self.buffers.get(&made_by).or_else(block).cloned()
    }

    /// The blocks, or else the allocations, that the launch's arguments point into. Freed ones count
    /// too.
    pub fn given(&self) -> impl Iterator<Item = &Buffer> {
        self.arguments.iter().filter_map(|pointer| self.object_at(pointer.value))
    }

    /// Finds an allocation, a block or a variable by its name in `hrr dump`, or an allocation by
    /// its number. A variable that has no known address comes with its symbol.
    pub fn named(&self, name: &str) -> Option<(&Buffer, Option<u64>)> {
        let suffix = format!(" {}", name.trim_start());
        let is_number = name.parse::<u64>().is_ok();
        let fits = |it: &&Buffer| {
            let shown = it.allocation.to_string();
            shown.ends_with(&suffix) || shown == name && !is_number
        };
        let is_block = |it: &&Buffer| match it.allocation {
            BufferName::Block(number, _) => name == format!("block {number}"),
            _ => false,
        };
        let blocks = || self.blocks.iter().map(|it| &it.value).find(is_block);
        let found =
            self.buffers.values().filter(fits).max_by_key(|it| it.made_by).or_else(blocks)?;
        let symbol = self.symbols.get(&found.made_by).copied();
        Some((found, symbol))
    }

    pub fn live(&self) -> impl Iterator<Item = &Buffer> {
        self.by_address
            .iter()
            .map(|range| &self.buffers[&range.value])
            .filter(|it| it.freed_by.is_none())
    }

    /// The allocation at an address, live or freed.
    pub(crate) fn buffer_at(&self, address: u64) -> Option<&Buffer> {
        self.by_address.at(address).map(|range| &self.buffers[&range.value])
    }

    pub(crate) fn block_at(&self, address: u64) -> Option<&Buffer> {
        self.blocks.at(address).map(|range| &range.value)
    }

    /// The block at an address, or else the allocation.
    pub fn object_at(&self, address: u64) -> Option<&Buffer> {
        self.block_at(address).or_else(|| self.buffer_at(address))
    }

    /// The call that made the allocation nearest to an address, and the offset from that
    /// allocation's start.
    pub(crate) fn nearest(&self, address: u64) -> Option<(u64, i64)> {
        let distance =
            |start: u64, end: u64| start.saturating_sub(address).max(address.saturating_sub(end));
        let nearest = self.by_address.iter().min_by_key(|it| distance(it.start, it.end - 1));
        let near = nearest.filter(|it| distance(it.start, it.end) < 1 << 30)?;
        Some((near.value, address.wrapping_sub(near.start).cast_signed()))
    }

    pub(crate) fn memory_at(&self, address: u64) -> Option<Memory> {
        self.buffer_at(self.resolve(address)).filter(|it| it.freed_by.is_none()).map(|it| it.memory)
    }

    /// Translates a device's alias for host memory into the address of its allocation.
    pub(crate) fn resolve(&self, address: u64) -> u64 {
        self.aliases
            .at(address)
            .map_or(address, |alias| alias.value.saturating_add(address - alias.start))
    }

    /// The live allocations that an address in none of them may still be a pointer for.
    pub(crate) fn beside(&self, address: u64) -> impl Iterator<Item = &Buffer> {
        let near =
            self.by_address.overlapping(address.saturating_sub(1), address.saturating_add(SLACK));
        near.map(|range| &self.buffers[&range.value]).filter(|it| it.freed_by.is_none())
    }

    /// Each device has its own copy of a variable, and a call means that of its thread's device.
    fn variable_key(&self, thread: u32, symbol: u64) -> (u64, u64) {
        (symbol, self.devices.current(thread).unwrap_or(0))
    }

    pub(crate) fn variable(&self, thread: u32, symbol: u64) -> Option<u64> {
        self.variable_addresses.get(&self.variable_key(thread, symbol)).copied()
    }

    /// Whether an address looks like pageable host memory: it is in no allocation, and lies where
    /// Linux puts a program's image and heap, or its mappings and stacks.
    pub(crate) fn is_host(&self, address: u64) -> bool {
        let is_low = self.has_low_heap && (4 << 20..1 << 32).contains(&address);
        (is_low || matches!(address >> 40, 0x55..=0x65 | 0x70..=0x7f))
            && self.by_address.at_or_ending_at(self.resolve(address)).is_none()
            && !self.pointer_like_handles.contains(&address)
    }
}
