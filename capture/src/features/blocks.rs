//! The blocks that the program's own allocator cuts from its allocations: see `include/hrr.h`.
//!
//! A framework hands out more blocks than it launches kernels. So unless a window or checkpoints
//! need to know them, they go straight to the trace, with no lock and no allocation.

use std::io;
use std::sync::OnceLock;

use hrr_api::HostRecord;

use crate::output::fork_gate::without_fork;
use crate::state::Recording;
use crate::state::blocks::{Block, Declarer};

#[derive(Default)]
pub struct BlockRecorder {
    /// Whether the blocks are also kept in the state.
    is_following: bool,
    /// The trace's numbers for the three kinds of record.
    functions: [OnceLock<usize>; 3],
}

impl BlockRecorder {
    pub fn new(is_following: bool) -> Self {
        Self { is_following, ..Self::default() }
    }

    #[inline]
    fn write(&self, Recording { trace, .. }: &Recording, record: HostRecord) -> io::Result<()> {
        let known = &self.functions[match record {
            HostRecord::AllocatesBlock { tensor, .. } => usize::from(tensor.is_some()),
            _ => 2,
        }];
        let first = || trace.writer.function(record.name()).map(|it| *known.get_or_init(|| it));
        let function = known.get().map_or_else(|| without_fork(first), |it| Ok(*it))?;
        trace.with_log(|log| log.add_untimed(function, |to| record.encode_block(to)))
    }

    #[inline]
    pub fn allocated(
        &self,
        recording: &Recording,
        (at, size): (u64, u64),
        declarer: Declarer,
    ) -> io::Result<()> {
        let is_captured = recording.state.captures.any();
        let is_recorded = recording.trace.is_in_window() || is_captured;
        if self.is_following {
            without_fork(|| {
                let mut blocks = recording.state.blocks.write();
                blocks.all.insert(at, size.max(1), Block { declarer, is_live: true, is_recorded });
                blocks.in_graphs.extend(is_captured.then_some(at));
            });
        }
        let record = HostRecord::AllocatesBlock { at, size, tensor: declarer.tensor() };
        if is_recorded { self.write(recording, record) } else { Ok(()) }
    }

    #[inline]
    pub fn freed(&self, recording: &Recording, at: u64) -> io::Result<()> {
        let follow = || {
            let mut blocks = recording.state.blocks.write();
            let Some(block) = blocks.all.at_mut(at) else { return recording.trace.is_in_window() };
            block.value.is_live = false;
            block.value.is_recorded
        };
        let is_recorded = !self.is_following || without_fork(follow);
        if is_recorded { self.write(recording, HostRecord::FreesBlock { at }) } else { Ok(()) }
    }
}

/// Records the live blocks that were handed out while the window was closed. That is due before a
/// snapshot, and before a capture into a graph.
pub fn catch_up(recording: &Recording) -> io::Result<()> {
    let mut records = Vec::new();
    let mut blocks = recording.state.blocks.write();
    blocks.all.retain(|hrr_api::Range { start, end, value: block }| {
        if block.is_live && !std::mem::replace(&mut block.is_recorded, true) {
            let (at, size, tensor) = (*start, *end - *start, block.declarer.tensor());
            records.push(HostRecord::AllocatesBlock { at, size, tensor });
        }
        true
    });
    records.into_iter().try_for_each(|record| recording.trace.add_host_record(record))
}
