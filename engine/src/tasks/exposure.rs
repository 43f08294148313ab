//! What a trace gives away about its program, and a copy without data that gives away less.

use std::io;
use std::path::Path;

use hrr_analysis::Summary;
use hrr_api::{Function, HostRecordKind, Kind};
use hrr_format::{Call, Trace, TraceBuilder, Value};

use crate::files::rewrite;

/// Something that a reader of a trace can learn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Exposure {
    Code,
    Uploads,
    Readbacks,
    /// Hashes of the readbacks.
    Hashes,
    /// Host memory that kernels reach.
    HostMemory,
    CommandLine,
    /// The runtime's path and the host's boot id.
    Host,
    Stacks,
    Markers,
    Calls,
}

pub fn exposed(trace: &Trace, summary: &Summary) -> Vec<Exposure> {
    let (header, has_data) = (&trace.header, !trace.header.no_data);
    let functions = || Function::all_of(trace).into_iter().flatten();
    let has = |act| functions().any(|it| it.host_record_kind() == Some(act));
    let all = [
        (Exposure::Code, has_data && functions().any(|it| it.loads_code())),
        (Exposure::Uploads, has_data && summary.counts.bytes_uploaded > 0),
        (Exposure::Readbacks, has_data && summary.counts.readbacks > 0 && !header.digests_only),
        (Exposure::Hashes, has_data && header.digests_only),
        (Exposure::HostMemory, has_data && has(HostRecordKind::Tracks)),
        (Exposure::CommandLine, !header.process.command.is_empty()),
        (Exposure::Host, header.process.runtime_path.contains('/')),
        (
            Exposure::Stacks,
            trace.stacks().locations.iter().any(|it| it.library_function().is_none()),
        ),
        (Exposure::Markers, has(HostRecordKind::EntersRange) || has(HostRecordKind::Marks)),
        (Exposure::Calls, true),
    ];
    all.into_iter().filter_map(|(exposure, is_there)| is_there.then_some(exposure)).collect()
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

/// Writes a copy with no payloads, code, stacks, command line or paths. The header of `trace` is
/// blanked too, in memory.
pub(super) fn write_without_data(trace: &mut Trace, path: &Path) -> io::Result<()> {
    let header = &mut trace.header;
    header.no_data = true;
    let process = &mut header.process;
    process.runtime_path = process.runtime_path.rsplit('/').next().unwrap_or_default().into();
    (process.command, process.pid, process.started) = Default::default();
    process.settings.retain(|name, _| !name.contains("VISIBLE"));
    process.origin.iter_mut().for_each(|origin| origin.clock.clear());
    // The notes of what was missed name programs and libraries.
    let missed = header
        .end
        .iter_mut()
        .map(|it| &mut it.missed)
        .chain(header.gone.iter_mut().map(|it| &mut it.missed));
    missed.flatten().for_each(|what| *what = "some GPU work of the run is in no trace".into());
    header.stopped.iter_mut().for_each(|why| *why = "it could not go on".into());

    let functions = Function::all_of(trace);
    let copy = |builder: &mut TraceBuilder, mut call: Call| {
        let params = functions[call.function].map_or(&[][..], |it| it.spec.params);
        call.args
            .iter_mut()
            .zip(params)
            .filter(|(_, param)| holds_data(param.kind))
            .for_each(|(value, _)| blank(value));
        call.outcome.iter_mut().flat_map(|it| &mut it.data).for_each(|data| data.sample = None);
        builder.copy(Call { stack: 0, ..call }).map(drop)
    };
    rewrite(trace, path, copy, |_| Ok(()))
}
