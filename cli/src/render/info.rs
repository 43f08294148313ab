//! `hrr info`.

use crate::exposure::exposed;
use std::path::Path;

use hrr_analysis::{FormattedCall, Summary};
use hrr_format::{Platform, Trace, set};
use serde_json::json;

use crate::args::Inspect;
use crate::output::{count, ending, print_json, print_lines};
use crate::set::{Member, Set};

/// A trace of up to this many bytes is checked whole, since that takes no time.
const CHECKED: u64 = 4 << 20;

/// A lone trace that need not be read, as it holds its own counts.
fn counted(path: &Path) -> Option<Set> {
    let trace = Trace::open(path).ok().filter(|trace| trace.file_size() > CHECKED)?;
    let is_alone = !hrr_analysis::is_uncut(&trace)
        && trace.header.roster.is_none()
        && set::members(path).is_empty();
    (is_alone && trace.census().is_some()).then(|| {
        let members = vec![Member { path: path.into(), trace }];
        Set { members, absent: Vec::new(), is_single: true }
    })
}

pub fn info(args: &Inspect) -> anyhow::Result<u8> {
    let set =
        counted(&args.trace).map_or_else(|| Set::open(std::slice::from_ref(&args.trace)), Ok)?;
    if args.json {
        let mut members = Vec::new();
        for Member { path, trace } in &set.members {
            let summary = Summary::of(trace)?;
            let mut fields = serde_json::to_value(&summary)?;
            fields["exposes"] =
                exposed(trace, &summary).into_iter().map(|(name, _)| name).collect();
            trace.header.roster.iter().for_each(|roster| fields["set"] = json!(roster));
            if !set.is_single {
                fields["path"] = path.to_string_lossy().into();
            }
            members.push(fields);
        }
        match set.is_single {
            true => print_json(&members[0])?,
            false => print_json(&json!({"absent": set.absent, "members": members}))?,
        }
    } else if set.is_single {
        print_lines(rows(&set.members[0].trace)?)?;
    } else {
        let mut lines = vec![format!("a set of {}", count(set.members.len() as u64, "trace"))];
        lines.extend(set.absent_text());
        for Member { path, trace } in &set.members {
            lines.extend([String::new(), format!("{}:", path.display())]);
            lines.extend(rows(trace)?.iter().map(|row| format!("  {row}")));
        }
        print_lines(lines)?;
    }
    set.require_sound().map(|()| 0)
}

fn rows(trace: &Trace) -> anyhow::Result<Vec<String>> {
    let summary = Summary::of(trace)?;
    let Summary { format_version, process, device, exit, counts, .. } = &summary;
    let mut lines = Vec::new();
    let mut row = |label: &str, text: String| lines.push(format!("{label:<15} {text}"));
    row("command", process.command.join(" "));
    if let Some(roster) = &trace.header.roster {
        row("set", format!("{}, one of {} traces", roster.label, roster.members.len()));
    }
    row(
        "platform",
        if process.platform == Platform::Amd { "AMD (HIP)" } else { "NVIDIA (CUDA driver)" }.into(),
    );
    let version = device.as_ref().map_or("never started", |device| &device.runtime_version);
    row("runtime", format!("{version}, {}", process.runtime_path));
    device
        .iter()
        .for_each(|device| row("device", format!("{} ({})", device.name, device.architecture)));
    process.settings.iter().for_each(|(name, value)| row("setting", format!("{name}={value}")));
    let seconds = counts.duration_ns as f64 / 1e9;
    row(
        "calls",
        format!(
            "{} on {} in {seconds:.3} s, {} failed",
            counts.calls,
            count(counts.threads, "thread"),
            counts.failed_calls
        ),
    );
    let held = match (trace.is_packed(), counts.bytes_stored) {
        (true, bytes) => format!("which hold {bytes} B of"),
        (false, bytes) => format!("of which {bytes} B are"),
    };
    let work =
        [(counts.launches, "launch"), (counts.copies, "copy"), (counts.allocations, "allocation")];
    row("work", work.map(|(number, noun)| count(number, noun)).join(", "));
    row(
        "data",
        format!(
            "{} B uploaded, {} B in {}",
            counts.bytes_uploaded,
            counts.bytes_read_back,
            count(counts.readbacks, "readback")
        ),
    );
    row(
        "file",
        format!(
            "{} B, {held} payloads and code; format {format_version}{}",
            counts.file_bytes,
            if trace.is_packed() { ", packed" } else { "" }
        ),
    );
    if counts.code_objects_not_stored > 0 {
        let (all, unused) =
            (count(counts.code_objects, "code object"), counts.code_objects_not_stored);
        row("code", format!("{all} loaded; {unused} never used, and not stored"));
    }
    if summary.digests_only {
        row("readbacks", "kept as hashes (--digests-only)".into());
    }
    row(
        "exposes",
        exposed(trace, &summary).into_iter().map(|(_, words)| words).collect::<Vec<_>>().join("; "),
    );
    for (function, calls) in &summary.not_replayable {
        row("not replayable", format!("{} to {function}", count(*calls, "call")));
    }

    summary.missing.iter().for_each(|what| row("missing", what.clone()));
    if let Some(exit) = exit {
        row(
            "the program",
            summary
                .timeout
                .map_or(ending(*exit), |limit| format!("was killed after {limit} s, by --timeout")),
        );
    }
    if let (None, Some(gone)) = (exit, &trace.header.gone) {
        let how = if gone.exec { "called exec" } else { "ended, and nobody saw its exit status" };
        row("the program", how.into());
    }
    last_calls(trace, &summary).into_iter().for_each(|(label, text)| row(label, text));
    Ok(lines)
}

/// Where the run stood, if it ended in a call, a fault or a timeout. Each line has a label.
pub fn last_calls(trace: &Trace, summary: &Summary) -> Vec<(&'static str, String)> {
    const SHOWN: usize = 16;
    let text = |told: &FormattedCall| {
        let range = told.range.as_ref().map_or(String::new(), |range| format!(", in {range}"));
        format!("call {}, on thread {}{range}: {}", told.call, told.thread, told.text())
    };
    let label = if trace.header.stopped.is_some() { "stopped in" } else { "never returned" };
    let mut rows: Vec<_> =
        summary.in_flight.iter().take(SHOWN).map(|told| (label, text(told))).collect();
    let more = summary.never_returned.len().saturating_sub(SHOWN);
    rows.extend((more > 0).then(|| (label, format!("{more} more, which `hrr dump` marks"))));
    rows.extend(summary.fault.iter().map(|it| {
        ("first fault", format!("{} = {}", text(it), it.result.as_deref().unwrap_or_default()))
    }));
    rows.extend(
        summary
            .last_launch
            .iter()
            .filter(|_| trace.header.stopped.is_none())
            .map(|told| ("last launch", text(told))),
    );
    rows
}
