//! What each readback holds: the type of its elements, and which earlier readbacks it repeats.

use std::collections::BTreeMap;
use std::ops::Range;

use hrr_api::{HostRecord, Invocation, Observed};
use hrr_format::{Error, Flow, Payload, Trace};

use crate::model::{Model, Shadow, Typed, Types, WorkKey, WorkKind};

/// Equal for the readbacks that a loop makes of one thing, such as the loss of each step.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Series {
    size: u64,
    stack: u32,
    /// The last kernel that was given the bytes.
    writer: WorkKey,
}

pub struct Readback {
    pub payload: Payload,
    pub typed: Option<Typed>,
    pub series: Series,
}

/// The device's side of a readback, from its first byte to its last.
pub(crate) fn bytes_read(call: Invocation) -> Option<Range<u64>> {
    let (start, len) = match (call.transfer(), call.host_record()) {
        (Some(copy), _) => (copy.from.base, copy.reach(&copy.from)),
        (_, Some(HostRecord::ReadsBack { at, size })) => (at, size),
        _ => return None,
    };
    Some(start..start.saturating_add(len))
}

/// The readbacks up to the call `last`, by their calls. Checkpoints and what a rank sent are not among
/// them, since the program never sees those.
pub fn readbacks(trace: &Trace, last: u64) -> Result<BTreeMap<u64, Readback>, Error> {
    let (mut model, mut types) = (Model::new(trace, Observed::new())?, Types::default());
    let (mut writers, mut found) = (Shadow::<WorkKey>::default(), BTreeMap::new());
    for call in trace.calls().take(last as usize) {
        let call = call?;
        if let Some(invocation) = model.invocation(&call).filter(|_| call.succeeded()) {
            types.follow_call(invocation);
            let data = call.data().iter().find(|it| it.flow == Flow::Readback);
            let payload = data.and_then(|it| it.payload.clone());
            let is_seen =
                !invocation.function.is_checkpoint() && !invocation.function.is_exchange();
            if let Some(payload) = payload.filter(|_| is_seen) {
                let bytes = bytes_read(invocation).unwrap_or_default();
                let writer = writers.within(bytes.clone()).next().map(|(_, key)| *key);
                let (size, stack) = (payload.size(), call.stack);
                let series = Series { size, stack, writer: writer.unwrap_or_default() };
                let is_whole = |it: &Typed| size.is_multiple_of(it.element.width() as u64);
                let typed = types.of(&bytes).filter(is_whole);
                found.insert(call.number, Readback { payload, typed, series });
            }
        }
        model.follow_without_data(call, &mut |_, execution| {
            let work = execution.work;
            types.follow_work(work);
            for given in work.launch.iter().flat_map(|it| &it.buffers).filter(|it| it.may_write) {
                writers.set(given.range.clone(), WorkKey { function: 0, ..work.key });
            }
            if let (WorkKind::Copy, [from, to]) = (work.kind, &work.accesses[..]) {
                let writer = writers.within(from.range.clone()).next().map(|(_, key)| *key);
                writers.set(to.range.clone(), writer.unwrap_or_default());
            }
        })?;
    }
    Ok(found)
}

/// The type of some memory once the call with this number has been made.
pub fn type_after(trace: &Trace, last: u64, bytes: &Range<u64>) -> Result<Option<Typed>, Error> {
    let (mut model, mut types) = (Model::new(trace, Observed::new())?, Types::default());
    for call in trace.calls().take(last as usize) {
        let call = call?;
        model.invocation(&call).filter(|_| call.succeeded()).inspect(|it| types.follow_call(*it));
        model.follow_without_data(call, &mut |_, execution| types.follow_work(execution.work))?;
    }
    Ok(types.of(bytes))
}
