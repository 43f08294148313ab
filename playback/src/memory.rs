//! Allocations and frees: where new memory goes, and what it starts out holding.

use hrr_api::{Allocation, Effect, Invocation, Memory, NULL_STREAM};
use hrr_format::Value;

use crate::addresses::Mapping;
use crate::host::{PAGE, Pages, Window};
use crate::player::{Player, Skip, Step, left_out};
use crate::runtime::{SYNCHRONIZE_DEVICE, SYNCHRONIZE_STREAM};

impl Player<'_> {
    pub fn allocate(&mut self, step: &Step, recorded: Allocation) -> Result<(), Skip> {
        let may_place = self.settings.place && !self.runtime.has_software_gpu();
        let mapping = if may_place && self.placement.allocate(&self.runtime, step.call.number) {
            self.tally.calls_replayed += 1;
            Mapping { placed: true, ..Mapping::new(recorded.address, recorded.memory) }
        } else if may_place && self.settings.insist && self.placement.was_refused() {
            return Err(Skip::AddressesTaken);
        } else {
            let Some(mapping) = self.allocate_as_recorded(step, recorded)? else { return Ok(()) };
            mapping
        };
        let actual = mapping.actual;
        self.addresses.add(recorded, mapping);
        if recorded.memory == Memory::Variable {
            return Ok(());
        }
        self.tally.allocations += 1;
        self.tally.allocations_at_recorded_address += u64::from(actual == recorded.address);
        match self.settings.fill {
            Some(byte) if recorded.memory != Memory::Registered => {
                self.fill(actual, recorded, byte)
            }
            _ => Ok(()),
        }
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
            return Ok(
                issued.map(|_| Mapping { backing: Some(pages), ..Mapping::new(actual, memory) })
            );
        }
        if memory != Memory::Variable {
            self.runtime.wish(wanted, len);
        }
        let issued = self.issue(step, &[]);
        self.runtime.wish(0, 0);
        let Some(outputs) = issued? else { return Ok(None) };
        let got = Invocation { outputs: &outputs, ..step.invocation }.allocation();
        match got {
            Some(got) if got.len >= len => Ok(Some(Mapping::new(got.address, memory))),
            // A variable's size need not be asked for.
            None if memory == Memory::Variable => {
                Ok(Some(Mapping::new(Value::nth(&outputs, 0).number(), memory)))
            }
            _ => Err(left_out("it gave less memory than in the recording")),
        }
    }

    fn fill(&mut self, actual: u64, recorded: Allocation, byte: u8) -> Result<(), Skip> {
        if recorded.memory == Memory::Pinned {
            Window::allocated(actual, recorded.len).fill(byte);
        } else {
            let queued = self
                .runtime
                .own(["hipMemsetD8", "cuMemsetD8_v2"], &[actual, byte.into(), recorded.len]);
            // The fill is only queued. Undrained, it could land on a non-blocking stream's write.
            if queued != 0 || self.runtime.own(SYNCHRONIZE_STREAM, &[NULL_STREAM]) != 0 {
                return Err(left_out("its memory could not be filled"));
            }
            self.ordering.unfinished = None;
        }
        self.tally.allocations_filled += 1;
        Ok(())
    }

    pub fn free(&mut self, step: &Step, address: u64) -> Result<(), Skip> {
        let mapping = self.addresses.live(address).map(|range| &range.value);
        if mapping.is_some_and(Mapping::is_busy) {
            self.runtime.own(SYNCHRONIZE_DEVICE, &[]);
        }
        let freed = if mapping.is_some_and(|mapping| mapping.placed) {
            let status = self.placement.free(&self.runtime, address);
            self.compare_status(step, status)
        } else {
            self.issue(step, &[])?.is_some()
        };
        if freed {
            self.addresses.free(address);
        }
        Ok(())
    }

    /// After a call that succeeded: other addresses by which the program knows memory.
    pub fn follow_addresses(&mut self, recorded: Invocation, outputs: &[Value]) {
        let replayed = Invocation { outputs, ..recorded };
        if let Some((symbol, _, len)) = recorded.declared() {
            self.variables.insert(symbol, len);
        }
        let [was, is] = [recorded, replayed]
            .map(|call| call.located(|symbol| self.variables.get(&symbol).copied()));
        if let (Some(was), Some(is)) = (was, is) {
            self.addresses.add(was, Mapping::new(is.address, Memory::Variable));
        }
        match *recorded.function.spec.effects {
            [Effect::Aliases { device, host }]
                if self.addresses.memory_at(recorded.number(device)).is_none() =>
            {
                let len =
                    self.addresses.window(recorded.number(host)).map_or(1, |(rest, _)| rest.size());
                let alias =
                    Allocation { address: recorded.number(device), len, memory: Memory::Variable };
                let mapping = Mapping::new(replayed.number(device), alias.memory);
                self.addresses.add(alias, Mapping { shared_with_host: true, ..mapping });
            }
            [Effect::Resets] => self.addresses.free_all(),
            _ => {}
        }
    }
}
