//! What new memory starts out holding.
#![allow(unsafe_code)]

use std::collections::HashSet;

use hrr_api::{Allocation, Effect, Invocation, Memory, NULL_STREAM, Object, Ranges};

use crate::player::pass::{Player, Skip, Step, left_out};
use crate::runtime::calls::{Own, SYNCHRONIZE_STREAM};
use crate::sys::HostSlice;
use crate::sys::address_of;

const FILL_ON_STREAM: Own = ["hipMemsetD8Async", "cuMemsetD8Async"];
const READ_WRITE: u64 = 3;

/// Memory that the program maps itself can be filled only once the device may write to it.
#[derive(Default)]
pub struct Unfilled {
    backings: HashSet<u64>,
    mappings: Ranges<()>,
}

impl Player<'_> {
    /// `new` has the replay's address.
    pub fn fill_new(&mut self, step: &Step, new: Allocation) -> Result<(), Skip> {
        let has_contents = step.invocation.has(|effect| matches!(effect, Effect::Initialises));
        let Some(byte) = self.settings.fill.filter(|_| !has_contents) else { return Ok(()) };
        let filled = match new.memory {
            Memory::Device | Memory::Managed => self.fill_now(new.address, byte, new.len),
            Memory::Pinned => {
                // SAFETY: the runtime has just allocated this pinned memory.
                unsafe { HostSlice::from_raw(new.address, new.len) }.fill(byte);
                true
            }
            Memory::Pooled => {
                let stream = self
                    .handles
                    .get(Object::Stream, step.invocation.streams()[0])
                    .unwrap_or(NULL_STREAM);
                self.runtime.own(FILL_ON_STREAM, &[new.address, byte.into(), new.len, stream]) == 0
            }
            _ => return Ok(()),
        };
        self.tally.allocations_filled += u64::from(filled);
        filled.then_some(()).ok_or_else(|| left_out("its memory could not be filled"))
    }

    /// A fill is only queued. Undrained, it could land on a non-blocking stream's write.
    fn fill_now(&mut self, address: u64, byte: u8, len: u64) -> bool {
        let patience = self.patience_with_null_stream();
        if self.captures.any()
            || self.underway.any()
            || !self.ordering.null_stream_ends(&self.runtime, patience)
        {
            return self.fill_aside(address, byte, len);
        }
        self.ordering.unfinished = None;
        self.runtime.own(["hipMemsetD8", "cuMemsetD8_v2"], &[address, byte.into(), len]) == 0
            && self.runtime.own(SYNCHRONIZE_STREAM, &[NULL_STREAM]) == 0
    }

    /// The null stream would break a capture into a graph, or wait for work that waits for the host.
    fn fill_aside(&self, address: u64, byte: u8, len: u64) -> bool {
        const EXCHANGE_MODE: Own =
            ["hipThreadExchangeStreamCaptureMode", "cuThreadExchangeStreamCaptureMode"];
        let (mut relaxed, mut stream, non_blocking) = (2u32, 0u64, 1);
        // On AMD, each priority has hardware queues of its own.
        let urgent = (-1i64).cast_unsigned();
        let runtime = &self.runtime;
        runtime.own(EXCHANGE_MODE, &[address_of(&mut relaxed)]);
        let create = ["hipStreamCreateWithPriority", "cuStreamCreateWithPriority"];
        let filled = runtime.own(create, &[address_of(&mut stream), non_blocking, urgent]) == 0
            && runtime.own(FILL_ON_STREAM, &[address, byte.into(), len, stream]) == 0
            && self.wait_for_stream(stream);
        if filled {
            runtime.own(["hipStreamDestroy", "cuStreamDestroy_v2"], &[stream]);
        }
        runtime.own(EXCHANGE_MODE, &[address_of(&mut relaxed)]);
        filled
    }

    /// After a call that succeeded.
    pub fn follow_mappings(&mut self, call: Invocation) -> Result<(), Skip> {
        let Some(byte) = self.settings.fill else { return Ok(()) };
        match *call.function.spec.effects {
            [Effect::CreatesBacking] => _ = self.unfilled.backings.insert(call.number(0)),
            [Effect::Maps { at, len, backing }] => {
                let (at, len) = (call.number(at), call.number(len));
                self.unfilled.mappings.insert(at, len, ());
                if !self.unfilled.backings.remove(&call.number(backing)) {
                    self.unfilled.mappings.remove(at);
                }
            }
            [Effect::Permits { at, len }] if self.may_write(call) => {
                let (start, end) =
                    (call.number(at), call.number(at).saturating_add(call.number(len)));
                for mapping in self.unfilled.mappings.remove_all(start, end) {
                    let (start, end) = (mapping.start.max(start), mapping.end.min(end));
                    if !self
                        .addresses
                        .actual(start)
                        .is_some_and(|at| self.fill_now(at, byte, end - start))
                    {
                        return Err(left_out("its memory could not be filled"));
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Whether the call lets the current device write.
    fn may_write(&self, call: Invocation) -> bool {
        let (device, mut allowed) = (self.runtime.device(), false);
        call.inputs(|access| {
            allowed |= access.number("flags") == READ_WRITE
                && access.field("place").number("id") == device as u64;
        });
        allowed
    }
}
