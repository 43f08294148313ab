//! Allocations that end where unmapped pages begin, so that an overrun faults.

use std::collections::{HashMap, HashSet};

use crate::protocol::{GUARD_GAP, Guard};
use crate::runtime::{GRANULE, Runtime};
use crate::sys::PAGE;

enum Block {
    Mapped {
        start: u64,
        len: u64,
    },
    /// The software GPU leaves out a page after each of its allocations.
    Allocated(u64),
}

pub struct Guards {
    guard: Guard,
    /// The calls whose memory need not come from the program's own allocator.
    calls: HashSet<u64>,
    for_peers: bool,
    /// The memory and the device of each guarded allocation, by the replay's address for it.
    blocks: HashMap<u64, (Block, i32)>,
}

impl Guards {
    pub fn new(guard: Guard, calls: HashSet<u64>, for_peers: bool) -> Self {
        Self { guard, calls, for_peers, blocks: HashMap::new() }
    }

    pub fn covers(&self, call: u64) -> bool {
        self.calls.contains(&call)
    }

    /// Whether the memory that `call` makes is to end at its guard, and not have room to overrun into.
    pub fn is_tight(&self, call: u64) -> bool {
        [Guard::All, Guard::Only(call)].contains(&self.guard)
    }

    /// Stands in for the allocation that `call` made, and returns its address.
    pub fn allocate(&mut self, runtime: &Runtime, call: u64, len: u64) -> Option<u64> {
        // The start is as aligned as the size is, since a fixed alignment would leave room for the
        // commonest overrun: the last, partly used block of a grid.
        let len = len.next_multiple_of(16);
        let spare = if self.is_tight(call) { 0 } else { GRANULE };
        let mapped = len.next_multiple_of(GRANULE) + spare;
        let (block, end) = if let Some(start) = runtime.reserve(0, mapped + GUARD_GAP) {
            runtime.map(start..start + mapped, false, self.for_peers).then_some(())?;
            (Block::Mapped { start, len: mapped }, start + mapped)
        } else {
            let allocated = len.next_multiple_of(PAGE) + spare;
            let start = runtime.has_software_gpu().then(|| runtime.allocate(allocated))??;
            (Block::Allocated(start), start + allocated)
        };
        let address = end - spare - len;
        self.blocks.insert(address, (block, runtime.device()));
        Some(address)
    }

    /// Stands in for a free, and gives its status. `None` if the memory is not guarded. The
    /// addresses stay reserved, so that a later use faults too.
    pub fn free(&mut self, runtime: &Runtime, address: u64) -> Option<i32> {
        let (block, device) = self.blocks.remove(&address)?;
        runtime.on_device(device, || {
            let status = runtime.synchronize_device();
            match block {
                Block::Mapped { start, len } => runtime.unmap(&(start..start + len)),
                Block::Allocated(start) => runtime.free(start),
            }
            Some(status)
        })
    }
}
