//! Writes a trace anew, with changes. It stays a member of its set, and ends as the old one did.

use std::io;
use std::path::Path;

use hrr_analysis::Summary;
use hrr_format::{Call, End, Gone, Trace, TraceBuilder};

/// `copy` is given each call. `last` may add more.
pub fn rewrite(
    trace: &Trace,
    path: &Path,
    mut copy: impl FnMut(&mut TraceBuilder, Call) -> io::Result<()>,
    last: impl FnOnce(&mut TraceBuilder) -> io::Result<()>,
) -> io::Result<()> {
    TraceBuilder::write(trace, path, |draft| {
        trace.calls().try_for_each(|call| copy(draft, call.map_err(io::Error::other)?))?;
        last(draft)
    })?;
    let header = &trace.header;
    header.roster.iter().try_for_each(|roster| hrr_format::enrol(path, roster.clone()))?;
    let census =
        Trace::open(path).and_then(|new| Summary::census(&new)).map_err(io::Error::other)?;
    hrr_format::keep_census(path, census)?;
    let missed =
        |own: &[String]| trace.why_cut_short().into_iter().chain(own.iter().cloned()).collect();
    match (&header.end, header.gone.clone().unwrap_or_default()) {
        (Some(end), _) => {
            hrr_format::seal(path, End { missed: missed(&end.missed), ..end.clone() })
        }
        (None, gone) => {
            hrr_format::seal_unseen(path, Gone { missed: missed(&gone.missed), ..gone })
        }
    }
}
