//! `--checkpoints`: hashes what a launch may have written, without waiting for it.
//!
//! Behind the launch, its stream copies each piece to pinned memory and runs a callback that hashes
//! it. The stream's own order lets all pieces share one buffer.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::ops::Range;

use hrr_api::{ANY_HOST_ADDRESS, Invocation, Memory, OwnCall};
use hrr_format::{Data, Flow, Keep};

use crate::output::guarded;
use crate::state::runtime::PinnedBuffer;
use crate::state::{Recording, Runtime, StateTracker};

const PIECE: u64 = 8 << 20;

thread_local! {
    /// One buffer for each stream in each scope.
    static BUFFERS: RefCell<HashMap<(u64, u64), PinnedBuffer>> = RefCell::default();
}

/// The blocks, or else the allocations, that a launch's arguments point into.
fn possible_outputs(state: &StateTracker, launch: Invocation) -> Vec<Range<u64>> {
    let (memory, blocks) = (state.memory.lock(), state.blocks.read());
    let reached = launch.kernel_words().into_iter().filter_map(|(.., word)| {
        let whole = memory
            .at(word)
            .filter(|it| matches!(it.memory, Memory::Device | Memory::Pooled | Memory::Virtual))?;
        match blocks.at(word) {
            Some(block) => block.value.then_some(block.start..block.end.min(whole.end)),
            // Not all of a reservation is mapped.
            None if whole.memory == Memory::Virtual => None,
            None => blocks
                .overlapping(whole.start, whole.end)
                .next()
                .is_none()
                .then_some(whole.start..whole.end),
        }
    });
    let mut reached: Vec<_> = reached.collect();
    reached.sort_by_key(|range| range.start);
    reached.dedup();
    reached
}

fn buffer_for(runtime: &Runtime, stream: u64) -> io::Result<PinnedBuffer> {
    let key = (stream, runtime.scope());
    let known = BUFFERS.try_with(|buffers| buffers.borrow().get(&key).copied()).ok().flatten();
    let new = || {
        let buffer = runtime.new_pinned_buffer(PIECE)?;
        let _ = BUFFERS.try_with(|buffers| buffers.borrow_mut().insert(key, buffer));
        Some(buffer)
    };
    known.or_else(new).ok_or_else(|| io::Error::other("no memory could be pinned for checkpoints"))
}

/// After a successful call has been recorded: if it is a launch, adds its checkpoints.
pub fn record(recording: &Recording, call: Invocation) -> io::Result<()> {
    let Recording { trace, runtime, state } = *recording;
    // A replay waits at each checkpoint, which it cannot do where work may be waiting for the host.
    let can_wait = || !state.captures.any() && !state.work_may_await_host();
    let (&[stream], true) = (&call.streams()[..], call.launches() && can_wait()) else {
        return Ok(());
    };
    for range in possible_outputs(state, call) {
        for start in range.clone().step_by(PIECE as usize) {
            let (len, buffer) = (PIECE.min(range.end - start), buffer_for(runtime, stream)?);
            let promise = trace.writer.promise(len)?;
            let data = Data::new(Flow::Readback, Some(promise.payload()));
            let hash = move |is_healthy: bool| {
                let read = |offset, into: &mut [u8]| buffer.read(offset, into);
                if is_healthy {
                    guarded(|| trace.writer.fulfil(&promise, Keep::Digests, &read));
                }
            };
            if !runtime.queue_download(buffer, start, len, stream)
                || !runtime.when_reached(stream, hash)
            {
                return Ok(());
            }
            let args = [ANY_HOST_ADDRESS, start, len, stream];
            recording.add_own_call(OwnCall::Checkpoint, &args, Some(data))?;
        }
    }
    Ok(())
}
