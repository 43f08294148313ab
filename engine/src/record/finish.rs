//! When the program has ended: ends the traces of its processes, and names them.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use hrr_analysis::Summary;
use hrr_format::{End, Error, Exit, Gone, Origin, Roster, Trace, is_being_written, set};

use crate::destination::Destination;
use crate::job::Job;
use crate::ledger::{Fate, Ledger};
use crate::output::say;

/// For processes that are on their way out as the program ends.
const GRACE: Duration = Duration::from_secs(1);

struct PendingTrace {
    path: PathBuf,
    pid: u32,
    origin: Origin,
    fate: Fate,
}

pub fn uses_gpu(trace: &Trace) -> bool {
    let is_use = |name: &String| !hrr_api::is_registration(name);
    let mut calls = trace.calls().map_while(Result::ok);
    trace.header.stopped.is_some()
        || calls.any(|call| trace.functions().get(call.function).is_some_and(is_use))
}

/// Returns the run's traces.
pub fn gather(
    destination: &Destination,
    run: &str,
    ledger: &Ledger,
    job: Option<&Job>,
) -> io::Result<Vec<PathBuf>> {
    let (mut drafts, deadline) =
        (Vec::new(), Instant::now() + if ledger.timeout.is_some() { 10 * GRACE } else { GRACE });
    for path in destination.drafts() {
        while is_being_written(&path) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
        drafts.extend(examine(destination, path, run, ledger)?);
    }
    // In the order in which the processes were made, which does not depend on their speed.
    drafts.sort_by_key(|draft| (draft.fate.born, draft.pid, draft.origin.start_ns));
    let labels = labels(&drafts, job);
    let in_set = |label: &Option<String>| match job {
        Some(job) => job.label(label.as_deref()),
        None => label.clone().unwrap_or_default(),
    };
    let mut members: Vec<_> = labels.iter().map(in_set).collect();
    members.extend(job.iter().flat_map(|job| job.other_ranks()));
    set::sort(&mut members);

    let mut published = Vec::new();
    for (draft, label) in drafts.iter().zip(&labels) {
        let roster = Roster { label: in_set(label), members: members.clone() };
        let ended = end(draft, roster, ledger);
        let path = destination.publish(&draft.path, label.as_deref()).unwrap_or_else(|error| {
            say!("{} could not be given its name: {error}", draft.path.display());
            draft.path.clone()
        });
        match ended {
            Err(error) if error.kind() == ErrorKind::WouldBlock => say!(
                "the program left a process running, which is still being recorded in {}",
                path.display()
            ),
            Err(error) => say!("cannot mark the end of {}: {error}", path.display()),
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

/// Removes the file if its process never used the GPU, or never came to its window.
fn examine(
    destination: &Destination,
    path: PathBuf,
    run: &str,
    ledger: &Ledger,
) -> io::Result<Option<PendingTrace>> {
    let is_live = is_being_written(&path);
    let trace = match Trace::open(&path) {
        Ok(trace) => trace,
        Err(Error::Empty | Error::Foreign | Error::Headless) if !is_live => {
            return std::fs::remove_file(path).map(|()| None);
        }
        Err(Error::Missing | Error::Empty | Error::Foreign | Error::Headless) => return Ok(None),
        Err(error) => {
            say!("{}: {error}", path.display());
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
            fate: ledger.fate(process),
        }));
    } else if !is_live {
        std::fs::remove_file(path)?;
    } else if path == destination.path {
        // It may yet use the GPU. If it does not, it removes the file itself.
        destination.publish(&path, Some(&format!("pid{}", process.pid)))?;
    }
    Ok(None)
}

/// A lone trace has none.
fn labels(drafts: &[PendingTrace], job: Option<&Job>) -> Vec<Option<String>> {
    let (mut taken, mut unranked) = (HashSet::new(), 0);
    // Where the launcher runs hrr, its rank is in the name already.
    let all_inherit = |job: &Job| drafts.iter().all(|it| it.origin.rank == Some(job.rank.number));
    let by_rank = !job.is_some_and(all_inherit);
    let mut label = |draft: &PendingTrace| {
        let label = match draft.origin.rank.filter(|_| by_rank) {
            Some(rank) => format!("rank{rank}"),
            None => {
                unranked += 1;
                format!("process{unranked}")
            }
        };
        set::variants(&label).find(|label| taken.insert(label.clone()))
    };
    drafts.iter().map(|draft| label(draft).filter(|_| drafts.len() > 1)).collect()
}

/// The end comes last, so that a copy which lacks the roster shows as cut short.
fn end(draft: &PendingTrace, roster: Roster, ledger: &Ledger) -> io::Result<()> {
    let path: &Path = &draft.path;
    if roster.members.len() > 1 {
        hrr_format::enrol(path, roster)?;
    }
    if !is_being_written(path) {
        crate::lines::name(path)?;
    }
    // Without counts, a trace is only slower to ask about.
    if !is_being_written(path)
        && let Ok(census) = Trace::open(path).and_then(|trace| Summary::census(&trace))
    {
        let _ = hrr_format::keep_census(path, census);
    }
    match (draft.fate, ledger.missed.clone()) {
        (Fate { exit: Some(exit), .. }, missed) => hrr_format::seal(
            path,
            End {
                exit,
                missed,
                timeout: ledger.timeout.filter(|_| exit == Exit::Signal(libc::SIGKILL)),
            },
        ),
        (Fate { exec, .. }, missed) => hrr_format::seal_unseen(path, Gone { exec, missed }),
    }
}
