//! Finds the traces that share memory or events, and so must be replayed at the same time.

use std::collections::HashMap;
use std::time::Duration;

use hrr_api::{Function, Invocation, Kind};
use hrr_format::{Error, Trace};
use hrr_playback::returned_at;

/// By default, passes may make no progress for this long, plus [`SLOWDOWN`] times the longest
/// recorded call.
const BASE_STALL_LIMIT: Duration = Duration::from_secs(20);
const SLOWDOWN: u32 = 10;

#[derive(Default)]
pub struct Group {
    /// Indices into the traces that were given.
    pub members: Vec<usize>,
    /// When a member first exported something that a process outside the group may have used.
    pub exposed_at: Option<u64>,
    /// How long the passes may make no progress. `None` for a process that had nothing to do with
    /// others.
    pub stall_limit: Option<Duration>,
}

/// A call that exports or imports a handle.
struct Use {
    trace: usize,
    returned: u64,
    exports: bool,
}

/// Whether a call takes or gives a handle for sharing between processes.
fn has_ipc_handle(function: &Function) -> bool {
    fn within(kind: &Kind) -> bool {
        match kind {
            Kind::IpcHandle(_) => true,
            Kind::In(kind) | Kind::Out(kind) | Kind::InOut(kind) => within(kind),
            Kind::Struct(fields) => fields.iter().any(|field| within(&field.kind)),
            _ => false,
        }
    }
    function.spec.params.iter().any(|param| within(&param.kind))
}

/// Sorts traces into groups. `all_here` says that no trace of their runs is absent.
pub fn groups(traces: &[&Trace], all_here: bool) -> Result<Vec<Group>, Error> {
    let mut uses = HashMap::<_, Vec<Use>>::new();
    let mut longest = vec![0; traces.len()];
    let mut has_peers = vec![traces.len() > 1; traces.len()];
    for (at, trace) in traces.iter().enumerate() {
        let origin = trace.header.process.origin.clone().unwrap_or_default();
        let functions = Function::all_of(trace);
        has_peers[at] |= origin.rank.is_some() || trace.header.roster.is_some();
        if !has_peers[at] && !functions.iter().flatten().any(has_ipc_handle) {
            continue;
        }
        for call in trace.calls() {
            let call = call?;
            longest[at] = longest[at].max(call.duration_ns);
            let Some(function) = functions[call.function].filter(|_| call.succeeded()) else {
                continue;
            };
            let invocation = Invocation::of(function, &call);
            let exported = invocation.exported();
            if let Some(handle) = exported.or(invocation.imported()) {
                has_peers[at] = true;
                let (returned, exports) = (returned_at(origin.start_ns, &call), exported.is_some());
                let same = uses.entry((origin.clock.clone(), handle.to_vec())).or_default();
                same.push(Use { trace: at, returned, exports });
            }
        }
    }

    // Each trace is in the group of the first trace that it is linked to.
    let mut first: Vec<_> = (0..traces.len()).collect();
    let mut exposures = Vec::new();
    let all_recorded = all_here && traces.iter().all(|trace| trace.missing().is_empty());
    for same in uses.values_mut() {
        same.sort_by_key(|it| it.returned);
        // An export may return the bytes of an earlier handle, in the same process or a later one.
        let is_one_export = |a: &Use, b: &Use| !b.exports || a.exports && a.trace == b.trace;
        for run in same.chunk_by(is_one_export).filter(|run| run[0].exports) {
            for import in &run[1..] {
                let [a, b] = [first[run[0].trace], first[import.trace]];
                first.iter_mut().filter(|it| **it == a.max(b)).for_each(|it| *it = a.min(b));
            }
        }
        let is_imported = all_recorded && same.iter().any(|it| !it.exports);
        exposures.extend(same.iter().filter(|it| it.exports && !is_imported));
    }

    let group = |leader: usize| {
        let members: Vec<_> = (0..traces.len()).filter(|at| first[*at] == leader).collect();
        let longest = Duration::from_nanos(members.iter().map(|at| longest[*at]).max()?);
        let own = exposures.iter().filter(|it| first[it.trace] == leader);
        let exposed_at = own.map(|it| it.returned).min();
        let stall_limit = has_peers[leader].then(|| BASE_STALL_LIMIT + longest * SLOWDOWN);
        Some(Group { members, exposed_at, stall_limit })
    };
    Ok((0..traces.len()).filter_map(group).collect())
}
