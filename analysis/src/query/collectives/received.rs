//! Which operation some received bytes are from, and which call that is on another rank.

use hrr_api::{Function, Invocation, Membership};
use hrr_format::{Call, Error, Trace};

use crate::model::{Issued, Operations};

#[derive(Clone, Debug)]
pub struct Received {
    /// The operation's call.
    pub call: u64,
    pub membership: Membership,
    /// For a collective, how many came before it on its communicator.
    pub ordinal: Option<u64>,
    /// The one rank of the communicator that the first NaN or infinity can have come from, if it is
    /// not this rank's own.
    pub source: Option<u32>,
}

/// Gives `pick` each call and its operation, until it returns something.
fn search<T>(
    trace: &Trace,
    mut pick: impl FnMut(&Operations, (&Call, Invocation), Option<Issued>) -> Option<T>,
) -> Result<Option<T>, Error> {
    let (functions, mut operations) = (Function::all_of(trace), Operations::default());
    for call in trace.calls() {
        let call = call?;
        let Some(invocation) = functions[call.function].map(|it| Invocation::of(it, &call)) else {
            continue;
        };
        let issued = operations.follow(&call, invocation);
        if let Some(found) = pick(&operations, (&call, invocation), issued) {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

/// `record` is the number of a record of received data.
pub fn received_in(trace: &Trace, record: u64) -> Result<Option<Received>, Error> {
    let found = search(trace, |operations, (call, invocation), _| {
        let start = invocation.transfer().filter(|_| call.number == record)?.to.base;
        Some((operations.behind(call, invocation)?, start, call.data().first()?.payload.clone()?))
    })?;
    let Some((Issued { call, operation, membership, ordinal }, start, payload)) = found else {
        return Ok(None);
    };
    let bytes = trace.read(&payload)?;
    let offset = operation
        .element
        .and_then(|it| Some(it.numbers(&bytes).position(|it| !it.is_finite())? * it.width()));
    let source = offset.and_then(|it| operation.source(start.saturating_add(it as u64)));
    let other = (membership.size == 2).then_some(membership.rank ^ 1);
    Ok(Some(Received { call, membership, ordinal, source: source.or(other) }))
}

/// The call by which a trace's process took part in that collective, and its rank there.
pub fn collective_call(trace: &Trace, received: &Received) -> Result<Option<(u64, u32)>, Error> {
    let wanted = (received.membership.id, received.ordinal);
    let is_wanted = |it: &Issued| {
        (it.membership.id, it.ordinal) == wanted && wanted.0 != 0 && wanted.1.is_some()
    };
    search(trace, |_, _, issued| issued.filter(is_wanted).map(|it| (it.call, it.membership.rank)))
}
