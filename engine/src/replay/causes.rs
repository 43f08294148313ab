//! Tells a race from an unstable kernel, by passes in which one piece of work runs at a time.

use std::collections::HashSet;

use hrr_analysis::FindingKind;
use hrr_format::Trace;
use hrr_playback::{Pass, Settings, Stress};

use super::report::{Cause, Difference};
use crate::error::Result;

/// What the trace alone says of races.
#[derive(Default)]
pub struct Races {
    /// The earliest call in any race.
    pub first: Option<u64>,
    /// The checkpoints that other streams' work may have overtaken.
    pub checkpoints: HashSet<u64>,
}

impl Races {
    pub fn of(trace: &Trace) -> Self {
        let checked = hrr_analysis::check(trace, Default::default(), false).unwrap_or_default();
        let races = checked.findings.iter().filter(|it| it.kind == FindingKind::Race);
        Self {
            first: races.filter_map(|it| Some(it.other.as_ref()?.call)).min(),
            checkpoints: checked.raced_checkpoints,
        }
    }
}

/// Corrects the causes that the probes could not be sure of. `play` runs a further pass, with
/// changes to the settings of `probe`.
pub fn refine(
    differences: &mut [Difference],
    races: &Races,
    probe: &Pass,
    play: impl Fn(&dyn Fn(Settings) -> Settings) -> Result<Pass>,
) -> Result<()> {
    let has_race = |call: u64| races.first.is_some_and(|first| first <= call);
    let open = differences.iter_mut().filter_map(|it| Some((it.call, it.finding.cause_mut()?)));
    let open = open.filter(|(call, cause)| match cause {
        Cause::ComputedFromUnwritten | Cause::NotWritten => true,
        Cause::Unstable | Cause::Repeatable => has_race(*call),
        _ => false,
    });
    let open: Vec<_> = open.collect();
    let Some(last) = open.iter().map(|(call, _)| *call).max() else { return Ok(()) };
    let serial = |own| Settings { serial: true, ..own };
    let [first, second] = [play(&serial)?, play(&serial)?];
    let stress = Some(Stress { seed: 0, round: 0 });
    let reversed = has_race(last)
        .then(|| play(&|own| Settings { stress, drain: false, ..serial(own) }))
        .transpose()?;
    if [&first, &second].into_iter().chain(&reversed).any(|pass| pass.finished().is_none()) {
        return Ok(());
    }
    for (call, cause) in open {
        let differs = |pass: &Pass| pass.bytes(call) != first.bytes(call);
        if differs(&second) {
            *cause = Cause::Unstable;
        } else if has_race(call)
            && (*cause == Cause::Unstable || differs(probe) || reversed.iter().any(differs))
        {
            *cause = Cause::Order;
        } else if differs(probe) {
            *cause = Cause::Unstable;
        }
    }
    Ok(())
}
