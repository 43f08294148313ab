//! The findings of a check.

use std::cmp::Reverse;

use hrr_analysis::{BufferRange, CallRef, CheckReport, Finding, FindingKind};
use hrr_engine::files::Member;
use hrr_engine::tasks::check::{Checks, Totals, Verdict};
use serde_json::{Value, json};

use super::words::{absent, calls_only, count, launch_rows, row, tone, under_path, whereabouts};
use crate::terminal::{Line, Tone};

/// How many certain findings the text shows, and how many possible ones.
const SHOWN: [usize; 2] = [20, 5];
/// How many ranks of a job it shows.
const SHOWN_RANKS: usize = 8;

pub fn json(Checks { set, members, collectives, verdict }: &Checks) -> Value {
    let fields = |(member, (checked, verdict)): (&Member, &(CheckReport, Verdict))| {
        let verdict = [(String::from("verdict"), json!(verdict))];
        let path = (!set.is_single).then(|| ("path".into(), member.path.to_string_lossy().into()));
        let own = json!(checked).as_object().cloned().into_iter().flatten();
        verdict.into_iter().chain(path).chain(own).collect::<Value>()
    };
    let mut members: Vec<_> = set.members.iter().zip(members).map(fields).collect();
    if set.is_single {
        return members.remove(0);
    }
    let mut all = json!({"verdict": verdict, "absent": set.absent, "members": members});
    collectives.iter().for_each(|it| all["collectives"] = json!(it));
    all
}

pub fn lines(Checks { set, members, collectives, .. }: &Checks) -> Vec<Line> {
    if set.is_single {
        return member_lines(&members[0].0, members[0].1);
    }
    let mut lines = collectives.as_ref().map_or(Vec::new(), super::collectives::findings);
    // In a large job, the first few of the worst verdicts are shown.
    let mut shown: Vec<_> = (0..members.len()).collect();
    let is_left_out = |at: usize| hrr_analysis::left_out_by_ranks(&set.members[at].trace).is_some();
    shown.retain(|at| !is_left_out(*at) || !members[*at].0.findings.is_empty());
    let left_out = members.len() - shown.len();
    if collectives.is_some() {
        shown.sort_by_key(|at| (Reverse(members[*at].1), members[*at].0.findings.is_empty()));
        shown.truncate(SHOWN_RANKS);
        shown.sort_unstable();
    }
    for &at in &shown {
        lines
            .extend(under_path(&set.members[at].path, member_lines(&members[at].0, members[at].1)));
        lines.push(Line::default());
    }
    if let more @ 1.. = members.len() - left_out - shown.len() {
        lines.push(
            format!("--json has {}, none with a worse verdict", count(more as u64, "more trace"))
                .into(),
        );
    }
    lines.extend(calls_only(left_out).map(Line::from));
    lines.extend(absent(&set.absent).map(Line::from));
    lines.extend(collectives.iter().flat_map(super::collectives::summary));
    lines.push(String::from("races between processes are not looked for").into());
    lines
}

fn member_lines(checked: &CheckReport, verdict: Verdict) -> Vec<Line> {
    let shown = |certain: bool| {
        checked
            .findings
            .iter()
            .filter(move |it| it.certain == certain)
            .take(SHOWN[usize::from(!certain)])
    };
    let mut lines = Vec::new();
    for finding in shown(true).chain(shown(false)) {
        lines.push(heading(finding));
        lines.extend(rows(finding).into_iter().map(|(label, text)| row(&label, text)));
        lines.push(Line::default());
    }
    lines.extend(summary(checked, verdict));
    let hidden = checked.findings.len() - shown(true).chain(shown(false)).count();
    lines.extend((hidden > 0).then(|| row("more", format!("--json lists {hidden} more"))));
    lines
}

/// The kind of problem, and the memory that it is about.
pub fn heading(finding: &Finding) -> Line {
    let kind = match finding.kind {
        FindingKind::Race => "RACE",
        FindingKind::KernelRace => "RACE IN A KERNEL",
        FindingKind::MissingWait => "MISSING WAIT",
        FindingKind::DivergentBarrier => "DIVERGENT BARRIER",
        FindingKind::PinnedReuse => "PINNED MEMORY REUSED",
        FindingKind::UseAfterFree => "USE AFTER FREE",
        FindingKind::OutOfBounds => "OUT OF BOUNDS",
        FindingKind::NeverWritten => "NEVER WRITTEN",
        FindingKind::HostPointer => "HOST POINTER",
        FindingKind::FailedCall => "FAILED CALL",
        FindingKind::BlockingInCapture => "BLOCKING COPY IN A CAPTURE",
        FindingKind::ChangedSource => "CHANGED SOURCE OF A GRAPH",
        FindingKind::Crash => "CRASH",
        FindingKind::Hang => "HANG",
        FindingKind::Leak => "LEAK",
    };
    let bytes =
        finding.bytes.as_ref().map_or(String::new(), |BufferRange { buffer, offset, length }| {
            let part =
                if *length > 1 { format!("{length} bytes from offset") } else { "offset".into() };
            format!(
                ": {part} {offset} of {} ({} B, from call {})",
                buffer.allocation, buffer.size, buffer.made_by
            )
        });
    match finding.certain {
        true => Line::verdict(Tone::Bad, kind, bytes),
        false => Line::verdict(Tone::Unsure, &format!("POSSIBLE {kind}"), bytes),
    }
}

/// All that follows the heading, with a label for each row.
pub fn rows(finding: &Finding) -> Vec<(String, String)> {
    let call = |named: &CallRef| {
        let site = whereabouts(&named.site, &named.range).map(|text| (String::new(), text));
        let node = named
            .node
            .map_or(String::new(), |node| format!("a graph, with the node from call {node}: "));
        [(format!("call {}", named.call), format!("{node}{}", named.headline()))]
            .into_iter()
            .chain(site)
            .chain(
                launch_rows(named.launched.as_deref(), named.node.unwrap_or(named.call))
                    .into_iter()
                    .map(|(label, text)| (label.into(), text)),
            )
            .collect::<Vec<_>>()
    };
    let mut rows: Vec<_> = finding.other.iter().chain([&finding.at]).flat_map(call).collect();
    let more = [
        ("what", Some(finding.what.clone())),
        ("why", finding.why.clone()),
        ("fix", finding.fix.clone()),
        (
            "guess",
            finding.is_guess.then(|| "what a kernel touches is guessed from its arguments".into()),
        ),
        ("again", (finding.count > 1).then(|| format!("{} more like this", finding.count - 1))),
    ];
    rows.extend(more.into_iter().filter_map(|(label, text)| Some((label.into(), text?))));
    rows
}

/// The verdict, and what was and was not looked at.
pub fn summary(checked: &CheckReport, verdict: Verdict) -> Vec<Line> {
    let Totals { errors, possible } = Totals::of(checked);
    let found: String = match (errors, possible) {
        (0, 0) => "nothing found".into(),
        (_, 0) => count(errors, "error"),
        (0, _) => format!("no error, but {}", count(possible, "possible one")),
        _ => format!("{}, and {}", count(errors, "error"), count(possible, "possible one")),
    };
    let word = match verdict {
        Verdict::Clean if possible > 0 => "PASSED",
        Verdict::Clean => "CLEAN",
        Verdict::Incomplete => "INCOMPLETE",
        Verdict::Failed => "FAILED",
    };
    let (calls, streams) = (count(checked.calls, "call"), count(checked.streams, "stream"));
    let mut lines = vec![Line::verdict(
        tone(verdict.grade()),
        word,
        format!(": {found} in {calls} on {streams}"),
    )];
    let mut row = |label: &str, text: String| lines.push(row(label, text));
    match (checked.launches_observed, checked.launches_guessed) {
        (0, 0) => {}
        (0, guessed) => {
            row("kernels", format!("what {} touched is a guess", count(guessed, "launch")))
        }
        (observed, _) => {
            row("kernels", format!("what {} touched was observed", count(observed, "launch")))
        }
    }
    if checked.launches_with_stray_words > 0 {
        row(
            "padding",
            format!(
                "{} had structs with what look like stale pointers; the program succeeded, so they are not listed",
                count(checked.launches_with_stray_words, "launch")
            ),
        );
    }
    if !checked.harmless_failures.is_empty() {
        let names: Vec<_> = checked.harmless_failures.keys().map(String::as_str).collect();
        let calls = count(checked.harmless_failures.values().sum::<u64>(), "call");
        row("failed", format!("{calls}, with no work lost: {}", names.join(", ")));
    }
    if checked.harmless_reads > 0 {
        let reads = count(checked.harmless_reads, "read");
        row("unwritten", format!("{reads} of unwritten memory, whose bytes changed no result"));
    }
    for it in &checked.suppressed {
        row(
            "suppressed",
            format!("{} by line {}: {}", count(it.findings, "finding"), it.line, it.rule),
        );
    }
    if let Some(leaks) = leaks(checked) {
        row("leaks", leaks);
    }
    checked
        .unchecked
        .iter()
        .for_each(|(why, calls)| row("unchecked", format!("{}: {why}", count(*calls, "call"))));
    checked.missing.iter().for_each(|what| row("missing", what.clone()));
    lines
}

fn leaks(checked: &CheckReport) -> Option<String> {
    let leaks = &checked.leaks;
    let memory = (leaks.allocations > 0).then(|| {
        format!(
            "{} never freed, {} B in total",
            count(leaks.allocations, "allocation"),
            leaks.bytes
        )
    });
    let handles = [(leaks.streams, "stream"), (leaks.events, "event")].into_iter();
    let handles: Vec<_> = handles.filter(|it| it.0 > 0).map(|(n, noun)| count(n, noun)).collect();
    let handles =
        (!handles.is_empty()).then(|| format!("{} never destroyed", handles.join(" and ")));
    let mut parts: Vec<_> = memory.into_iter().chain(handles).collect();
    if !parts.is_empty() && checked.findings.iter().all(|it| it.kind != FindingKind::Leak) {
        parts.push("--leaks lists them".into());
    }
    (!parts.is_empty()).then(|| parts.join("; "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(checked: &CheckReport, is_strict: bool) -> Vec<String> {
        let lines = member_lines(checked, Verdict::of(checked, is_strict));
        lines.into_iter().map(Line::into_text).collect()
    }

    #[test]
    fn a_possible_finding_passes_unless_the_check_is_strict() {
        let mut checked = CheckReport::default();
        (checked.calls, checked.streams) = (5, 1);
        assert_eq!(text(&checked, true), ["CLEAN: nothing found in 5 calls on 1 stream"]);
        checked.unlisted = [0, 1];
        assert_eq!(
            text(&checked, false),
            ["PASSED: no error, but 1 possible one in 5 calls on 1 stream"]
        );
        assert!(text(&checked, true)[0].starts_with("FAILED: "));
    }

    #[test]
    fn what_was_not_checked_is_listed() {
        let mut checked = CheckReport::default();
        checked.unchecked.insert("the order is not known".into(), 2);
        let lines = text(&checked, false);
        assert!(lines[0].starts_with("INCOMPLETE: "));
        assert_eq!(lines[1..], ["  unchecked  2 calls: the order is not known"]);
    }
}
