//! A replay's report, for people and as JSON. The verdict comes first.

use std::path::Path;

use hrr_analysis::Ending;

use hrr_format::{Exit, Platform, Trace};
use hrr_playback::{Settings, Stress, Tally};

use crate::explain::{Explained, describe, explain};
use crate::failure::recorded_end;
use crate::judging::{Report, Verdict};
use crate::output::count;
use crate::timing;

const SHOWN_DIFFERENCES: usize = 5;

pub fn json(trace: &Trace, report: &Report) -> anyhow::Result<serde_json::Value> {
    let mut fields = serde_json::to_value(report)?;
    fields["differences"] = serde_json::to_value(explain(trace, &report.differences)?)?;
    fields["recorded_exit"] = serde_json::to_value(trace.header.end.as_ref().map(|end| end.exit))?;
    if let Some(totals) = &report.timing {
        fields["timing"] = serde_json::to_value(timing::rows(trace, totals)?)?;
    }
    Ok(fields)
}

pub fn lines(
    trace: &Trace,
    path: &Path,
    settings: &Settings,
    report: &Report,
) -> anyhow::Result<Vec<String>> {
    let mut explained = explain(trace, &report.differences)?;
    // What is wrong each time must not be lost among what is unstable.
    explained.sort_by_key(|it| (it.failure.is_none(), it.difference.is_unstable()));
    let exit = trace.header.end.as_ref().map(|end| end.exit);
    let platform = trace.header.process.platform;
    let mut lines = Vec::new();
    // After the first wrong launch, most later ones are wrong too.
    let wrong_launches: Vec<_> =
        explained.iter().filter(|it| it.launch.is_some()).map(|it| it.difference.call).collect();
    let shown = explained.iter().filter(|it| {
        it.launch.is_none() || wrong_launches.iter().min() == Some(&it.difference.call)
    });
    for difference in shown.take(SHOWN_DIFFERENCES) {
        let Explained { function, text, failure, .. } = difference;
        lines.extend(match failure {
            Some(failure) => failure.lines(trace, difference.difference, function, text),
            None => describe(difference, platform, report.replays),
        });
        lines.push(String::new());
    }
    let compared = report.counts.as_ref().map_or(String::new(), |tally| compared(tally, report));
    let unstable = explained.iter().filter(|it| it.difference.is_unstable()).count() as u64;
    let more = if explained.len() > SHOWN_DIFFERENCES { "; --json lists them all" } else { "" };
    lines.push(match report.verdict {
        Verdict::Verified => format!("VERIFIED: {compared}"),
        Verdict::WithinTolerance => format!("WITHIN TOLERANCE: {compared}"),
        Verdict::Incomplete if report.counts.is_none() => {
            "INCOMPLETE: the replay could not go on to the end".into()
        }
        Verdict::Incomplete => {
            format!("INCOMPLETE: not everything could be checked; of the rest, {compared}")
        }
        Verdict::Slower => {
            let kernels = count(report.slower.len() as u64, "kernel");
            format!("SLOWER: {kernels} took longer than in the baseline; {compared}")
        }
        Verdict::Inexact => format!(
            "INEXACT: {} may differ only because the software GPU is not silicon, and nothing else differed{more}",
            count(explained.len() as u64, "readback")
        ),
        Verdict::Unstable => {
            format!(
                "UNSTABLE: {} changed from replay to replay, and nothing else differed{more}",
                count(unstable, "readback")
            )
        }
        Verdict::Different => {
            let differences = count(explained.len() as u64 - unstable, "difference");
            match unstable {
                0 => format!("DIFFERENT: {differences}{more}"),
                _ => format!(
                    "DIFFERENT: {differences}, and {}{more}",
                    count(unstable, "unstable readback")
                ),
            }
        }
    });
    let mut row = |label: &str, text: String| lines.push(format!("  {label:<10} {text}"));
    for it in &report.slower {
        let [now, before] = [it.mean_seconds, it.baseline_seconds].map(|seconds| seconds * 1e6);
        row("slower", format!("{now:.1} us, from {before:.1}: {}", it.name));
    }
    report.updated.inspect(|it| {
        row(
            "updated",
            format!("the trace now expects other bytes in {}", count(*it as u64, "readback")),
        )
    });
    let worst =
        report.within_tolerance.iter().max_by(|a, b| a.largest_error.total_cmp(&b.largest_error));
    if let Some((tolerance, worst)) = report.tolerance.as_ref().zip(worst) {
        let readbacks = count(report.within_tolerance.len() as u64, "readback");
        let (error, call) = (worst.largest_error, worst.call);
        row(
            "tolerance",
            format!(
                "{readbacks} passed only within {tolerance}; the largest error is {error:.1e}, at call {call}"
            ),
        );
    }
    if let Some(Stress { seed, round }) = report.stress {
        row(
            "stress",
            match report.differences.is_empty() {
                true => format!("{} orders were forced, with seed {seed}", round + 1),
                false => {
                    format!("order {} of {}; --stress={seed} repeats it", round + 1, Stress::ROUNDS)
                }
            },
        );
    }
    report
        .replaced
        .iter()
        .for_each(|kernel| row("replaced", hrr_analysis::demangle(kernel.as_bytes())));
    if let Some(tally) = report.counts.as_ref().filter(|tally| tally.checkpoints > 0) {
        row(
            "launches",
            format!(
                "{} among the readbacks, of which {} differed",
                count(tally.checkpoints, "checkpoint"),
                wrong_launches.len()
            ),
        );
    }
    if report.replays > 1 {
        row("replays", report.replays.to_string());
    }
    for gap in &report.left_out {
        let calls = count(gap.count, "call");
        row(
            "left out",
            format!("{calls} to {}, from call {}: {}", gap.function, gap.first_call, gap.reason),
        );
    }
    report.missing.iter().for_each(|what| row("missing", what.clone()));
    report.notes.iter().for_each(|what| row("note", what.clone()));
    if exit.is_some_and(|exit| exit != Exit::Code(0))
        && explained.iter().all(|it| it.failure.is_none())
    {
        let ending = Ending::of(trace)?;
        let is_lost = report.counts.is_some()
            && (ending.fault.is_some() || matches!(exit, Some(Exit::Signal(_))));
        row(
            "recorded",
            format!(
                "a run that {}{}",
                recorded_end(trace, &ending),
                if is_lost { "; the replay did not" } else { "" }
            ),
        );
    }
    let runtime = if platform == Platform::Amd { "HIP" } else { "CUDA" };
    row("device", format!("{}, {runtime} {}", report.device, report.runtime_version));
    if let Some(tally) = &report.counts {
        details(tally, settings, &mut row);
    }
    if !matches!(report.verdict, Verdict::Verified | Verdict::WithinTolerance | Verdict::Slower) {
        let next = if explained.iter().any(Explained::is_for_check) { "check" } else { "dump" };
        row("next", format!("hrr {next} {}", path.display()));
    }
    if let Some(totals) = &report.timing {
        lines.extend(timing::lines(&timing::rows(trace, totals)?));
    }
    Ok(lines)
}

fn compared(tally: &Tally, report: &Report) -> String {
    let calls = count(tally.calls_replayed, "call");
    let close = &report.within_tolerance;
    let inexact = tally.bytes_never_written + close.iter().map(|it| it.size).sum::<u64>();
    let bytes = count(tally.bytes_read_back.saturating_sub(inexact), "byte");
    match tally.readbacks {
        0 => format!(
            "{calls} returned as recorded; there was no readback, so no bytes were compared"
        ),
        readbacks if !close.is_empty() => format!(
            "{calls} returned as recorded, {bytes} in {} matched, and {} came close",
            count(readbacks.saturating_sub(close.len() as u64), "readback"),
            count(close.len() as u64, "readback")
        ),
        readbacks => format!(
            "{calls} returned as recorded, and {bytes} in {} matched",
            count(readbacks, "readback")
        ),
    }
}

fn details(tally: &Tally, settings: &Settings, row: &mut impl FnMut(&str, String)) {
    if tally.bytes_never_written > 0 {
        let bytes = count(tally.bytes_never_written, "byte");
        row(
            "unwritten",
            format!("{bytes} differed only where nothing ever wrote (padding, unused ends)"),
        );
    }
    let fill = settings.fill.map_or("none filled".into(), |byte| {
        format!("{} filled with {byte:#04x}", tally.allocations_filled)
    });
    let placed = tally.allocations_at_recorded_address;
    row(
        "memory",
        format!(
            "{}, {placed} at the recorded address, {fill}",
            count(tally.allocations, "allocation")
        ),
    );
    if settings.guard.is_some() {
        row(
            "guarded",
            format!(
                "no fault in a further replay, with unmapped pages after {}",
                count(tally.allocations_guarded, "allocation")
            ),
        );
    }
    if tally.bytes_stored_by_host > 0 {
        let bytes = count(tally.bytes_stored_by_host, "byte");
        row("host", format!("{bytes} stored with no call, in memory that the device reaches"));
    }
    if tally.pointers_translated > 0 {
        let words = count(tally.pointers_translated, "word");
        row(
            "pointers",
            format!(
                "{words} in arguments and data taken for pointers and translated (a heuristic)"
            ),
        );
    }
    row(
        "ordering",
        match (settings.drain, tally.drains_abandoned) {
            (false, _) if settings.stress.is_some() => {
                "as far from the recorded one as the program allows".into()
            }
            (false, _) => "the program's own".into(),
            (true, 0) => count(tally.drains, "null-stream drain"),
            (true, abandoned) => format!(
                "{}, and {abandoned} given up as too slow",
                count(tally.drains, "null-stream drain")
            ),
        },
    );
    row(
        "skipped",
        format!("{} about the machine or its timing", count(tally.queries_skipped, "query")),
    );
    if tally.calls_for_unused_code > 0 {
        let calls = count(tally.calls_for_unused_code, "call");
        row("", format!("{calls} for code that the run never used, which --all-code would record"));
    }
}
