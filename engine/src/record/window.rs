//! Cuts a trace down to its window: the part of a long run that the user asked for.

use std::path::Path;

use hrr_analysis::WindowCut;
use hrr_format::{Call, Exit, Trace, TraceBuilder};

use crate::error::{Error, Result};
use crate::files::{self, Output, rewrite};

/// A trace with fewer bytes of payloads than this takes no time to rewrite.
const LARGE: u64 = 64 << 20;

/// Cuts a trace that is not sealed yet without rewriting it, if it is large and would hardly shrink.
/// Returns the cut, if it was made.
pub fn cut_in_place(path: &Path) -> Option<WindowCut> {
    let trace = Trace::open(path).ok().filter(hrr_analysis::is_uncut)?;
    (trace.stored_bytes() >= LARGE.max(trace.file_size() / 2)).then_some(())?;
    let cut = WindowCut::of(&trace).ok()?.filter(|cut| !cut.drops_data)?;
    drop(trace);
    hrr_format::cut(path, |call| cut.keeps(call)).ok().map(|()| cut)
}

/// Writes the window's calls, and the earlier ones that they need, over `output`.
pub fn cut_window(path: &Path, output: &Path) -> Result<()> {
    let mut trace = files::open(path)?;
    let cut = WindowCut::of(&trace).map_err(|error| Error::Trace { path: path.into(), error })?;
    let cut = cut.ok_or(Error::WindowNeverOpened)?;
    // How the run ended later says nothing of the window.
    for end in trace.header.end.iter_mut().filter(|_| cut.is_closed) {
        (end.exit, end.timeout) = (Exit::Code(0), None);
    }
    let copy = |builder: &mut TraceBuilder, call: Call| match cut.keeps(&call) {
        true => builder.copy(call).map(drop),
        false => Ok(()),
    };
    Output::new(output, true).write(|file| Ok(rewrite(&trace, file.path(), copy, |_| Ok(()))?))
}
