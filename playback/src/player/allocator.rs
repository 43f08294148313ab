//! Allocations and frees: where new memory goes.

use hrr_api::{Allocation, Effect, Invocation, Memory, Object};
use hrr_format::{Platform, Value};

use crate::player::pass::{Player, Skip, Step, left_out};
use crate::protocol::journal::Event;
use crate::runtime::calls::SYNCHRONIZE_DEVICE;
use crate::state::addresses::Mapping;
use crate::sys::{PAGE, Pages};

impl Player<'_> {
    pub fn allocate(&mut self, step: &Step, mut recorded: Allocation) -> Result<(), Skip> {
        if step.captured {
            recorded.memory = Memory::OfGraph;
        }
        let may_place = self.settings.place && !self.runtime.has_software_gpu();
        let guards = self.guards.as_mut().filter(|guards| guards.covers(step.call.number));
        let guarded = guards.map(|it| {
            it.allocate(&self.runtime, step.call.number, recorded.len).ok_or(Skip::Unguardable)
        });
        let guarded = guarded
            .transpose()
            .inspect_err(|_| self.end_if_faulted(self.runtime.own(SYNCHRONIZE_DEVICE, &[])))?;
        self.tally.allocations_guarded += u64::from(guarded.is_some());
        // AMD's runtime maps memory on the null stream, which may be waiting for a later call.
        let (runtime, patience) = (&self.runtime, self.patience_with_null_stream());
        let may_map = || {
            runtime.platform == Platform::Nvidia
                || self.captures.any()
                || self.ordering.null_stream_ends(runtime, patience)
        };
        let place = || match recorded.memory {
            Memory::Virtual => self.placement.covers(runtime, recorded),
            _ => self.placement.allocate(runtime, step.call.number, may_map),
        };
        let stand_in =
            guarded.or((guarded.is_none() && may_place && place()).then_some(recorded.address));
        let mapping = if let Some(address) = stand_in {
            self.tally.calls_replayed += 1;
            let mut mapping = Mapping::new(address, recorded.memory);
            mapping.placed = true;
            mapping
        } else if may_place && self.settings.require_placement && self.placement.was_refused {
            return Err(Skip::AddressesTaken);
        } else {
            let Some(mapping) = self.allocate_as_recorded(step, recorded)? else { return Ok(()) };
            mapping
        };
        let actual = mapping.actual;
        self.addresses.add(recorded, mapping);
        if self.settings.isolate_faults {
            self.checker.journal.write(&Event::Allocated {
                call: step.call.number,
                start: actual,
                len: recorded.len,
                recorded: recorded.address,
            });
        }
        if recorded.memory == Memory::Variable {
            return Ok(());
        }
        self.tally.allocations += 1;
        self.tally.allocations_at_recorded_address += u64::from(actual == recorded.address);
        self.fill_new(step, Allocation { address: actual, ..recorded })
    }

    /// `None` if the call failed this time.
    fn allocate_as_recorded(
        &mut self,
        step: &Step,
        recorded: Allocation,
    ) -> Result<Option<Mapping>, Skip> {
        let Allocation { address, len, memory } = recorded;
        let wanted = if self.settings.place { address } else { 0 };
        if memory == Memory::Registered {
            let pages = Pages::new(wanted / PAGE * PAGE, len + address % PAGE);
            let pages = pages.ok_or_else(|| left_out("there was no room for its host memory"))?;
            let actual = pages.window().start() + address % PAGE;
            let issued = self.issue(step, &[(address, actual)])?;
            let mut mapping = Mapping::new(actual, memory);
            mapping.backing = Some(pages);
            return Ok(issued.map(|_| mapping));
        }
        if memory != Memory::Variable {
            self.runtime.wish(wanted, len);
        }
        let mut args = step.invocation.args.to_vec();
        let hint = step
            .invocation
            .find(|effect| if let Effect::Hints(at) = effect { Some(at) } else { None });
        if let Some(hint) = hint.and_then(|at| args.get_mut(at)) {
            // The program's own hint may be the end of an earlier reservation.
            let own = self.addresses.actual(hint.number()).unwrap_or(0);
            *hint = Value::Number(if self.settings.place { address } else { own });
        }
        let issued = self.issue(
            &Step { invocation: Invocation { args: &args, ..step.invocation }, ..*step },
            &[],
        );
        self.runtime.wish(0, 0);
        let Some(outputs) = issued? else { return Ok(None) };
        let got = Invocation { outputs: &outputs, ..step.invocation }.allocation();
        match got {
            Some(got) if got.len >= len => Ok(Some(Mapping::new(got.address, memory))),
            // The call does not give the size, or was not asked for it.
            None if matches!(memory, Memory::Variable | Memory::Managed | Memory::Imported)
                && Value::nth(&outputs, 0).number() != 0 =>
            {
                Ok(Some(Mapping::new(Value::nth(&outputs, 0).number(), memory)))
            }
            _ => Err(left_out("it gave less memory than in the recording")),
        }
    }

    pub fn free(&mut self, step: &Step, address: u64) -> Result<(), Skip> {
        if step.captured {
            return self.issue(step, &[]).map(drop);
        }
        let mapping = self.addresses.live(address).map(|range| &range.value);
        if mapping.is_some_and(Mapping::is_busy) {
            self.runtime.own(SYNCHRONIZE_DEVICE, &[]);
        }
        let freed = if let Some(mapping) = mapping.filter(|mapping| mapping.placed) {
            // A wait for the device would break a capture into a graph, so the memory stays mapped.
            let stays = mapping.memory == Memory::Virtual || self.captures.any();
            let (runtime, actual) = (&self.runtime, mapping.actual);
            let status = (!stays).then(|| {
                let guarded = self.guards.as_mut().and_then(|guards| guards.free(runtime, actual));
                guarded.unwrap_or_else(|| self.placement.free(runtime, address))
            });
            let status = status.unwrap_or(0);
            self.compare_status(step, status)
        } else {
            self.issue(step, &[])?.is_some()
        };
        if freed {
            self.addresses.free(address);
        }
        Ok(())
    }

    fn add_alias(&mut self, recorded: Allocation, start: u64) {
        self.addresses.add(recorded, Mapping::new(start, recorded.memory));
        if self.settings.observe {
            self.checker.journal.write(&Event::Allocated {
                call: 0,
                start,
                len: recorded.len,
                recorded: recorded.address,
            });
        }
    }

    /// After a call that succeeded: other addresses by which the program knows memory.
    pub fn follow_addresses(
        &mut self,
        recorded: Invocation,
        replayed: Invocation,
    ) -> Result<(), Skip> {
        if let Some((symbol, _, len)) = recorded.declared() {
            self.variables.insert(symbol, len);
        }
        let [was, is] = [recorded, replayed]
            .map(|call| call.located(|symbol| self.variables.get(&symbol).copied()));
        if let (Some(was), Some(is)) = (was, is) {
            self.add_alias(was, is.address);
        }
        match *recorded.function.spec.effects {
            [Effect::Aliases { device, host }]
                if self.addresses.memory_at(recorded.number(device)).is_none() =>
            {
                let len =
                    self.addresses.window(recorded.number(host)).map_or(1, |(rest, _)| rest.size());
                let alias =
                    Allocation { address: recorded.number(device), len, memory: Memory::Variable };
                self.add_alias(alias, replayed.number(device));
            }
            [Effect::Resets] => self.addresses.free_all(),
            _ => {}
        }
        // Kernels are given these handles. AMD's are addresses, and NVIDIA's small numbers.
        match (&recorded.handles_made()[..], &replayed.handles_made()[..]) {
            (&[(Object::Texture | Object::Surface | Object::Condition, was)], &[(_, is)])
                if was > u32::MAX.into() =>
            {
                let object = Allocation { address: was, len: 1, memory: Memory::Variable };
                self.addresses.add(object, Mapping::new(is, object.memory));
            }
            (&[(Object::Texture | Object::Surface | Object::Condition, was)], &[(_, is)])
                if was != is =>
            {
                return Err(left_out(
                    "it gave another number than the one that the recorded kernels use",
                ));
            }
            _ => {}
        }
        Ok(())
    }
}
