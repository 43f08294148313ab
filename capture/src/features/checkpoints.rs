//! `--checkpoints`: hashes what a launch may have written, without waiting for it.
//!
//! Behind the launch, its stream copies each piece to pinned memory and runs a callback that hashes
//! it. The stream's own order lets all pieces share one buffer.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use hrr_api::{Invocation, Memory};
use hrr_format::{Data, Flow, Keep, Moment, Outcome, Platform, Value};

use crate::host::read_trusted;
use crate::log::with_log;
use crate::recorder::guarded;
use crate::session::Session;

const PIECE: u64 = 8 << 20;
const PAGE: u64 = 4096;

thread_local! {
    /// By stream, and by device or context. They are never freed.
    static BUFFERS: RefCell<HashMap<(u64, u64), u64>> = RefCell::default();
}

/// The blocks, or else the allocations, that its arguments point into.
fn outputs(session: &Session, launch: Invocation) -> Vec<Range<u64>> {
    let (memory, blocks) = (session.known.memory.read(), session.known.blocks.read());
    let reached = launch.kernel_words().into_iter().filter_map(|(.., word)| {
        let whole = memory
            .at(word)
            .filter(|it| matches!(it.value, Memory::Device | Memory::Pooled | Memory::Virtual))?;
        match blocks.at(word) {
            Some(block) => block.value.then_some(block.start..block.end.min(whole.end)),
            // Not all of a reservation is mapped.
            None if whole.value == Memory::Virtual => None,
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

fn buffer(session: &Session, stream: u64) -> io::Result<u64> {
    let key = (stream, session.runtime.scope());
    let known = BUFFERS.try_with(|buffers| buffers.borrow().get(&key).copied()).ok().flatten();
    let new = || {
        let room = vec![0u8; (PIECE + PAGE) as usize].leak();
        let start = (room.as_mut_ptr() as u64).next_multiple_of(PAGE);
        let _ = BUFFERS.try_with(|buffers| buffers.borrow_mut().insert(key, start));
        session.runtime.pin(start, PIECE).then_some(start)
    };
    known.or_else(new).ok_or_else(|| io::Error::other("no memory could be pinned for checkpoints"))
}

/// After a call that succeeded, and has been recorded.
pub fn follow(session: &'static Session, call: Invocation) -> io::Result<()> {
    let (known, runtime, writer) = (session.known, session.runtime, &session.writer);
    // A replay waits at each checkpoint, which it cannot where work may be waiting for the host.
    let is_free = || {
        !known.graphs.is_capturing()
            && Arc::strong_count(&known.awaiting) == 1
            && known.watch.has_no_work()
    };
    let (&[stream], true) = (&call.streams()[..], call.launches() && is_free()) else {
        return Ok(());
    };
    let name = if runtime.platform == Platform::Amd {
        "hostChecksHipOutput"
    } else {
        "hostChecksCudaOutput"
    };
    for range in outputs(session, call) {
        for start in range.clone().step_by(PIECE as usize) {
            let (len, buffer) = (PIECE.min(range.end - start), buffer(session, stream)?);
            let promise = writer.promise(len)?;
            let data = vec![Data::new(Flow::Readback, Some(promise.payload()))];
            let read = move |offset, into: &mut [u8]| {
                read_trusted(buffer + offset, into);
                true
            };
            let hash = move |healthy: bool| {
                _ = guarded(|| {
                    healthy.then(|| writer.fulfil(&promise, Keep::Digests, &read)).transpose()
                })
            };
            if !runtime.queue_download(buffer, start, len, stream)
                || !runtime.when_reached(stream, hash)
            {
                return Ok(());
            }
            let function = writer.function(name)?;
            // Any address of ordinary memory will do for the destination.
            with_log(session, |log| {
                log.enter(function, &[PAGE, start, len, stream].map(Value::Number))?;
                log.leave(&Outcome { data, ..Outcome::default() }, Moment::Entry)
            })?;
        }
    }
    Ok(())
}
