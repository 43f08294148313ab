//! Which call last wrote a byte that was read back.

use std::collections::{BTreeMap, HashMap};

use hrr_api::{Function, HostRecord, Invocation, Observed};
use hrr_format::{Error, Trace};
use serde::Serialize;

use crate::describe::CallRef;
use crate::model::{AccessKind, Model, WorkKind};

#[derive(Clone, Serialize)]
pub struct LastWriter {
    #[serde(flatten)]
    pub by: CallRef,
    /// False if the writer is a kernel, whose writes are a guess.
    pub certain: bool,
}

/// For each readback, the address that the byte with the given index came from.
pub(crate) fn sources(
    trace: &Trace,
    readbacks: &BTreeMap<u64, u64>,
) -> Result<HashMap<u64, u64>, Error> {
    let last = readbacks.keys().last().copied().unwrap_or(0);
    let (functions, mut addresses) = (Function::all_of(trace), HashMap::new());
    for call in trace.calls().take(last as usize) {
        let call = call?;
        let Some((index, function)) = readbacks.get(&call.number).zip(functions[call.function])
        else {
            continue;
        };
        let invocation = Invocation::of(function, &call);
        let address = match (invocation.transfer(), invocation.host_record()) {
            (Some(copy), _) => copy.from.base.checked_add(copy.offset(&copy.from, *index)),
            (_, Some(HostRecord::ReadsBack { at, .. })) => at.checked_add(*index),
            _ => None,
        };
        addresses.extend(address.map(|address| (call.number, address)));
    }
    Ok(addresses)
}

/// Finds the last writer of one byte of each readback. `readbacks` has that byte's index for each
/// call. A byte that nothing wrote has no entry in the result.
pub fn last_writers(
    trace: &Trace,
    readbacks: &BTreeMap<u64, u64>,
) -> Result<HashMap<u64, LastWriter>, Error> {
    let Some(&last) = readbacks.keys().last() else { return Ok(HashMap::new()) };
    let addresses = sources(trace, readbacks)?;
    let mut writers: BTreeMap<u64, Option<LastWriter>> =
        addresses.values().map(|address| (*address, None)).collect();
    let (mut model, mut found) = (Model::new(trace, Observed::new())?, HashMap::new());
    for call in trace.calls().take(last as usize) {
        let call = call?;
        let writer = addresses.get(&call.number).and_then(|address| writers[address].clone());
        found.extend(writer.map(|writer| (call.number, writer)));
        let new = model.invocation(&call).and_then(|it| match it.host_record() {
            Some(HostRecord::AllocatesBlock { at, size }) => Some((at, size)),
            _ => it.allocation().map(|new| (new.address, new.len)),
        });
        new.inspect(|(at, len)| {
            writers.range_mut(*at..at.saturating_add(*len)).for_each(|(_, it)| *it = None)
        });
        model.follow(&call, &mut |_, execution| {
            let writer = |certain| {
                Some(LastWriter { by: CallRef::work(execution.call, execution.work.call), certain })
            };
            // A kernel that is only given another part of the allocation is the last resort.
            for (range, _) in execution.work.reach.iter().filter(|(_, may_write)| *may_write) {
                writers
                    .range_mut(range.clone())
                    .filter(|(_, it)| it.is_none())
                    .for_each(|(_, it)| *it = writer(false));
            }
            for access in execution.work.accesses.iter().filter(|it| {
                it.kind != AccessKind::Read && execution.work.kind != WorkKind::Lifetime
            }) {
                writers
                    .range_mut(access.range.clone())
                    .for_each(|(_, it)| *it = writer(access.is_certain));
            }
        })?;
    }
    CallRef::fill_in(trace, found.values_mut().map(|it| &mut it.by))?;
    Ok(found)
}

/// For each checkpoint among these calls, the launch whose output it holds.
pub fn checkpointed_launches(
    trace: &Trace,
    calls: impl IntoIterator<Item = u64>,
) -> Result<HashMap<u64, u64>, Error> {
    let (wanted, functions) =
        (std::collections::BTreeSet::from_iter(calls), Function::all_of(trace));
    let last = wanted.last().filter(|_| functions.iter().flatten().any(Function::is_checkpoint));
    let (mut launches, mut found) = (HashMap::new(), HashMap::new());
    for call in trace.calls().take(last.map_or(0, |last| *last as usize)) {
        let call = call?;
        let Some(function) = functions[call.function] else { continue };
        if Invocation::of(function, &call).launches() {
            launches.insert(call.thread, call.number);
        } else if function.is_checkpoint() && wanted.contains(&call.number) {
            found.extend(launches.get(&call.thread).map(|launch| (call.number, *launch)));
        }
    }
    Ok(found)
}
