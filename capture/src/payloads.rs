//! Records the host side of a copy or fill, at the moment when its bytes are the ones that were copied.
//!
//! For pageable memory and blocking copies that is when the call returns. An asynchronous copy
//! reaches pinned memory only when its stream does, so a callback is queued behind it. Nothing can
//! tell the program that the copy is done until that callback has run, and the copy itself is not
//! delayed.

use std::io;

use hrr_api::code_object::Source;
use hrr_api::{Effect, Invocation, Location, Memory, Side, Transfer};
use hrr_format::{Data, Flow, Outcome, Payload, Platform};

use crate::host::{Unknown, read_trusted};
use crate::recorder::guarded;
use crate::session::Session;

fn snapshot(session: &Session, transfer: &Transfer, side: Side) -> io::Result<Option<Payload>> {
    session.writer.store_from(transfer.size(), |first, chunk| {
        transfer.runs(side, first, chunk.len()).all(|(offset, part)| {
            let (address, into) = (side.base.wrapping_add(offset), &mut chunk[part]);
            // The kernel will not read a driver's mappings for us. While the lock is held, the
            // program cannot free them: see `Entered::new`.
            let memory = session.known.memory.read();
            let mapped = memory.at(address).filter(|range| range.value.is_host_visible());
            if mapped.is_some_and(|range| into.len() as u64 <= range.end - address) {
                read_trusted(address, into);
                return true;
            }
            Unknown(address).read(0, into)
        })
    })
}

/// Adds the data of a successful copy or fill to its outcome. `order` names the call.
pub fn record(
    session: &'static Session,
    call: Invocation,
    order: u64,
    outcome: &mut Outcome,
) -> io::Result<()> {
    let Some(Ok(transfer)) =
        call.transfer().filter(|transfer| transfer.is_ok_and(|t| t.size() > 0))
    else {
        return Ok(());
    };
    let (runtime, stream) = (session.runtime, call.streams()[0]);
    let sides =
        [(Flow::Upload, transfer.from), (Flow::Readback, transfer.to)].map(|(flow, side)| {
            (
                flow,
                side,
                side.locate(session.known.memory.read().at(side.base).map(|range| range.value)),
            )
        });
    let blocks = call.has(|effect| matches!(effect, Effect::BlocksForHost));
    let on_host = |(.., location): &(_, _, Location)| *location != Location::Device;
    if !blocks && sides.iter().any(on_host) && runtime.is_capturing(stream) {
        outcome.gap = Some("it was captured into a graph".into());
        return Ok(());
    }
    let has_pageable = sides.iter().any(|(.., location)| *location == Location::Pageable);
    for (flow, side, location) in sides.into_iter().filter(on_host) {
        if let Some(value) = call.stored_value() {
            // A host that waits for this value may change it again before any callback runs.
            outcome.data.push(Data { flow, payload: Some(session.writer.store(&value)?) });
            continue;
        }
        let done = match location {
            // To CUDA this is device memory, for which even a blocking copy need not wait.
            Location::Shared(Memory::Managed) if runtime.platform == Platform::Nvidia => {
                runtime.is_idle(stream)
            }
            _ => blocks || has_pageable,
        };
        let payload = if done { snapshot(session, &transfer, side)? } else { None };
        let queued = || {
            runtime.when_reached(stream, move |healthy| {
                guarded(|| {
                    match healthy.then(|| snapshot(session, &transfer, side)).transpose()?.flatten()
                    {
                        Some(payload) => session.writer.supply(order, flow, payload).map(Some),
                        None => Ok(None),
                    }
                });
            })
        };
        if payload.is_none() && (done || !queued()) {
            outcome.gap = Some("its host memory could not be read".into());
        }
        outcome.data.push(Data { flow, payload });
    }
    Ok(())
}
