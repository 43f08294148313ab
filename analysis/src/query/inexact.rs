//! Follows data from the instructions that hardware only approximates to the readbacks that it
//! reaches.
//!
//! A kernel counts as one step: all that it writes is tainted by all that it reads and runs.

use std::collections::{BTreeMap, HashMap};

use hrr_api::Observed;
use hrr_format::{Error, Trace};

use crate::model::{AccessKind, Model, Shadow, WorkKind};

/// Finds the readbacks that are tainted, each with the launch that tainted it and that launch's
/// inexact instructions. `readbacks` has the index of the byte to look at for each call.
pub fn inexact_sources(
    trace: &Trace,
    observed: Observed,
    readbacks: &BTreeMap<u64, u64>,
) -> Result<HashMap<u64, (u64, Vec<String>)>, Error> {
    let names = |all: &[hrr_api::Dispatch]| {
        all.iter().flat_map(|it| it.inexact.clone()).collect::<Vec<_>>()
    };
    let inexact: HashMap<_, _> = observed
        .iter()
        .map(|(call, all)| (*call, names(all)))
        .filter(|(_, names)| !names.is_empty())
        .collect();
    let (addresses, last) =
        (super::writers::sources(trace, readbacks)?, readbacks.keys().last().map_or(0, |it| *it));
    let (mut model, mut found) = (Model::new(trace, observed)?, HashMap::new());
    // For each tainted byte, the launch that ran the inexact instructions.
    let mut taint = Shadow::<Option<u64>>::default();
    for call in trace.calls().take(last as usize) {
        let call = call?;
        let launch = addresses
            .get(&call.number)
            .and_then(|at| *taint.within(*at..at.saturating_add(1)).next()?.1);
        found.extend(launch.map(|launch| (call.number, (launch, inexact[&launch].clone()))));
        if let Some(new) =
            model.invocation(&call).and_then(|it| it.allocation()).filter(|it| it.len > 0)
        {
            taint.set(new.address..new.address.saturating_add(new.len), None);
        }
        model.follow(&call, &mut |_, execution| {
            let accesses = || {
                execution.work.accesses.iter().filter(|it| {
                    it.is_certain
                        && !it.range.is_empty()
                        && execution.work.kind != WorkKind::Lifetime
                })
            };
            let own = Some(execution.call).filter(|call| inexact.contains_key(call));
            let launch = accesses()
                .filter(|it| it.kind != AccessKind::Write)
                .find_map(|it| *taint.within(it.range.clone()).next_back()?.1)
                .or(own);
            accesses()
                .filter(|it| it.kind != AccessKind::Read)
                .for_each(|it| taint.set(it.range.clone(), launch));
        })?;
    }
    Ok(found)
}
