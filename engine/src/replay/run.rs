//! Replays a set of traces, one group after another.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hrr_format::Trace;
use hrr_playback::{Settings, Stress};

use super::evidence::CompareOptions;
use super::judge::judge;
use super::options::Options;
use super::report::{Replayed, Report};
use super::verdict::Verdict;
use super::{divergence, first_nan, inexact, xnack};
use crate::error::{Error, Result};
use crate::files::TraceSet;
use crate::frontend::Frontend;
use crate::process::{Group, Runner, StallLimit, groups};

/// Payloads of up to this many bytes take less time to check than a runtime takes to load.
const CHECKED_FIRST: u64 = 16 << 20;

/// A file of a suite that could not be read.
pub struct Unread {
    pub path: PathBuf,
    pub error: Error,
}

/// The replays of a set.
pub struct Results {
    pub set: TraceSet,
    /// For each member, its replay, or why that could not run.
    pub outcomes: Vec<Result<Replayed>>,
    pub unread: Vec<Unread>,
}

impl Results {
    /// The verdict on each member, and then on each unread file.
    pub fn verdicts(&self) -> impl Iterator<Item = Verdict> {
        self.outcomes
            .iter()
            .map(Verdict::of)
            .chain(self.unread.iter().map(|_| Verdict::CouldNotRun))
    }

    /// The worst verdict. It is at best incomplete if traces of the set are absent.
    pub fn verdict(&self) -> Verdict {
        let best = if self.set.is_incomplete() { Verdict::Incomplete } else { Verdict::Verified };
        self.verdicts().fold(best, Verdict::max)
    }
}

pub fn replay(frontend: &dyn Frontend, set: TraceSet, options: &Options) -> Result<Results> {
    let mut outcomes = SetReplay { frontend, set: &set, options, settings: None }.run()?;
    first_nan::follow_to_peers(&set.members, &mut outcomes)?;
    Ok(Results { set, outcomes, unread: Vec::new() })
}

/// [`replay`] for a set of one.
pub fn replay_one(frontend: &dyn Frontend, set: &TraceSet, options: &Options) -> Result<Replayed> {
    SetReplay { frontend, set, options, settings: None }.run()?.swap_remove(0)
}

/// [`replay_one`] for a trace that was made from another, with the settings of that one's replay.
pub fn replay_again(
    frontend: &dyn Frontend,
    set: &TraceSet,
    options: &Options,
    settings: &Settings,
) -> Result<Replayed> {
    SetReplay { frontend, set, options, settings: Some(settings) }.run()?.swap_remove(0)
}

#[derive(Clone, Copy)]
struct SetReplay<'a> {
    frontend: &'a dyn Frontend,
    set: &'a TraceSet,
    options: &'a Options,
    /// By default they follow from the options.
    settings: Option<&'a Settings>,
}

impl SetReplay<'_> {
    /// A large trace is checked for damage while it is replayed. If there is any, that replay is
    /// thrown away, and another takes the calls before the damage.
    fn run(&self) -> Result<Vec<Result<Replayed>>> {
        let set = self.set;
        let is_small = self.options.under.is_some()
            || set.members.iter().map(|it| it.trace.stored_bytes()).sum::<u64>() <= CHECKED_FIRST;
        let early = std::thread::scope(|scope| {
            let check = || std::thread::Builder::new().spawn_scoped(scope, || set.examine());
            let Some(Ok(checking)) = (!is_small).then(check) else {
                return set.examine().map(|()| None);
            };
            let outcomes = self.all_groups();
            checking.join().expect("checking does not panic").map(|()| Some(outcomes))
        })?;
        let outcomes = early.filter(|_| set.require_undamaged().is_ok());
        let outcomes =
            outcomes.unwrap_or_else(|| set.require_calls().and_then(|()| self.all_groups()));
        // A call that cannot be decoded is a better error than whatever it led to.
        if !outcomes.as_ref().is_ok_and(|all| all.iter().all(Result::is_ok)) {
            set.check_calls()?;
        }
        outcomes
    }

    /// Groups run one after another, so that processes which shared nothing need not share a GPU.
    fn all_groups(&self) -> Result<Vec<Result<Replayed>>> {
        let traces: Vec<_> = self.set.members.iter().map(|member| &member.trace).collect();
        let mut outcomes = Vec::new();
        for group in groups(&traces, self.set.absent.is_empty())? {
            let indices = group.members.iter().copied();
            match self.group(&group).map_err(Arc::new) {
                Ok(all) => outcomes.extend(indices.zip(all.into_iter().map(Ok))),
                Err(error) => outcomes.extend(indices.map(|at| (at, Err(error.clone().into())))),
            }
        }
        outcomes.sort_by_key(|(at, _)| *at);
        Ok(outcomes.into_iter().map(|(_, outcome)| outcome).collect())
    }

    fn settings(&self, trace: &Trace) -> Result<Settings> {
        self.settings.cloned().map_or_else(|| self.options.settings(self.frontend, trace), Ok)
    }

    fn group(&self, group: &Group) -> Result<Vec<Replayed>> {
        let Self { frontend, set, options, .. } = *self;
        let members: Vec<_> = group.members.iter().map(|at| &set.members[*at]).collect();
        if let Some(missing) = hrr_analysis::left_out_by_ranks(&members[0].trace) {
            let report = Report { missing: vec![missing], ..Report::default() };
            let unplayed = |_| Replayed { settings: Settings::default(), report: report.clone() };
            return Ok(members.iter().map(unplayed).collect());
        }
        let mut settings =
            members.iter().map(|it| self.settings(&it.trace)).collect::<Result<Vec<_>>>()?;
        let timeout = settings.iter().filter_map(|own| own.timeout).max();
        let stall_limit = group.stall_limit.map(|default| StallLimit {
            time: options.peer_timeout.or(timeout).map_or(default, Duration::from_secs),
            is_timeout: options.peer_timeout.is_none() && timeout.is_some(),
        });
        if members.len() > 1 && options.stress.is_some() {
            return Err(Error::StressWithPeers);
        } else if stall_limit.is_some() && options.under.is_some() {
            return Err(Error::ToolWithPeers);
        }
        let runner = Runner { frontend, members: &members, stall_limit };
        let reports = match options.first_nan {
            true => first_nan::search(&runner, &settings, || {
                self.judged(&runner, &mut settings.clone(), group)
            })?,
            false => self.judged(&runner, &mut settings, group)?,
        };
        let replayed = settings.into_iter().zip(reports);
        Ok(replayed.map(|(settings, report)| Replayed { settings, report }).collect())
    }

    /// Leaves in `settings` the round of the stress that the reports are from.
    fn judged(
        &self,
        runner: &Runner,
        settings: &mut [Settings],
        group: &Group,
    ) -> Result<Vec<Report>> {
        let (Self { frontend, options, .. }, members) = (*self, runner.members);
        let compare = CompareOptions {
            replays: options.repeat.max(1),
            tolerance: options.tolerance,
            exposed_at: group.exposed_at,
            // In a trace that was cut down, readbacks differ for lack of the calls that were cut.
            may_diverge: self.settings.is_none(),
        };
        let last_round = options.last_stress_round.unwrap_or(Stress::ROUNDS - 1);
        let mut reports = loop {
            let reports = judge(runner, settings, compare, options.under.as_deref())?;
            match &mut settings[0].stress {
                Some(Stress { round, .. })
                    if *round < last_round && reports[0].differences.is_empty() =>
                {
                    *round += 1
                }
                _ => break reports,
            }
        };
        for (member, report) in members.iter().zip(&mut reports) {
            xnack::excuse_host_fault(&member.trace, report)?;
            divergence::restate(report);
        }
        if let [report] = &mut reports[..] {
            inexact::mark_inexact(frontend, members[0], &settings[0], report)?;
        }
        Ok(reports)
    }
}
