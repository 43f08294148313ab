//! What a pass must know before it begins.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use foldhash::HashMap;
use hrr_api::{Audit, Effect, Function, HostAct, Invocation, Kind, Memory, Ranges, is_fault};
use hrr_format::{Platform, Trace};

use crate::player::pass::{corrupt_at, unreadable};
use crate::prepare::fast_path::may_be_ordinary;
use crate::runtime::machine::Needs;
use crate::state::callbacks::Runs;
use crate::state::tracked::Change;
use crate::sys::PAGE;

#[derive(Default)]
pub struct Plan {
    pub calls: u64,
    /// Each thread's last call.
    pub last_calls: HashMap<u32, u64>,
    /// The device of each primary context. CUDA's runtime gets these from the driver by a private
    /// way, and uses them before any recorded call has returned them.
    pub primary_contexts: HashMap<u64, u64>,
    /// Device allocations that a reserved range could stand in for: start and end, by call.
    pub placeable: BTreeMap<u64, (u64, u64)>,
    /// Likewise, the pinned ones that kernels reach. Only CUDA can map host memory in this way.
    pub placeable_pinned: BTreeMap<u64, (u64, u64)>,
    /// The addresses that the program reserved itself.
    pub reserved: Vec<Range<u64>>,
    pub enables_peers: bool,
    /// The pages of ordinary memory that graphs copy from and to, in runs that do not touch.
    pub loans: Vec<Range<u64>>,
    /// A callback may run before the player gets to its record.
    pub callbacks: Runs,
    pub needs: Needs,
    /// Some call told of a fault.
    pub has_fault: bool,
}

impl Plan {
    pub fn make(trace: &Trace, functions: &[Option<Function>]) -> Result<Self, String> {
        let (mut plan, mut audit) = (Self::default(), Audit::new(trace));
        let (mut made_by, mut watched) = (Ranges::new(), HashSet::new());
        let names_device = |it: Function| it.spec.params.iter().any(|param| param.name == "device");
        let is_plain = |it: Function| it.is_query() || may_be_ordinary(it) && !names_device(it);
        let plain: Vec<_> = functions.iter().map(|it| it.is_some_and(is_plain)).collect();
        for call in trace.calls() {
            let call = call.map_err(unreadable)?;
            audit.check(&call).map_err(|what| corrupt_at(call.number, what))?;
            let status = call.outcome.as_ref().map_or(0, |outcome| outcome.status);
            plan.has_fault |= is_fault(status);
            plan.last_calls.insert(call.thread, call.number);
            plan.calls = call.number;
            if plain[call.function] && call.succeeded() {
                continue;
            }
            let Some(function) = functions[call.function] else { continue };
            let invocation = Invocation::of(function, &call);
            if call.succeeded() {
                plan.needs.follow(invocation);
            }
            if let Some(new) = invocation.allocation() {
                made_by.insert(new.address, new.len, call.number);
                let bounds = (new.address, new.address + new.len);
                let is_pinned = new.memory == Memory::Pinned
                    && trace.header.process.platform == Platform::Nvidia;
                plan.placeable_pinned.extend(is_pinned.then_some((call.number, bounds)));
                // Mapped memory is coarse-grained and cached, whatever the program asked for.
                let is_plain =
                    new.memory == Memory::Device && !invocation.asks_for_special_memory();
                plan.placeable.extend(is_plain.then_some((call.number, bounds)));
                plan.reserved.extend((new.memory == Memory::Virtual).then_some(bounds.0..bounds.1));
            }
            if let ([Effect::Retains { context, device }], true) =
                (function.spec.effects, call.succeeded())
            {
                plan.primary_contexts
                    .insert(invocation.number(*context), invocation.number(*device));
            }
            // The runtime knows no bounds inside a reserved range, so it would not refuse the
            // same calls. What a refused call touched comes from the program's own allocator.
            let needs_own = invocation.has(|effect| matches!(effect, Effect::NeedsOwnAllocation))
                || invocation.freed().is_some() && invocation.is_capturable();
            if needs_own || status != 0 && !is_fault(status) {
                invocation.inputs(|part| {
                    if let (Kind::Address, Some(touched)) =
                        (part.kind, made_by.at(part.value.number()))
                    {
                        plan.placeable.remove(&touched.value);
                        plan.placeable_pinned.remove(&touched.value);
                    }
                });
            }
            plan.enables_peers |= invocation.has(|effect| matches!(effect, Effect::EnablesPeer));
            match function.host_act() {
                Some(HostAct::Shares) if invocation.number(2) != 0 => {
                    let start = invocation.number(0);
                    let end = start
                        .checked_add(invocation.number(1))
                        .and_then(|end| end.checked_next_multiple_of(PAGE));
                    plan.loans.extend(end.map(|end| start / PAGE * PAGE..end));
                }
                Some(HostAct::Shares) => {
                    watched.extend(made_by.at(invocation.number(0)).map(|made| made.value))
                }
                Some(act @ (HostAct::EntersCallback | HostAct::RunsCallback)) => {
                    let runs = plan
                        .callbacks
                        .entry((invocation.number(0), invocation.number(1)))
                        .or_default();
                    match runs.back_mut().filter(|_| act == HostAct::RunsCallback) {
                        // The player says what is wrong with the record when it gets there.
                        Some(run) => {
                            run.extend(Change::all(trace, invocation.value(2)).unwrap_or_default())
                        }
                        None => runs.push_back(Vec::new()),
                    }
                }
                _ => {}
            }
        }
        plan.placeable_pinned.retain(|call, _| watched.contains(call));
        plan.loans = hrr_api::merged(plan.loans);
        Ok(plan)
    }
}
