//! Tracks host memory that both the host and the device touch with no call.
//!
//! Memory is tracked from the moment when a kernel, a graph or a stream's wait could reach it.
//! Until then only copies reach it, and their payloads say all. Before each call that gives the
//! device work or waits for it, the host's stores are recorded. When no work is in flight any more,
//! the pages that changed meanwhile are recorded as a readback. `docs/internals/host-memory.md` has
//! the limits.
//!
//! This file decides when to start tracking and when to scan. `tracked_regions` does the scanning,
//! and writes the records.

mod graph_ranges;
mod pointers;
mod region;
mod regions;
mod tracked_regions;

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use hrr_api::{Allocation, Effect, HostRecord, Invocation, Location, Memory, Side, Transfer};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::output::guarded;
use crate::state::{Recording, StateTracker, WorkToken};
use graph_ranges::{GraphHostRanges, pageable_ranges};
use pointers::{HandedOver, PointerFinder};
use tracked_regions::{IncomingCopy, TrackedRegions};

/// Each call looks at all regions that are still to be read back. So once this many are of no
/// concern to new work, they are read back as soon as the device is idle, without a wait.
const MOST_LEFT_BEHIND: usize = 64;

#[derive(Default)]
pub struct HostMemory {
    regions: Mutex<Option<TrackedRegions>>,
    graph_ranges: Mutex<GraphHostRanges>,
    /// Some graph has copied to or from pageable memory.
    has_pageable_nodes: AtomicBool,
    pointers: PointerFinder,
    /// Some memory has been tracked, or a callback has been queued, at some time.
    has_begun: AtomicBool,
    /// A launch may reach tracked memory without naming it.
    is_reached_by_any_launch: AtomicBool,
    /// Managed allocations that no launch has followed yet. The next launch starts tracking them
    /// whether or not it names them, since managed memory has no other use.
    new_managed: Mutex<Vec<u64>>,
    callbacks_begun: AtomicU64,
    /// The callbacks that are queued on streams, by their function and user data. Each counts as
    /// work until it has run.
    queued_callbacks: Mutex<HashMap<(u64, u64), Vec<WorkToken>>>,
    /// See [`Self::open_to_graphs`].
    graphs_reach_all: AtomicBool,
}

/// What one call does to tracked host memory.
#[derive(Default)]
pub struct HostAccess {
    /// Set if its work may reach tracked memory. To be dropped when that work is done.
    pub work: Option<WorkToken>,
    /// Set if it copies to memory that the host reaches. To be given to [`HostMemory::copy_arrived`].
    pub incoming: Option<Arc<IncomingCopy>>,
    /// What it copies from is tracked, and so needs no payload.
    pub is_source_tracked: bool,
}

/// The device's writes, found but not yet recorded. Other threads' new work waits until they are.
pub struct DeviceWrites {
    regions: MappedMutexGuard<'static, TrackedRegions>,
    /// No work was in flight when the scan began.
    is_final: bool,
}

impl DeviceWrites {
    pub fn record(mut self) -> io::Result<()> {
        match self.is_final {
            true => self.regions.record_readbacks(),
            false => self.regions.record_possible_read(),
        }
    }
}

impl HostMemory {
    fn regions(
        &'static self,
        recording: &'static Recording,
    ) -> MappedMutexGuard<'static, TrackedRegions> {
        MutexGuard::map(self.regions.lock(), |regions| {
            // A forked child starts afresh. It lacks the mappings of its parent's log, so it must
            // not drop that.
            std::mem::forget(
                regions.take_if(|it| !std::ptr::eq(it.recording.trace, recording.trace)),
            );
            regions.get_or_insert_with(|| {
                TrackedRegions::new(recording, &self.pointers, &self.is_reached_by_any_launch)
            })
        })
    }

    /// Whether a call that names no host memory, and does not wait, can skip this feature.
    #[inline]
    pub fn is_idle(&self) -> bool {
        !self.is_reached_by_any_launch.load(Relaxed)
    }

    pub fn has_pageable_nodes(&self) -> bool {
        self.has_pageable_nodes.load(Relaxed)
    }

    /// Before a call that is not a query: starts tracking the memory that the call hands to the
    /// device, and records the host's stores that its work could see. `is_captured` says that the
    /// call goes into a graph.
    pub fn before(
        &'static self,
        recording: &'static Recording,
        call: Invocation,
        is_captured: bool,
    ) -> io::Result<HostAccess> {
        let state = recording.state;
        let direct = call.transfer().filter(|_| !is_captured);
        let HandedOver { mut named, mut escaped } = self.pointers.handed_over(state, call, direct);
        let is_open_ended = call.is_open_ended() && !is_captured;
        if is_open_ended && !self.is_idle() {
            escaped.append(&mut self.new_managed.lock());
        }
        let pageable = match call.function.spec.effects {
            _ if is_captured => Vec::new(),
            [Effect::LaunchesGraph, ..] => {
                let changed = self.graph_ranges.lock().take_changed_sources(call.number(0));
                for Range { start: at, end } in changed {
                    recording
                        .trace
                        .add_host_record(HostRecord::ChangedSource { at, size: end - at })?;
                }
                self.graph_ranges.lock().of(call.number(0))
            }
            [Effect::Batched, ..] => pageable_ranges(state, call),
            _ => Vec::new(),
        };
        let target = direct.filter(|copy| state.memory.reachable_at(copy.to.base).is_some());
        // A callback may write to memory that starts to be tracked only after it has been queued.
        let calls_back = is_open_ended && call.calls_back();
        if !named.is_empty() || !escaped.is_empty() || !pageable.is_empty() || calls_back {
            self.has_begun.store(true, Relaxed);
        } else if target.is_none() && !self.has_begun.load(Relaxed) {
            return Ok(HostAccess::default());
        }

        let ends_something = call.ends_something() || call.unmapped().is_some();
        // A host that polled memory for its results has made no call that waits.
        if ends_something || self.regions(recording).regions.left_behind() > MOST_LEFT_BEHIND {
            self.find_device_writes(recording, false)?.map_or(Ok(()), DeviceWrites::record)?;
        }
        let mut tracked = self.regions(recording);
        if call.awaits_value() {
            tracked.awaited_words.extend(named.iter().map(|address| address & !7));
        }
        let is_tracked = |side: &Side| tracked.allocation_at(side.base).is_some();
        let source = direct.map(|copy| copy.from).filter(is_tracked);
        // The host may answer a stream's write of a value at once, in the same word.
        let signal =
            target.map(|fill| fill.to).filter(|to| call.stored_value().is_some() && is_tracked(to));
        named.extend(source.into_iter().chain(signal).map(|side| side.base));
        // Kernels and graphs reach what they were given, and what a callback stores matters only to
        // other work. Any other open-ended work may reach anything.
        let launches_graph = is_open_ended && call.has(|it| matches!(it, Effect::LaunchesGraph));
        let names_all = match launches_graph {
            true => self.graphs_reach_all.load(Relaxed) || !pageable.is_empty(),
            false => is_open_ended && !calls_back && !call.has(|it| matches!(it, Effect::Launches)),
        };
        tracked.regions.begin_call(names_all);
        tracked.track_named(named)?;
        if launches_graph {
            tracked.regions.name_those_in_graphs();
        } else if is_captured || call.function.concerns_graphs() {
            tracked.regions.give_to_graphs();
        }
        tracked.track_escaped(escaped)?;

        let queues = is_open_ended || call.is_capturable() && !is_captured || direct.is_some();
        if queues || call.waits() || ends_something {
            let regions = &mut tracked.regions;
            let mut due = if queues { regions.reached_with_new_work() } else { BTreeSet::new() };
            if call.waits() || ends_something {
                due.extend(regions.take_unawaited());
            }
            let changes = tracked.scan_host_stores(Vec::from_iter(due))?;
            tracked.record_stores(changes, queues)?;
        }
        pageable.into_iter().try_for_each(|(bytes, kind)| tracked.track_pageable(bytes, kind))?;

        let mut access = HostAccess { is_source_tracked: source.is_some(), ..Default::default() };
        if is_open_ended || signal.is_some() || source.is_some() && !call.waits() {
            let reaches_any = tracked.regions.note_work(names_all);
            access.work = (reaches_any || calls_back).then(|| state.host_work.add());
        }
        self.update_reach(&tracked);
        if let Some(copy) = target.filter(|_| signal.is_none()) {
            access.incoming = Some(tracked.expect_copy(destination(state, copy)));
        }
        let starts_region =
            |at: &u64| tracked.regions.at(*at).is_some_and(|it| it.bytes.start == *at);
        if let Some(freed) = call.freed().filter(starts_region) {
            tracked.forget(freed, freed + 1);
        } else if call.has(|effect| matches!(effect, Effect::Resets)) {
            state
                .ended_by_reset(recording.runtime)
                .into_iter()
                .for_each(|it| tracked.forget(it, it + 1));
        }
        Ok(access)
    }

    fn update_reach(&self, tracked: &TrackedRegions) {
        let new_managed = self.new_managed.lock();
        let is_reached = !new_managed.is_empty() || tracked.regions.is_any_reached_by_any_launch();
        self.is_reached_by_any_launch.store(is_reached, Relaxed);
    }

    /// After a successful call that is not a query. `freed` has the addresses of the allocations
    /// that went with a module or a context.
    pub fn after(
        &'static self,
        recording: &'static Recording,
        call: Invocation,
        is_captured: bool,
        freed: &[u64],
    ) {
        for &address in freed {
            self.regions(recording).forget(address, address + 1);
        }
        recording.state.follow_mappings(call).into_iter().for_each(|it| self.pointers.include(it));
        if let Some(bytes) = call.unmapped() {
            recording.state.memory.make_unreachable(bytes.start, bytes.end);
            self.regions(recording).forget(bytes.start, bytes.end);
        }
        if is_captured || call.function.concerns_graphs() {
            let has_ranges = self.graph_ranges.lock().update(recording.state, call, is_captured);
            self.has_pageable_nodes.fetch_or(has_ranges, Relaxed);
        }
    }

    /// Scans for the device's writes, if all work is done or the program has waited for some of it.
    pub fn find_device_writes(
        &'static self,
        recording: &'static Recording,
        has_waited: bool,
    ) -> io::Result<Option<DeviceWrites>> {
        if !self.has_begun.load(Relaxed) {
            return Ok(None);
        }
        let mut tracked = self.regions(recording);
        let is_final = recording.state.host_work.is_zero() && !tracked.has_running_callback();
        if !(is_final || has_waited) || !tracked.regions.is_any_reached() {
            return Ok(None);
        }
        let reached = tracked.regions.reached();
        let changes = tracked.scan_all_writes(reached)?;
        tracked.record_stores(changes, false)?;
        Ok(Some(DeviceWrites { regions: tracked, is_final }))
    }

    /// Records all that the host and the device have changed. Every device must be idle.
    pub fn record_all_changes(&'static self, recording: &'static Recording) -> io::Result<()> {
        self.find_device_writes(recording, true)?.map_or(Ok(()), DeviceWrites::record)?;
        let mut tracked = self.regions(recording);
        let all = tracked.regions.all();
        let changes = tracked.scan_all_writes(all)?;
        tracked.record_stores(changes, false)
    }

    /// Records the whole contents of all tracked memory again, as of the last scan.
    pub fn record_all_contents(&'static self, recording: &'static Recording) -> io::Result<()> {
        let mut tracked = self.regions(recording);
        let starts = tracked.regions.all();
        starts.into_iter().try_for_each(|start| tracked.record_contents(start, &mut Vec::new()))
    }

    /// Notes new memory, once the call that made or found it is in the trace.
    pub fn allocated(&'static self, recording: &'static Recording, new: Allocation) {
        if self.has_begun.load(Relaxed) {
            let mut tracked = self.regions(recording);
            if tracked.allocation_at(new.address) != Some(new.address) {
                tracked.forget(new.address, new.address + new.len);
            }
        }
        if recording.state.memory.reachable_at(new.address).is_some() {
            self.pointers.include(new);
        }
        if new.memory == Memory::Managed {
            let mut new_managed = self.new_managed.lock();
            new_managed.push(new.address);
            self.is_reached_by_any_launch.store(true, Relaxed);
        }
    }

    /// Starts tracking an allocation at once, as one that any kernel may reach.
    pub fn track(&'static self, recording: &'static Recording, address: u64) -> io::Result<()> {
        self.has_begun.store(true, Relaxed);
        self.regions(recording).track_escaped(vec![address])
    }

    /// After a successful call: if it copies to tracked device memory, or fills it, arranges for
    /// [`Self::copy_arrived`]. For host memory, that comes with the copy's payload.
    pub fn follow_device_copy(
        &'static self,
        recording: &'static Recording,
        call: Invocation,
        access: &mut HostAccess,
    ) {
        let memory = &recording.state.memory;
        let is_to_device = |_: &mut _| {
            call.transfer().is_some_and(|copy| memory.locate(copy.to) == Location::Device)
        };
        let Some(copy) = access.incoming.take_if(is_to_device) else { return };
        // A fill that blocks for host memory does so for fine-grained memory too.
        let is_done = call.completes(|at| memory.kind_at(at))
            || call.waits() && call.has(|effect| matches!(effect, Effect::Fills(_)));
        if is_done {
            return self.copy_arrived(recording, copy);
        }
        recording.runtime.when_reached(call.streams()[0], move |_| {
            guarded(|| {
                self.copy_arrived(recording, copy);
                Ok(())
            });
        });
    }

    /// Notes that a copy has written its bytes, and that nothing else has touched them since.
    pub fn copy_arrived(&'static self, recording: &'static Recording, copy: Arc<IncomingCopy>) {
        let mut tracked = self.regions(recording);
        for run in copy.iter() {
            let Some(region) = tracked.regions.at_mut(run.start) else { continue };
            region.refresh(run);
            // A copy to device memory has no payload, yet the host may read its result.
            if !recording.state.memory.kind_at(run.start).is_some_and(Memory::is_host_visible) {
                region.verify_later(run);
                tracked.regions.reach(run.start);
            }
        }
        drop(copy); // with the lock still held
    }

    /// Before a host callback of the program runs. Returns a number for [`Self::callback_ends`].
    pub fn callback_begins(
        &'static self,
        recording: &'static Recording,
        function: u64,
        data: u64,
    ) -> io::Result<u64> {
        let mut tracked = self.regions(recording);
        let run = self.callbacks_begun.fetch_add(1, Relaxed);
        tracked.begin_callback(run, function, data).map(|()| run)
    }

    /// After a host callback has returned: records what it changed.
    pub fn callback_ends(
        &'static self,
        recording: &'static Recording,
        run: u64,
        function: u64,
        data: u64,
    ) -> io::Result<()> {
        self.regions(recording).end_callback(run, function, data)?;
        self.forget_callback(function, data);
        Ok(())
    }

    /// Before a call that queues a callback: counts its work until the callback returns, which saves
    /// a callback of capture's own behind it.
    pub fn expect_callback(&self, function: u64, data: u64, access: &mut HostAccess) {
        let mut queued = self.queued_callbacks.lock();
        queued.entry((function, data)).or_default().extend(access.work.take());
    }

    /// Notes that a callback has run, or that the runtime has refused it.
    pub fn forget_callback(&self, function: u64, data: u64) {
        let mut queued = self.queued_callbacks.lock();
        if queued
            .get_mut(&(function, data))
            .is_some_and(|runs| runs.pop().is_none() || runs.is_empty())
        {
            queued.remove(&(function, data));
        }
    }

    /// Notes that a graph has a callback, or a node that was edited with no call. From now on any
    /// graph may reach all tracked memory.
    pub fn open_to_graphs(&self) {
        self.graphs_reach_all.store(true, Relaxed);
    }
}

/// The bytes that a copy will write. There are none if they do not all lie in one allocation.
fn destination(state: &StateTracker, copy: Transfer) -> IncomingCopy {
    let room = state.memory.lock().at(copy.to.base).map_or(0, |range| range.end - copy.to.base);
    let len = if copy.reach(&copy.to).max(copy.size()) <= room { copy.size() } else { 0 };
    let runs = copy.runs(copy.to, 0, len as usize);
    runs.map(|(offset, part)| copy.to.base + offset..copy.to.base + offset + part.len() as u64)
        .collect()
}
