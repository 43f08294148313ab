//! The report on one trace's replay: its differences, its verdict, and what was compared.

use std::path::Path;

use hrr_analysis::{BufferName, Ending, FormattedCall};
use hrr_api::Api;
use hrr_engine::replay::{
    Cause, Doubt, Explained, Finding, KernelTime, Replayed, Report, Verdict, explain, kernel_times,
};
use hrr_engine::{Grade, Result};
use hrr_format::{Exit, Trace};
use hrr_playback::{Settings, Stress, Tally};
use serde_json::{Value, json};

use super::words::{count, row, tone};
use super::{difference, failure, first_nan, tolerance};
use crate::terminal::Line;

const SHOWN_DIFFERENCES: usize = 5;

pub fn json(trace: &Trace, report: &Report) -> Result<Value> {
    let verdict = [(String::from("verdict"), json!(report.verdict().name()))];
    let own = json!(report).as_object().cloned().into_iter().flatten();
    let mut fields: Value = verdict.into_iter().chain(own).collect();
    fields["differences"] = json!(explain(trace, &report.differences)?);
    fields["recorded_exit"] = json!(trace.header.end.as_ref().map(|end| end.exit));
    if let Some(totals) = &report.timing {
        fields["timing"] = json!(kernel_times(trace, totals)?);
    }
    Ok(fields)
}

/// A verdict in lower case.
pub(super) fn words(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::WithinTolerance => "within tolerance",
        Verdict::CouldNotRun => "could not run",
        _ => verdict.name(),
    }
}

/// A line that opens with a verdict in capitals.
pub(super) fn verdict_line(verdict: Verdict, text: impl std::fmt::Display) -> Line {
    Line::verdict(tone(verdict.grade()), &words(verdict).to_uppercase(), format!(": {text}"))
}

pub fn lines(
    trace: &Trace,
    path: &Path,
    Replayed { settings, report }: &Replayed,
) -> Result<Vec<Line>> {
    let mut explained = explain(trace, &report.differences)?;
    // What is wrong each time must not be lost among what is unstable.
    let diverged = diverged_at(report);
    let is_foremost = |it: &Explained| it.failure.is_some() || diverged == Some(it.difference.call);
    explained.sort_by_key(|it| (!is_foremost(it), it.difference.is_unstable()));
    let exit = trace.header.end.as_ref().map(|end| end.exit);
    let (api, verdict) = (Api::of_trace(trace), report.verdict());
    let mut lines = Vec::new();
    // After the first wrong launch, most later ones are wrong too.
    let order = |it: &Explained| {
        it.launch.as_ref().map(|launch| (launch.call, launch.node, it.difference.call))
    };
    let wrong_launches: Vec<_> = explained.iter().filter_map(order).collect();
    let first_wrong = wrong_launches.iter().min().copied();
    let shown = explained.iter().filter(|it| it.launch.is_none() || order(it) == first_wrong);
    let nan = report.first_nan.as_ref().and_then(|it| it.found.as_ref());
    lines.extend(
        nan.into_iter().flat_map(|it| first_nan::lines(it).into_iter().chain([Line::default()])),
    );
    for one in shown.take(SHOWN_DIFFERENCES) {
        lines.extend(match &one.failure {
            Some(failure) => failure::lines(trace, one, failure, report.under.is_some()),
            None => difference::lines(one, api, report.replays),
        });
        lines.push(Line::default());
    }
    lines.push(verdict_line(verdict, summary(report)));
    let mut row = |label: &str, text: String| lines.push(row(label, text));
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
    report.first_nan.iter().for_each(|search| first_nan::rows(search, &mut row));
    tolerance::rows(report, &mut row);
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
        if let Some(tally) = &report.counts {
            row(
                "reordered",
                format!(
                    "{} overtook earlier work in the last order tried",
                    count(tally.work_reordered, "call")
                ),
            );
        }
    }
    report
        .replaced
        .iter()
        .for_each(|kernel| row("replaced", hrr_analysis::demangle(kernel.as_bytes())));
    if let Some(tool) = &report.under {
        row("under", format!("`{}`, which exited with {}", tool.command, tool.status));
    }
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
        // A launch that is in neither list got its recorded status again.
        let is_repeated = |fault: &FormattedCall| {
            fault.is_launch
                && report.differences.iter().all(|it| it.call != fault.call)
                && report.left_out.iter().all(|it| it.first_call > fault.call)
        };
        let is_lost = report.counts.is_some()
            && ending
                .fault
                .as_ref()
                .map_or(matches!(exit, Some(Exit::Signal(_))), |it| !is_repeated(it));
        row(
            "recorded",
            format!(
                "a run that {}{}",
                failure::recorded_end(trace, &ending),
                if is_lost { "; the replay did not" } else { "" }
            ),
        );
    }
    let version = report.runtime_version.trim_start_matches(api.words.api).trim_start();
    row("device", format!("{}, {} {version}", report.device, api.words.api));
    if let Some(tally) = &report.counts {
        details(tally, settings, &mut row);
    }
    if verdict.grade() != Grade::Passed && verdict != Verdict::Slower {
        let (path, origin) = (path.display(), nan.and_then(|it| it.origin.as_ref()));
        let saved =
            origin.filter(|it| it.by.node.is_none()).and_then(|it| match it.output.buffer {
                Some(BufferName::Block(number, _)) => {
                    Some((it.last_call(), format!("'block {number}'")))
                }
                Some(BufferName::Allocation(_, number)) => {
                    Some((it.last_call(), number.to_string()))
                }
                _ => None,
            });
        row(
            "next",
            match saved {
                Some((call, buffer)) => {
                    format!("hrr dump {path} --save {buffer} --at {call} --dtype auto -o nan.npy")
                }
                None if explained.iter().any(check_says_more) => format!("hrr check {path}"),
                None => format!("hrr dump {path}"),
            },
        );
    }
    if let Some(totals) = &report.timing {
        lines.extend(timing_table(&kernel_times(trace, totals)?).map(Line::from));
    }
    Ok(lines)
}

fn check_says_more(explained: &Explained) -> bool {
    matches!(
        explained.difference.finding.readback(),
        Some((_, Cause::Order | Cause::Race { .. } | Cause::ComputedFromUnwritten))
    ) || explained.difference.doubts.iter().any(|it| matches!(it, Doubt::Finding { .. }))
}

fn diverged_at(report: &Report) -> Option<u64> {
    report
        .differences
        .iter()
        .find(|it| matches!(it.finding, Finding::Diverged { .. }))
        .map(|it| it.call)
}

/// What follows the verdict's word.
fn summary(report: &Report) -> String {
    let compared = report.counts.as_ref().map_or(String::new(), |tally| compared(tally, report));
    let all = report.differences.len() as u64;
    let unstable = report.differences.iter().filter(|it| it.is_unstable()).count() as u64;
    let diverged = diverged_at(report);
    let more = if all > SHOWN_DIFFERENCES as u64 { "; --json lists them all" } else { "" };
    match report.verdict() {
        Verdict::Verified | Verdict::WithinTolerance => compared,
        Verdict::Incomplete if report.counts.is_none() => {
            "the replay could not go on to the end".into()
        }
        Verdict::Incomplete => {
            format!("not everything could be checked; of the rest, {compared}")
        }
        Verdict::Slower => {
            let kernels = count(report.slower.len() as u64, "kernel");
            format!("{kernels} took longer than in the baseline; {compared}")
        }
        Verdict::Inexact => format!(
            "{} may differ only because the software GPU is not bit-exact with a real one, and nothing else differed{more}",
            count(all, "readback")
        ),
        Verdict::Unstable => {
            format!(
                "{} changed from replay to replay, and nothing else differed{more}",
                count(unstable, "readback")
            )
        }
        Verdict::Nan => {
            report.first_nan.iter().flat_map(|it| &it.found).map(first_nan::summary).collect()
        }
        Verdict::Different if diverged.is_some() => {
            format!(
                "the run diverged at call {}, and the replay could not follow it{more}",
                diverged.unwrap_or_default()
            )
        }
        Verdict::Different => {
            let differences = count(all - unstable, "difference");
            match unstable {
                0 => format!("{differences}{more}"),
                _ => format!("{differences}, and {}{more}", count(unstable, "unstable readback")),
            }
        }
        Verdict::CouldNotRun => unreachable!("there is a report"),
    }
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

fn and_blocks(blocks: u64) -> String {
    if blocks == 0 { String::new() } else { format!(" and {}", count(blocks, "block")) }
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
        format!(
            "{}{} filled with {byte:#04x}",
            tally.allocations_filled,
            and_blocks(tally.blocks_filled)
        )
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
                "no fault in a further replay, with unmapped pages after {}{}",
                count(tally.allocations_guarded, "allocation"),
                and_blocks(tally.blocks_guarded)
            ),
        );
    }
    if tally.blocks_not_guarded > 0 {
        let blocks = count(tally.blocks_not_guarded, "block");
        row(
            "",
            format!(
                "{blocks} had none, being in host memory or in an allocation that a copy or fill spans"
            ),
        );
    }
    if tally.bytes_stored_by_host > 0 {
        let bytes = count(tally.bytes_stored_by_host, "byte");
        row("host", format!("{bytes} written by the program directly to tracked host memory"));
    }
    if tally.pointers_translated > 0 {
        let words = count(tally.pointers_translated, "word");
        row(
            "pointers",
            format!(
                "{words} in arguments and data treated as pointers and translated (a heuristic)"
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

fn timing_table(rows: &[KernelTime]) -> impl Iterator<Item = String> {
    let line = |cells: [&str; 4]| {
        format!("{:>12} {:>12} {:>9}  {}", cells[0], cells[1], cells[2], cells[3])
    };
    let body = rows.iter().map(move |row| {
        let total = format!("{:.3}", row.total_seconds * 1e3);
        let mean = row.mean_seconds.map_or("-".into(), |mean| format!("{:.1}", mean * 1e6));
        let name = match row.launches - row.timed {
            0 => row.short_name.clone(),
            untimed => format!("{} ({untimed} not timed)", row.short_name),
        };
        line([&total, &mean, &row.launches.to_string(), &name])
    });
    [String::new(), line(["total ms", "mean us", "launches", "on the GPU"])].into_iter().chain(body)
}

#[cfg(test)]
mod tests {
    use hrr_engine::replay::{Difference, Excerpt, FaultDiagnosis, Finding, Gap};
    use hrr_format::{Platform, Process, Writer};

    use super::*;

    /// The text and the JSON for a report on a trace that has no calls.
    fn rendered(report: Report) -> (Vec<String>, Value) {
        let file = tempfile::NamedTempFile::new().unwrap();
        let process = Process {
            platform: Platform::Amd,
            command: Vec::new(),
            pid: 1,
            started: 0,
            runtime_path: String::new(),
            settings: Default::default(),
            hrr_version: String::new(),
            origin: None,
        };
        drop(Writer::begin(file.path(), process).unwrap());
        let trace = Trace::open(file.path()).unwrap();
        let report = Report { device: "gfx90a".into(), runtime_version: "6.3".into(), ..report };
        let replayed = Replayed { settings: Settings::default(), report };
        let lines = lines(&trace, "a.hrr".as_ref(), &replayed).unwrap();
        (lines.into_iter().map(Line::into_text).collect(), json(&trace, &replayed.report).unwrap())
    }

    #[test]
    fn bytes_that_nothing_wrote_do_not_count_as_matched() {
        let tally = Tally {
            calls_replayed: 9,
            readbacks: 2,
            bytes_read_back: 64,
            bytes_never_written: 4,
            ..Tally::default()
        };
        let (lines, json) = rendered(Report { counts: Some(tally), ..Report::default() });
        assert_eq!(
            lines[0],
            "VERIFIED: 9 calls returned as recorded, and 60 bytes in 2 readbacks matched"
        );
        assert!(json.to_string().starts_with(r#"{"verdict":"verified","runtime_version":"6.3","#));
    }

    #[test]
    fn a_gap_is_listed_with_the_next_step() {
        let gap = Gap { function: "f".into(), reason: "a reason".into(), count: 2, first_call: 3 };
        assert_eq!(
            rendered(Report { left_out: vec![gap], ..Report::default() }).0,
            [
                "INCOMPLETE: the replay could not go on to the end",
                "  left out   2 calls to f, from call 3: a reason",
                "  device     gfx90a, HIP 6.3",
                "  next       hrr dump a.hrr",
            ]
        );
    }

    #[test]
    fn a_steady_difference_comes_before_an_unstable_one() {
        let readback = |call, cause, outcomes| {
            let (recorded, replayed, excerpt) = ("01".into(), "02".into(), Excerpt::default());
            let finding = Finding::Bytes {
                numbers: None,
                spread: None,
                size: 4,
                differing: 1,
                first_offset: 3,
                recorded,
                replayed,
                cause,
                excerpt,
            };
            Difference { outcomes: Some(outcomes), ..Difference::new(call, finding) }
        };
        let differences =
            vec![readback(4, Cause::Unstable, 2), readback(6, Cause::ComputedFromUnwritten, 1)];
        let (lines, _) = rendered(Report { differences, replays: 2, ..Report::default() });
        assert_eq!(
            lines[..8],
            [
                "MISMATCH at call 6: ",
                "  1 of 4 bytes differ, from offset 3",
                "  recorded  01",
                "  replayed  02",
                "  the replays agree with each other",
                "  cause: computed from memory that was never written: the result changes with --fill",
                "",
                "UNSTABLE at call 4: ",
            ]
        );
        assert!(lines.contains(&"DIFFERENT: 1 difference, and 1 unstable readback".into()));
        assert_eq!(lines.last().unwrap(), "  next       hrr check a.hrr");
    }

    #[test]
    fn a_death_that_did_not_happen_again_is_put_down_to_a_race() {
        let death = Difference::new(5, Finding::Death { exit: Exit::Signal(libc::SIGABRT) });
        let differences = vec![Difference { diagnosis: Some(FaultDiagnosis::default()), ..death }];
        let (lines, json) = rendered(Report { differences, ..Report::default() });
        assert_eq!(lines[..2], ["FAULT at call 5: ", "  the runtime died of SIGABRT in this call"]);
        assert!(lines[2].starts_with("  cause     perhaps a race"));
        assert_eq!(json["differences"][0]["how"], "died of SIGABRT");
    }
}
