//! Where a run stood when it ended.

use hrr_api::{Effect, Function, Invocation, LAUNCH_FAILURE, is_fault};
use hrr_format::{Call, Error, Trace};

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

/// Finds the first call that reported a fault. A runtime may refuse a launch with the status of a
/// fault, as AMD's does for a block that is over the kernel's bound. After a real fault, all work
/// fails until the device is reset.
#[derive(Default)]
struct FaultSearch {
    /// The call, and the last launch before it.
    found: Option<(u64, Option<u64>)>,
    /// While the call that was found may yet prove to be a refused launch, its thread.
    in_doubt: Option<u32>,
    /// The status of a refused launch, which a query for the last error gives again.
    refused: Option<i32>,
    last_launch: Option<u64>,
}

impl FaultSearch {
    fn follow(&mut self, call: &Call, status: i32, invocation: Option<Invocation>) {
        let is = |test: fn(&Invocation) -> bool| invocation.as_ref().is_some_and(test);
        let launches =
            is(|it| it.launches() || it.has(|effect| matches!(effect, Effect::LaunchesGraph)));
        let is_query = is(|it| it.function.is_query());
        if self.in_doubt == Some(call.thread) && !is_query {
            if status == 0 && is(|it| it.waits() && it.function.host_record_kind().is_none()) {
                (self.found, self.in_doubt) = (None, None);
            } else if is_fault(status) && !launches || is(|it| it.function.may_change_context()) {
                self.in_doubt = None;
            }
        }
        if !is_fault(status) {
            self.last_launch = launches.then_some(call.number).or(self.last_launch);
        } else if self.found.is_none() && !(is_query && self.refused == Some(status)) {
            let may_be_refused = launches && status == LAUNCH_FAILURE;
            self.refused = may_be_refused.then_some(status);
            // With no earlier kernel, none can have faulted.
            if !may_be_refused || self.last_launch.is_some() {
                self.found = Some((call.number, self.last_launch));
                self.in_doubt = may_be_refused.then_some(call.thread);
            }
        }
    }
}

impl Ending {
    /// Reads all the calls, twice.
    pub fn of(trace: &Trace) -> Result<Self, Error> {
        let functions = Function::all_of(trace);
        let (mut in_flight, mut search) = (Vec::new(), FaultSearch::default());
        for call in trace.calls() {
            let call = call?;
            let invocation = functions[call.function].map(|it| Invocation::of(it, &call));
            match &call.outcome {
                Some(outcome) => search.follow(&call, outcome.status, invocation),
                None => in_flight.extend((in_flight.len() < MAX_IN_FLIGHT).then_some(call.number)),
            }
        }
        let (fault, last_launch) =
            search.found.map_or((None, search.last_launch), |(call, before)| (Some(call), before));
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
