//! Which call last wrote a byte that was read back.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use hrr_api::{Function, HostRecord, Invocation, Observed};
use hrr_format::{Error, Trace};
use serde::Serialize;

use crate::describe::CallRef;
use crate::model::{AccessKind, Given, Model, WorkKind};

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
            Some(HostRecord::AllocatesBlock { at, size, .. }) => Some((at, size)),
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

/// For each checkpoint among these calls, the launch whose output it holds. For a graph, that
/// includes the first node that may write the bytes.
pub fn checkpointed_launches(
    trace: &Trace,
    calls: impl IntoIterator<Item = u64>,
) -> Result<HashMap<u64, CallRef>, Error> {
    let (wanted, functions) = (BTreeSet::from_iter(calls), Function::all_of(trace));
    let mut found = HashMap::new();
    let Some(last) =
        wanted.last().filter(|_| functions.iter().flatten().any(Function::is_checkpoint))
    else {
        return Ok(found);
    };
    // Each thread's last launch, and what its nodes may write.
    let mut launches = HashMap::<u32, (u64, Vec<(Given, u64)>)>::new();
    let mut model = Model::new(trace, Observed::new())?;
    for call in trace.calls().take(*last as usize) {
        let call = call?;
        let (number, thread, invocation) = (call.number, call.thread, model.invocation(&call));
        let checked =
            invocation.filter(|it| it.function.is_checkpoint() && wanted.contains(&number));
        if let Some((copy, (launch, written))) =
            checked.and_then(|it| it.transfer()).zip(launches.get(&thread))
        {
            // Nodes reuse memory, and the checkpoint has what the newest block there holds.
            let nodes = written.iter().filter(|(it, _)| it.range.contains(&copy.from.base));
            let node = nodes.min_by_key(|(it, _)| Reverse(it.made_by)).map_or(*launch, |it| it.1);
            found.insert(number, CallRef::work(*launch, node));
        }
        let is_launch = invocation.is_some_and(|it| it.function.is_launch() && !it.calls_back());
        if is_launch {
            launches.insert(thread, (number, Vec::new()));
        }
        model.follow_without_data(call, &mut |_, execution| {
            if let Some((_, written)) = launches.get_mut(&thread).filter(|_| is_launch) {
                let given = execution.work.launch.iter().flat_map(|it| &it.buffers);
                written.extend(
                    given.filter(|it| it.may_write).map(|it| (it.clone(), execution.work.call)),
                );
            }
        })?;
    }
    Ok(found)
}
