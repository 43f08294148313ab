//! Shrinks a trace whose replay fails: leaves out work, and replays what is left, for as long as
//! that fails in the same way.
//!
//! The likeliest candidates come first: the failing call alone, and then with the work that its
//! data came from. From the first that still fails, halves are removed, then quarters, and so on.

use std::collections::{BTreeSet, HashMap};
use std::mem::discriminant;
use std::path::Path;

use hrr_analysis::{FindingKind, Slice};
use hrr_format::{Trace, TraceBuilder};
use hrr_playback::{Settings, Stress};
use tempfile::NamedTempFile;

use crate::error::{Error, Result};
use crate::files::{Output, TraceSet, copy_calls};
use crate::frontend::{Event, Frontend};
use crate::process::{observe_kernels, run_alone};
use crate::replay::{self, Cause, Difference, Finding, Options, Replayed, Report};

pub struct Reduced {
    pub calls_before: u64,
    pub calls: u64,
    /// How many candidates were tried.
    pub tries: usize,
    /// The smaller trace, and its replay.
    pub trace: Trace,
    pub replayed: Replayed,
}

pub fn reduce(
    frontend: &dyn Frontend,
    name: &Path,
    options: &Options,
    output: Output,
) -> Result<Reduced> {
    let set = TraceSet::open_one(name)?;
    let trace = &set.first().trace;
    output.write(|file| {
        let Replayed { settings, report: first } = replay::replay_one(frontend, &set, options)?;
        let usable =
            first.differences.iter().filter(|it| !matches!(it.finding, Finding::Digest { .. } | Finding::Diverged { .. }));
        let wanted = match usable.min_by_key(|it| (!it.finding.is_failure(), it.is_unstable())) {
            Some(wanted) => wanted,
            None if first.differences.is_empty() => return Err(Error::NothingToReduce),
            None => return Err(Error::OnlyHashesDiffer),
        };
        // With fewer calls, an earlier round of the stress may show the failure.
        let stress = settings.stress.map(|it| Stress { round: 0, ..it });
        let settings = Settings { stress, stop_after: Some(u64::MAX), ..settings };
        let failure = replay::explain(trace, std::slice::from_ref(wanted))?.remove(0).failure;
        let recorded_end = failure.filter(|it| it.same_as_recorded).map(|it| it.recorded);
        let recorded_fault = recorded_end.and_then(|it| it.fault).map(|it| it.call);
        let last_stress_round = first.stress.map(|it| it.round);
        let options = &Options { last_stress_round, ..options.clone() };
        let slice = Slice::of(trace, 0, u64::MAX)?;
        let is_only_raced = matches!(&wanted.finding, Finding::Bytes { cause, .. } if is_race(cause))
            && verifies_in_call_order(frontend, &set, &settings)?;
        let mut reducer = Reducer {
            trace,
            frontend,
            options,
            settings,
            slice,
            first: &first,
            wanted,
            tried: HashMap::new(),
            known: HashMap::new(),
            recorded_fault,
            is_only_raced,
        };
        let kept = reducer.reduce()?;
        reducer.write(&kept, file.path())?;
        let (mut set, replayed) = reducer.replay(file.path())?;
        Ok(Reduced {
            calls_before: reducer.slice.last_call,
            calls: kept.len() as u64,
            tries: reducer.tried.len(),
            trace: set.members.swap_remove(0).trace,
            replayed,
        })
    })
}

fn is_race(cause: &Cause) -> bool {
    matches!(cause, Cause::Race { .. } | Cause::Order)
}

/// Whether all is as recorded when each piece of work ends before the next call.
fn verifies_in_call_order(
    frontend: &dyn Frontend,
    set: &TraceSet,
    settings: &Settings,
) -> Result<bool> {
    let pass = run_alone(
        frontend,
        set.first(),
        Settings { stress: None, serial: true, ..settings.clone() },
    )?;
    Ok(pass.first_doubt().or(pass.ended_in()).is_none())
}

/// Whether a candidate's difference is the wanted one. `original` turns the candidate's call
/// numbers into those of the full trace.
fn is_same(wanted: &Difference, found: &Difference, original: impl Fn(u64) -> u64) -> bool {
    let is_alike = match (&wanted.finding, &found.finding) {
        // Without the work that wrote them, bytes differ too. So they must be wrong in the same
        // way.
        (
            Finding::Bytes { differing, first_offset, replayed, cause, .. },
            Finding::Bytes {
                differing: own,
                first_offset: offset,
                replayed: bytes,
                cause: why,
                ..
            },
        ) => {
            let is_as_wrong = (differing, first_offset, replayed) == (own, offset, bytes);
            is_race(cause) && is_race(why)
                || discriminant(cause) == discriminant(why)
                    && (is_as_wrong || *cause == Cause::Unstable)
        }
        (Finding::Status { replayed, .. }, Finding::Status { replayed: own, .. }) => {
            replayed == own
        }
        (Finding::Fault { status }, Finding::Fault { status: own }) => status == own,
        (Finding::Death { exit, .. }, Finding::Death { exit: own, .. }) => exit == own,
        (Finding::Hang { .. }, Finding::Hang { .. }) => true,
        _ => false,
    };
    let place = |it: &Difference, original: &dyn Fn(u64) -> u64| {
        let diagnosis = it.diagnosis.as_ref()?;
        let near = diagnosis
            .near
            .filter(|near| near.offset.abs() < 1 << 20)
            .map(|near| (original(near.made_by), near.offset));
        Some((
            near,
            diagnosis.address.filter(|_| near.is_none()),
            diagnosis.overrun.iter().map(|it| original(*it)).collect::<Vec<_>>(),
        ))
    };
    is_alike
        && wanted.culprit() == original(found.culprit())
        && place(wanted, &|it| it) == place(found, &original)
}

/// A race or a misuse of memory, by the call numbers of the full trace.
struct Misuse {
    calls: [Option<u64>; 2],
    finding: hrr_analysis::Finding,
}

impl Misuse {
    /// Whether `other` may be this one. The check lists only the first of those that are alike.
    fn covers(&self, other: &Self) -> bool {
        let likeness = |Self { finding, .. }: &Self| {
            let functions = finding.other.iter().chain([&finding.at]).map(|it| it.function.clone());
            (functions.collect::<Vec<_>>(), finding.bytes.as_ref().map(|it| it.buffer.size))
        };
        let is_repeat = self.finding.count > 1 && likeness(self) == likeness(other);
        self.finding.kind == other.finding.kind
            && (self.finding.certain || !other.finding.certain)
            && (self.calls == other.calls || is_repeat)
    }
}

/// How the check learns what kernels touch.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Accesses {
    Guessed,
    /// This takes a replay, on the software GPU.
    Observed,
}

/// A trace of some of the calls.
struct Candidate {
    file: NamedTempFile,
    /// Each call's number in the full trace.
    numbers: Vec<u64>,
}

impl Candidate {
    fn original(&self, call: u64) -> u64 {
        self.numbers.get((call as usize).wrapping_sub(1)).copied().unwrap_or(0)
    }
}

struct Reducer<'a> {
    trace: &'a Trace,
    frontend: &'a dyn Frontend,
    options: &'a Options,
    settings: Settings,
    slice: Slice,
    /// The report on the full trace.
    first: &'a Report,
    wanted: &'a Difference,
    /// Whether each set of calls fails in the same way.
    tried: HashMap<BTreeSet<u64>, bool>,
    /// What the check finds with no call left out, once that has been needed.
    known: HashMap<Accesses, Vec<Misuse>>,
    /// The call that told the recorded run of the wanted fault. Without it, the smaller trace would
    /// show a run that did not fault.
    recorded_fault: Option<u64>,
    /// The full trace is wrong only by a race, so a candidate must still verify in call order.
    is_only_raced: bool,
}

impl Reducer<'_> {
    fn write(&self, kept: &BTreeSet<u64>, path: &Path) -> std::io::Result<()> {
        TraceBuilder::write(self.trace, path, |builder| {
            copy_calls(self.trace, kept, builder, |_, _| Ok(()))
        })?;
        TraceBuilder::seal(path, self.trace.header.end.clone())
    }

    fn replay(&self, path: &Path) -> Result<(TraceSet, Replayed)> {
        let set = TraceSet::open_one(path)?;
        let replayed = replay::replay_again(self.frontend, &set, self.options, &self.settings)?;
        Ok((set, replayed))
    }

    /// These calls and all that they need.
    fn complete(&self, calls: &BTreeSet<u64>) -> BTreeSet<u64> {
        self.slice.with_dependencies(calls.iter().copied().chain(self.recorded_fault))
    }

    fn candidate(&self, kept: &BTreeSet<u64>) -> Result<Candidate> {
        let file = NamedTempFile::new().map_err(Error::NoTemporaryFile)?;
        self.write(kept, file.path()).map_err(Error::CandidateUnwritable)?;
        Ok(Candidate { file, numbers: kept.iter().copied().collect() })
    }

    fn misuses(&self, candidate: &Candidate, accesses: Accesses) -> Result<Vec<Misuse>> {
        let set = TraceSet::open_one(candidate.file.path())?;
        let plain = Settings { stress: None, guard: None, timing: false, ..self.settings.clone() };
        let observed = match accesses {
            Accesses::Guessed => Default::default(),
            Accesses::Observed => observe_kernels(self.frontend, set.first(), plain)?.observed(),
        };
        let all = hrr_analysis::check(&set.first().trace, observed, false)?.findings.into_iter();
        let misuses = all.filter(|it| it.kind == FindingKind::Race || it.bytes.is_some());
        let misuse = |finding: hrr_analysis::Finding| Misuse {
            calls: [Some(&finding.at), finding.other.as_ref()]
                .map(|it| Some(candidate.original(it?.call))),
            finding,
        };
        Ok(misuses.map(misuse).collect())
    }

    /// Without its waits any trace has races, and without its uploads it reads unwritten memory.
    /// Either could pass for the fault, and would mislead whoever checks the smaller trace.
    fn adds_finding(&mut self, candidate: &Candidate, accesses: Accesses) -> Result<bool> {
        let found = self.misuses(candidate, accesses)?;
        if !found.is_empty() && !self.known.contains_key(&accesses) {
            let all = self.complete(&self.slice.optional_calls().into_iter().collect());
            let known = self.misuses(&self.candidate(&all)?, accesses)?;
            self.known.insert(accesses, known);
        }
        Ok(found.iter().any(|new| !self.known[&accesses].iter().any(|old| old.covers(new))))
    }

    /// Whether these calls, with those that they need, fail in the same way as the full trace.
    fn fails(&mut self, calls: &BTreeSet<u64>) -> Result<bool> {
        let kept = self.complete(calls);
        if let Some(known) = self.tried.get(&kept) {
            return Ok(*known);
        }
        let candidate = self.candidate(&kept)?;
        let (file, original) = (&candidate.file, |call| candidate.original(call));
        // A candidate may have no finding, difference or gap that the full trace lacks.
        let fails = !self.adds_finding(&candidate, Accesses::Guessed)?
            && (!self.is_only_raced
                || verifies_in_call_order(
                    self.frontend,
                    &TraceSet::open_one(file.path())?,
                    &self.settings,
                )?)
            && self.replay(file.path()).is_ok_and(|(_, Replayed { report, .. })| {
                tracing::debug!("{} calls give {:?}", kept.len(), report.differences);
                let is_wanted = |it: &Difference| is_same(self.wanted, it, original);
                let is_old = |it: &Difference| {
                    self.first.differences.iter().any(|old| old.call == original(it.call))
                };
                // The first replay may have died before it could say what it left out there.
                let is_beyond = |call| {
                    self.wanted.finding.is_failure() && original(call) >= self.wanted.culprit()
                };
                report.differences.iter().any(is_wanted)
                    && report.differences.iter().all(|it| is_wanted(it) || is_old(it))
                    && report.left_out.iter().all(|gap| {
                        is_beyond(gap.first_call)
                            || self.first.left_out.iter().any(|old| old.reason == gap.reason)
                    })
            })
            && !(self.settings.software_gpu.is_some()
                && self.adds_finding(&candidate, Accesses::Observed)?);
        if fails {
            self.frontend.notify(Event::StillFails { calls: kept.len() as u64 });
        }
        self.tried.insert(kept, fails);
        Ok(fails)
    }

    fn reduce(&mut self) -> Result<BTreeSet<u64>> {
        let (culprit, all) =
            (self.wanted.culprit(), BTreeSet::from_iter(self.slice.optional_calls()));
        let last = culprit.max(self.wanted.call);
        let mut guesses = vec![BTreeSet::from([self.wanted.call])];
        for writers in [1, 4, 32, u64::MAX] {
            let sources = &self.slice.sources(culprit, writers) | &guesses[0];
            // Each guess is also tried with the waits that lie among its latest calls.
            let since =
                sources.iter().rev().nth(4 * writers.min(1 << 32) as usize).map_or(0, |it| *it);
            let waits = all
                .range(since..=last)
                .filter(|it| self.slice.only_orders(**it))
                .rev()
                .take(writers.saturating_mul(16) as usize);
            guesses.extend([sources.clone(), waits.chain(&sources).copied().collect()]);
        }
        guesses.extend([all.range(..=last).copied().collect(), all]);
        let mut found = None;
        for mut guess in guesses {
            guess.insert(culprit);
            if found.is_none() && self.fails(&guess)? {
                found = Some(guess);
            }
        }
        let mut kept = found.ok_or(Error::FailureNotRepeated)?;
        let mut size = kept.len().div_ceil(2);
        loop {
            let before = kept.len();
            for chunk in
                Vec::from_iter(kept.iter().copied().filter(|it| *it != culprit)).chunks(size)
            {
                let fewer = &kept - &chunk.iter().copied().collect();
                kept = if self.fails(&fewer)? { fewer } else { kept };
            }
            if size == 1 && kept.len() == before {
                return Ok(self.complete(&kept));
            }
            size = size.min(kept.len()).div_ceil(2);
        }
    }
}
