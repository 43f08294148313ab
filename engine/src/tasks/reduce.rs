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

use crate::error::{Error, Result};
use crate::files::{Output, TraceSet, copy_calls};
use crate::frontend::{Event, Frontend};
use crate::process::run_alone;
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
            first.differences.iter().filter(|it| !matches!(it.finding, Finding::Digest { .. }));
        let wanted = match usable.min_by_key(|it| (!it.finding.is_failure(), it.is_unstable())) {
            Some(wanted) => wanted,
            None if first.differences.is_empty() => return Err(Error::NothingToReduce),
            None => return Err(Error::OnlyHashesDiffer),
        };
        // With fewer calls, an earlier round of the stress may show the failure.
        let stress = settings.stress.map(|it| Stress { round: 0, ..it });
        let settings = Settings { stress, stop_after: Some(u64::MAX), ..settings };
        let races =
            races(trace)?.into_iter().map(|(calls, count)| (count == 1).then_some(calls)).collect();
        let options = &Options { last_stress_round: first.stress.map(|it| it.round), ..options.clone() };
        let slice = Slice::of(trace, 0, u64::MAX)?;
        let is_only_raced = matches!(&wanted.finding, Finding::Bytes { cause, .. } if is_race(cause))
            && verifies_in_call_order(frontend, &set, &settings)?;
        let mut reducer = Reducer {
            trace,
frontend, options,
            settings,
            slice,
            first: &first,
            wanted,
            tried: HashMap::new(),
            races,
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

/// The two calls of each race, and how many similar races it stands for.
fn races(trace: &Trace) -> Result<Vec<([u64; 2], u64)>> {
    let findings = hrr_analysis::check(trace, Default::default(), false)?.findings.into_iter();
    Ok(findings
        .filter(|it| it.kind == FindingKind::Race)
        .filter_map(|it| Some(([it.other?.call, it.at.call], it.count)))
        .collect())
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
    /// The races of the full trace. `None` if they are not all known, as the check lists similar
    /// races as one.
    races: Option<Vec<[u64; 2]>>,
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

    /// Without its waits any trace has races, and one of those could pass for the fault.
    fn has_new_race(&self, path: &Path, original: impl Fn(u64) -> u64) -> Result<bool> {
        let Some(known) = &self.races else { return Ok(false) };
        Ok(races(&TraceSet::open_one(path)?.first().trace)?
            .iter()
            .any(|(calls, _)| !known.contains(&calls.map(&original))))
    }

    /// Whether these calls, with those that they need, fail in the same way as the full trace.
    fn fails(&mut self, calls: &BTreeSet<u64>) -> Result<bool> {
        let kept = self.slice.with_dependencies(calls.iter().copied());
        if let Some(known) = self.tried.get(&kept) {
            return Ok(*known);
        }
        let file = tempfile::NamedTempFile::new().map_err(Error::NoTemporaryFile)?;
        self.write(&kept, file.path()).map_err(Error::CandidateUnwritable)?;
        let numbers = Vec::from_iter(kept.iter().copied());
        let original =
            |call: u64| numbers.get((call as usize).wrapping_sub(1)).copied().unwrap_or(0);
        // A candidate may have no race, difference or gap that the full trace lacks.
        let fails = !self.has_new_race(file.path(), original)?
            && (!self.is_only_raced
                || verifies_in_call_order(
                    self.frontend,
                    &TraceSet::open_one(file.path())?,
                    &self.settings,
                )?)
            && self.replay(file.path()).is_ok_and(|(_, Replayed { report, .. })| {
                tracing::debug!("{} calls give {:?}", numbers.len(), report.differences);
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
            });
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
                return Ok(self.slice.with_dependencies(kept));
            }
            size = size.min(kept.len()).div_ceil(2);
        }
    }
}
