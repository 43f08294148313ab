//! What the tasks share that save memory from a replay.

use hrr_format::Trace;
use hrr_playback::Pass;

use crate::error::{Error, Result};
use crate::frontend::{Event, Frontend};

/// Fails if the trace has no call of this number.
pub fn require_call(trace: &Trace, number: u64) -> Result<()> {
    let last = trace.calls().take(number as usize).count() as u64;
    if last < number { Err(Error::NoSuchCall { last }) } else { Ok(()) }
}

/// Tells the frontend if the memory that a pass saved may not be what the program had.
pub fn notify_of_departure(frontend: &dyn Frontend, pass: &Pass) {
    if let Some(call) = pass.first_doubt() {
        frontend.notify(Event::SavedAfterDeparture { call });
    }
}
