//! `hrr info` and `hrr dump`.

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Context;
use hrr_analysis::{Narrator, Summary};
use hrr_format::{Platform, Trace};

use crate::args::Inspect;
use crate::output::{count, ending, json_text, print_json, print_lines, printable, say};

pub fn open(path: &Path) -> anyhow::Result<Trace> {
    Trace::open(path).with_context(|| path.display().to_string())
}

/// Also checks the payloads and the records, so that damage shows before anything is reported.
pub fn open_checked(path: &Path) -> anyhow::Result<Trace> {
    let trace = open(path)?;
    let checked =
        trace.check_payloads().and_then(|()| trace.calls().try_for_each(|call| call.map(drop)));
    checked.with_context(|| path.display().to_string())?;
    Ok(trace)
}

pub fn info(args: &Inspect) -> anyhow::Result<u8> {
    let summary = Summary::of(&open_checked(&args.trace)?)?;
    if args.json {
        print_json(&summary)?;
        return Ok(0);
    }
    let Summary { format_version, process, device, exit, counts, .. } = &summary;
    let mut lines = Vec::new();
    let mut row = |label: &str, text: String| lines.push(format!("{label:<15} {text}"));
    row("command", process.command.join(" "));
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
            "{} B, of which {} B are payloads and code; format {format_version}",
            counts.file_bytes, counts.bytes_stored
        ),
    );
    for (function, calls) in &summary.not_replayable {
        row("not replayable", format!("{} to {function}", count(*calls, "call")));
    }
    summary.never_returned.iter().for_each(|call| row("never returned", format!("call {call}")));
    summary.missing.iter().for_each(|what| row("missing", what.clone()));
    exit.iter().for_each(|exit| row("the program", ending(*exit)));
    print_lines(lines)?;
    Ok(0)
}

pub fn dump(args: &Inspect) -> anyhow::Result<u8> {
    let trace = open_checked(&args.trace)?;
    let (mut narrator, mut out) = (Narrator::new(&trace), BufWriter::new(std::io::stdout().lock()));
    if args.json {
        write!(out, "{{\"missing\":{},\"calls\":[", json_text(&trace.missing())?)?;
    }
    for call in trace.calls() {
        let told = narrator.tell(&call?);
        if args.json {
            write!(out, "{}\n{}", if told.call > 1 { "," } else { "" }, json_text(&told)?)?;
        } else {
            writeln!(out, "{}", printable(&told.to_string()))?;
        }
    }
    if args.json {
        writeln!(out, "\n]}}")?;
    }
    out.flush()?;
    trace.missing().iter().for_each(|what| say!("incomplete: {what}"));
    Ok(0)
}
