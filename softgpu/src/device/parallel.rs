//! Runs work-groups on all cores, with the same result as running them in order.
//!
//! Each thread takes the next batch of groups and runs it speculatively, with its stores held in a
//! [`StoreBuffer`]. The buffers are committed in order. If a batch read what an earlier one had yet
//! to commit, or did anything else that depends on the order, its buffer is dropped and the rest of
//! the launch runs in order.

use std::collections::VecDeque;
use std::ops::Range;

use parking_lot::{Condvar, Mutex};

use super::grid::Grid;
use super::report::FaultReport;
use super::schedule::{GridBarrier, ResidentGroup};
use crate::base::devices;
use crate::base::fault::Fault;
use crate::base::settings::THREADS;
use crate::memory::store_buffer::{Footprint, StoreBuffer};
use crate::memory::{MemoryPort, pause};

/// About how many instructions a batch should run.
const BATCH_STEPS: u64 = 1 << 15;
/// A launch with fewer instructions than this is not worth starting threads for.
const MIN_PARALLEL_STEPS: u64 = 1 << 17;
/// A batch is abandoned after this many instructions, since on stale data it may never end.
const MAX_BATCH_STEPS: u64 = 1 << 25;

#[derive(Default)]
struct Progress {
    /// How many groups have been handed out to threads.
    taken: u64,
    committed: u64,
    /// The batches that were committed last: the group at which each ends, and what it wrote.
    recent: VecDeque<(u64, Footprint)>,
    is_abandoned: bool,
    fault: Option<Fault>,
}

/// Runs `groups` with their stores buffered. Returns `None` if they cannot run speculatively or if
/// they fault. A fault happens again, and is reported, when they run in order.
fn speculate<'a>(
    grid: &Grid,
    groups: Range<u64>,
    resident: &'a mut ResidentGroup,
) -> Option<&'a StoreBuffer> {
    resident.group.port.store_buffer.get_or_insert_default().clear();
    resident.group.steps = 0;
    for nth in groups {
        resident.admit(grid, nth);
        while !resident.has_ended() {
            resident
                .run_round(grid, &mut GridBarrier::default())
                .ok()
                .filter(|_| resident.group.steps < MAX_BATCH_STEPS)?;
        }
    }
    resident.group.port.store_buffer.as_ref()
}

fn commit(buffer: &StoreBuffer) -> Result<(), Fault> {
    let mut port = MemoryPort::default();
    buffer.stores().try_for_each(|(address, bytes)| port.write(address, bytes))
}

fn work(grid: &Grid, batch: u64, progress: &Mutex<Progress>, changed: &Condvar) {
    let (mut resident, mut state) = (ResidentGroup::new(grid), progress.lock());
    while !state.is_abandoned && state.taken < grid.geometry.groups {
        let (groups, seen) =
            (state.taken..grid.geometry.groups.min(state.taken + batch), state.committed);
        state.taken = groups.end;
        drop(state);
        let buffer = pause::pausable(|| speculate(grid, groups.clone(), &mut resident));
        state = progress.lock();
        changed.wait_while(&mut state, |it| it.committed < groups.start && !it.is_abandoned);
        let is_stale = |buffer: &StoreBuffer| {
            state.recent.iter().any(|(end, written)| *end > seen && written.overlaps(&buffer.read))
        };
        if let Some(buffer) = buffer.filter(|buffer| !state.is_abandoned && !is_stale(buffer)) {
            let fault = parking_lot::MutexGuard::unlocked(&mut state, || {
                pause::pausable(|| commit(buffer)).err()
            });
            state.recent.truncate(*THREADS);
            state.recent.push_front((groups.end, buffer.written.clone()));
            (state.committed, state.is_abandoned, state.fault) =
                (groups.end, fault.is_some(), fault);
        } else {
            state.is_abandoned = true;
        }
        changed.notify_all();
    }
}

/// Runs as many of the grid's first groups as speculation allows, and returns their number.
pub fn run(grid: &Grid) -> Result<u64, FaultReport> {
    if *THREADS == 1 || grid.geometry.groups < 3 {
        return Ok(0);
    }
    // The first group shows how many instructions a group runs.
    let mut resident = ResidentGroup::new(grid);
    let Some(first) = speculate(grid, 0..1, &mut resident) else { return Ok(0) };
    commit(first)?;
    let steps = resident.group.steps.max(1);
    if steps.saturating_mul(grid.geometry.groups) < MIN_PARALLEL_STEPS {
        return Ok(1);
    }
    let (batch, device) = (BATCH_STEPS.div_ceil(steps), devices::current());
    let (progress, changed) =
        (Mutex::new(Progress { taken: 1, committed: 1, ..Progress::default() }), Condvar::new());
    let work = || {
        devices::set_current(device);
        work(grid, batch, &progress, &changed);
    };
    pause::while_idle(|| {
        std::thread::scope(|scope| {
            for _ in 1..(*THREADS as u64).min(grid.geometry.groups.div_ceil(batch)) {
                // If a thread cannot be started, the others do its share.
                let _ = std::thread::Builder::new()
                    .name("softgpu-worker".into())
                    .spawn_scoped(scope, work);
            }
            work();
        });
    });
    let Progress { committed, fault, .. } = progress.into_inner();
    fault.map_or(Ok(committed), |fault| Err(fault.into()))
}
