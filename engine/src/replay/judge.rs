//! Chooses the passes of one group, and makes a report on each member from them.
//!
//! After the replays that the user asked for, these passes run as they are needed:
//! 1. Where floats differ under `--tolerance auto`, passes that measure their spread (`noise`).
//! 2. Where bytes differ, two *probes*: repeatable passes that differ only in their fill.
//! 3. Where the probes leave the cause open, serial passes (`causes`).
//! 4. With guards asked for and no failure so far, a guarded pass.
//! 5. After a death, a fault or a hang, a pass that isolates it (`diagnosis`).

use std::collections::BTreeMap;

use hrr_analysis::Readback;
use hrr_format::{Exit, Trace};
use hrr_playback::{Pass, Settings};

use super::causes::{self, Races};
use super::diagnosis::diagnose;
use super::doubts;
use super::evidence::{CompareOptions, Evidence, Probe};
use super::findings::{add_guarded, failure, findings, merge};
use super::noise::{Noise, Samples};
use super::report::{Report, Tool};
use super::tolerance::Tolerance;
use super::xnack;
use crate::error::Result;
use crate::process::{Runner, Started};

/// Runs passes until the noise of each member is known. `play` runs one, up to a call.
fn measure_noise(
    traces: &[&Trace],
    readbacks: &[BTreeMap<u64, Readback>],
    replays: &[Vec<Pass>],
    has_races: bool,
    play: impl Fn(u64) -> Result<Vec<Pass>>,
) -> Result<Vec<Noise>> {
    let mut further = Vec::<Vec<Pass>>::new();
    loop {
        let measure = |at: usize| {
            let judged: Vec<_> = replays.iter().map(|passes| &passes[at]).collect();
            let own = judged.iter().copied().filter(|_| !has_races);
            let passes = own.chain(further.iter().map(|passes| &passes[at])).collect();
            Samples { trace: traces[at], readbacks: &readbacks[at], judged, passes }.measure()
        };
        let all = (0..traces.len()).map(measure).collect::<Result<Vec<_>>>()?;
        match all.iter().filter_map(|(_, last)| *last).max() {
            Some(last) => further.push(play(if traces.len() == 1 { last } else { u64::MAX })?),
            None => return Ok(all.into_iter().map(|(noise, _)| noise).collect()),
        }
    }
}

/// `settings` has each member's own. `tool` is a command that the first pass runs under. An error
/// means that the replay could not run.
pub fn judge(
    runner: &Runner,
    settings: &[Settings],
    options: CompareOptions,
    tool: Option<&str>,
) -> Result<Vec<Report>> {
    let traces: Vec<_> = runner.members.iter().map(|member| &member.trace).collect();
    let play = |change: &dyn Fn(Settings) -> Settings| {
        let unguarded = settings.iter().map(|own| Settings { guard: None, ..own.clone() });
        runner.run(&unguarded.map(change).collect::<Vec<_>>())
    };
    let mut replays = Vec::new();
    for nth in 0..options.replays {
        let passes = match nth {
            0 => play(&|own| Settings { under: tool.map(String::from), ..own }),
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
    let readbacks = (0..traces.len()).map(|at| match differs(at) {
        true => hrr_analysis::readbacks(traces[at], u64::MAX),
        false => Ok(BTreeMap::new()),
    });
    let readbacks = readbacks.collect::<Result<Vec<_>, _>>()?;
    let noise = if options.tolerance == Some(Tolerance::Auto) {
        // What a race changes is not noise, so then the work runs one piece at a time.
        let serial = races.iter().any(|it| it.first.is_some()) || settings[0].stress.is_some();
        measure_noise(&traces, &readbacks, &replays, serial, |last| {
            play(&|own| Settings {
                serial,
                stress: None,
                timing: false,
                stop_after: Some(last),
                ..own
            })
        })?
    } else {
        traces.iter().map(|_| Noise::default()).collect()
    };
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
                readbacks: &readbacks[at],
                noise: &noise[at],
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
        let (differences, probes) = (&mut report.differences, [&probes[0], &other_probes[0]]);
        causes::refine(differences, &races[0], &noise[0], probes, play)?;
        if report.counts.as_ref().is_some_and(|it| it.blocks_filled > 0) {
            causes::blame_filled_blocks(traces[0], &readbacks[0], differences, &noise[0], play)?;
        }
    }
    for (at, report) in reports.iter_mut().enumerate() {
        doubts::raise(traces[at], &mut report.differences, &races[at].doubts, &other_probes[at])?;
    }
    for (report, own) in reports.iter_mut().zip(settings) {
        (report.stress, report.replaced) =
            (own.stress, own.replacements.iter().map(|it| it.kernel.clone()).collect());
    }

    for (report, pass) in reports.iter_mut().zip(&replays[0]) {
        let status = match pass.exit {
            Exit::Code(code) => code,
            Exit::Signal(signal) => 128 + signal,
        };
        report.under = tool.map(|command| Tool { command: command.into(), status });
    }

    let has_failed = |passes: &[Pass]| passes.iter().any(|pass| failure(pass).is_some());
    let guard = settings[0].guard.filter(|_| !replays.iter().any(|passes| has_failed(passes)));
    let further = |own| Settings { guard, timing: false, stop_after: Some(u64::MAX), ..own };
    // Guards move memory, and pointers are then translated by a guess. So only a failure counts.
    if guard.is_some() {
        let guarded = play(&further)?;
        for (at, report) in reports.iter_mut().enumerate() {
            add_guarded(traces[at], report, &guarded[at])?;
        }
    }
    let mut isolated = None;
    for (at, report) in reports.iter_mut().enumerate() {
        let failures = report.differences.iter_mut().filter(|it| it.finding.is_failure());
        for failure in
            failures.filter(|it| it.diverged_at.is_none() || xnack::may_excuse(traces[at]))
        {
            let isolated: &Vec<_> = match &isolated {
                Some(passes) => passes,
                None => {
                    isolated.insert(play(&|own| Settings { isolate_faults: true, ..further(own) })?)
                }
            };
            let play =
                |change: &dyn Fn(_) -> _| Ok(play(&|own| change(further(own)))?.swap_remove(at));
            failure.diagnosis = Some(diagnose(traces[at], guard.is_some(), &isolated[at], play)?);
        }
    }
    Ok(reports)
}
