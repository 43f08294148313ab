//! What a pass must know before it begins.

use std::collections::HashSet;
use std::ops::Range;

use foldhash::HashMap;
use hrr_api::{
    Api, Audit, Author, Devices, Effect, Function, HostRecord, Invocation, Kind, Memory, Ranges,
    is_fault,
};
use hrr_format::Trace;

use super::fast_path::may_use_fast_path;
use crate::protocol::TraceError;
use crate::runtime::Needs;
use crate::state::{CallbackRuns, Change, Placeable};
use crate::sys::PAGE;

#[derive(Default)]
pub struct Plan {
    /// The number of the last call.
    pub calls: u64,
    /// Each thread's last call.
    pub last_calls: HashMap<u32, u64>,
    /// The device of each primary context. CUDA's runtime gets these from the driver through a private
    /// interface, and uses them before any recorded call has returned them.
    pub primary_contexts: HashMap<u64, u64>,
    pub placeable: Placeable,
    /// The addresses that the program reserved itself.
    pub reserved: Vec<Range<u64>>,
    /// The pages of pageable memory that graphs copy from and to, in runs that do not touch.
    pub graph_memory: Vec<Range<u64>>,
    /// What the program's callbacks stored. A callback may run before the player gets to its record.
    pub callbacks: CallbackRuns,
    /// The records in which the host stores one word while work is in flight, and then waits. That
    /// is how a program releases a kernel that spins, as XLA does to time another.
    pub releases: HashSet<u64>,
    pub needs: Needs,
    /// Some recorded call reported a fault.
    pub has_fault: bool,
    /// The trace is of a rank that has all its memory on one device, so any device will do.
    pub is_rank_on_one_device: bool,
}

impl Plan {
    pub fn make(trace: &Trace) -> Result<Self, TraceError> {
        let functions = Function::all_of(trace);
        let behaviour = &Api::of_trace(trace).behaviour;
        let (mut plan, mut audit) = (Self::default(), Audit::new(trace));
        // The call that made each allocation, freed or not, and the calls whose memory is tracked.
        let (mut made_by, mut tracked) = (Ranges::new(), HashSet::new());
        let names_device = |it: Function| it.spec.params.iter().any(|param| param.name == "device");
        let is_plain = |it: Function| it.is_query() || may_use_fast_path(it) && !names_device(it);
        let plain: Vec<_> = functions.iter().map(|it| it.is_some_and(is_plain)).collect();
        let mut stored_word = None;
        let is_rank = trace.header.process.origin.as_ref().is_some_and(|it| it.rank.is_some())
            || functions.iter().flatten().any(Function::is_of_collectives);
        let is_movable = is_rank && !functions.iter().flatten().any(Function::orders_by_signals);
        let (mut devices, mut used) = (Devices::default(), HashSet::new());
        for call in trace.calls() {
            let call = call?;
            audit.check(&call).map_err(|what| TraceError::Corrupt { call: call.number, what })?;
            let status = call.outcome.as_ref().map_or(0, |outcome| outcome.status);
            plan.has_fault |= is_fault(status);
            plan.last_calls.insert(call.thread, call.number);
            plan.calls = call.number;
            if let Some(record) = stored_word.take()
                && functions[call.function].is_some_and(|it| Invocation::of(it, &call).waits())
            {
                plan.releases.insert(record);
            }
            if let Some(function) =
                functions[call.function].filter(|_| is_movable && call.succeeded())
            {
                let invocation = Invocation::of(function, &call);
                devices.follow(call.thread, invocation);
                used.extend(invocation.allocation().and_then(|_| devices.current(call.thread)));
            }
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
                let is_pinned = new.memory == Memory::Pinned && behaviour.can_map_pinned_memory;
                plan.placeable.pinned.extend(is_pinned.then_some((call.number, bounds)));
                // Mapped memory is coarse-grained and cached, whatever the program asked for.
                let is_plain =
                    new.memory == Memory::Device && !invocation.asks_for_special_memory();
                plan.placeable.device.extend(is_plain.then_some((call.number, bounds)));
                plan.reserved.extend((new.memory == Memory::Virtual).then_some(bounds.0..bounds.1));
            }
            if let ([Effect::Retains { context, device }], true) =
                (function.spec.effects, call.succeeded() && behaviour.has_contexts)
            {
                plan.primary_contexts
                    .insert(invocation.number(*context), invocation.number(*device));
            }
            // The runtime knows no bounds inside a reserved range, so there it would not refuse a call
            // that it refused in the recording. The memory of such a call is therefore not placed.
            let needs_own = invocation.has(|effect| matches!(effect, Effect::NeedsOwnAllocation))
                || invocation.freed().is_some() && invocation.is_capturable();
            if needs_own || status != 0 && !is_fault(status) {
                invocation.inputs(|part| {
                    if let (Kind::Address, Some(touched)) =
                        (part.kind, made_by.at(part.value.number()))
                    {
                        plan.placeable.device.remove(&touched.value);
                        plan.placeable.pinned.remove(&touched.value);
                    }
                });
            }
            plan.placeable.for_peers |=
                invocation.has(|effect| matches!(effect, Effect::EnablesPeer));
            match invocation.host_record() {
                Some(HostRecord::Tracks { at, size, is_pageable: true, .. }) => {
                    let end = at.checked_add(size).and_then(|it| it.checked_next_multiple_of(PAGE));
                    plan.graph_memory.extend(end.map(|end| at / PAGE * PAGE..end));
                }
                Some(HostRecord::Tracks { at, .. }) => {
                    tracked.extend(made_by.at(at).map(|made| made.value))
                }
                Some(HostRecord::Stores(changes)) if changes.0.len() == 1 => {
                    let is_word = changes.iter().all(|it| it.size <= 8 && it.by == Author::Both);
                    stored_word = is_word.then_some(call.number);
                }
                Some(HostRecord::EntersCallback { function, data }) => {
                    plan.callbacks.entry((function, data)).or_default().push_back(Vec::new())
                }
                Some(HostRecord::RanCallback { function, data, changes }) => {
                    let runs = plan.callbacks.entry((function, data)).or_default();
                    match runs.back_mut() {
                        // The player says what is wrong with the record when it gets there.
                        Some(run) => {
                            run.extend(Change::read_all(trace, changes).unwrap_or_default())
                        }
                        None => runs.push_back(Vec::new()),
                    }
                }
                _ => {}
            }
        }
        plan.placeable.pinned.retain(|call, _| tracked.contains(call));
        plan.is_rank_on_one_device = is_movable && used.len() <= 1 && !plan.placeable.for_peers;
        plan.graph_memory = hrr_api::merged(plan.graph_memory);
        Ok(plan)
    }
}
