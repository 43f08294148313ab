//! The blocks that the program's own allocators have cut from its allocations.

use std::collections::BTreeSet;
use std::ops::Range;

use hrr_api::{Ranges, Tensor};

/// Who has told capture of a block.
#[derive(Clone, Copy)]
pub enum Declarer {
    /// The program, which may also use parts of the allocation that it does not declare.
    Program,
    /// A framework's allocator, which declares all that it hands out.
    Framework(Option<Tensor>),
}

impl Declarer {
    pub fn tensor(self) -> Option<Tensor> {
        if let Self::Framework(tensor) = self { tensor } else { None }
    }
}

pub struct Block {
    pub declarer: Declarer,
    pub is_live: bool,
    /// False for a block that was handed out while the window was closed, and is in no record yet.
    pub is_recorded: bool,
}

#[derive(Default)]
pub struct Blocks {
    /// A freed block stays until its bytes are handed out again.
    pub all: Ranges<Block>,
    /// The blocks that were handed out during a capture into a graph. The graph goes on using them
    /// after they are freed.
    pub in_graphs: BTreeSet<u64>,
}

impl Blocks {
    /// Forgets the blocks at addresses that a new allocation has taken.
    pub fn clear(&mut self, bytes: Range<u64>) {
        self.all.remove_all(bytes.start, bytes.end);
        self.in_graphs.retain(|start| !bytes.contains(start));
    }

    /// The parts of an allocation whose contents may still be used, lowest first.
    pub fn in_use(&self, whole: Range<u64>) -> Vec<Range<u64>> {
        let mut blocks: Vec<_> = self.all.overlapping(whole.start, whole.end).collect();
        blocks.reverse();
        let declares_all =
            blocks.iter().any(|it| matches!(it.value.declarer, Declarer::Framework(_)));
        let has_graph = self.in_graphs.range(whole.clone()).next().is_some();
        let keeps_gaps = has_graph || !declares_all;
        let (mut parts, mut end) = (Vec::new(), whole.start);
        for block in blocks.into_iter().filter(|it| it.value.is_live || !has_graph) {
            let bytes = block.start.max(whole.start)..block.end.min(whole.end);
            parts.extend(keeps_gaps.then_some(end..bytes.start));
            end = bytes.end;
            parts.extend(block.value.is_live.then_some(bytes));
        }
        parts.extend(keeps_gaps.then_some(end..whole.end));
        parts.retain(|part| !part.is_empty());
        parts
    }
}
