//! With XNACK, a kernel may use ordinary host memory. The trace lacks that memory, so a replay
//! faults.

use super::failure::Failure;
use super::report::{Gap, Report};
use crate::error::Result;
use hrr_api::code_object::has_xnack;
use hrr_format::Trace;

const REASON: &str = "its kernel uses ordinary host memory, which XNACK allows and hrr does not record, so the replay ends here";

pub fn may_excuse(trace: &Trace) -> bool {
    trace.header.device.as_ref().is_some_and(|it| has_xnack(&it.architecture))
}

/// Turns a fault on such memory from a difference into a gap, since neither the program nor the GPU
/// is to blame.
pub fn excuse_host_fault(trace: &Trace, report: &mut Report) -> Result<()> {
    if !may_excuse(trace) {
        return Ok(());
    }
    let mut differences = report.differences.iter().enumerate();
    let failure =
        differences.find_map(|(at, it)| Some((at, Failure::of(trace, it, it.diagnosis.as_ref()?))));
    let Some((at, failure)) = failure else { return Ok(()) };
    if let Some((first_call, function)) = failure?.new_fault_on_host_memory() {
        report.differences.remove(at);
        report.left_out.push(Gap {
            function: function.into(),
            reason: REASON.into(),
            count: 1,
            first_call,
        });
    }
    Ok(())
}
