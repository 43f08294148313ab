//! Where a trace came from, and what it holds.

use hrr_analysis::{FormattedCall, Summary};
use hrr_api::Api;
use hrr_engine::files::{Member, TraceSet};
use hrr_engine::tasks::exposure::{Exposure, exposed};
use hrr_engine::{Result, describe_exit};
use hrr_format::Trace;
use serde_json::{Value, json};

use super::words::{absent, count};

pub fn json(set: &TraceSet) -> Result<Value> {
    let mut members = Vec::new();
    for Member { path, trace, .. } in &set.members {
        let summary = Summary::of(trace)?;
        let mut fields = json!(summary);
        fields["exposes"] = json!(exposed(trace, &summary));
        trace.header.roster.iter().for_each(|roster| fields["set"] = json!(roster));
        if !set.is_single {
            fields["path"] = path.to_string_lossy().into();
        }
        members.push(fields);
    }
    Ok(match set.is_single {
        true => members.remove(0),
        false => json!({"absent": set.absent, "members": members}),
    })
}

pub fn lines(set: &TraceSet) -> Result<Vec<String>> {
    if set.is_single {
        return rows(&set.first().trace);
    }
    let mut lines = vec![format!("a set of {}", count(set.members.len() as u64, "trace"))];
    lines.extend(absent(&set.absent));
    for Member { path, trace, .. } in &set.members {
        lines.extend([String::new(), format!("{}:", path.display())]);
        lines.extend(rows(trace)?.iter().map(|row| format!("  {row}")));
    }
    Ok(lines)
}

fn exposure(exposure: Exposure) -> &'static str {
    match exposure {
        Exposure::Code => "the kernels' code",
        Exposure::Uploads => "the data uploaded",
        Exposure::Readbacks => "the data read back",
        Exposure::Hashes => "hashes of the data read back",
        Exposure::HostMemory => "tracked host memory",
        Exposure::CommandLine => "the command line",
        Exposure::Host => "the runtime's path and the host's boot id",
        Exposure::Stacks => "source paths, lines and function names",
        Exposure::Markers => "the text of markers",
        Exposure::Calls => "the calls, with kernels' names and arguments",
    }
}

fn rows(trace: &Trace) -> Result<Vec<String>> {
    let summary = Summary::of(trace)?;
    let Summary { format_version, process, device, exit, counts, .. } = &summary;
    let mut lines = Vec::new();
    let mut row = |label: &str, text: String| lines.push(format!("{label:<15} {text}"));
    row("command", process.command.join(" "));
    if let Some(roster) = &trace.header.roster {
        row("set", format!("{}, one of {} traces", roster.label, roster.members.len()));
    }
    row("platform", Api::of_trace(trace).words.vendor_and_api.into());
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
        exposed(trace, &summary).into_iter().map(exposure).collect::<Vec<_>>().join("; "),
    );
    for (function, calls) in &summary.not_replayable {
        row("not replayable", format!("{} to {function}", count(*calls, "call")));
    }

    summary.missing.iter().for_each(|what| row("missing", what.clone()));
    if let Some(exit) = exit {
        row(
            "the program",
            summary.timeout.map_or(describe_exit(*exit), |limit| {
                format!("was killed after {limit} s, by --timeout")
            }),
        );
    }
    if let (None, Some(gone)) = (exit, &trace.header.gone) {
        let how = if gone.exec { "called exec" } else { "ended with an unknown exit status" };
        row("the program", how.into());
    }
    last_calls(trace, &summary).into_iter().for_each(|(label, text)| row(label, text));
    Ok(lines)
}

/// Where the run stood, if it ended in a call, a fault or a timeout. Each line has a label.
pub(super) fn last_calls(trace: &Trace, summary: &Summary) -> Vec<(&'static str, String)> {
    const SHOWN: usize = 16;
    let text = |call: &FormattedCall| {
        let range = call.range.as_ref().map_or(String::new(), |range| format!(", in {range}"));
        format!("call {}, on thread {}{range}: {}", call.call, call.thread, call.headline())
    };
    let label = if trace.header.stopped.is_some() { "stopped in" } else { "never returned" };
    let mut rows: Vec<_> =
        summary.in_flight.iter().take(SHOWN).map(|call| (label, text(call))).collect();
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
            .map(|call| ("last launch", text(call))),
    );
    rows
}
