//! Lines up the collectives, sends and receives of a job's ranks.
//!
//! Only the order of each rank's own calls is used, and never a clock. The ranks of a communicator
//! find each other by its id.

mod align;
mod finding;
mod job;
mod order;
mod received;

use hrr_api::HostRecord;
use hrr_format::{Error, Trace};

use crate::describe::CallRef;
use finding::rank_words;
pub use finding::{CollectiveReport, RankFinding, RankFindingKind, RankSide};
use job::Job;
pub use received::{Received, collective_call, received_in};

/// One mistake makes many ranks wait, and its finding comes first.
const MOST_FINDINGS: usize = 20;

/// What a trace lacks if it is that of a rank which `--ranks` left out.
pub fn left_out_by_ranks(trace: &Trace) -> Option<String> {
    let has_record =
        trace.functions().iter().any(|it| it == HostRecord::KeepsOnlyCollectives.name());
    has_record.then(|| "all but its calls to NCCL or RCCL, since --ranks left this rank out".into())
}

/// `absent` is how many more traces the run made. Returns `None` if no trace has an operation.
pub fn check_collectives(
    traces: &[&Trace],
    absent: usize,
) -> Result<Option<CollectiveReport>, Error> {
    let job = Job::read(traces, traces.len() + absent)?;
    if job.operations == 0 {
        return Ok(None);
    }
    let mut findings: Vec<_> =
        job.communicators.iter().flat_map(|it| align::findings(&job, it)).collect();
    if findings.is_empty() && !job.has_succeeded() {
        findings.extend(order::deadlock(&job));
    }
    findings.sort_by_key(|it| (it.kind == RankFindingKind::Waiting, !it.certain));
    let unlisted = findings.len().saturating_sub(MOST_FINDINGS) as u64;
    findings.truncate(MOST_FINDINGS);
    for side in findings.iter_mut().flat_map(|it| &mut it.sides) {
        CallRef::fill_in(traces[side.member], [&mut side.at])?;
    }
    let mut missing = Vec::new();
    for communicator in job.communicators.iter().filter(|it| it.ranks.len() < it.size as usize) {
        let absent =
            (0..communicator.size.min(1 << 24)).filter(|it| !communicator.ranks.contains_key(it));
        let (absent, size) = (rank_words(absent), communicator.size);
        let text = format!("no trace here has {absent} of a communicator of {size}");
        missing.extend((missing.len() < MOST_FINDINGS && !missing.contains(&text)).then_some(text));
        if missing.len() == MOST_FINDINGS {
            break;
        }
    }
    if job.unmatched > 0 {
        let count = job.unmatched;
        missing.push(format!(
            "{count} of the operations are on communicators whose other ranks hrr cannot tell"
        ));
    }
    let (communicators, operations) = (job.communicators.len() as u64, job.operations);
    Ok(Some(CollectiveReport { communicators, operations, findings, unlisted, missing }))
}
