//! Saves the buffers of some launches, before each runs and afterwards.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::Instrument;
use super::snapshots::save;
use crate::protocol::{Area, Moment, WorkId};
use crate::state::{State, Step};
use crate::sys;

/// How long a pass that may give up waits for one call.
const PATIENCE: Duration = Duration::from_secs(5);

static HAS_MOVED: AtomicBool = AtomicBool::new(true);

pub struct LaunchSaver {
    wanted: HashMap<WorkId, Vec<Area>>,
    running: Option<(WorkId, Vec<Area>)>,
}

/// A call that hangs cannot be left, so another thread ends the process.
fn give_up_when_still() {
    std::thread::spawn(|| {
        while HAS_MOVED.swap(false, Relaxed) {
            std::thread::sleep(PATIENCE);
        }
        sys::exit_now(0)
    });
}

/// Saves nothing if some work cannot end yet, since the bytes could then be of any time.
fn save_all(state: &mut State, moment: Moment, areas: &[Area]) {
    if state.settle() {
        let allocations = state.addresses.by_actual();
        areas.iter().for_each(|area| _ = save(state, moment, *area, &allocations));
    }
    HAS_MOVED.store(true, Relaxed);
    if state.settings.may_give_up_after == Some(moment) {
        give_up_when_still();
    }
}

impl LaunchSaver {
    pub fn new(state: &State) -> Option<Self> {
        let wanted: HashMap<_, _> = state.settings.around_launches.iter().cloned().collect();
        (!wanted.is_empty()).then_some(Self { wanted, running: None })
    }

    fn begin(&mut self, state: &mut State, work: WorkId) {
        self.running = self.wanted.remove_entry(&work);
        if let Some((_, areas)) = &self.running {
            save_all(state, Moment::BeforeLaunch(work), areas);
        }
    }

    fn end(&mut self, state: &mut State) {
        if let Some((work, areas)) = self.running.take() {
            save_all(state, Moment::AfterLaunch(work), &areas);
        }
    }
}

impl Instrument for LaunchSaver {
    fn needs_slow_path(&self) -> bool {
        true
    }

    fn between_calls(&mut self, _state: &mut State, _next: u64) {
        HAS_MOVED.store(true, Relaxed);
    }

    fn before(&mut self, state: &mut State, step: &Step) {
        self.begin(state, WorkId { call: step.call.number, node: None });
    }

    fn before_node(&mut self, state: &mut State, step: &Step, node: u64) {
        self.begin(state, WorkId { call: step.call.number, node: Some(node) });
    }

    fn after_node(&mut self, state: &mut State, _status: i32) {
        self.end(state);
    }

    fn after(&mut self, state: &mut State, _step: &Step) {
        self.end(state);
    }
}
