//! Starts a pass: plans it, loads the runtime, and checks that the machine suits the trace.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::mem::take;
use std::sync::Arc;

use hrr_api::Api;
use hrr_format::Trace;

use super::allocator::Allocator;
use super::blocks::Blocks;
use super::copies::Copier;
use super::issue::Issuer;
use super::nodes::Nodes;
use super::pass::Player;
use super::threads::{self, ThreadError};
use crate::instruments::Instruments;
use crate::prepare::{Feed, Plan, Reader};
use crate::protocol::{Counter, Event, Journal, Settings, TraceError};
use crate::runtime::{LoadError, Machine, Runtime, Unsuitable};
use crate::state::{Addresses, Callbacks, Checker, Guards, JoinError, Peers, Placement, State};

#[derive(Debug, thiserror::Error)]
enum StartError {
    #[error(transparent)]
    Trace(#[from] TraceError),
    #[error(transparent)]
    Group(#[from] JoinError),
    #[error(transparent)]
    Runtime(#[from] LoadError),
    #[error(transparent)]
    Machine(#[from] Unsuitable),
    #[error(transparent)]
    Thread(#[from] ThreadError),
    #[error("there is no address space left; raise `ulimit -v`")]
    AddressSpace,
}

/// Plays one pass, writes its journal to an empty file, and ends the process. It returns only if
/// the journal cannot be set up. Any other reason not to play is an [`Event::Refused`].
pub fn play(trace: Trace, settings: Settings, journal: File) -> io::Result<Infallible> {
    let (trace, settings, journal) =
        &*Box::leak(Box::new((trace, settings, Journal::new(journal)?)));
    match start(trace, settings, journal) {
        Ok((player, feed)) => threads::run(player, feed),
        Err(why) => journal.refuse(why),
    }
}

fn start(
    trace: &'static Trace,
    settings: &'static Settings,
    journal: &'static Journal,
) -> Result<(Player, Feed), StartError> {
    if settings.is_damaged {
        trace.examine().map_err(TraceError::Unreadable)?;
    }
    let planner = std::thread::Builder::new().spawn(|| Plan::make(trace)).map_err(ThreadError)?;
    let peers = Peers::join(trace, settings.group.clone())?;

    let (api, software_gpu) = (Api::of_trace(trace), settings.software_gpu.as_deref());
    let (recorded, chosen) = (trace.header.device.as_ref(), settings.runtime.as_deref());
    let load = || Runtime::load(&Api::all_of(trace), recorded, chosen, software_gpu);
    // The runtime starts while the plan is made, unless it must keep off the plan's addresses.
    let holds_addresses =
        settings.place && api.behaviour.reserves_before_start && software_gpu.is_none();
    let loaded = (!holds_addresses).then(load).transpose()?;
    let mut plan = planner.join().expect("planning does not panic")?;
    // An allocation that is guarded is not placed.
    let guards = settings.guard.map(|guard| {
        let calls = take(&mut plan.placeable.device).into_keys().collect();
        Guards::new(guard, calls, plan.placeable.for_peers)
    });
    let mut placement = Placement::new(plan.placeable, api);
    if holds_addresses {
        placement.hold_addresses(&plan.reserved);
    }
    let runtime = loaded.map_or_else(load, Ok)?;

    let mut machine = Machine::of(&runtime);
    let is_moved = plan.is_rank_on_one_device && plan.needs.move_to_first_device(&machine);
    if is_moved {
        plan.primary_contexts.values_mut().for_each(|device| *device = 0);
    }
    if !settings.any_gpu {
        machine.suits(&trace.header, &plan.needs, software_gpu.is_some())?;
    }
    machine.can_load(trace)?;

    let stop_after = settings.stop_after.unwrap_or(u64::MAX);
    let (abi, last_calls, stress) = (runtime.abi, plan.last_calls, settings.stress);
    let trial = settings.trial.as_ref();
    let feed = Feed::start(Reader { trace, abi, last_calls, stop_after, stress, trial, is_moved });
    let feed = feed.map_err(ThreadError)?;
    let mut notes = machine.notes(&trace.header, software_gpu.is_some());
    notes.extend(
        is_moved.then(|| "this rank's device is not here, so device 0 stands in for it".into()),
    );
    let (runtime_version, device) = (machine.version, machine.devices.swap_remove(0).name);
    journal.write(&Event::Started { runtime_version, device, notes });
    journal.set(Counter::LastCall, plan.calls.min(stop_after));

    let copier = Copier::new().map_err(ThreadError)?;
    let addresses = Addresses::new(&plan.graph_memory);
    let checker = Arc::new(Checker::new(journal, &addresses));
    let state = State {
        trace,
        settings,
        journal,
        runtime,
        addresses,
        handles: Default::default(),
        callbacks: Callbacks::new(plan.callbacks),
        captures: Default::default(),
        pending_launch: Default::default(),
        null_stream: Default::default(),
        in_flight: Default::default(),
        checker,
        peers,
        tally: Default::default(),
    };
    let issuer = Issuer::new(Instruments::new(&state)).ok_or(StartError::AddressSpace)?;
    let blocks = Blocks::new(trace, settings).map_err(TraceError::Unreadable)?;
    let allocator = Allocator::new(placement, guards, blocks);
    let nodes = Nodes::read(trace, settings).map_err(TraceError::Unreadable)?;
    let parts = (issuer, allocator, copier, nodes);
    Ok((Player::new(state, parts, (plan.primary_contexts, plan.releases), plan.has_fault), feed))
}
