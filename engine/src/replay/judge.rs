//! Chooses the passes of one group, and makes a report on each member from them.
//!
//! After the replays that the user asked for, these passes run as they are needed:
//! 1. Where bytes differ, two *probes*: repeatable passes that differ only in their fill.
//! 2. Where the probes leave the cause open, serial passes (`causes`).
//! 3. With guards asked for and no failure so far, a guarded pass.
//! 4. After a death, a fault or a hang, a pass that isolates it (`diagnosis`).

use hrr_playback::{Pass, Settings};

use super::causes::{self, Races};
use super::diagnosis::diagnose;
use super::doubts;
use super::evidence::{CompareOptions, Evidence, Probe};
use super::findings::{add_guarded, failure, findings, merge};
use super::report::Report;
use crate::error::Result;
use crate::process::{Runner, Started};

/// `settings` has each member's own. An error means that the replay could not run.
pub fn judge(
    runner: &Runner,
    settings: &[Settings],
    options: CompareOptions,
) -> Result<Vec<Report>> {
    let traces: Vec<_> = runner.members.iter().map(|member| &member.trace).collect();
    let play = |change: &dyn Fn(Settings) -> Settings| {
        let unguarded = settings.iter().map(|own| Settings { guard: None, ..own.clone() });
        runner.run(&unguarded.map(change).collect::<Vec<_>>())
    };
    let mut replays = Vec::new();
    for nth in 0..options.replays {
        let passes = match nth {
            0 => play(&|own| own),
            _ => play(&|own| Settings { stop_after: Some(u64::MAX), ..own }),
        }?;
        passes.iter().try_for_each(|pass| Started::of(pass).map(drop))?;
        replays.push(passes);
    }

    let fill = settings[0].fill.unwrap_or(0);
    let fills = [fill, fill ^ 0x5A];
    let mut probes = [None, None];
    let differs = |at: usize| replays.iter().any(|passes| !passes[at].readbacks.is_empty());
    let races: Vec<_> = (0..traces.len())
        .map(|at| if differs(at) { Races::of(traces[at]) } else { Races::default() })
        .collect();
    let last = replays.iter().flatten().filter_map(|pass| pass.readbacks.keys().last()).max();
    // Peers may need a member's later calls, and in a race those may have run first.
    let stop_after = last
        .map(|last| if traces.len() == 1 && races[0].first.is_none() { *last } else { u64::MAX });
    let is_stressed = settings[0].stress.is_some();
    let probing = |own, fill| Settings {
        fill: Some(fill),
        drain: true,
        timing: false,
        serial: false,
        stress: None,
        stop_after,
        ..own
    };
    if stop_after.is_some() {
        // A replay with drains and a fill is repeatable, so it serves as its own first probe.
        let is_first_probe = settings[0].drain && settings[0].fill.is_some();
        probes[0] = (!is_first_probe).then(|| play(&|own| probing(own, fills[0]))).transpose()?;
        probes[1] = Some(play(&|own| probing(own, fills[1]))?);
    }
    let member = |at: usize| {
        let all = replays.iter().map(|passes| {
            let probes =
                probes.each_ref().map(|all| Probe::new(&all.as_ref().unwrap_or(passes)[at]));
            findings(&Evidence {
                trace: traces[at],
                pass: &passes[at],
                probes,
                fills,
                races: &races[at],
                is_stressed,
                options,
            })
        });
        all.collect::<Result<Vec<_>>>().map(|all| merge(&all))
    };
    let mut reports = (0..traces.len()).map(member).collect::<Result<Vec<_>>>()?;

    let [probes, other_probes] = probes.each_ref().map(|it| it.as_ref().unwrap_or(&replays[0]));
    if let [report] = &mut reports[..] {
        let play = |change: &dyn Fn(_) -> _| {
            Ok(play(&|own| change(probing(own, fills[0])))?.swap_remove(0))
        };
        causes::refine(&mut report.differences, &races[0], [&probes[0], &other_probes[0]], play)?;
    }
    for (at, report) in reports.iter_mut().enumerate() {
        doubts::raise(traces[at], &mut report.differences, &races[at].doubts, &other_probes[at])?;
    }
    for (report, own) in reports.iter_mut().zip(settings) {
        (report.stress, report.replaced) =
            (own.stress, own.replacements.iter().map(|it| it.kernel.clone()).collect());
    }

    let has_failed = |passes: &[Pass]| passes.iter().any(|pass| failure(pass).is_some());
    let guard = settings[0].guard.filter(|_| !replays.iter().any(|passes| has_failed(passes)));
    let further = |own| Settings { guard, timing: false, stop_after: Some(u64::MAX), ..own };
    // Guards move memory, and pointers are then translated by a guess. So only a failure counts.
    if guard.is_some() {
        let guarded = play(&further)?;
        reports.iter_mut().zip(&guarded).for_each(|(report, pass)| add_guarded(report, pass));
        replays.push(guarded);
    }
    if replays.iter().any(|passes| has_failed(passes)) {
        let isolated = play(&|own| Settings { isolate_faults: true, ..further(own) })?;
        for (at, report) in reports.iter_mut().enumerate() {
            for difference in report.differences.iter_mut().filter(|it| it.finding.is_failure()) {
                let play = |change: &dyn Fn(_) -> _| Ok(play(change)?.swap_remove(at));
                difference.diagnosis =
                    Some(diagnose(traces[at], guard.is_some(), &isolated[at], play)?);
            }
        }
    }
    Ok(reports)
}
