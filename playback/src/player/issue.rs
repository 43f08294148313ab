//! Issues one call on the slow path, and takes note of what it made.

use hrr_api::{Allocation, Effect, Invocation, Memory, Object, Variables};
use hrr_format::Value;

use crate::instruments::{Instruments, NewMemory};
use crate::prepare::{Arguments, StandIns, Storage};
use crate::state::{Mapping, Skip, State, Step, follow_mappings, left_out};
use crate::sys::{HostSlice, Pages};

const OUTSIDE_THE_SET: &str = "it needs a process whose trace is not being replayed";

pub struct Issuer {
    pub instruments: Instruments,
    variables: Variables,
    /// See [`StandIns::nowhere`].
    nowhere: Pages,
    /// The arguments that the runtime still points to after their call.
    kept: Vec<Storage>,
}

impl Issuer {
    /// `None` if there is no address space left.
    pub fn new(instruments: Instruments) -> Option<Self> {
        let nowhere = Pages::new(0, 1 << 30)?;
        Some(Self { instruments, variables: Variables::default(), nowhere, kept: Vec::new() })
    }

    /// Issues the call and compares its status. Returns its outputs if it succeeded both times. For
    /// `memory`, see [`StandIns::memory`].
    pub fn issue(
        &mut self,
        state: &mut State,
        step: &Step,
        memory: &[(u64, HostSlice)],
    ) -> Result<Option<Vec<Value>>, Skip> {
        let ticket = step.invocation.imported().filter(|_| step.call.succeeded());
        let ticket = ticket
            .map(|ticket| state.peers.look_up(ticket).ok_or(Skip::WithoutPeer(OUTSIDE_THE_SET)))
            .transpose()?;
        let stand_ins = StandIns { ticket, memory, nowhere: &self.nowhere };
        let arguments = Arguments::build(state, step, stand_ins)?;

        self.instruments.each().for_each(|it| it.just_before(state, step));
        let returned = arguments.call();
        let status = returned.status();
        self.instruments.each().rev().for_each(|it| it.just_after(state, status));

        state.captures.follow(step.invocation, status);
        let outputs = state.compare_status(step, status).then(|| returned.outputs());
        // The runtime keeps the place where it stored a variable's address.
        if arguments.storage.must_outlive_call
            || step.invocation.has(|effect| matches!(effect, Effect::Initialises))
        {
            self.kept.push(arguments.storage);
        }
        if let Some(outputs) = &outputs {
            self.follow(state, step, Invocation { outputs, ..step.invocation })?;
        }
        Ok(outputs)
    }

    /// Makes a call of which nobody is to take note, and returns its status and its outputs.
    pub fn call(&self, state: &mut State, step: &Step) -> Result<(i32, Vec<Value>), Skip> {
        let stand_ins = StandIns { ticket: None, memory: &[], nowhere: &self.nowhere };
        let arguments = Arguments::build(state, step, stand_ins)?;
        let returned = arguments.call();
        Ok((returned.status(), returned.outputs()))
    }

    /// Takes note of a call with no outputs, whose work replay has done in another way.
    pub fn stand_for(&mut self, state: &mut State, step: &Step) -> Result<(), Skip> {
        match state.compare_status(step, 0) {
            true => self.follow(state, step, step.invocation),
            false => Ok(()),
        }
    }

    /// Takes note of a call that succeeded both times.
    fn follow(&mut self, state: &mut State, step: &Step, replayed: Invocation) -> Result<(), Skip> {
        let recorded = step.invocation;
        state.handles.follow(state.runtime.api, recorded, replayed);
        if let Some((recorded, actual)) = recorded.exported().zip(replayed.exported()) {
            state.peers.publish(recorded, actual);
        }
        state.null_stream.follow(step);
        if !step.captured && state.in_flight.must_follow(recorded) {
            let streams = state.streams_of(step);
            state.in_flight.follow(&state.runtime, &state.handles, step, &streams);
        }
        self.follow_aliases(state, recorded, replayed);
        follow_mappings(&state.addresses, recorded);
        if recorded.has(|effect| matches!(effect, Effect::Resets)) {
            state.addresses.reset(state.runtime.scope());
        }
        follow_kernel_handles(state, recorded, replayed)
    }

    /// Takes note of the addresses that a call gave for memory which exists already: that of a
    /// variable, or the device's address for host memory.
    fn follow_aliases(&mut self, state: &mut State, recorded: Invocation, replayed: Invocation) {
        self.variables.follow(recorded);
        let [was, is] =
            [recorded, replayed].map(|it| it.located(|symbol| self.variables.size(symbol)));
        if let (Some(was), Some(is)) = (was, is) {
            self.add_alias(state, was, is.address);
        }
        if let [Effect::Aliases { device, host }] = *recorded.function.spec.effects
            && state.addresses.memory_at(recorded.number(device)).is_none()
        {
            let rest = state.addresses.host_slice(recorded.number(host));
            let len = rest.map_or(1, |(rest, _)| rest.size());
            let alias =
                Allocation { address: recorded.number(device), len, memory: Memory::Variable };
            self.add_alias(state, alias, replayed.number(device));
        }
    }

    fn add_alias(&mut self, state: &mut State, recorded: Allocation, actual: u64) {
        state.addresses.add(recorded, Mapping::new(actual, recorded.memory));
        let memory = NewMemory { made_by: None, recorded, actual };
        self.instruments.each().for_each(|it| it.new_memory(state, memory));
    }
}

/// Takes note of a new handle of a kind that kernels are given. AMD's are addresses, which can be
/// translated like pointers. NVIDIA's are small numbers, which cannot.
fn follow_kernel_handles(
    state: &mut State,
    recorded: Invocation,
    replayed: Invocation,
) -> Result<(), Skip> {
    let (&[(object, was)], &[(_, is)]) =
        (&recorded.handles_made()[..], &replayed.handles_made()[..])
    else {
        return Ok(());
    };
    let is_queue = recorded.has(|effect| matches!(effect, Effect::CreatesQueue(_)));
    if !is_queue && !matches!(object, Object::Texture | Object::Surface | Object::Condition) {
        return Ok(());
    } else if was > u32::MAX.into() {
        let object = Allocation { address: was, len: 1, memory: Memory::Variable };
        state.addresses.add(object, Mapping::new(is, object.memory));
    } else if was != is {
        return Err(left_out(
            "it returned a different handle from the one that the recorded kernels use",
        ));
    }
    Ok(())
}
