//! Once the program has ended: marks the end of each process's trace, and gives it its final name.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hrr_analysis::Summary;
use hrr_format::{
    End, Error, Exit, Origin, SetMembership, Trace, UnobservedEnd, is_being_written, set,
};

use super::destination::Destination;
use super::job::Job;
use super::process_log::{Lifetime, ProcessLog};
use super::symbols::symbolise;
use super::window::cut_in_place;
use crate::files::{does_gpu_work, uses_gpu};
use crate::frontend::{Event, Frontend};

/// How long to wait for processes that are still exiting when the program has ended.
const GRACE: Duration = Duration::from_secs(1);

/// A trace of the run, under the name that its process gave it.
struct PendingTrace {
    path: PathBuf,
    pid: u32,
    origin: Origin,
    lifetime: Lifetime,
    /// Its process has ended, with no GPU work done.
    is_idle: bool,
}

/// Returns the paths of the traces of the run with the id `run`.
pub fn finish_traces(
    frontend: &dyn Frontend,
    destination: &Destination,
    run: &str,
    log: &ProcessLog,
    job: Option<&Job>,
) -> io::Result<Vec<PathBuf>> {
    let (mut pending, deadline) =
        (Vec::new(), Instant::now() + if log.timeout.is_some() { 10 * GRACE } else { GRACE });
    for path in destination.candidates() {
        while is_being_written(&path) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
        pending.extend(examine(frontend, destination, path, run, log)?);
    }
    // Such a process is no member of a job. On its own, it is what the user asked to record.
    if job.is_some() || pending.iter().any(|it| it.origin.rank.is_some() && !it.is_idle) {
        pending.extract_if(.., |it| it.is_idle).try_for_each(|it| std::fs::remove_file(it.path))?;
    }
    // In the order in which the processes were made, which does not depend on their speed.
    pending.sort_by_key(|trace| (trace.lifetime.born, trace.pid, trace.origin.start_ns));
    let labels = labels(&pending, job);
    let in_set = |label: &Option<String>| match job {
        Some(job) => job.label(label.as_deref()),
        None => label.clone().unwrap_or_default(),
    };
    let mut members: Vec<_> = labels.iter().map(in_set).collect();
    members.extend(job.iter().flat_map(|job| job.other_ranks()));
    set::sort(&mut members);

    let mut published = Vec::new();
    for (trace, label) in pending.iter().zip(&labels) {
        let roster = SetMembership { label: in_set(label), members: members.clone() };
        let ended = seal(trace, roster, log);
        let path = destination.publish(&trace.path, label.as_deref()).unwrap_or_else(|error| {
            frontend.notify(Event::TraceNotRenamed { path: &trace.path, error: &error });
            trace.path.clone()
        });
        match &ended {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                frontend.notify(Event::StillRecording(&path))
            }
            Err(error) => frontend.notify(Event::TraceNotSealed { path: &path, error }),
            Ok(()) => {}
        }
        published.push((label.as_deref().and_then(set::order), path));
    }
    published.sort();
    let published: Vec<_> = published.into_iter().map(|(_, path)| path).collect();
    if !published.is_empty() {
        destination.remove_older(&published)?;
    }
    Ok(published)
}

/// `None` unless the file is a trace of this run that is worth keeping. Removes the file if its
/// process never used the GPU, or never came to its window.
fn examine(
    frontend: &dyn Frontend,
    destination: &Destination,
    path: PathBuf,
    run: &str,
    log: &ProcessLog,
) -> io::Result<Option<PendingTrace>> {
    let is_live = is_being_written(&path);
    let trace = match Trace::open(&path) {
        Ok(trace) => trace,
        Err(Error::Empty | Error::Foreign | Error::TruncatedHeader) if !is_live => {
            return std::fs::remove_file(path).map(|()| None);
        }
        Err(Error::Missing | Error::Empty | Error::Foreign | Error::TruncatedHeader) => {
            return Ok(None);
        }
        Err(error) => {
            frontend.notify(Event::TraceUnreadable { path: &path, error: &error });
            return Ok(None);
        }
    };
    let process = &trace.header.process;
    let Some(origin) = process.origin.clone().filter(|origin| origin.run == run) else {
        return Ok(None);
    };
    if uses_gpu(&trace) && (is_live || !hrr_analysis::is_unopened(&trace)) {
        return Ok(Some(PendingTrace {
            path,
            pid: process.pid,
            origin,
            lifetime: log.lifetime(process),
            is_idle: !is_live && !does_gpu_work(&trace),
        }));
    } else if !is_live {
        std::fs::remove_file(path)?;
    } else if path == destination.path {
        // The process may yet use the GPU. If it does not, it removes the file itself.
        destination.publish(&path, Some(&format!("pid{}", process.pid)))?;
    }
    Ok(None)
}

/// Each trace's label in its set, such as `rank0` or `process2`. A lone trace has none.
fn labels(pending: &[PendingTrace], job: Option<&Job>) -> Vec<Option<String>> {
    let (mut taken, mut unranked) = (HashSet::new(), 0);
    // Where the launcher runs hrr, its rank is in the name already.
    let all_inherit = |job: &Job| pending.iter().all(|it| it.origin.rank == Some(job.rank.number));
    let by_rank = !job.is_some_and(all_inherit);
    let mut label = |trace: &PendingTrace| {
        let label = match trace.origin.rank.filter(|_| by_rank) {
            Some(rank) => format!("rank{rank}"),
            None => {
                unranked += 1;
                format!("process{unranked}")
            }
        };
        set::variants(&label).find(|label| taken.insert(label.clone()))
    };
    pending.iter().map(|trace| label(trace).filter(|_| pending.len() > 1)).collect()
}

/// Appends the roster, source lines, counts and end. The end comes last, so that a copy which lacks
/// the roster shows as cut short.
fn seal(trace: &PendingTrace, roster: SetMembership, log: &ProcessLog) -> io::Result<()> {
    let path: &Path = &trace.path;
    if roster.members.len() > 1 {
        hrr_format::add_membership(path, roster)?;
    }
    let mut lifetime = trace.lifetime;
    if !is_being_written(path) {
        symbolise(path)?;
        // How the run ended after its window had closed says nothing of the window.
        if cut_in_place(path).is_some_and(|cut| cut.is_closed) {
            lifetime.exit = lifetime.exit.and(Some(Exit::Code(0)));
        }
    }
    // Without counts, a trace is only slower to ask about.
    if !is_being_written(path)
        && let Ok(census) = Trace::open(path).and_then(|trace| Summary::census(&trace))
    {
        let _ = hrr_format::add_call_totals(path, census);
    }
    match (lifetime, log.missed.clone()) {
        (Lifetime { exit: Some(exit), .. }, missed) => hrr_format::seal(
            path,
            End {
                exit,
                missed,
                timeout: log.timeout.filter(|_| exit == Exit::Signal(libc::SIGKILL)),
            },
        ),
        (Lifetime { exec, .. }, missed) => {
            hrr_format::seal_unobserved(path, UnobservedEnd { exec, missed })
        }
    }
}
