//! The calls of a [`Trial`], in the order in which they are issued.

use hrr_format::Call;

use super::stress::Delays;
use crate::protocol::Trial;

pub enum Turn {
    NotYet,
    /// The two calls, once for each run.
    Runs(Vec<Call>),
    /// The earlier work has been issued, or the later work must wait for it.
    Impossible,
}

/// Where a trial stands once `delays` has taken the call with this number.
pub fn turn(trial: &Trial, delays: &Delays, number: u64) -> Turn {
    let [earlier, later] = trial.calls;
    if number < earlier || number < later && delays.ready(earlier).is_some() {
        return Turn::NotYet;
    }
    let numbers = Trial::RUNS.into_iter().flat_map(|is_control| trial.order(is_control));
    let calls: Option<_> = numbers.map(|it| delays.ready(it).cloned()).collect();
    calls.map_or(Turn::Impossible, Turn::Runs)
}
