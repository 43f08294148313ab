//! Keeps the program from being blamed for what follows a readback that differed.
//!
//! The host acts on what it reads back: a count may size the next launch. A replay goes on with the
//! recorded calls, so from a readback that differs they need no longer fit the data, and a fault or
//! a changed status after it says nothing about the program.

use std::collections::BTreeMap;

use hrr_analysis::{Ending, Readback};
use hrr_format::Trace;

use super::failure::is_as_recorded;
use super::report::{Difference, Finding, Report};
use crate::error::Result;

/// Marks the failure and the changed statuses of one pass that come after any of the calls in
/// `differing`.
pub fn mark(
    trace: &Trace,
    readbacks: &BTreeMap<u64, Readback>,
    differing: &[u64],
    differences: &mut [Difference],
) -> Result<()> {
    let seen_by_host = differing.iter().filter_map(|call| readbacks.get_key_value(call));
    let Some(first) = seen_by_host.clone().map(|(call, _)| *call).min() else { return Ok(()) };
    // Hosts count and index with integers, so those are likelier than the noise before them.
    let integers = seen_by_host.filter(|(_, it)| it.typed.is_some_and(|it| !it.element.is_float()));
    let integer = integers.map(|(call, _)| *call).min();
    for difference in differences.iter_mut().filter(|it| it.finding.readback().is_none()) {
        if !difference.finding.is_failure()
            || !is_as_recorded(trace, &Ending::of(trace)?, difference)
        {
            difference.diverged_at =
                integer.into_iter().chain([first]).find(|it| *it < difference.call);
        }
    }
    Ok(())
}

/// Replaces all that is marked by one finding, at the readback.
pub fn restate(report: &mut Report) {
    let marked: Vec<_> = report.differences.extract_if(.., |it| it.diverged_at.is_some()).collect();
    let first = marked.into_iter().min_by_key(|it| it.call);
    if let Some(Difference { call: then_call, finding, diverged_at: Some(call), .. }) = first {
        let at = report.differences.partition_point(|it| it.call < call);
        let diverged = Finding::Diverged { then_call, then: finding.into() };
        report.differences.insert(at, Difference::new(call, diverged));
    }
}
