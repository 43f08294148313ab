//! Records the host side of a copy or fill, at the moment when its bytes are the ones that were copied.
//!
//! For pageable memory and blocking copies that is when the call returns. An asynchronous copy
//! reaches pinned memory only when its stream does, so a callback is queued behind it. Nothing can
//! tell the program that the copy is done until that callback has run, and the copy itself is not
//! delayed.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hrr_api::code_object::Source;
use hrr_api::{Effect, Invocation, Location, Memory, Side, Transfer};
use hrr_format::{Data, Flow, Keep, Outcome, Platform, Taking};

use crate::host::{Unknown, read_trusted};
use crate::recorder::guarded;
use crate::session::Session;
use crate::watch::Claim;

/// Reads pageable memory that a copy has just used. The kernel is asked only whether a page is the
/// host's at all, so a small copy to a page that it has read before costs no system call.
fn read_pageable(address: u64, into: &mut [u8]) -> bool {
    const PAGE: u64 = 4096;
    static READ_BEFORE: [AtomicU64; 1024] = [const { AtomicU64::new(u64::MAX) }; 1024];
    let page = address / PAGE;
    let seen = &READ_BEFORE[page as usize % READ_BEFORE.len()];
    if address % PAGE + into.len() as u64 <= PAGE && seen.load(Relaxed) == page {
        read_trusted(address, into);
        return true;
    }
    let is_read = Unknown(address).read(0, into);
    seen.store(if is_read { page } else { u64::MAX }, Relaxed);
    is_read
}

/// Reads one side's bytes, with its rows end to end.
fn source(
    session: &'static Session,
    transfer: Transfer,
    side: Side,
    is_pageable: bool,
) -> impl Fn(u64, &mut [u8]) -> bool + Send + Sync + use<> {
    move |first, chunk| {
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
            if is_pageable { read_pageable(address, into) } else { Unknown(address).read(0, into) }
        })
    }
}

/// Before a call: begins on a large upload from pageable memory, to copy it while the runtime does.
pub fn begin_upload(session: &'static Session, call: Invocation) -> io::Result<Option<Taking>> {
    // A smaller one is not worth waking threads for, and a call that fails may claim any size.
    let is_worth_it = |copy: &Transfer| {
        (2 << 20..1 << 30).contains(&copy.size())
            && copy.from.locate(session.known.memory_at(copy.from.base)) == Location::Pageable
            && copy.to.locate(session.known.memory_at(copy.to.base)) == Location::Device
            // A callback or a graph could yet write to the source.
            && session.known.watch.has_no_work()
    };
    let begin = |copy: Transfer| {
        session.writer.begin_taking(copy.size(), source(session, copy, copy.from, true))
    };
    call.transfer().filter(is_worth_it).map(begin).transpose()
}

/// Adds the data of a successful copy or fill to its outcome.
pub fn record(
    session: &'static Session,
    call: Invocation,
    claim: &Claim,
    mut upload: Option<Taking>,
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
            outcome.data.push(Data::new(flow, Some(session.writer.store(&value)?)));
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
        let (writer, len) = (&session.writer, transfer.size());
        let read = source(session, transfer, side, location == Location::Pageable);
        let keep = if flow == Flow::Readback { session.readbacks } else { Keep::Staged };
        // The host could change the bytes before the stream reads them.
        let sample =
            (flow == Flow::Upload && !done).then(|| hrr_format::sample(len, &read)).flatten();
        let payload = if let Some(upload) = upload.take() {
            upload.finish()?
        } else if done {
            writer.take(len, keep, &read).inspect(|_| landed())?
        } else {
            let promise = writer.promise(len)?;
            let payload = promise.payload();
            let late = move |healthy: bool| {
                let fulfil = || writer.fulfil(&promise, keep, &read).inspect(|_| landed());
                guarded(|| healthy.then(fulfil).transpose());
            };
            let is_queued = match flow {
                Flow::Readback => {
                    session.known.deferral.when_reached(runtime, stream, Box::new(late))
                }
                Flow::Upload => runtime.when_reached(stream, late),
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
