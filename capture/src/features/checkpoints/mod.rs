//! `--checkpoints`: hashes what a launch may have written, without waiting for it.
//!
//! Where the runtime can load hrr's own kernel, the GPU computes the hashes (`on_device`). Otherwise
//! the memory is copied to the host (`state::staging`). A replay does the same for both.

mod on_device;

use std::io;
use std::ops::Range;

use hrr_api::{ANY_HOST_ADDRESS, Effect, Invocation, Memory, OwnCall, Ranges};
use hrr_format::{Data, Flow, Keep, Promise};
use parking_lot::Mutex;

use crate::state::staging::{self, PIECE};
use crate::state::{GraphContents, Recording, StateTracker};
use on_device::Summer;

/// The memory of one checkpoint, and the place for its hashes.
struct Piece {
    bytes: Range<u64>,
    promise: Promise,
}

#[derive(Default)]
pub struct Checkpoints {
    /// What the nodes of each graph may write.
    graphs: Mutex<GraphContents<Range<u64>>>,
    summer: Mutex<Summer>,
}

fn is_on_device(memory: Memory) -> bool {
    matches!(memory, Memory::Device | Memory::Pooled | Memory::Virtual)
}

/// The blocks, or else the allocations, that a launch's arguments point into.
fn possible_outputs(state: &StateTracker, launch: Invocation) -> Vec<Range<u64>> {
    let (memory, blocks) = (state.memory.lock(), state.blocks.read());
    let reached = launch.kernel_words().into_iter().filter_map(|(.., word)| {
        let whole = memory.at(word).filter(|it| is_on_device(it.memory))?;
        match blocks.all.at(word) {
            Some(block) => block.value.is_live.then_some(block.start..block.end.min(whole.end)),
            // Not all of a reservation is mapped.
            None if whole.memory == Memory::Virtual => None,
            None => {
                let has_blocks = blocks.all.overlapping(whole.start, whole.end).next().is_some();
                (!has_blocks).then_some(whole.start..whole.end)
            }
        }
    });
    let mut reached: Vec<_> = reached.collect();
    reached.sort_by_key(|range| range.start);
    reached.dedup();
    reached
}

impl Checkpoints {
    /// After any successful call that is not a query.
    pub fn after(&self, state: &StateTracker, call: Invocation, is_captured: bool) {
        if is_captured || call.function.concerns_graphs() {
            self.graphs.lock().update(state, (call, is_captured), || possible_outputs(state, call));
        } else if call.function.may_end_context() {
            self.summer.lock().doubt_contexts();
        }
    }

    /// What a graph leaves in memory. Where its nodes reuse the same bytes, the last block counts.
    fn outputs_of_graph(&self, state: &StateTracker, executable: u64) -> Vec<Range<u64>> {
        let mut last = Ranges::new();
        for range in self.graphs.lock().of(executable) {
            last.insert(range.start, range.end - range.start, ());
        }
        let memory = state.memory.lock();
        let is_live = |range: &Range<u64>| {
            memory.at(range.start).is_some_and(|it| is_on_device(it.memory) && range.end <= it.end)
        };
        last.iter().map(|it| it.start..it.end).filter(is_live).collect()
    }

    /// Stores the hashes that the GPU has computed by now.
    pub fn collect(&self, recording: &Recording) -> io::Result<()> {
        self.summer.lock().collect(&recording.trace.writer)
    }

    /// After a successful call has been recorded: if it is a launch, adds its checkpoints.
    pub fn record(&self, recording: &Recording, call: Invocation) -> io::Result<()> {
        let Recording { trace, runtime, state } = *recording;
        self.collect(recording)?;
        // A replay waits at each checkpoint, which it cannot do where work may be waiting for the host.
        let can_wait = !state.captures.any() && !state.work_may_await_host();
        let (&[stream], true) = (&call.streams()[..], can_wait && trace.is_in_window()) else {
            return Ok(());
        };
        let outputs = match call.function.spec.effects {
            [Effect::LaunchesGraph, ..] => self.outputs_of_graph(state, call.number(0)),
            _ if call.launches() => possible_outputs(state, call),
            _ => return Ok(()),
        };
        let mut pieces = Vec::new();
        for range in outputs {
            for start in range.clone().step_by(PIECE as usize) {
                let bytes = start..range.end.min(start + PIECE);
                pieces.push(Piece { promise: trace.writer.promise(bytes.end - start)?, bytes });
            }
        }
        for some in pieces.chunks(on_device::MOST_PIECES) {
            let is_summed = self.summer.lock().queue(runtime, some, stream);
            for Piece { bytes, promise } in some {
                if !is_summed
                    && !staging::queue(recording, bytes, (promise.clone(), Keep::Digests), stream)?
                {
                    return Ok(());
                }
                let data = Data::new(Flow::Readback, Some(promise.payload()));
                let args = [ANY_HOST_ADDRESS, bytes.start, bytes.end - bytes.start, stream];
                recording.add_own_call(OwnCall::Checkpoint, &args, Some(data))?;
            }
        }
        Ok(())
    }
}
