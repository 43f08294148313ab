//! Allocations that end where unmapped pages begin, so that an overrun faults.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::runtime::calls::{Runtime, SYNCHRONIZE_DEVICE};
use crate::state::placement::{GRANULE, map, unmap};
use crate::sys::PAGE;
use crate::sys::address_of;

/// How far past an allocation nothing else is mapped.
pub const GUARD_GAP: u64 = 32 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Guard {
    All,
    /// Only what this call allocates. The others get room to overrun into.
    Only(u64),
}

enum Block {
    Mapped {
        start: u64,
        len: u64,
    },
    /// The software GPU leaves out a page after each of its own.
    Allocated(u64),
}

pub struct Guards {
    guard: Guard,
    /// The calls whose memory need not come from the program's own allocator.
    calls: HashSet<u64>,
    for_peers: bool,
    /// By the address that stands for the allocation, and with its device.
    blocks: HashMap<u64, (Block, i32)>,
}

impl Guards {
    pub fn new(guard: Guard, calls: HashSet<u64>, for_peers: bool) -> Self {
        Self { guard, calls, for_peers, blocks: HashMap::new() }
    }

    pub fn covers(&self, call: u64) -> bool {
        self.calls.contains(&call)
    }

    pub fn allocate(&mut self, runtime: &Runtime, call: u64, len: u64) -> Option<u64> {
        // The start is as aligned as the size is, since a fixed alignment would leave room for the
        // commonest overrun: the last, partly used block of a grid.
        let len = len.next_multiple_of(16);
        let spare = if [Guard::All, Guard::Only(call)].contains(&self.guard) { 0 } else { GRANULE };
        let (mut start, mut whole) = (0u64, len.next_multiple_of(GRANULE) + spare);
        let reserve = ["hipMemAddressReserve", "cuMemAddressReserve"];
        runtime.own(reserve, &[address_of(&mut start), whole + GUARD_GAP, 0, 0, 0]);
        let block = if start != 0 {
            map(runtime, start..start + whole, false, self.for_peers).then_some(())?;
            Block::Mapped { start, len: whole }
        } else {
            whole = len.next_multiple_of(PAGE) + spare;
            let allocate =
                || runtime.own(["hipMalloc", "cuMemAlloc_v2"], &[address_of(&mut start), whole]);
            runtime.has_software_gpu().then(allocate).filter(|status| *status == 0)?;
            Block::Allocated(start)
        };
        let address = start + whole - spare - len;
        self.blocks.insert(address, (block, runtime.device()));
        Some(address)
    }

    /// Stands in for a free, and gives its status. `None` if the memory is not guarded. The
    /// addresses stay reserved, so that a later use faults too.
    pub fn free(&mut self, runtime: &Runtime, address: u64) -> Option<i32> {
        let (block, device) = self.blocks.remove(&address)?;
        runtime.on_device(device, || {
            let status = runtime.own(SYNCHRONIZE_DEVICE, &[]);
            match block {
                Block::Mapped { start, len } => unmap(runtime, &(start..start + len)),
                Block::Allocated(start) => _ = runtime.own(["hipFree", "cuMemFree_v2"], &[start]),
            }
            Some(status)
        })
    }
}
