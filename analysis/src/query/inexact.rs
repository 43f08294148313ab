//! Follows data from the instructions that hardware only approximates to the readbacks that they feed.
//!
//! A kernel counts as one step: all that it writes is fed by all that it reads and runs.

use std::collections::{BTreeMap, HashMap};

use hrr_api::Observed;
use hrr_format::{Error, Trace};

use crate::model::{AccessKind, Model, WorkKind};

/// The bytes that are fed, as disjoint ranges by their starts: the end, and the launch that they came from.
#[derive(Default)]
struct Fed(BTreeMap<u64, (u64, u64)>);

impl Fed {
    fn within(&self, start: u64, end: u64) -> Option<u64> {
        self.0
            .range(..end)
            .next_back()
            .filter(|(_, (reach, _))| *reach > start)
            .map(|(_, (_, launch))| *launch)
    }

    fn set(&mut self, start: u64, end: u64, launch: Option<u64>) {
        while let Some((&first, &(reach, old))) =
            self.0.range(..end).next_back().filter(|(_, (reach, _))| *reach > start)
        {
            self.0.remove(&first);
            self.0.extend((first < start).then_some((first, (start, old))));
            self.0.extend((reach > end).then_some((end, (reach, old))));
        }
        self.0.extend(launch.map(|launch| (start, (end, launch))));
    }
}

/// `readbacks` has the index of a byte for each call. Those that are fed get the launch and its instructions.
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
    let (mut model, mut fed, mut found) =
        (Model::new(trace, observed)?, Fed::default(), HashMap::new());
    for call in trace.calls().take(last as usize) {
        let call = call?;
        let launch =
            addresses.get(&call.number).and_then(|at| fed.within(*at, at.saturating_add(1)));
        found.extend(launch.map(|launch| (call.number, (launch, inexact[&launch].clone()))));
        if let Some(new) =
            model.invocation(&call).and_then(|it| it.allocation()).filter(|it| it.len > 0)
        {
            fed.set(new.address, new.address.saturating_add(new.len), None);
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
                .find_map(|it| fed.within(it.range.start, it.range.end))
                .or(own);
            accesses()
                .filter(|it| it.kind != AccessKind::Read)
                .for_each(|it| fed.set(it.range.start, it.range.end, launch));
        })?;
    }
    Ok(found)
}
