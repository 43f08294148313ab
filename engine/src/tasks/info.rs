//! Opens traces in order to summarise them.

use std::path::Path;

use hrr_format::{Trace, set};

use crate::error::Result;
use crate::files::{Member, TraceSet};

/// A trace of up to this many bytes is checked whole, since that takes no time.
const ALWAYS_CHECKED: u64 = 4 << 20;

/// [`TraceSet::open`], except that a large lone trace is not read if it holds its own counts.
pub fn open_for_summary(name: &Path) -> Result<TraceSet> {
    with_stored_counts(name).map_or_else(|| TraceSet::open(name), Ok)
}

fn with_stored_counts(path: &Path) -> Option<TraceSet> {
    let trace = Trace::open(path).ok().filter(|trace| trace.file_size() > ALWAYS_CHECKED)?;
    let is_alone = !hrr_analysis::is_uncut(&trace)
        && trace.header.roster.is_none()
        && set::members(path).is_empty();
    (is_alone && trace.census().is_some()).then(|| {
        let members = vec![Member::new(path.into(), trace)];
        TraceSet { members, absent: Vec::new(), is_single: true }
    })
}
