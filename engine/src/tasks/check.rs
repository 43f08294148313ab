//! Finds races and misuse of memory in traces.

use std::path::{Path, PathBuf};

use hrr_analysis::{BufferName, CheckReport, CollectiveReport, Finding, FindingKind};
use hrr_api::Observed;
use hrr_playback::Settings;

use super::confirm::confirm;
use super::suppressions::Suppressions;
use crate::error::Result;
use crate::files::{Member, TraceSet};
use crate::frontend::Frontend;
use crate::grade::Grade;
use crate::process;
use crate::replay::Target;

#[derive(Clone, Default)]
pub struct Options {
    /// Where to replay, to see exactly what the kernels touch. It must be the software GPU.
    /// Without a replay, that is guessed from their arguments.
    pub observe_on: Option<Target>,
    /// Where to replay, to confirm the races that are only possible.
    pub confirm_on: Option<Target>,
    /// Whether a finding that is only possible fails the check.
    pub strict: bool,
    /// Whether each leak is a finding.
    pub leaks: bool,
    /// A file that lists findings which are only to be counted.
    pub suppressions: Option<PathBuf>,
}

/// From the best to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Clean,
    Incomplete,
    Failed,
}

impl Verdict {
    pub fn of(checked: &CheckReport, is_strict: bool) -> Self {
        let Totals { errors, possible } = Totals::of(checked);
        match () {
            _ if errors > 0 || is_strict && possible > 0 => Self::Failed,
            _ if !checked.unchecked.is_empty() || !checked.missing.is_empty() => Self::Incomplete,
            _ => Self::Clean,
        }
    }

    pub fn grade(self) -> Grade {
        match self {
            Self::Clean => Grade::Passed,
            Self::Incomplete => Grade::Incomplete,
            Self::Failed => Grade::Failed,
        }
    }
}

/// How many findings there are, including those that were only counted.
pub struct Totals {
    pub errors: u64,
    pub possible: u64,
}

impl Totals {
    pub fn of(checked: &CheckReport) -> Self {
        let listed =
            |certain| checked.findings.iter().filter(|it| it.certain == certain).count() as u64;
        Self {
            errors: listed(true) + checked.unlisted[0],
            possible: listed(false) + checked.unlisted[1],
        }
    }
}

pub struct Checks {
    pub set: TraceSet,
    /// What was found in each member, and the verdict on it.
    pub members: Vec<(CheckReport, Verdict)>,
    /// What was found between the ranks, if this is a set that has collectives.
    pub collectives: Option<CollectiveReport>,
    pub verdict: Verdict,
}

pub fn check(frontend: &dyn Frontend, name: &Path, options: &Options) -> Result<Checks> {
    let set = TraceSet::open(name)?;
    let suppressions = options.suppressions.as_deref().map(Suppressions::read).transpose()?;
    let judge = |member: &Member| {
        let plain = Options { observe_on: None, confirm_on: None, ..options.clone() };
        let options =
            if hrr_analysis::left_out_by_ranks(&member.trace).is_some() { &plain } else { options };
        let mut checked = examine(frontend, member, options)?;
        suppressions.iter().for_each(|it| it.apply(&mut checked));
        if let Some(target) = &options.confirm_on {
            confirm(frontend, member, target, &mut checked)?;
        }
        let verdict = Verdict::of(&checked, options.strict);
        Ok((checked, verdict))
    };
    let members = set.members.iter().map(judge).collect::<Result<Vec<_>>>()?;
    let collectives = between_ranks(&set)?;
    let is_failure =
        |it: &CollectiveReport| it.findings.iter().any(|it| it.certain || options.strict);
    let best = match &collectives {
        Some(found) if is_failure(found) => Verdict::Failed,
        Some(found) if !found.missing.is_empty() => Verdict::Incomplete,
        _ if set.is_incomplete() => Verdict::Incomplete,
        _ => Verdict::Clean,
    };
    let verdict = members.iter().map(|(_, verdict)| *verdict).fold(best, Verdict::max);
    Ok(Checks { set, members, collectives, verdict })
}

fn between_ranks(set: &TraceSet) -> Result<Option<CollectiveReport>> {
    let traces: Vec<_> =
        set.members.iter().map(|it| &it.trace).filter(|_| !set.is_single).collect();
    let mut found = hrr_analysis::check_collectives(&traces, set.absent.len())?;
    for side in found.iter_mut().flat_map(|it| &mut it.findings).flat_map(|it| &mut it.sides) {
        side.path = set.members[side.member].path.to_string_lossy().into();
    }
    Ok(found)
}

fn examine(frontend: &dyn Frontend, member: &Member, options: &Options) -> Result<CheckReport> {
    let observe = |target: &Target| {
        process::observe_kernels(frontend, member, target.settings(frontend, &member.trace)?)
    };
    let pass = options.observe_on.as_ref().map(observe).transpose()?;
    let mut checked = hrr_analysis::check(
        &member.trace,
        pass.as_ref().map_or(Observed::new(), |it| it.observed()),
        options.leaks,
    )?;
    if let Some(call) = pass.as_ref().and_then(|pass| pass.ended_in()) {
        checked.missing.push(format!(
            "the replay on the software GPU ended in call {call}; `hrr replay --gpu soft` says why"
        ));
    } else if pass.is_some() && checked.launches_guessed > 0 {
        checked.unchecked.insert(
            "they could not be observed, so what they touch is a guess".into(),
            checked.launches_guessed,
        );
    }
    if let Some(target) = &options.observe_on {
        drop_harmless_reads(frontend, member, target, &mut checked)?;
    }
    Ok(checked)
}

/// Programs copy whole buffers, and use only a part. So reads of unwritten memory that are in doubt
/// are only counted, if every result is the recorded one whatever new memory is filled with.
fn drop_harmless_reads(
    frontend: &dyn Frontend,
    member: &Member,
    target: &Target,
    checked: &mut CheckReport,
) -> Result<()> {
    // A replay fills allocations, and not the blocks that are cut from them.
    let is_in_doubt = |it: &Finding| {
        let name = it.bytes.as_ref().map(|bytes| &bytes.buffer.allocation);
        it.kind == FindingKind::NeverWritten
            && !it.certain
            && !it.is_guess
            && !matches!(name, Some(BufferName::Block(..)))
    };
    if !checked.findings.iter().any(is_in_doubt) {
        return Ok(());
    }
    // Together these change every bit, and the second makes a NaN of every float.
    for byte in [0x00, 0xFF] {
        let own = target.settings(frontend, &member.trace)?;
        let settings = Settings { fill: Some(byte), stop_after: Some(u64::MAX), ..own };
        let pass = process::run_alone(frontend, member, settings)?;
        if pass.first_doubt().is_some() || pass.finished().is_none_or(|it| it.0.readbacks == 0) {
            return Ok(());
        }
    }
    let dropped = checked.findings.extract_if(.., |it| is_in_doubt(it));
    checked.harmless_reads = dropped.map(|it| it.count).sum();
    Ok(())
}
