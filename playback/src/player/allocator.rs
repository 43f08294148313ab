//! Allocations and frees. New memory is guarded, or placed at its recorded address, or else comes
//! from the program's own call.

use hrr_api::{Allocation, Effect, Invocation, Memory};
use hrr_format::Value;

use super::blocks::Blocks;
use super::fill::{Filler, fill_block, fill_new};
use super::issue::Issuer;
use crate::instruments::NewMemory;
use crate::state::{Guards, Mapping, Placement, Skip, State, Step, left_out};
use crate::sys::{PAGE, Pages};

pub struct Allocator {
    placement: Placement,
    guards: Option<Guards>,
    pub blocks: Blocks,
    pub filler: Filler,
}

impl Allocator {
    pub fn new(placement: Placement, guards: Option<Guards>, blocks: Blocks) -> Self {
        Self { placement, guards, blocks, filler: Filler::default() }
    }

    pub fn allocate(
        &mut self,
        state: &mut State,
        issuer: &mut Issuer,
        step: &Step,
        mut recorded: Allocation,
    ) -> Result<(), Skip> {
        if step.captured {
            recorded.memory = Memory::OfGraph;
        }
        let call = step.call.number;
        // An allocation from a pool names its device, and the others are for the current one.
        let current = step.invocation.gpu().map(|it| state.runtime.select_device(it.into()));
        let stand_in = self.guard(state, call, recorded).transpose();
        let stand_in = stand_in.or_else(|| self.place(state, call, recorded).transpose());
        current.map(|it| state.runtime.select_device(it));
        let stand_in = stand_in.transpose()?;
        let mapping = if let Some(address) = stand_in {
            state.tally.calls_replayed += 1;
            let mut mapping = Mapping::new(address, recorded.memory);
            mapping.placed = true;
            Some(mapping)
        } else if recorded.memory == Memory::Registered {
            register(state, issuer, step, recorded)?
        } else {
            allocate_as_recorded(state, issuer, step, recorded)?
        };
        let Some(mut mapping) = mapping else { return Ok(()) };
        // No reset of a device frees HSA's memory.
        let is_of_hsa = step.invocation.function.orders_by_signals();
        let device = || if is_of_hsa { u64::MAX } else { state.runtime.scope() };
        mapping.device = (!state.runtime.api.behaviour.has_contexts).then(device);
        let actual = mapping.actual;
        state.addresses.add(recorded, mapping);
        let memory = NewMemory { made_by: Some(call), recorded, actual };
        issuer.instruments.each().for_each(|it| it.new_memory(state, memory));
        if recorded.memory == Memory::Variable {
            return Ok(());
        }
        state.tally.allocations += 1;
        state.tally.allocations_at_recorded_address += u64::from(actual == recorded.address);
        fill_new(state, step, recorded, actual)
    }

    /// Follows a block that the program's own allocator hands out, if the settings need that.
    #[inline]
    pub fn block(
        &mut self,
        state: &mut State,
        issuer: &mut Issuer,
        call: u64,
        (at, size): (u64, u64),
    ) -> Result<(), Skip> {
        let settings = state.settings;
        if !settings.fill_blocks && self.guards.is_none() && settings.snapshots.is_none() {
            return Ok(());
        }
        let Some(memory) = state.addresses.memory_at(at) else { return Ok(()) };
        let guarded =
            self.guards.as_mut().and_then(|it| self.blocks.guard(state, it, call, (at, size)));
        state.addresses.add_block(at, size, guarded);
        state.tally.blocks_not_guarded += u64::from(self.guards.is_some() && guarded.is_none());
        if let Some(actual) = guarded {
            state.tally.blocks_guarded += 1;
            let recorded = Allocation { address: at, len: size, memory };
            let memory = NewMemory { made_by: Some(call), recorded, actual };
            issuer.instruments.each().for_each(|it| it.new_memory(state, memory));
        }
        fill_block(state, at, size)
    }

    /// Makes the allocation with guard pages, if it is to have them, and returns its address.
    fn guard(
        &mut self,
        state: &mut State,
        call: u64,
        recorded: Allocation,
    ) -> Result<Option<u64>, Skip> {
        let Some(guards) = self.guards.as_mut().filter(|it| it.covers(call)) else {
            return Ok(None);
        };
        let Some(address) = guards.allocate(&state.runtime, call, recorded.len) else {
            state.end_if_faulted(state.runtime.synchronize_device());
            return Err(Skip::Unguardable);
        };
        state.tally.allocations_guarded += 1;
        Ok(Some(address))
    }

    /// Maps the allocation at its recorded address on a real GPU, if that is wanted and possible, and
    /// returns that address.
    fn place(
        &mut self,
        state: &mut State,
        call: u64,
        recorded: Allocation,
    ) -> Result<Option<u64>, Skip> {
        if !state.settings.place || state.runtime.has_software_gpu() {
            return Ok(None);
        }
        let (runtime, timeout) = (&state.runtime, state.null_stream_timeout());
        // A runtime may map memory on the null stream, which may be waiting for a later call.
        let may_map = || {
            !runtime.api.behaviour.maps_on_null_stream
                || state.captures.any()
                || state.null_stream.wait(runtime, timeout)
        };
        let is_placed = match recorded.memory {
            Memory::Virtual => self.placement.covers(runtime, recorded),
            _ => self.placement.allocate(runtime, call, may_map),
        };
        if !is_placed && state.settings.require_placement && self.placement.was_refused {
            return Err(Skip::AddressesTaken);
        }
        Ok(is_placed.then_some(recorded.address))
    }

    pub fn free(
        &mut self,
        state: &mut State,
        issuer: &mut Issuer,
        step: &Step,
        address: u64,
    ) -> Result<(), Skip> {
        if step.captured {
            return issuer.issue(state, step, &[]).map(drop);
        }
        let mapping = state.addresses.live(address).map(|range| &range.value);
        if mapping.is_some_and(Mapping::is_busy) {
            state.runtime.synchronize_device();
        }
        let is_freed = if let Some(mapping) = mapping.filter(|mapping| mapping.placed) {
            // A wait for the device would break a capture into a graph, so the memory stays mapped.
            let status = if mapping.memory == Memory::Virtual || state.captures.any() {
                0
            } else {
                let guarded =
                    self.guards.as_mut().and_then(|it| it.free(&state.runtime, mapping.actual));
                guarded.unwrap_or_else(|| self.placement.free(&state.runtime, address))
            };
            state.compare_status(step, status)
        } else {
            issuer.issue(state, step, &[])?.is_some()
        };
        if is_freed {
            state.addresses.free(address);
        }
        Ok(())
    }
}

/// Registers new pages in place of the program's own memory. `None` if the call failed this time.
fn register(
    state: &mut State,
    issuer: &mut Issuer,
    step: &Step,
    Allocation { address, len, memory }: Allocation,
) -> Result<Option<Mapping>, Skip> {
    let hint = if state.settings.place { address / PAGE * PAGE } else { 0 };
    let pages = Pages::new(hint, len + address % PAGE);
    let pages = pages.ok_or_else(|| left_out("there was no room for its host memory"))?;
    let slice = pages.slice().skip(address % PAGE);
    let issued = issuer.issue(state, step, &[(address, slice)])?;
    let mut mapping = Mapping::new(slice.start(), memory);
    mapping.backing = Some(pages);
    Ok(issued.map(|_| mapping))
}

/// Issues the program's own call. `None` if the call failed this time.
fn allocate_as_recorded(
    state: &mut State,
    issuer: &mut Issuer,
    step: &Step,
    Allocation { address, len, memory }: Allocation,
) -> Result<Option<Mapping>, Skip> {
    let place = state.settings.place;
    if memory != Memory::Variable {
        state.runtime.place_next(if place { address } else { 0 }, len);
    }
    let mut args = step.invocation.args.to_vec();
    let hint = step.invocation.find(|it| if let Effect::Hints(at) = it { Some(at) } else { None });
    if let Some(hint) = hint.and_then(|at| args.get_mut(at)) {
        // The program's own hint may be the end of an earlier reservation.
        let own = state.addresses.actual(hint.number()).unwrap_or(0);
        *hint = Value::Number(if place { address } else { own });
    }
    let hinted = Step { invocation: Invocation { args: &args, ..step.invocation }, ..*step };
    let issued = issuer.issue(state, &hinted, &[]);
    state.runtime.place_next(0, 0);
    let Some(outputs) = issued? else { return Ok(None) };
    let first_output = Value::nth(&outputs, 0).number();
    match (Invocation { outputs: &outputs, ..step.invocation }).allocation() {
        Some(got) if got.len >= len => Ok(Some(Mapping::new(got.address, memory))),
        // The call does not give the size, or was not asked for it.
        None if matches!(memory, Memory::Variable | Memory::Managed | Memory::Imported)
            && first_output != 0 =>
        {
            Ok(Some(Mapping::new(first_output, memory)))
        }
        _ => Err(left_out("it allocated less memory than in the recording")),
    }
}
