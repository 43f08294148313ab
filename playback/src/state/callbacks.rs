//! What stands in for the program's callbacks: each run stores what the recorded one did.

use std::collections::{HashMap, VecDeque};

use hrr_api::Signature;
use parking_lot::Mutex;

use crate::state::tracked::{Change, WATCHED};

/// The runs to come of each callback. Its user data is its place here, plus one.
static RUNS: Mutex<Vec<VecDeque<Vec<Change>>>> = Mutex::new(Vec::new());

extern "C" fn run(data: u64) {
    let mut runs = RUNS.lock();
    let changes = runs.get_mut((data as usize).wrapping_sub(1)).and_then(VecDeque::pop_front);
    let mut watched = WATCHED.lock();
    for change in changes.unwrap_or_default() {
        if watched.store(&change).is_none() {
            watched.early.push(change);
        }
    }
}

extern "C" fn run_on_stream(_stream: u64, _status: i32, data: u64) {
    run(data);
}

extern "C" fn do_nothing(_data: u64) {}

pub fn stand_in(signature: Signature) -> u64 {
    match signature {
        Signature::Plain => run as *const () as u64,
        Signature::StreamAndStatus => run_on_stream as *const () as u64,
        Signature::Destructor => do_nothing as *const () as u64,
    }
}

/// A callback is known by its recorded function and user data.
pub type Runs = HashMap<(u64, u64), VecDeque<Vec<Change>>>;

/// Each callback's place, and how many of its runs the player has yet to pass in the trace.
pub struct Callbacks(HashMap<(u64, u64), (usize, usize)>);

impl Callbacks {
    pub fn new(recorded: Runs) -> Self {
        let mut all = RUNS.lock();
        let places = recorded.into_iter().map(|(callback, runs)| {
            let place = (all.len(), runs.len());
            all.push(runs);
            (callback, place)
        });
        Self(places.collect())
    }

    pub fn user_data(&self, function: u64, data: u64) -> u64 {
        self.0.get(&(function, data)).map_or(u64::MAX, |(place, _)| *place as u64 + 1)
    }

    /// Passes the record of a run. The result tells whether that run has happened here too.
    pub fn pass(&mut self, function: u64, data: u64) -> impl Fn() -> bool + use<> {
        let state = self.0.get_mut(&(function, data)).map(|(place, to_come)| {
            *to_come = to_come.saturating_sub(1);
            (*place, *to_come)
        });
        move || state.is_none_or(|(place, to_come)| RUNS.lock()[place].len() <= to_come)
    }
}
