//! What a trace gives away, and the copy of `hrr pack --no-data` that gives away less.

use std::io;
use std::path::Path;

use hrr_analysis::Summary;
use hrr_api::{Function, Kind};
use hrr_format::{Call, Trace, TraceBuilder, Value};

use crate::rewrite::rewrite;

/// Each with a name for JSON, and in words.
pub fn exposed(trace: &Trace, summary: &Summary) -> Vec<(&'static str, &'static str)> {
    let (header, has_data) = (&trace.header, !trace.header.no_data);
    let has = |parts: &[&str]| {
        trace.functions().iter().any(|name| parts.iter().any(|part| name.contains(part)))
    };
    let all = [
        (
            has_data && has(&["RegisterFatBinary", "ModuleLoad", "LibraryLoad"]),
            "code",
            "the kernels' code",
        ),
        (has_data && summary.counts.bytes_uploaded > 0, "uploads", "the data uploaded"),
        (
            has_data && summary.counts.readbacks > 0 && !header.digests_only,
            "readbacks",
            "the data read back",
        ),
        (has_data && header.digests_only, "hashes", "hashes of the data read back"),
        (has_data && has(&["hostShares"]), "host_memory", "host memory that kernels reach"),
        (!header.process.command.is_empty(), "command_line", "the command line"),
        (
            header.process.runtime_path.contains('/'),
            "host",
            "the runtime's path and the host's boot id",
        ),
        (
            trace.stacks().get(1).next().is_some(),
            "stacks",
            "source paths, lines and function names",
        ),
        (has(&["hostEntersRange", "hostMarks"]), "markers", "the text of markers"),
        (true, "calls", "the calls, with kernels' names and arguments"),
    ];
    all.into_iter()
        .filter(|(is_there, ..)| *is_there)
        .map(|(_, name, words)| (name, words))
        .collect()
}

fn blank(value: &mut Value) {
    match value {
        Value::Bytes(bytes) => bytes.fill(0),
        Value::List(items) => items.iter_mut().for_each(blank),
        _ => {}
    }
}

fn holds_data(kind: Kind) -> bool {
    match kind {
        Kind::Array(&kind) => holds_data(kind),
        Kind::Struct(fields) => fields.iter().any(|field| holds_data(field.kind)),
        _ => matches!(kind, Kind::Data),
    }
}

/// `trace` is changed too, in memory.
pub fn write_without_data(trace: &mut Trace, path: &Path) -> io::Result<()> {
    let header = &mut trace.header;
    header.no_data = true;
    let process = &mut header.process;
    process.runtime_path = process.runtime_path.rsplit('/').next().unwrap_or_default().into();
    (process.command, process.pid, process.started) = Default::default();
    process.settings.retain(|name, _| !name.contains("VISIBLE"));
    process.origin.iter_mut().for_each(|origin| origin.clock.clear());
    // They name programs and libraries.
    let missed = header
        .end
        .iter_mut()
        .map(|it| &mut it.missed)
        .chain(header.gone.iter_mut().map(|it| &mut it.missed));
    missed.flatten().for_each(|what| *what = "some GPU work of the run is in no trace".into());
    header.stopped.iter_mut().for_each(|why| *why = "it could not go on".into());

    let functions = Function::all_of(trace);
    let copy = |draft: &mut TraceBuilder, mut call: Call| {
        let params = functions[call.function].map_or(&[][..], |it| it.spec.params);
        call.args
            .iter_mut()
            .zip(params)
            .filter(|(_, param)| holds_data(param.kind))
            .for_each(|(value, _)| blank(value));
        call.outcome.iter_mut().flat_map(|it| &mut it.data).for_each(|data| data.sample = None);
        draft.copy(Call { stack: 0, ..call }).map(drop)
    };
    rewrite(trace, path, copy, |_| Ok(()))
}
