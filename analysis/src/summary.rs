//! What a trace holds, counted. These are the fields of `hrr info --json`.

use std::collections::{BTreeMap, BTreeSet};

use hrr_api::{Effect, Function, Invocation, Memory, NOT_READY, why_not_replayable};
use hrr_format::{Device, Error, Exit, Flow, Process, Trace};
use serde::Serialize;

use crate::names;

#[derive(Default, Serialize)]
pub struct Counts {
    pub calls: u64,
    pub threads: u64,
    pub launches: u64,
    pub copies: u64,
    pub allocations: u64,
    /// Polls that said "not ready" are not among them.
    pub failed_calls: u64,
    pub readbacks: u64,
    pub bytes_uploaded: u64,
    pub bytes_read_back: u64,
    /// Payloads and code objects, each counted once.
    pub bytes_stored: u64,
    pub file_bytes: u64,
    /// From the first call to the end of the last.
    pub duration_ns: u64,
}

#[derive(Serialize)]
pub struct Summary {
    pub format_version: u32,
    pub process: Process,
    pub device: Option<Device>,
    /// `None` if the trace ends before the run did.
    pub exit: Option<Exit>,
    pub counts: Counts,
    /// Calls, by function.
    pub not_replayable: BTreeMap<String, u64>,
    /// The numbers of the calls that never returned.
    pub never_returned: Vec<u64>,
    pub missing: Vec<String>,
}

impl Summary {
    pub fn of(trace: &Trace) -> Result<Self, Error> {
        let functions = Function::all_of(trace);
        let mut counts = Counts {
            bytes_stored: trace.stored_bytes(),
            file_bytes: trace.file_size(),
            ..Counts::default()
        };
        let (mut threads, mut not_replayable, mut never_returned) =
            (BTreeSet::new(), BTreeMap::new(), Vec::new());
        for call in trace.calls() {
            let call = call?;
            let is_call =
                functions[call.function].is_none_or(|function| function.host_act().is_none());
            counts.calls += u64::from(is_call);
            counts.duration_ns =
                counts.duration_ns.max(call.start_ns.saturating_add(call.duration_ns));
            threads.extend(is_call.then_some(call.thread));
            match &call.outcome {
                Some(outcome) => {
                    counts.failed_calls += u64::from(![0, NOT_READY].contains(&outcome.status))
                }
                None => never_returned.push(call.number),
            }
            for data in call.data() {
                counts.readbacks += u64::from(data.flow == Flow::Readback);
                let total = if data.flow == Flow::Upload {
                    &mut counts.bytes_uploaded
                } else {
                    &mut counts.bytes_read_back
                };
                *total += data.payload.as_ref().map_or(0, |payload| payload.size());
            }
            let invocation =
                functions[call.function].map(|function| Invocation::of(function, &call));
            if why_not_replayable(invocation, &call).is_some() {
                *not_replayable
                    .entry(names::function(&trace.functions()[call.function]))
                    .or_default() += 1;
            }
            if let Some(call) = invocation.filter(|_| call.succeeded()) {
                counts.launches += u64::from(
                    call.has(|effect| matches!(effect, Effect::Launches | Effect::LaunchesGraph)),
                );
                counts.copies += u64::from(
                    call.has(|effect| matches!(effect, Effect::Copies(_))) && !call.is_in_graph(),
                );
                counts.allocations +=
                    u64::from(call.allocation().is_some_and(|new| new.memory != Memory::Variable));
            }
        }
        counts.threads = threads.len() as u64;
        let header = trace.header.clone();
        Ok(Self {
            format_version: trace.version,
            process: header.process,
            device: header.device,
            exit: header.end.map(|end| end.exit),
            counts,
            not_replayable,
            never_returned,
            missing: trace.missing(),
        })
    }
}
