//! From passes to a report. Where bytes differ, further passes with other fills find out why.

use std::collections::{HashMap, HashSet};

use hrr_format::Trace;
use hrr_playback::{Event, KillReason, Pass, Settings};

use super::causes::{self, Races};
use super::evidence::{Evidence, Print, Probe, Weighed};
use super::{Cause, Difference, Finding, Gap, Report, Tolerance, Verdict, inquest};

/// Each new process lays out its address space anew, and may have the recorded addresses free.
const TRIES: u32 = 3;

/// How to judge.
#[derive(Clone, Copy)]
pub struct CompareOptions {
    /// At least one.
    pub replays: usize,
    pub tolerance: Option<Tolerance>,
    /// See [`super::Group::exposed_at`].
    pub exposed_at: Option<u64>,
}

/// One replay's report, and the prints of its readbacks that differ.
type Judged = (Report, HashMap<u64, Print>);

/// Judges the traces of one [`super::Group`], each with its own settings. `run` plays one pass of
/// each at the same time, in processes of their own. `races` is asked only if a member's bytes differ.
/// An error means that the replay could not run.
pub fn judge(
    traces: &[&Trace],
    settings: &[Settings],
    scrutiny: CompareOptions,
    races: impl Fn(usize) -> Races,
    mut run: impl FnMut(&[Settings]) -> Result<Vec<Pass>, String>,
) -> Result<Vec<Report>, String> {
    let mut play = |change: &dyn Fn(Settings) -> Settings| {
        let unguarded = settings.iter().map(|own| Settings { guard: None, ..own.clone() });
        play_with_retries(&unguarded.map(change).collect::<Vec<_>>(), &mut run)
    };
    let mut replays = Vec::new();
    for nth in 0..scrutiny.replays {
        let passes = match nth {
            0 => play(&|own| own),
            _ => play(&|own| Settings { stop_after: Some(u64::MAX), ..own }),
        }?;
        passes.iter().try_for_each(|pass| started(pass).map(drop))?;
        replays.push(passes);
    }

    let fill = settings[0].fill.unwrap_or(0);
    let fills = [fill, fill ^ 0x5A];
    let mut probes = [None, None];
    let differs = |at: usize| replays.iter().any(|passes| !passes[at].readbacks.is_empty());
    let races: Vec<_> = (0..traces.len())
        .map(|at| if differs(at) { races(at) } else { Races::default() })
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
        let is_first_probe = settings[0].drain && settings[0].fill.is_some();
        probes[0] = (!is_first_probe).then(|| play(&|own| probing(own, fills[0]))).transpose()?;
        probes[1] = Some(play(&|own| probing(own, fills[1]))?);
    }
    let member = |(at, trace): (usize, &&Trace)| {
        let judged = replays.iter().map(|passes| {
            let probes = probes.each_ref().map(|all| &all.as_ref().unwrap_or(passes)[at]);
            report(trace, &passes[at], (probes, fills), (&races[at], is_stressed), scrutiny)
        });
        judged.collect::<Result<Vec<_>, _>>().map(|all| merge(&all))
    };
    let mut reports = traces.iter().enumerate().map(member).collect::<Result<Vec<_>, _>>()?;

    if let [report] = &mut reports[..] {
        let probe = &probes[0].as_ref().unwrap_or(&replays[0])[0];
        let play = |change: &dyn Fn(_) -> _| {
            Ok(play(&|own| change(probing(own, fills[0])))?.swap_remove(0))
        };
        causes::refine(&mut report.differences, &races[0], probe, play)?;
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
        let narrowed = play(&|own| Settings { isolate_faults: true, ..further(own) })?;
        for (at, report) in reports.iter_mut().enumerate() {
            for difference in report.differences.iter_mut().filter(|it| it.finding.is_failure()) {
                let play = |change: &dyn Fn(_) -> _| Ok(play(change)?.swap_remove(at));
                difference.inquest =
                    Some(inquest::hold(traces[at], guard.is_some(), &narrowed[at], play)?);
            }
        }
    }
    Ok(reports)
}

/// The pass's death, fault or hang.
pub fn failure(pass: &Pass) -> Option<Finding> {
    let fault = |event: &Event| {
        if let Event::Fault(status) = *event { Some(Finding::Fault { status }) } else { None }
    };
    pass.events.iter().find_map(fault).or_else(|| match pass.killed {
        _ if pass.finished().is_some() => None,
        Some(KillReason::Blocked(_)) => None,
        Some(KillReason::Hung(seconds)) => Some(Finding::Hang { seconds }),
        None => Some(Finding::Death { how: pass.exit_text.clone(), exit: pass.exit }),
    })
}

fn add_guarded(report: &mut Report, pass: &Pass) {
    if let Some(failure) = failure(pass) {
        report.differences.push(Difference::new(pass.progress.call, failure));
        report.differences.sort_by_key(|difference| difference.call);
        (report.verdict, report.counts) = (Verdict::Different, None);
    } else if let Some((counts, (tally, _))) = report.counts.as_mut().zip(pass.finished()) {
        counts.allocations_guarded = tally.allocations_guarded;
    }
}

/// All that any replay found, each thing as it was first seen. The counts are the first replay's.
fn merge(all: &[Judged]) -> Report {
    let mut report = all[0].0.clone();
    for (other, _) in &all[1..] {
        report.differences.extend_from_slice(&other.differences);
        report.within_tolerance.extend_from_slice(&other.within_tolerance);
        report.left_out.extend_from_slice(&other.left_out);
    }
    let (mut found, mut gaps) = (HashSet::new(), HashSet::new());
    // The call in which a failure comes to light changes from replay to replay.
    let place = |it: &Difference| if it.finding.is_failure() { 0 } else { it.call };
    report.differences.retain(|it| found.insert((place(it), std::mem::discriminant(&it.finding))));
    report.differences.sort_by_key(|difference| difference.call);
    report.left_out.retain(|gap| gaps.insert((gap.function.clone(), gap.reason.clone())));
    report.left_out.sort_by_key(|gap| gap.first_call);
    let tolerated = &mut report.within_tolerance;
    tolerated.retain(|it| all.iter().all(|(_, prints)| !prints.contains_key(&it.call)));
    tolerated.sort_by(|a, b| a.call.cmp(&b.call).then(b.largest_error.total_cmp(&a.largest_error)));
    tolerated.dedup_by_key(|it| it.call);

    for Difference { call, finding, outcomes, .. } in
        report.differences.iter_mut().filter(|_| all.len() > 1)
    {
        let (Finding::Bytes { cause, .. } | Finding::Digest { cause, .. }) = finding else {
            continue;
        };
        // The silence of a replay that died does not mean "equal".
        let told =
            all.iter().filter(|(own, prints)| own.counts.is_some() || prints.contains_key(call));
        let distinct = told.map(|(_, prints)| prints.get(call)).collect::<HashSet<_>>().len();
        *outcomes = Some(distinct);
        if distinct > 1 && !matches!(cause, Cause::Race { .. } | Cause::AfterLeftOut { .. }) {
            *cause = Cause::Unstable;
        }
    }
    report.verdict = if !report.differences.iter().all(Difference::is_unstable) {
        Verdict::Different
    } else if !report.differences.is_empty() {
        Verdict::Unstable
    } else if !report.left_out.is_empty() || !report.missing.is_empty() {
        Verdict::Incomplete
    } else if !report.within_tolerance.is_empty() {
        Verdict::WithinTolerance
    } else {
        Verdict::Verified
    };
    report
}

/// The runtime's version, the device's name, and the notes on that machine.
fn started(pass: &Pass) -> Result<(String, String, Vec<String>), String> {
    match pass.events.first() {
        Some(Event::Started { runtime_version, device, notes }) => {
            Ok((runtime_version.clone(), device.clone(), notes.clone()))
        }
        _ => Err(format!(
            "the runtime did not start: its process {}; try another with --runtime",
            pass.exit_text
        )),
    }
}

/// [`merge`] puts it in order, and gives the verdict.
fn report(
    trace: &Trace,
    pass: &Pass,
    (probes, fills): ([&Pass; 2], [u8; 2]),
    (races, is_stressed): (&Races, bool),
    CompareOptions { replays, tolerance, exposed_at }: CompareOptions,
) -> Result<Judged, String> {
    let mut differences: Vec<_> = pass.events.iter().filter_map(status_difference).collect();
    let mut left_out = gaps(trace, pass);
    let mut weighed = Weighed::default();
    if !pass.readbacks.is_empty() {
        let (probes, first_left_out) =
            (probes.map(Probe::new), left_out.first().map(|gap| gap.first_call));
        let evidence = Evidence {
            trace,
            pass,
            probes,
            fills,
            first_left_out,
            exposed_at,
            tolerance,
            races,
            is_stressed,
        };
        weighed = evidence.weigh().map_err(|error| format!("the trace {error}"))?;
    }
    let (mut counts, cost) = pass.finished().map(|(a, b)| (a.clone(), b.clone())).unzip();
    if let Some(tally) = &mut counts {
        tally.bytes_never_written = weighed.never_written;
        tally.readbacks -= weighed.undecided.values().map(|gap| gap.count).sum::<u64>();
        tally.bytes_read_back -= weighed.undecided_bytes;
    }
    differences.extend(weighed.differences);
    left_out.extend(weighed.undecided.into_values());
    let last_call = pass.progress.call;
    differences.extend(failure(pass).map(|failure| Difference::new(last_call, failure)));
    if let (None, Some(KillReason::Blocked(reason))) = (pass.finished(), &pass.killed) {
        let call = trace.calls().map_while(Result::ok).find(|it| it.number >= last_call);
        let function = call.map(|call| trace.functions()[call.function].clone());
        let (function, reason) = (function.unwrap_or_default(), reason.clone());
        left_out.push(Gap { function, reason, count: 1, first_call: last_call });
    }
    let (runtime_version, device, notes) = started(pass)?;
    let timing = pass.events.iter().find_map(|event| match event {
        Event::Timed(totals) => Some(totals.clone()),
        _ => None,
    });
    let report = Report {
        verdict: Verdict::Different,
        runtime_version,
        device,
        replays,
        differences,
        tolerance: tolerance.map(|tolerance| tolerance.to_string()),
        within_tolerance: weighed.tolerated,
        left_out,
        stress: None,
        replaced: Vec::new(),
        slower: Vec::new(),
        updated: None,
        missing: trace.missing(),
        notes,
        counts,
        cost,
        timing,
    };
    Ok((report, weighed.prints))
}

/// One pass of one trace, which is not judged.
pub fn play_alone(
    settings: Settings,
    mut run: impl FnMut(&[Settings]) -> Result<Vec<Pass>, String>,
) -> Result<Pass, String> {
    let pass = play_with_retries(&[settings], &mut run)?.swap_remove(0);
    started(&pass).map(|_| pass)
}

fn play_with_retries(
    settings: &[Settings],
    run: &mut impl FnMut(&[Settings]) -> Result<Vec<Pass>, String>,
) -> Result<Vec<Pass>, String> {
    let mut attempt = 1;
    loop {
        let insisting =
            |own: &Settings| Settings { require_placement: attempt < TRIES, ..own.clone() };
        let passes = run(&settings.iter().map(insisting).collect::<Vec<_>>())?;
        let mut events = passes.iter().flat_map(|pass| &pass.events);
        match events.find(|event| matches!(event, Event::Refused(_) | Event::AddressesTaken)) {
            Some(Event::Refused(why)) => return Err(why.clone()),
            Some(_) => attempt += 1,
            None => return Ok(passes),
        }
    }
}

/// The calls that were left out, by function and reason, the earliest first.
fn gaps(trace: &Trace, pass: &Pass) -> Vec<Gap> {
    let mut gaps = HashMap::new();
    for event in &pass.events {
        if let Event::LeftOut { call, function, reason } = event {
            let gap = gaps.entry((function, reason)).or_insert_with(|| Gap {
                function: trace.functions()[*function].clone(),
                reason: reason.clone(),
                count: 0,
                first_call: *call,
            });
            gap.count += 1;
        }
    }
    let mut gaps: Vec<_> = gaps.into_values().collect();
    gaps.sort_by_key(|gap| gap.first_call);
    gaps
}

fn status_difference(event: &Event) -> Option<Difference> {
    let &Event::Status { call, recorded, replayed } = event else { return None };
    Some(Difference::new(call, Finding::Status { recorded, replayed }))
}
