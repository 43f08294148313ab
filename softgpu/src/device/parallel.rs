//! Runs work-groups on all cores, with the result that running them in order gives.
//!
//! Each thread takes the next batch of groups, and runs it with its stores held in a draft. Drafts
//! are written out in order. If a batch read what an earlier one had yet to write, or did anything
//! else that depends on the order, its draft is dropped and the rest of the launch runs in order.

use std::collections::VecDeque;
use std::ops::Range;

use parking_lot::{Condvar, Mutex};

use super::grid::Grid;
use super::report::Report;
use super::schedule::{GridBarrier, Resident};
use crate::base::devices;
use crate::base::fault::Fault;
use crate::base::settings::THREADS;
use crate::memory::store_buffer::{Draft, Hull};
use crate::memory::{Port, pause};

/// In instructions: a batch, the least that is worth threads, and where a batch is given up, since
/// on stale data it may never end.
const BATCH: u64 = 1 << 15;
const LEAST: u64 = 1 << 17;
const MOST: u64 = 1 << 25;

#[derive(Default)]
struct Progress {
    /// How many groups have been handed out, and written out.
    taken: u64,
    done: u64,
    /// The last batches to be written out: where each ends, and what it wrote.
    recent: VecDeque<(u64, Hull)>,
    is_given_up: bool,
    fault: Option<Fault>,
}

/// `None` if they cannot run ahead of their turn. A fault shows again when they run in order.
fn draft<'a>(grid: &Grid, groups: Range<u64>, resident: &'a mut Resident) -> Option<&'a Draft> {
    resident.group.port.draft.get_or_insert_default().clear();
    resident.group.steps = 0;
    for nth in groups {
        resident.admit(grid, nth);
        while !resident.has_ended() {
            resident
                .turn(grid, &mut GridBarrier::default())
                .ok()
                .filter(|_| resident.group.steps < MOST)?;
        }
    }
    resident.group.port.draft.as_ref()
}

fn write_out(draft: &Draft) -> Result<(), Fault> {
    let mut port = Port::default();
    draft.stores().try_for_each(|(address, bytes)| port.write(address, bytes))
}

fn work(grid: &Grid, batch: u64, progress: &Mutex<Progress>, changed: &Condvar) {
    let (mut resident, mut state) = (Resident::new(grid), progress.lock());
    while !state.is_given_up && state.taken < grid.groups {
        let (groups, seen) = (state.taken..grid.groups.min(state.taken + batch), state.done);
        state.taken = groups.end;
        drop(state);
        let draft = pause::pass(|| draft(grid, groups.clone(), &mut resident));
        state = progress.lock();
        changed.wait_while(&mut state, |it| it.done < groups.start && !it.is_given_up);
        let is_stale = |draft: &Draft| {
            state.recent.iter().any(|(end, written)| *end > seen && written.meets(&draft.read))
        };
        if let Some(draft) = draft.filter(|draft| !state.is_given_up && !is_stale(draft)) {
            let fault = parking_lot::MutexGuard::unlocked(&mut state, || {
                pause::pass(|| write_out(draft)).err()
            });
            state.recent.truncate(*THREADS);
            state.recent.push_front((groups.end, draft.written.clone()));
            (state.done, state.is_given_up, state.fault) = (groups.end, fault.is_some(), fault);
        } else {
            state.is_given_up = true;
        }
        changed.notify_all();
    }
}

/// Says how many of the first groups it has run.
pub fn run(grid: &Grid) -> Result<u64, Report> {
    if *THREADS == 1 || grid.groups < 3 {
        return Ok(0);
    }
    // The first shows how long a group takes.
    let mut resident = Resident::new(grid);
    let Some(first) = draft(grid, 0..1, &mut resident) else { return Ok(0) };
    write_out(first)?;
    let steps = resident.group.steps.max(1);
    if steps.saturating_mul(grid.groups) < LEAST {
        return Ok(1);
    }
    let (batch, device) = (BATCH.div_ceil(steps), devices::served());
    let (progress, changed) =
        (Mutex::new(Progress { taken: 1, done: 1, ..Progress::default() }), Condvar::new());
    let work = || {
        devices::serve(device);
        work(grid, batch, &progress, &changed);
    };
    pause::outside(|| {
        std::thread::scope(|scope| {
            for _ in 1..(*THREADS as u64).min(grid.groups.div_ceil(batch)) {
                // Without this one, the others do more.
                let _ = std::thread::Builder::new()
                    .name("softgpu-worker".into())
                    .spawn_scoped(scope, work);
            }
            work();
        });
    });
    let Progress { done, fault, .. } = progress.into_inner();
    fault.map_or(Ok(done), |fault| Err(fault.into()))
}
