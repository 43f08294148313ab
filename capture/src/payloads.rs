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
use crate::watch::Claim;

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
    claim: &Claim,
    outcome: &mut Outcome,
) -> io::Result<()> {
    let Some(transfer) = call.transfer().filter(|transfer| transfer.size() > 0) else {
        return Ok(());
    };
    let (runtime, stream) = (session.runtime, call.streams()[0]);
    let sides = [(Flow::Upload, transfer.from), (Flow::Readback, transfer.to)]
        .map(|(flow, side)| (flow, side, side.locate(session.known.memory_at(side.base))));
    let blocks = call.has(|effect| matches!(effect, Effect::BlocksForHost));
    let has_pageable = sides.iter().any(|(.., location)| *location == Location::Pageable);
    for (flow, side, location) in sides {
        if location == Location::Device || flow == Flow::Upload && claim.source_is_watched {
            continue;
        }
        let arrival = claim.arrival.clone().filter(|_| flow == Flow::Readback);
        let landed = move || {
            arrival.into_iter().for_each(|bytes| session.known.watch.landed(session, bytes))
        };
        if let Some(value) = call.stored_value() {
            // A host that waits for this value may change it again before any callback runs.
            outcome.data.push(Data { flow, payload: Some(session.writer.store(&value)?) });
            if claim.arrival.is_some() {
                runtime.when_reached(stream, move |_| {
                    guarded(|| {
                        landed();
                        Ok(None::<()>)
                    });
                });
            }
            continue;
        }
        let done = match location {
            // To CUDA this is device memory, for which even a blocking copy need not wait.
            Location::Shared(Memory::Managed) if runtime.platform == Platform::Nvidia => {
                runtime.is_idle(stream)
            }
            _ => blocks || has_pageable,
        };
        let take = move || snapshot(session, &transfer, side).inspect(|_| landed());
        let (payload, queued) = match done {
            true => (take()?, false),
            false => {
                let supply = move |payload| session.writer.supply(order, flow, payload);
                let late = move |healthy: bool| {
                    guarded(|| healthy.then(take).transpose()?.flatten().map(supply).transpose());
                };
                (None, runtime.when_reached(stream, late))
            }
        };
        if payload.is_none() && !queued {
            outcome.gap = Some("its host memory could not be read".into());
        }
        outcome.data.push(Data { flow, payload });
    }
    Ok(())
}
