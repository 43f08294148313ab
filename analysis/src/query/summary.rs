//! What a trace holds, counted. These are the fields of `hrr info --json`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Not;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use hrr_api::{Effect, Function, Invocation, Memory, NOT_READY, is_fault, why_not_replayable};
use hrr_format::{Call, CallTotals, Device, Error, Exit, Flow, Process, Trace};
use serde::Serialize;

use super::ending::Ending;
use crate::describe::{FormattedCall, function_name};

#[derive(Default, Serialize)]
pub struct Counts {
    pub calls: u64,
    pub threads: u64,
    pub launches: u64,
    pub copies: u64,
    pub allocations: u64,
    /// A poll that returned "not ready" does not count as failed.
    pub failed_calls: u64,
    /// The failed calls that reported a kernel's fault.
    #[serde(skip)]
    faults: u64,
    pub readbacks: u64,
    pub bytes_uploaded: u64,
    pub bytes_read_back: u64,
    pub code_objects: u64,
    /// The code objects that no call used, and that the trace does not hold.
    pub code_objects_not_stored: u64,
    /// The size of all payloads and code objects, each counted once.
    pub bytes_stored: u64,
    pub file_bytes: u64,
    /// The time from the first call to the end of the last.
    pub duration_ns: u64,
}

#[derive(Serialize)]
pub struct Summary {
    pub format_version: u32,
    pub process: Process,
    pub device: Option<Device>,
    /// How the process ended, or `None` if the trace ends before the run did.
    pub exit: Option<Exit>,
    pub counts: Counts,
    /// How many calls of each function cannot be replayed.
    pub not_replayable: BTreeMap<String, u64>,
    /// The numbers of the calls that never returned.
    pub never_returned: Vec<u64>,
    /// The first of the calls that never returned, in full.
    pub in_flight: Vec<FormattedCall>,
    /// This and `last_launch` are as in [`Ending`]. They are set only if the run ended in a call, a
    /// fault or a timeout.
    pub fault: Option<FormattedCall>,
    pub last_launch: Option<FormattedCall>,
    /// The number of seconds after which `hrr capture` killed the program, if it did.
    pub timeout: Option<u64>,
    pub missing: Vec<String>,
    #[serde(skip_serializing_if = "Not::not")]
    pub digests_only: bool,
}

impl Summary {
    /// Reads the calls only if the trace has no counts of its own.
    pub fn of(trace: &Trace) -> Result<Self, Error> {
        // The counts that format 1 keeps lack those of the code objects.
        let census = match trace.census().filter(|_| trace.version > 1) {
            Some(census) => census.clone(),
            None => count_in_order(trace)?,
        };
        let count = |name| census.counts.get(name).copied().unwrap_or(0);
        let header = trace.header.clone();
        let timeout = header.end.as_ref().and_then(|end| end.timeout);
        let is_abrupt =
            !census.never_returned.is_empty() || count("faults") > 0 || timeout.is_some();
        let Ending { in_flight, fault, last_launch } =
            is_abrupt.then(|| Ending::of(trace)).transpose()?.unwrap_or_default();
        // The calls that count as faults may all be refused launches.
        let last_launch =
            last_launch.filter(|_| fault.is_some() || !in_flight.is_empty() || timeout.is_some());
        Ok(Self {
            format_version: trace.version,
            process: header.process,
            device: header.device,
            exit: header.end.map(|end| end.exit),
            counts: Counts {
                calls: count("calls"),
                threads: count("threads"),
                launches: count("launches"),
                copies: count("copies"),
                allocations: count("allocations"),
                failed_calls: count("failed_calls"),
                faults: count("faults"),
                readbacks: count("readbacks"),
                bytes_uploaded: count("bytes_uploaded"),
                bytes_read_back: count("bytes_read_back"),
                code_objects: count("code_objects"),
                code_objects_not_stored: count("code_objects_not_stored"),
                bytes_stored: trace.stored_bytes(),
                file_bytes: trace.file_size(),
                duration_ns: count("duration_ns"),
            },
            not_replayable: census.not_replayable,
            never_returned: census.never_returned,
            in_flight,
            fault,
            last_launch,
            timeout,
            missing: trace.missing(),
            digests_only: header.digests_only,
        })
    }

    /// Counts a trace's calls on all cores, so that the counts can be stored in the trace.
    pub fn census(trace: &Trace) -> Result<CallTotals, Error> {
        count_in_batches(trace).map_or_else(|| count_in_order(trace), Ok)
    }
}

fn count_in_order(trace: &Trace) -> Result<CallTotals, Error> {
    let mut counter = Counter::new(trace);
    for call in trace.calls() {
        let call = call?;
        counter.add(&call);
        let end = counter.ends.entry(call.thread).or_default();
        *end = call.start_ns.saturating_add(call.duration_ns);
    }
    Ok(total([counter]))
}

fn count_in_batches(trace: &Trace) -> Option<CallTotals> {
    let (batches, next) = (trace.batches()?, AtomicUsize::new(0));
    let count = || {
        let mut counter = Counter::new(trace);
        while let Some(batch) = batches.get(next.fetch_add(1, Relaxed)) {
            let span = batch.visit(|call| counter.add(call))?;
            let end = counter.ends.entry(batch.thread).or_default();
            *end = end.saturating_add(span);
        }
        Some(counter)
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| {
        let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, count).ok();
        let others: Vec<_> = (1..cores.min(batches.len() / 4)).map_while(spawn).collect();
        let counters = others.into_iter().map(|other| other.join().ok()?);
        std::iter::once(count()).chain(counters).collect::<Option<Vec<_>>>().map(total)
    })
}

struct Counter<'a> {
    trace: &'a Trace,
    functions: Vec<Option<Function>>,
    counts: Counts,
    threads: BTreeSet<u32>,
    /// Each thread's elapsed time. The times in several counters add up.
    ends: BTreeMap<u32, u64>,
    not_replayable: BTreeMap<usize, u64>,
    never_returned: Vec<u64>,
}

impl<'a> Counter<'a> {
    fn new(trace: &'a Trace) -> Self {
        let (counts, threads, ends, not_replayable, never_returned) = Default::default();
        let functions = Function::all_of(trace);
        Self { trace, functions, counts, threads, ends, not_replayable, never_returned }
    }

    fn add(&mut self, call: &Call) {
        let (function, counts) = (self.functions[call.function], &mut self.counts);
        let is_call = function.is_none_or(|function| function.host_record_kind().is_none());
        counts.calls += u64::from(is_call);
        self.threads.extend(is_call.then_some(call.thread));
        match &call.outcome {
            Some(outcome) => {
                counts.failed_calls += u64::from(![0, NOT_READY].contains(&outcome.status));
                counts.faults += u64::from(is_fault(outcome.status));
            }
            None => self.never_returned.push(call.number),
        }
        for data in call.data() {
            counts.readbacks += u64::from(data.flow == Flow::Readback);
            let total = match data.flow {
                Flow::Upload => &mut counts.bytes_uploaded,
                Flow::Readback => &mut counts.bytes_read_back,
            };
            *total =
                total.saturating_add(data.payload.as_ref().map_or(0, |payload| payload.size()));
        }
        let invocation = function.map(|function| Invocation::of(function, call));
        if why_not_replayable(self.trace, invocation, call).is_some() {
            *self.not_replayable.entry(call.function).or_default() += 1;
        }
        if let Some(image) = invocation.and_then(|it| it.image()) {
            counts.code_objects += 1;
            counts.code_objects_not_stored += u64::from(self.trace.is_promised(image));
        }
        if let Some(call) = invocation.filter(|_| call.succeeded()) {
            counts.launches += u64::from(
                call.has(|effect| matches!(effect, Effect::Launches | Effect::LaunchesGraph)),
            );
            counts.copies += u64::from(
                call.has(|effect| matches!(effect, Effect::Copies(_)))
                    && !call.is_in_graph()
                    && is_call,
            );
            counts.allocations +=
                u64::from(call.allocation().is_some_and(|new| new.memory != Memory::Variable));
        }
    }
}

fn total<'a>(counters: impl IntoIterator<Item = Counter<'a>>) -> CallTotals {
    let (mut census, mut threads) = (CallTotals::default(), BTreeSet::new());
    let mut ends = BTreeMap::<u32, u64>::new();
    for Counter {
        trace, counts, not_replayable, never_returned, threads: own, ends: spans, ..
    } in counters
    {
        for (name, count) in [
            ("calls", counts.calls),
            ("launches", counts.launches),
            ("copies", counts.copies),
            ("allocations", counts.allocations),
            ("failed_calls", counts.failed_calls),
            ("faults", counts.faults),
            ("readbacks", counts.readbacks),
            ("code_objects", counts.code_objects),
            ("code_objects_not_stored", counts.code_objects_not_stored),
            ("bytes_uploaded", counts.bytes_uploaded),
            ("bytes_read_back", counts.bytes_read_back),
        ] {
            *census.counts.entry(name.into()).or_default() += count;
        }
        for (function, calls) in not_replayable {
            let name = function_name(&trace.functions()[function]);
            *census.not_replayable.entry(name).or_default() += calls;
        }
        for (thread, span) in spans {
            let end = ends.entry(thread).or_default();
            *end = end.saturating_add(span);
        }
        census.never_returned.extend(never_returned);
        threads.extend(own);
    }
    census.counts.insert("threads".into(), threads.len() as u64);
    census.counts.insert("duration_ns".into(), ends.into_values().max().unwrap_or(0));
    census
}
