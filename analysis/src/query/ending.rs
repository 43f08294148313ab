//! Where a run stood when it ended.

use hrr_api::{Effect, Function, Invocation, is_fault};
use hrr_format::{Error, Trace};

use crate::describe::{CallFormatter, FormattedCall};

/// A program may have any number of threads, so only this many unfinished calls are listed.
const MAX_IN_FLIGHT: usize = 1024;

#[derive(Default)]
pub struct Ending {
    /// The calls that never returned.
    pub in_flight: Vec<FormattedCall>,
    /// The first call that reported a kernel's fault.
    pub fault: Option<FormattedCall>,
    /// The last launch before that call or, with no fault, the last of the run.
    pub last_launch: Option<FormattedCall>,
}

impl Ending {
    /// Reads all the calls, twice.
    pub fn of(trace: &Trace) -> Result<Self, Error> {
        let functions = Function::all_of(trace);
        let (mut in_flight, mut fault, mut last_launch) = (Vec::new(), None, None);
        for call in trace.calls() {
            let call = call?;
            let launches = |it| {
                Invocation::of(it, &call)
                    .has(|effect| matches!(effect, Effect::Launches | Effect::LaunchesGraph))
            };
            match &call.outcome {
                None if in_flight.len() < MAX_IN_FLIGHT => in_flight.push(call.number),
                Some(outcome) if is_fault(outcome.status) => fault = fault.or(Some(call.number)),
                Some(_) if fault.is_none() && functions[call.function].is_some_and(launches) => {
                    last_launch = Some(call.number)
                }
                _ => {}
            }
        }
        let wanted = in_flight.iter().copied().chain(fault).chain(last_launch);
        let mut formatted = CallFormatter::format_only(trace, wanted)?;
        let mut take = |number| formatted.remove(&number);
        Ok(Self {
            fault: fault.and_then(&mut take),
            last_launch: last_launch.and_then(&mut take),
            in_flight: in_flight.into_iter().filter_map(take).collect(),
        })
    }
}
