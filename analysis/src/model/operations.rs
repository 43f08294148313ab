//! The collectives, sends and receives of one process, each with its rank in its communicator.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use hrr_api::{HostRecord, Invocation, Membership, Operation, Pattern};
use hrr_format::Call;

/// The records of what an operation received are looked for among so many, which is a large group.
const MOST_RECENT: usize = 1 << 12;

#[derive(Clone, Copy)]
pub struct Issued {
    pub call: u64,
    pub operation: Operation,
    pub membership: Membership,
    /// For a collective, how many the rank had made on its communicator before.
    pub ordinal: Option<u64>,
}

impl Issued {
    /// What it sends, as far as the trace tells that.
    pub fn sent(&self) -> Vec<Range<u64>> {
        self.operation.exchange(self.membership, |_| None).unwrap_or_default().sent
    }
}

/// It must be given all calls, in order.
#[derive(Default)]
pub struct Operations {
    memberships: HashMap<u64, Membership>,
    /// By thread.
    joining: HashMap<u32, Membership>,
    recent: HashMap<u32, VecDeque<Issued>>,
    /// By communicator and rank.
    counts: HashMap<(u64, u32), u64>,
}

impl Operations {
    /// Returns the call's operation. One that failed is none, but one that never returned is.
    pub fn follow(&mut self, call: &Call, invocation: Invocation) -> Option<Issued> {
        match invocation.host_record() {
            Some(HostRecord::KnowsRank { communicator: 0, membership }) => {
                self.joining.insert(call.thread, membership);
            }
            Some(HostRecord::KnowsRank { communicator, membership }) => {
                self.memberships.insert(communicator, membership);
            }
            _ => {}
        }
        let operation =
            invocation.operation().filter(|_| call.succeeded() || call.outcome.is_none())?;
        let membership = match operation.pattern {
            Pattern::Join => self.joining.remove(&call.thread),
            _ => self.memberships.get(&operation.communicator).copied(),
        };
        let membership = membership.unwrap_or_default();
        let ordinal = (!matches!(operation.pattern, Pattern::Send | Pattern::Receive)).then(|| {
            let count = self.counts.entry((membership.id, membership.rank)).or_default();
            std::mem::replace(count, *count + 1)
        });
        let issued = Issued { call: call.number, operation, membership, ordinal };
        let recent = self.recent.entry(call.thread).or_default();
        recent.truncate(MOST_RECENT);
        recent.push_front(issued);
        Some(issued)
    }

    /// The operation that received the bytes, if this call is the record of such.
    pub fn behind(&self, call: &Call, record: Invocation) -> Option<Issued> {
        let to = record.transfer().filter(|_| record.function.is_exchange())?.to.base;
        let has_received = |it: &&Issued| {
            let exchange = it.operation.exchange(it.membership, |_| None);
            exchange.is_none_or(|it| it.received.iter().any(|bytes| bytes.contains(&to)))
        };
        let is_upload = call.data().iter().all(|it| it.flow == hrr_format::Flow::Upload);
        self.recent.get(&call.thread).filter(|_| is_upload)?.iter().find(has_received).copied()
    }
}
