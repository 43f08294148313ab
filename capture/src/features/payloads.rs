//! Records the host side of a copy or fill, at the moment when its bytes are the ones that were
//! copied.
//!
//! For pageable memory and blocking copies that is when the call returns. An asynchronous copy
//! reaches pinned memory only when its stream does, so a callback is queued behind it. Nothing can
//! tell the program that the copy is done until that callback has run, and the copy itself is not
//! delayed.
#![allow(unsafe_code)]

use std::io;

use hrr_api::code_object::Source;
use hrr_api::{Effect, Invocation, Location, Memory, Side, Transfer};
use hrr_format::{Data, Flow, Keep, Outcome, PendingCopy};

use super::deferred_readback::DeferredReadback;
use super::host_memory::{HostAccess, HostMemory};
use crate::output::guarded;
use crate::state::hsa::Work;
use crate::state::{Recording, StateTracker};
use crate::sys::memory::{CheckedMemory, read_pageable};

/// A function that reads one side of a copy by offset, with its rows end to end.
///
/// # Safety
/// If the side is pageable, the function must be used only while the call is being recorded.
unsafe fn reader(
    state: &'static StateTracker,
    transfer: Transfer,
    side: Side,
    is_pageable: bool,
) -> impl Fn(u64, &mut [u8]) -> bool + Send + Sync + use<> {
    move |first, chunk| {
        transfer.runs(side, first, chunk.len()).all(|(offset, part)| {
            let address = side.base.wrapping_add(offset);
            state.memory.read_host(address, &mut chunk[part], |into| match is_pageable {
                // SAFETY: the runtime copies these bytes for the call that is being recorded.
                true => unsafe { read_pageable(address, into) },
                false => CheckedMemory(address).read(0, into),
            })
        })
    }
}

/// Before a call: starts to store a large upload from pageable memory in the background, so that
/// capture copies it while the runtime does. The result goes to [`record`].
pub fn begin_upload(recording: &Recording, call: Invocation) -> io::Result<Option<PendingCopy>> {
    let Recording { trace, state, .. } = *recording;
    // A smaller upload is not worth waking threads for, and a call that fails may claim any size.
    let is_worth_it = |copy: &Transfer| {
        (2 << 20..1 << 30).contains(&copy.size())
            && state.memory.locate(copy.from) == Location::Pageable
            && state.memory.locate(copy.to) == Location::Device
            // A callback or a graph could yet write to the source.
            && state.host_work.is_zero()
    };
    let begin = |copy: Transfer| {
        // SAFETY: the recorder finishes or drops the result before the call returns to the program.
        trace.writer.begin_store(copy.size(), unsafe { reader(state, copy, copy.from, true) })
    };
    call.transfer().filter(|it| call.signals().is_none() && is_worth_it(it)).map(begin).transpose()
}

/// After a successful call: if it is a copy or fill, adds its data to its outcome.
pub fn record(
    recording: &'static Recording,
    host_memory: &'static HostMemory,
    deferred: &DeferredReadback,
    call: Invocation,
    access: &HostAccess,
    mut upload: Option<PendingCopy>,
    outcome: &mut Outcome,
) -> io::Result<()> {
    let Some(transfer) = call.transfer().filter(|transfer| transfer.size() > 0) else {
        return Ok(());
    };
    let Recording { trace, runtime, state } = *recording;
    let (writer, len, stream) = (&trace.writer, transfer.size(), call.streams()[0]);
    let sides = [(Flow::Upload, transfer.from), (Flow::Readback, transfer.to)]
        .map(|(flow, side)| (flow, side, state.memory.locate(side)));
    let blocks = call.has(|effect| matches!(effect, Effect::BlocksForHost));
    let has_pageable = sides.iter().any(|(.., location)| *location == Location::Pageable);
    for (flow, side, location) in sides {
        if location == Location::Device || flow == Flow::Upload && access.is_source_tracked {
            continue;
        }
        let incoming = access.incoming.clone().filter(|_| flow == Flow::Readback);
        let arrived =
            move || incoming.into_iter().for_each(|copy| host_memory.copy_arrived(recording, copy));
        if let Some(value) = call.stored_value() {
            // A host that waits for this value may change it again before any callback runs.
            outcome.data.push(Data::new(flow, Some(writer.store(&value)?)));
            if access.incoming.is_some() {
                runtime.when_reached(stream, move |_| {
                    guarded(|| {
                        arrived();
                        Ok(())
                    });
                });
            }
            continue;
        }
        let signalled =
            runtime.hsa.as_ref().filter(|_| call.signals().is_some()).map(|it| &it.work);
        if signalled.is_some() && has_pageable {
            outcome.gap = Some(
                "it copies host memory that is not locked, at a time that hrr cannot tell".into(),
            );
            return Ok(());
        }
        let is_done = match location {
            // Nothing runs between such a copy and the kernel after it, which may end the process.
            _ if signalled.is_some() => {
                flow == Flow::Upload && signalled.is_some_and(Work::is_source_ready)
            }
            // Even a blocking copy need not wait for device memory.
            Location::Shared(Memory::Managed) if runtime.api.behaviour.managed_is_device_memory => {
                runtime.is_idle(stream)
            }
            _ => blocks || has_pageable,
        };
        // SAFETY: a copy with a pageable side is done, so that side is read before this returns.
        let read = unsafe { reader(state, transfer, side, location == Location::Pageable) };
        let keep = if flow == Flow::Readback { trace.readbacks } else { Keep::Staged };
        // A sample shows whether the host changes the bytes before the stream reads them.
        let may_change = flow == Flow::Upload && !is_done && signalled.is_none();
        let sample = may_change.then(|| hrr_format::sample(len, &read)).flatten();
        let payload = if let Some(upload) = upload.take() {
            upload.finish()?
        } else if is_done {
            writer.store_from(len, keep, &read).inspect(|_| arrived())?
        } else {
            let promise = writer.promise(len)?;
            let payload = promise.payload();
            let store = move |is_healthy: bool| {
                if is_healthy {
                    guarded(|| writer.fulfil(&promise, keep, &read).inspect(|_| arrived()));
                }
            };
            let is_queued = match (flow, signalled) {
                (Flow::Readback, Some(work)) => work.when_done(Box::new(store)),
                (Flow::Upload, Some(work)) => work.when_source_is_ready(Box::new(store)),
                (Flow::Readback, None) => deferred.when_reached(runtime, stream, Box::new(store)),
                (Flow::Upload, None) => runtime.when_reached(stream, store),
            };
            is_queued.then_some(payload)
        };
        if payload.is_none() {
            outcome.gap = Some("its host memory could not be read".into());
        }
        outcome.data.push(Data { flow, payload, sample });
    }
    Ok(())
}
