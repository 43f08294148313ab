//! `hrr reduce`: leaves out work, and replays what is left, for as long as that fails in the same way.
//!
//! It first tries what is likely: the failing call alone, and then with the work that its data came
//! from. From the first that still fails it removes halves, then quarters, and so on.

use std::collections::{BTreeSet, HashMap};
use std::mem::discriminant;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use hrr_analysis::{Problem, Slice};
use hrr_format::{Trace, TraceBuilder};
use hrr_playback::Settings;
use serde_json::json;

use crate::args::{Device, Playing};
use crate::destination::write_whole;
use crate::extract::copy_calls;
use crate::judging::{Cause, Difference, Finding, Report};
use crate::output::{count, print_json, print_lines, say};
use crate::set::Set;
use crate::{passes, replay, report};

#[derive(clap::Args)]
pub struct Reduce {
    /// A trace for which `hrr replay`, with the same flags, finds a difference
    trace: PathBuf,
    /// The smaller trace
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Replace it if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    device: Device,
    #[command(flatten)]
    playing: Playing,
}

/// The call that is to blame, by the numbers of the first trace.
fn blamed(difference: &Difference, original: impl Fn(u64) -> u64) -> u64 {
    original(difference.inquest.as_ref().and_then(|it| it.culprit).unwrap_or(difference.call))
}

fn is_race(cause: &Cause) -> bool {
    matches!(cause, Cause::Race { .. } | Cause::Order)
}

/// Whether all is as recorded when each piece of work ends before the next call.
fn is_right_in_turn(set: &Set, settings: &Settings) -> anyhow::Result<bool> {
    let pass = passes::alone(
        &set.members[0],
        Settings { stress: None, serial: true, ..settings.clone() },
    )?;
    Ok(pass.first_doubt().or(pass.ended_in()).is_none())
}

/// `original` gives the first trace's number for a call of `found`.
fn is_same(wanted: &Difference, found: &Difference, original: impl Fn(u64) -> u64) -> bool {
    let is_alike = match (&wanted.finding, &found.finding) {
        // Without the work that wrote them, bytes differ too. So they must be wrong in the same way.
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
        let inquest = it.inquest.as_ref()?;
        let near = inquest
            .near
            .filter(|near| near.offset.abs() < 1 << 20)
            .map(|near| (original(near.made_by), near.offset));
        Some((
            near,
            inquest.address.filter(|_| near.is_none()),
            inquest.overrun.iter().map(|it| original(*it)).collect::<Vec<_>>(),
        ))
    };
    is_alike
        && blamed(wanted, |it| it) == blamed(found, &original)
        && place(wanted, &|it| it) == place(found, &original)
}

/// The two calls of each, and how often the like of it came up.
fn races(trace: &Trace) -> anyhow::Result<Vec<([u64; 2], u64)>> {
    let findings = hrr_analysis::check(trace, Default::default(), false)?.findings.into_iter();
    Ok(findings
        .filter(|it| it.kind == Problem::Race)
        .filter_map(|it| Some(([it.other?.call, it.at.call], it.count)))
        .collect())
}

struct Reducer<'a> {
    trace: &'a Trace,
    playing: &'a Playing,
    settings: Settings,
    slice: Slice,
    first: &'a Report,
    wanted: &'a Difference,
    /// Whether each set of calls fails in the same way.
    tried: HashMap<BTreeSet<u64>, bool>,
    /// Those of the first trace, unless it has some that the check lists as one.
    races: Option<Vec<[u64; 2]>>,
    /// The first trace is wrong only by a race. So a smaller one must keep the data that makes it right.
    is_only_raced: bool,
}

impl Reducer<'_> {
    fn write(&self, kept: &BTreeSet<u64>, path: &Path) -> std::io::Result<()> {
        TraceBuilder::write(self.trace, path, |draft| {
            copy_calls(self.trace, kept, draft, |_, _| Ok(()))
        })?;
        TraceBuilder::seal(path, self.trace.header.end.clone())
    }

    fn replay(&self, path: &Path) -> anyhow::Result<(Set, Settings, Report)> {
        let set = Set::open_one(path)?;
        let (settings, report) =
            replay::replay_one(&set, self.playing, |_| Ok(self.settings.clone()))?;
        Ok((set, settings, report))
    }

    /// Without its waits any trace has races, and one of those could pass for the fault.
    fn has_new_race(&self, path: &Path, original: impl Fn(u64) -> u64) -> anyhow::Result<bool> {
        let Some(known) = &self.races else { return Ok(false) };
        Ok(races(&Set::open_one(path)?.members[0].trace)?
            .iter()
            .any(|(calls, _)| !known.contains(&calls.map(&original))))
    }

    fn fails(&mut self, calls: &BTreeSet<u64>) -> anyhow::Result<bool> {
        let kept = self.slice.close(calls.iter().copied());
        if let Some(known) = self.tried.get(&kept) {
            return Ok(*known);
        }
        let file = tempfile::NamedTempFile::new().context(passes::NO_TEMPORARY)?;
        self.write(&kept, file.path())
            .map_err(|error| anyhow::anyhow!("cannot write a smaller trace: {error}"))?;
        let numbers = Vec::from_iter(kept.iter().copied());
        let original =
            |call: u64| numbers.get((call as usize).wrapping_sub(1)).copied().unwrap_or(0);
        // It may have no fault of its own making.
        let fails = !self.has_new_race(file.path(), original)?
            && (!self.is_only_raced
                || is_right_in_turn(&Set::open_one(file.path())?, &self.settings)?)
            && self.replay(file.path()).is_ok_and(|(.., report)| {
                tracing::debug!("{} calls give {:?}", numbers.len(), report.differences);
                let is_wanted = |it: &Difference| is_same(self.wanted, it, original);
                let is_old = |it: &Difference| {
                    self.first.differences.iter().any(|old| old.call == original(it.call))
                };
                // The first replay may have died before it could say what it left out there.
                let is_beyond = |call| {
                    self.wanted.finding.is_failure()
                        && original(call) >= blamed(self.wanted, |it| it)
                };
                report.differences.iter().any(is_wanted)
                    && report.differences.iter().all(|it| is_wanted(it) || is_old(it))
                    && report.left_out.iter().all(|gap| {
                        is_beyond(gap.first_call)
                            || self.first.left_out.iter().any(|old| old.reason == gap.reason)
                    })
            });
        if fails {
            say!("it still fails with {}", count(kept.len() as u64, "call"));
        }
        self.tried.insert(kept, fails);
        Ok(fails)
    }

    fn reduce(&mut self) -> anyhow::Result<BTreeSet<u64>> {
        let (culprit, all) =
            (blamed(self.wanted, |it| it), BTreeSet::from_iter(self.slice.free_calls()));
        let last = culprit.max(self.wanted.call);
        let mut guesses = vec![BTreeSet::from([self.wanted.call])];
        for writers in [1, 4, 32, u64::MAX] {
            let sources = &self.slice.sources(culprit, writers) | &guesses[0];
            // The waits among the latest of them.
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
        let mut kept =
            found.context("it did not fail in the same way again; a race may need --stress")?;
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
                return Ok(self.slice.close(kept));
            }
            size = size.min(kept.len()).div_ceil(2);
        }
    }
}

pub fn command(args: &Reduce) -> anyhow::Result<u8> {
    let set = Set::open_one(&args.trace)?;
    let trace = &set.members[0].trace;
    let (sizes, tries, (new, settings, report)) = write_whole(&args.output, args.force, |file| {
        let (settings, first) = replay::replay_one(&set, &args.playing, |it| {
            replay::settings(it, &args.playing, args.device)
        })?;
        let usable =
            first.differences.iter().filter(|it| !matches!(it.finding, Finding::Digest { .. }));
        let wanted = match usable.min_by_key(|it| (!it.finding.is_failure(), it.is_unstable())) {
            Some(wanted) => wanted,
            None if first.differences.is_empty() => bail!(
                "the replay finds no difference, so there is nothing to keep; a race may need --stress"
            ),
            None => bail!(
                "only hashes differ, which do not show whether it fails in the same way; use `hrr extract` on that launch"
            ),
        };
        // With fewer calls, an earlier round may show it.
        let stress = settings.stress.map(|it| hrr_playback::Stress { round: 0, ..it });
        let settings = Settings { stress, stop_after: Some(u64::MAX), ..settings };
        let races =
            races(trace)?.into_iter().map(|(calls, count)| (count == 1).then_some(calls)).collect();
        let playing =
            &Playing { last_round: first.stress.map(|it| it.round), ..args.playing.clone() };
        let slice = Slice::of(trace, 0, u64::MAX)?;
        let is_only_raced = matches!(&wanted.finding, Finding::Bytes { cause, .. } if is_race(cause))
            && is_right_in_turn(&set, &settings)?;
        let mut reducer = Reducer {
            trace,
            playing,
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
        Ok((
            [reducer.slice.last_call, kept.len() as u64],
            reducer.tried.len(),
            reducer.replay(file.path())?,
        ))
    })?;
    let ([before, after], new) = (sizes, &new.members[0].trace);
    if args.playing.json {
        print_json(
            &json!({"calls_before": before, "calls": after, "tries": tries, "replay": report::json(new, &report)?}),
        )?;
    } else {
        let summary = format!(
            "REDUCED: from {} to {after}, in {}, after {}",
            count(before, "call"),
            args.output.display(),
            count(tries as u64, "replay")
        );
        print_lines([summary, String::new()].into_iter().chain(report::lines(
            new,
            &args.output,
            &settings,
            &report,
        )?))?;
    }
    Ok(0)
}
