//! What stands in for the program's callbacks: each run stores what the recorded one did.

use std::collections::{HashMap, VecDeque};

use hrr_api::Signature;
use parking_lot::Mutex;

use super::{Change, TRACKED};

/// The runs to come of each callback. A stand-in's user data is its index here, plus one.
static RUNS: Mutex<Vec<VecDeque<Vec<Change>>>> = Mutex::new(Vec::new());

extern "C" fn run(data: u64) {
    let mut runs = RUNS.lock();
    let index = (data as usize).wrapping_sub(1);
    let Some(changes) = runs.get_mut(index).and_then(VecDeque::pop_front) else { return };
    let mut tracked = TRACKED.lock();
    for change in &changes {
        if tracked.store(change).is_none() {
            tracked.early.push(change.clone());
        }
    }
    if !changes.is_empty() {
        tracked.ahead.push(((index, runs[index].len()), changes));
    }
}

extern "C" fn run_on_stream(_stream: u64, _status: i32, data: u64) {
    run(data);
}

extern "C" fn do_nothing(_data: u64) {}

/// What each run of each callback stored. A callback is known by its recorded function and user data.
pub type CallbackRuns = HashMap<(u64, u64), VecDeque<Vec<Change>>>;

/// Each callback's index, and how many of its runs the player has yet to reach in the trace.
pub struct Callbacks(HashMap<(u64, u64), (usize, usize)>);

impl Callbacks {
    pub fn new(recorded: CallbackRuns) -> Self {
        let mut all = RUNS.lock();
        let indices = recorded.into_iter().map(|(callback, runs)| {
            let index = (all.len(), runs.len());
            all.push(runs);
            (callback, index)
        });
        Self(indices.collect())
    }

    /// The address of the function that stands in for a callback of this signature.
    pub fn stand_in(signature: Signature) -> u64 {
        match signature {
            Signature::Plain => run as *const () as u64,
            Signature::StreamAndStatus => run_on_stream as *const () as u64,
            Signature::Destructor => do_nothing as *const () as u64,
        }
    }

    /// The user data that makes a stand-in act as this recorded callback.
    pub fn user_data(&self, function: u64, data: u64) -> u64 {
        self.0.get(&(function, data)).map_or(u64::MAX, |(index, _)| *index as u64 + 1)
    }

    /// Takes note that the trace has reached a callback's next run. The result tells whether that
    /// run has happened in the replay too.
    pub fn next_run(&mut self, function: u64, data: u64) -> impl Fn() -> bool + use<> {
        let state = self.0.get_mut(&(function, data)).map(|(index, runs_left)| {
            *runs_left = runs_left.saturating_sub(1);
            (*index, *runs_left)
        });
        move || state.is_none_or(|(index, runs_left)| RUNS.lock()[index].len() <= runs_left)
    }

    /// Takes note that the player has passed the run of the last [`Self::next_run`].
    pub fn passed(&self, function: u64, data: u64) {
        if let Some(&(index, runs_left)) = self.0.get(&(function, data)) {
            TRACKED.lock().ahead.retain(|((of, later), _)| *of != index || *later < runs_left);
        }
    }
}
