//! The nodes that each launch of a graph runs, for a replay that is to run them one at a time.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use hrr_api::{Observed, is_fault};
use hrr_format::{Error, Outcome, Trace};

use crate::model::Model;

/// For each launch of a graph, its nodes in an order in which they may run. A node is the list of
/// the calls that describe it, of which the last is the one that reports name.
pub type GraphNodes = BTreeMap<u64, Vec<Vec<u64>>>;

/// The launches among these calls whose graphs hold only kernels, copies and fills.
pub fn graph_nodes(trace: &Trace, calls: RangeInclusive<u64>) -> Result<GraphNodes, Error> {
    let (mut model, mut found) = (Model::new(trace, Observed::new())?, GraphNodes::new());
    for call in trace.calls().take(*calls.end() as usize) {
        let mut call = call?;
        let is_wanted = calls.contains(&call.number)
            && model.invocation(&call).is_some_and(|it| model.launches_separable_graph(it));
        // A node may fault so soon that the launch returns the fault, or never returns.
        if is_wanted && call.outcome.as_ref().is_none_or(|it| is_fault(it.status)) {
            call.outcome = Some(Outcome::default());
        }
        model.follow_without_data(call, &mut |_, execution| {
            if is_wanted {
                let node = [&execution.work.earlier_calls[..], &[execution.work.call]].concat();
                found.entry(execution.call).or_default().push(node);
            }
        })?;
    }
    Ok(found)
}
