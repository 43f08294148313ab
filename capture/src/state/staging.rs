//! Stores device memory as it is at some point of a stream, without waiting for the stream.
//!
//! The stream copies each piece to pinned memory, and runs a callback that stores or hashes it. The
//! stream's own order lets all pieces share one buffer.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::ops::Range;

use hrr_format::{Keep, Promise};

use super::runtime::PinnedBuffer;
use super::{Recording, Runtime};
use crate::output::guarded;

/// The most bytes in one piece.
pub const PIECE: u64 = 8 << 20;

thread_local! {
    /// One buffer for each stream in each scope.
    static BUFFERS: RefCell<HashMap<(u64, u64), PinnedBuffer>> = RefCell::default();
}

fn buffer_for(runtime: &Runtime, stream: u64) -> io::Result<PinnedBuffer> {
    let key = (stream, runtime.scope());
    let known = BUFFERS.try_with(|buffers| buffers.borrow().get(&key).copied()).ok().flatten();
    let new = || {
        let buffer = runtime.new_pinned_buffer(PIECE)?;
        let _ = BUFFERS.try_with(|buffers| buffers.borrow_mut().insert(key, buffer));
        Some(buffer)
    };
    known
        .or_else(new)
        .ok_or_else(|| io::Error::other("no memory could be pinned for copies of device memory"))
}

/// Returns false if the runtime refuses the work.
pub fn queue(
    &Recording { trace, runtime, .. }: &Recording,
    bytes: &Range<u64>,
    (promise, keep): (Promise, Keep),
    stream: u64,
) -> io::Result<bool> {
    let buffer = buffer_for(runtime, stream)?;
    let store = move |is_healthy: bool| {
        let read = |offset, into: &mut [u8]| buffer.read(offset, into);
        if is_healthy {
            guarded(|| trace.writer.fulfil(&promise, keep, &read));
        }
    };
    Ok(runtime.queue_download(buffer, bytes.start, bytes.end - bytes.start, stream)
        && runtime.when_reached(stream, store))
}
