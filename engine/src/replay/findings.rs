//! Turns the journal of one replay into a report, and merges the reports of repeated replays.

use std::collections::{HashMap, HashSet};

use hrr_analysis::{TypeSource, Typed};
use hrr_format::Trace;
use hrr_playback::{Event, KillReason, Pass};

use super::divergence;
use super::evidence::{Evidence, Fingerprint, Readbacks};
use super::report::{Cause, Difference, Finding, Gap, Report};
use crate::error::{Error, Result};
use crate::process::Started;

/// One replay's report, and by call the fingerprints of its readbacks that differ.
type Findings = (Report, HashMap<u64, Fingerprint>);

/// What the pass of `evidence` found. [`merge`] puts it in order.
pub fn findings(evidence: &Evidence) -> Result<Findings> {
    let Evidence { trace, pass, options, .. } = *evidence;
    let mut differences: Vec<_> = pass.events.iter().filter_map(status_difference).collect();
    let mut left_out = gaps(trace, pass);
    let mut readbacks = Readbacks::default();
    if !pass.readbacks.is_empty() {
        let first_left_out = left_out.first().map(|gap| gap.first_call);
        readbacks = evidence.compare(first_left_out).map_err(Error::UnreadableReadback)?;
    }
    let (mut counts, cost) = pass.finished().map(|(a, b)| (a.clone(), b.clone())).unzip();
    if let Some(tally) = &mut counts {
        tally.bytes_never_written = readbacks.never_written;
        tally.readbacks -= readbacks.undecided.values().map(|gap| gap.count).sum::<u64>();
        tally.bytes_read_back -= readbacks.undecided_bytes;
    }
    differences.extend(readbacks.differences);
    left_out.extend(readbacks.undecided.into_values());
    let last_call = pass.progress.call;
    differences.extend(failure(pass).map(|failure| Difference::new(last_call, failure)));
    if options.may_diverge {
        let tolerated = readbacks.tolerated.iter().map(|it| it.call);
        let differing: Vec<_> = readbacks.fingerprints.keys().copied().chain(tolerated).collect();
        divergence::mark(trace, evidence.readbacks, &differing, &mut differences)?;
    }
    if let (None, Some(KillReason::Blocked(reason))) = (pass.finished(), &pass.killed) {
        let call = trace.calls().map_while(Result::ok).find(|it| it.number >= last_call);
        let function = call.map(|call| trace.functions()[call.function].clone());
        let (function, reason) = (function.unwrap_or_default(), reason.clone());
        left_out.push(Gap { function, reason, count: 1, first_call: last_call });
    }
    let Started { runtime_version, device, notes } = Started::of(pass)?;
    let timing = pass.events.iter().find_map(|event| match event {
        Event::Timed(totals) => Some(totals.clone()),
        _ => None,
    });
    let report = Report {
        runtime_version: runtime_version.into(),
        device: device.into(),
        replays: options.replays,
        differences,
        tolerance: options.tolerance.map(|tolerance| tolerance.to_string()),
        within_tolerance: readbacks.tolerated,
        left_out,
        missing: trace.missing(),
        notes: notes.into(),
        counts,
        cost,
        timing,
        ..Report::default()
    };
    Ok((report, readbacks.fingerprints))
}

/// The calls that were left out, by function and reason, the earliest first.
pub fn gaps(trace: &Trace, pass: &Pass) -> Vec<Gap> {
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

/// The pass's death, fault or hang.
pub fn failure(pass: &Pass) -> Option<Finding> {
    let fault = |event: &Event| {
        if let Event::Fault(status) = *event { Some(Finding::Fault { status }) } else { None }
    };
    pass.events.iter().find_map(fault).or_else(|| match pass.killed {
        _ if pass.finished().is_some() => None,
        Some(KillReason::Blocked(_)) => None,
        Some(KillReason::Hung(seconds)) => Some(Finding::Hang { seconds }),
        None => Some(Finding::Death { exit: pass.exit }),
    })
}

/// Adds what a pass with guard pages found.
pub fn add_guarded(trace: &Trace, report: &mut Report, pass: &Pass) -> Result<()> {
    if let Some(failure) = failure(pass) {
        let mut found = [Difference::new(pass.progress.call, failure)];
        // Guards move memory, so a pointer that is read back differs too. A framework's integers are
        // not pointers.
        let last = pass.readbacks.keys().last().copied().unwrap_or(0);
        let mut integers = hrr_analysis::readbacks(trace, last)?;
        let is_integer = |it: Typed| it.source == TypeSource::Framework && !it.element.is_float();
        integers.retain(|_, it| it.typed.is_some_and(is_integer));
        divergence::mark(
            trace,
            &integers,
            &Vec::from_iter(pass.readbacks.keys().copied()),
            &mut found,
        )?;
        report.differences.extend(found);
        report.differences.sort_by_key(|difference| difference.call);
        report.counts = None;
    } else if let Some((counts, (tally, _))) = report.counts.as_mut().zip(pass.finished()) {
        counts.allocations_guarded = tally.allocations_guarded;
        counts.blocks_guarded = tally.blocks_guarded;
        counts.blocks_not_guarded = tally.blocks_not_guarded;
    }
    Ok(())
}

/// All that any replay found, each thing as it was first seen. The counts are the first replay's.
pub fn merge(all: &[Findings]) -> Report {
    let mut report = all[0].0.clone();
    for (other, _) in &all[1..] {
        report.differences.extend_from_slice(&other.differences);
        report.within_tolerance.extend_from_slice(&other.within_tolerance);
        report.left_out.extend_from_slice(&other.left_out);
    }
    let (mut found, mut gaps) = (HashSet::new(), HashSet::new());
    // The call in which a failure comes to light changes from replay to replay.
    let place = |it: &Difference| if it.finding.is_failure() { 0 } else { it.call };
    // What failed even once with no readback to explain it is a finding of its own.
    report.differences.sort_by_key(|it| it.diverged_at.is_some());
    report.differences.retain(|it| found.insert((place(it), std::mem::discriminant(&it.finding))));
    report.differences.sort_by_key(|difference| difference.call);
    report.left_out.retain(|gap| gaps.insert((gap.function.clone(), gap.reason.clone())));
    report.left_out.sort_by_key(|gap| gap.first_call);
    let tolerated = &mut report.within_tolerance;
    tolerated.retain(|it| all.iter().all(|(_, fingerprints)| !fingerprints.contains_key(&it.call)));
    tolerated.sort_by(|a, b| a.call.cmp(&b.call).then(b.largest_error.total_cmp(&a.largest_error)));
    tolerated.dedup_by_key(|it| it.call);

    for Difference { call, finding, outcomes, .. } in
        report.differences.iter_mut().filter(|_| all.len() > 1)
    {
        let Some(cause) = finding.cause_mut() else {
            continue;
        };
        // The silence of a replay that died does not mean "equal".
        let reached = all
            .iter()
            .filter(|(own, fingerprints)| own.counts.is_some() || fingerprints.contains_key(call));
        let distinct =
            reached.map(|(_, fingerprints)| fingerprints.get(call)).collect::<HashSet<_>>().len();
        *outcomes = Some(distinct);
        if distinct > 1 && !matches!(cause, Cause::Race { .. } | Cause::AfterLeftOut { .. }) {
            *cause = Cause::Unstable;
        }
    }
    report
}

#[cfg(test)]
mod tests {
    use hrr_playback::Tally;

    use super::*;
    use crate::replay::Verdict;

    /// A replay whose readback in call 7 gave these wrong bytes, or the right ones.
    fn replay(wrong: Option<&str>, has_finished: bool) -> Findings {
        let finding = Finding::Digest { size: 4, first_offset: 0, cause: Cause::Repeatable };
        let report = Report {
            differences: wrong.map(|_| Difference::new(7, finding)).into_iter().collect(),
            counts: has_finished.then(Tally::default),
            ..Report::default()
        };
        (report, wrong.map(|it| (7, blake3::hash(it.as_bytes()))).into_iter().collect())
    }

    fn merged(all: &[Findings]) -> (Verdict, Option<usize>, Cause) {
        let report = merge(all);
        let [only] = &report.differences[..] else { panic!("{:?}", report.differences) };
        (report.verdict(), only.outcomes, only.finding.readback().unwrap().1)
    }

    #[test]
    fn replays_that_are_wrong_alike_show_a_true_difference() {
        let all = [replay(Some("a"), true), replay(Some("a"), true)];
        assert_eq!(merged(&all), (Verdict::Different, Some(1), Cause::Repeatable));
    }

    #[test]
    fn replays_that_disagree_are_unstable() {
        let all = [replay(None, true), replay(Some("a"), true), replay(Some("b"), true)];
        assert_eq!(merged(&all), (Verdict::Unstable, Some(3), Cause::Unstable));
    }

    #[test]
    fn a_replay_that_died_first_does_not_count_as_equal() {
        let all = [replay(Some("a"), true), replay(None, false)];
        assert_eq!(merged(&all), (Verdict::Different, Some(1), Cause::Repeatable));
    }

    #[test]
    fn a_fault_is_listed_once_wherever_it_came_to_light() {
        let faulting = |call| {
            let differences = vec![Difference::new(call, Finding::Fault { status: 700 })];
            (Report { differences, ..Report::default() }, HashMap::new())
        };
        let report = merge(&[faulting(9), faulting(8)]);
        assert!(report.differences.iter().map(|it| it.call).eq([9]));
    }
}
