//! What a pass must know before it begins.

use std::collections::{BTreeMap, HashMap};

use hrr_api::{Effect, Function, Invocation, Kind, Memory, Ranges};
use hrr_format::{Error, Trace};

#[derive(Default)]
pub struct Plan {
    /// Each thread's last call.
    pub last_calls: HashMap<u32, u64>,
    /// The device of each primary context. CUDA's runtime gets these from the driver by a private
    /// way, and uses them before any recorded call has returned them.
    pub primary_contexts: HashMap<u64, u64>,
    /// Device allocations that a reserved range could stand in for: start and end, by call.
    pub placeable: BTreeMap<u64, (u64, u64)>,
}

impl Plan {
    pub fn make(trace: &Trace, functions: &[Option<Function>]) -> Result<Self, Error> {
        let mut plan = Self::default();
        let mut made_by = Ranges::new();
        for call in trace.calls() {
            let call = call?;
            plan.last_calls.insert(call.thread, call.number);
            let Some(function) = functions[call.function] else { continue };
            let invocation = Invocation::of(function, &call);
            if let Some(new) = invocation.allocation().filter(|new| new.memory == Memory::Device) {
                made_by.insert(new.address, new.len, call.number);
                plan.placeable.insert(call.number, (new.address, new.address + new.len));
            }
            if let ([Effect::Retains { context, device }], true) =
                (function.spec.effects, call.succeeded())
            {
                plan.primary_contexts
                    .insert(invocation.number(*context), invocation.number(*device));
            }
            // The runtime knows no bounds inside a reserved range, so it would not refuse the
            // same calls. What a refused call touched comes from the program's own allocator.
            if call.outcome.as_ref().is_some_and(|outcome| outcome.status != 0) {
                invocation.inputs(|kind, value| {
                    if let (Kind::Address, Some(touched)) = (kind, made_by.at(value.number())) {
                        plan.placeable.remove(&touched.value);
                    }
                });
            }
        }
        Ok(plan)
    }
}
