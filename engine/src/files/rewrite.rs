//! Writes a new trace from the calls of another.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use hrr_analysis::Summary;
use hrr_format::{Call, End, Trace, TraceBuilder, UnobservedEnd};

/// Writes a changed copy of a trace, which stays a member of its set and ends as the original did.
/// `copy` is given each call, and `last` may add more.
pub fn rewrite(
    trace: &Trace,
    path: &Path,
    mut copy: impl FnMut(&mut TraceBuilder, Call) -> io::Result<()>,
    last: impl FnOnce(&mut TraceBuilder) -> io::Result<()>,
) -> io::Result<()> {
    TraceBuilder::write(trace, path, |builder| {
        trace.calls().try_for_each(|call| copy(builder, call.map_err(io::Error::other)?))?;
        last(builder)
    })?;
    let header = &trace.header;
    header.roster.iter().try_for_each(|roster| hrr_format::add_membership(path, roster.clone()))?;
    let census =
        Trace::open(path).and_then(|new| Summary::census(&new)).map_err(io::Error::other)?;
    hrr_format::add_call_totals(path, census)?;
    let missed =
        |own: &[String]| trace.why_cut_short().into_iter().chain(own.iter().cloned()).collect();
    match (&header.end, header.gone.clone().unwrap_or_default()) {
        (Some(end), _) => {
            hrr_format::seal(path, End { missed: missed(&end.missed), ..end.clone() })
        }
        (None, gone) => hrr_format::seal_unobserved(
            path,
            UnobservedEnd { missed: missed(&gone.missed), ..gone },
        ),
    }
}

/// Copies the calls whose numbers are in `kept`. `before` is called ahead of each.
pub fn copy_calls(
    trace: &Trace,
    kept: &BTreeSet<u64>,
    builder: &mut TraceBuilder,
    mut before: impl FnMut(&mut TraceBuilder, &Call) -> io::Result<()>,
) -> io::Result<()> {
    for call in trace.calls().take(kept.last().map_or(0, |last| *last as usize)) {
        let call = call.map_err(io::Error::other)?;
        if kept.contains(&call.number) {
            before(builder, &call)?;
            builder.copy(call)?;
        }
    }
    Ok(())
}
