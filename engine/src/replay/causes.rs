//! Tells a race from an unstable kernel, by passes in which one piece of work runs at a time.

use std::collections::{BTreeMap, HashSet};

use hrr_analysis::{FindingKind, Readback};
use hrr_format::Trace;
use hrr_playback::{Pass, Settings, Stress};

use super::noise::Noise;
use super::report::{Cause, Difference, Doubt, Experiment};
use crate::error::Result;

/// What the trace alone says of races, and of other misuse that may change a result.
#[derive(Default)]
pub struct Races {
    /// The earliest call in any race.
    pub first: Option<u64>,
    /// The checkpoints that other streams' work may have overtaken.
    pub checkpoints: HashSet<u64>,
    /// The earliest finding of each kind.
    pub doubts: Vec<Doubt>,
}

impl Races {
    pub fn of(trace: &Trace) -> Self {
        let checked = hrr_analysis::check(trace, Default::default(), false).unwrap_or_default();
        let races = checked.findings.iter().filter(|it| it.kind == FindingKind::Race);
        let mut earliest = BTreeMap::new();
        // A replay itself shows a call that fails, and a result that depends on unwritten memory.
        let on_memory = checked.findings.iter().filter(|it| {
            it.kind == FindingKind::Race
                || it.bytes.is_some() && it.kind != FindingKind::NeverWritten
        });
        for finding in on_memory {
            let is_pair = matches!(finding.kind, FindingKind::Race | FindingKind::PinnedReuse);
            let other = finding.other.as_ref().filter(|_| is_pair);
            let call = other.map_or(u64::MAX, |it| it.call).min(finding.at.call);
            let known = earliest.entry(finding.kind).or_insert(call);
            *known = call.min(*known);
        }
        Self {
            doubts: earliest
                .into_iter()
                .map(|(kind, call)| Doubt::Finding { call, kind })
                .collect(),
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
    noise: &Noise,
    [probe, other_probe]: [&Pass; 2],
    play: impl Fn(&dyn Fn(Settings) -> Settings) -> Result<Pass>,
) -> Result<()> {
    let has_race = |call: u64| races.first.is_some_and(|first| first <= call);
    let differ = |call, a: &Pass, b: &Pass| match (a.bytes(call), b.bytes(call), noise.0.get(&call))
    {
        (Some(a), Some(b), Some((limit, _))) => !limit.allows(a, b),
        (a, b, _) => a != b,
    };
    let open = differences
        .iter_mut()
        .filter_map(|it| Some((it.call, it.finding.cause_mut()?, &mut it.tried)));
    let open = open.filter(|(call, cause, _)| match cause {
        Cause::ComputedFromUnwritten | Cause::NotWritten => true,
        Cause::Unstable => has_race(*call),
        // The probes agree where the replay was wrong. If they do not elsewhere, that may be chance.
        Cause::Repeatable => has_race(*call) || differ(*call, probe, other_probe),
        _ => false,
    });
    let open: Vec<_> = open.collect();
    let Some(last) = open.iter().map(|(call, ..)| *call).max() else { return Ok(()) };
    let serial = |own| Settings { serial: true, ..own };
    let [first, second] = [play(&serial)?, play(&serial)?];
    let stress = Some(Stress { seed: 0, round: 0 });
    let reversed = has_race(last)
        .then(|| play(&|own| Settings { stress, drain: false, ..serial(own) }))
        .transpose()?;
    for (call, cause, tried) in open {
        let has_reached = |pass: &Pass| pass.finished().is_some() || pass.bytes(call).is_some();
        let differs = |pass: &Pass| differ(call, pass, &first);
        if ![&first, &second].into_iter().chain(&reversed).all(has_reached) {
            // Two probes alone cannot tell the effect of their fills from noise.
            if *cause == Cause::ComputedFromUnwritten {
                *cause = Cause::Unknown;
            }
        } else if differs(&second) {
            *cause = Cause::Unstable;
        } else if has_race(call)
            && (*cause == Cause::Unstable || differs(probe) || reversed.iter().any(differs))
        {
            *cause = Cause::Order;
        } else if differs(probe) {
            *cause = Cause::Unstable;
        } else if *cause == Cause::Repeatable {
            tried.push(Experiment::Serial);
            tried.extend(has_race(call).then_some(Experiment::OtherOrder));
        }
    }
    Ok(())
}

/// Where the blocks of the program's own allocator were filled, the recorded run had their stale
/// bytes instead. Finds the differences that go away if only whole allocations are filled.
pub fn blame_filled_blocks(
    trace: &Trace,
    readbacks: &BTreeMap<u64, Readback>,
    differences: &mut [Difference],
    noise: &Noise,
    play: impl Fn(&dyn Fn(Settings) -> Settings) -> Result<Pass>,
) -> Result<()> {
    let open = differences.iter_mut().filter_map(|it| Some((it.call, it.finding.cause_mut()?)));
    let open: Vec<_> = open.filter(|(_, cause)| **cause == Cause::Repeatable).collect();
    if open.is_empty() {
        return Ok(());
    }
    let unfilled = play(&|own| Settings { fill_blocks: false, ..own })?;
    for (call, cause) in open {
        let is_right = match (unfilled.bytes(call), noise.0.get(&call).zip(readbacks.get(&call))) {
            (Some(bytes), Some(((limit, _), it))) => limit.allows(&trace.read(&it.payload)?, bytes),
            (bytes, _) => bytes.is_none() && unfilled.finished().is_some(),
        };
        if is_right {
            *cause = Cause::ComputedFromUnwritten;
        }
    }
    Ok(())
}
