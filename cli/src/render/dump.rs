//! A trace's calls, one to a line. They are written as they are read, since there may be millions.

use std::io::{self, Write};

use hrr_analysis::Filter;
use hrr_engine::Result;
use hrr_engine::files::{Member, TraceSet};
use hrr_format::Trace;

use crate::terminal::{json_text, printable};

/// Writes the calls of each member, and calls `done` once they are flushed.
pub fn write(
    set: &TraceSet,
    filter: &Filter,
    json: bool,
    out: impl Write,
    mut done: impl FnMut(&Trace),
) -> Result<()> {
    let mut out = io::BufWriter::new(out);
    let in_list = json && !set.is_single;
    if in_list {
        write!(out, "{{\"absent\":{},\"members\":[", json_text(&set.absent)?)?;
    }
    for (at, Member { path, trace, .. }) in set.members.iter().enumerate() {
        let path = path.to_string_lossy();
        let between = |mark| if at > 0 { mark } else { "" };
        match (json, set.is_single) {
            (true, true) => write!(out, "{{")?,
            (true, false) => write!(out, "{}{{\"path\":{},", between(","), json_text(&path)?)?,
            (false, true) => {}
            (false, false) => writeln!(out, "{}{}:", between("\n"), printable(&path))?,
        }
        calls(trace, filter, json, &mut out)?;
        out.flush()?;
        done(trace);
    }
    if in_list {
        writeln!(out, "]}}")?;
    }
    Ok(out.flush()?)
}

/// As JSON, the calls are the rest of an object that the caller has opened.
fn calls(trace: &Trace, filter: &Filter, json: bool, out: &mut impl Write) -> Result<()> {
    let mut between = "";
    if json {
        write!(out, "\"missing\":{},\"calls\":[", json_text(&trace.missing())?)?;
    }
    filter.for_each_match(trace, |call| -> Result<()> {
        Ok(match json {
            true => write!(out, "{}\n{}", std::mem::replace(&mut between, ","), json_text(&call)?),
            false => writeln!(out, "{}", printable(&call.to_string())),
        }?)
    })?;
    if json {
        writeln!(out, "\n]}}")?;
    }
    Ok(())
}
