//! The blocks that the program's own allocator cuts from its allocations: see `include/hrr.h`.

use std::io;

use hrr_api::HostRecord;

use crate::state::Recording;

pub fn allocated(recording: &Recording, at: u64, size: u64) -> io::Result<()> {
    recording.state.blocks.write().insert(at, size.max(1), true);
    recording.trace.add_host_record(HostRecord::AllocatesBlock { at, size })
}

pub fn freed(recording: &Recording, at: u64) -> io::Result<()> {
    if let Some(block) = recording.state.blocks.write().at_mut(at) {
        block.value = false;
    }
    recording.trace.add_host_record(HostRecord::FreesBlock { at })
}
