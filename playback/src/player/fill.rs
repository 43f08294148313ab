//! Fills new memory with one byte, so that a replay does not depend on what it held before.

use std::collections::HashSet;

use hrr_api::{Allocation, Effect, Invocation, Memory, NULL_STREAM, Object, Ranges};

use crate::state::{Skip, State, Step, left_out};

const NOT_FILLED: &str = "its memory could not be filled";
const READ_WRITE: u64 = 3;
/// `hipMemLocationTypeDevice`.
const ON_DEVICE: u64 = 1;

/// Fills an allocation that the call has just made, at `actual` in the replay.
pub fn fill_new(
    state: &mut State,
    step: &Step,
    recorded: Allocation,
    actual: u64,
) -> Result<(), Skip> {
    let has_contents = step.invocation.has(|effect| matches!(effect, Effect::Initialises));
    let Some(byte) = state.settings.fill.filter(|_| !has_contents) else { return Ok(()) };
    let is_filled = match recorded.memory {
        Memory::Device | Memory::Managed => fill_and_wait(state, actual, byte, recorded.len),
        Memory::Pinned => state
            .addresses
            .host_slice(recorded.address)
            .map(|(slice, _)| slice.fill(byte))
            .is_some(),
        Memory::Pooled => {
            let stream = state.handles.get(Object::Stream, step.invocation.streams()[0]);
            state.runtime.fill_async(actual, byte, recorded.len, stream.unwrap_or(NULL_STREAM)) == 0
        }
        _ => return Ok(()),
    };
    state.tally.allocations_filled += u64::from(is_filled);
    is_filled.then_some(()).ok_or_else(|| left_out(NOT_FILLED))
}

/// Fills a block that the program's own allocator has just handed out, once the work for its last
/// owner has ended. A block that is handed out during a capture into a graph stays as it is.
pub fn fill_block(state: &mut State, at: u64, size: u64) -> Result<(), Skip> {
    let Some(byte) = state.settings.fill.filter(|_| state.settings.fill_blocks) else {
        return Ok(());
    };
    let whole = state
        .addresses
        .live(at)
        .filter(|it| size <= it.end - at && !it.value.memory.is_host_visible());
    if let Some(actual) = whole.and(state.addresses.actual(at)).filter(|_| state.settle()) {
        fill_and_wait(state, actual, byte, size)
            .then_some(())
            .ok_or_else(|| left_out(NOT_FILLED))?;
        state.tally.blocks_filled += 1;
        // The recorded block held whatever its last owner left.
        state.addresses.memory_reused = true;
    }
    Ok(())
}

/// A fill is only queued. Without the wait, it could land on a non-blocking stream's write.
fn fill_and_wait(state: &mut State, address: u64, byte: u8, len: u64) -> bool {
    let (runtime, timeout) = (&state.runtime, state.null_stream_timeout());
    // The null stream would break a capture into a graph, or wait for work that waits for the host.
    if state.captures.any() || state.in_flight.any() || !state.null_stream.wait(runtime, timeout) {
        return runtime.outside_captures(|| {
            let filled = runtime.create_urgent_stream().filter(|stream| {
                runtime.fill_async(address, byte, len, *stream) == 0
                    && runtime.wait_for_stream(*stream, state.stream_timeout())
            });
            filled.map(|stream| runtime.destroy_stream(stream)).is_some()
        });
    }
    state.null_stream.unfinished = None;
    runtime.fill(address, byte, len) == 0 && runtime.synchronize_stream(NULL_STREAM) == 0
}

/// Fills the memory that the program maps itself, which is possible only once the device may write
/// to it.
#[derive(Default)]
pub struct Filler {
    /// The recorded handles of the memory that has never been mapped.
    new_backings: HashSet<u64>,
    /// The recorded addresses at which such memory is mapped, and not yet filled.
    unfilled: Ranges<()>,
}

impl Filler {
    /// Takes note of a call that succeeded.
    pub fn follow_mappings(&mut self, state: &mut State, call: Invocation) -> Result<(), Skip> {
        let Some(byte) = state.settings.fill else { return Ok(()) };
        match *call.function.spec.effects {
            [Effect::CreatesBacking] => _ = self.new_backings.insert(call.number(0)),
            [Effect::Maps { at, len, backing }] => {
                let (at, len) = (call.number(at), call.number(len));
                self.unfilled.insert(at, len, ());
                if !self.new_backings.remove(&call.number(backing)) {
                    self.unfilled.remove(at);
                }
            }
            [Effect::Permits { at, len }] if lets_device_write(call, state.runtime.device()) => {
                let (start, end) =
                    (call.number(at), call.number(at).saturating_add(call.number(len)));
                for mapping in self.unfilled.remove_all(start, end) {
                    let (start, end) = (mapping.start.max(start), mapping.end.min(end));
                    let actual = state.addresses.actual(start);
                    if !actual.is_some_and(|at| fill_and_wait(state, at, byte, end - start)) {
                        return Err(left_out(NOT_FILLED));
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}

fn lets_device_write(call: Invocation, device: i32) -> bool {
    let mut is_allowed = false;
    call.inputs(|access| {
        is_allowed |= access.number("flags") == READ_WRITE
            && access.field("place").number("kind") == ON_DEVICE
            && access.field("place").number("id") == device as u64;
    });
    is_allowed
}
