//! The accesses to some bytes that the host may not have waited for yet.

use hrr_api::{Clock, Epoch, Order, QueueId};

use crate::describe::CallRef;
use crate::model::{AccessKind, WorkKey, WorkKind};

/// Unordered writes race with each other, so more than this many tell nothing new.
const MAX_WRITES: usize = 64;
/// A list this short is cleared of outdated accesses whenever one is added.
const SHORT: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub struct PendingAccess {
    pub epoch: Epoch,
    pub stream: QueueId,
    /// The call that ran the work.
    pub call: u64,
    /// The call that described the work.
    pub work: u64,
    pub key: WorkKey,
    pub kind: WorkKind,
    pub access_kind: AccessKind,
    pub is_certain: bool,
    pub looks_synchronous: bool,
    /// Whether the work writes any memory that the host can read.
    pub signals_host: bool,
}

impl PendingAccess {
    /// Whether this access can stand in for `older`: whatever conflicts with that one conflicts
    /// with this one too, and with the same certainty.
    fn covers(&self, older: &Self) -> bool {
        (self.access_kind == AccessKind::Write || self.access_kind == older.access_kind)
            && (self.is_certain || !older.is_certain)
            && (self.kind != WorkKind::Checkpoint) == (older.kind != WorkKind::Checkpoint)
    }

    pub fn named(&self) -> CallRef {
        CallRef::work(self.call, self.work)
    }

    pub fn verb(&self) -> &'static str {
        match (self.access_kind, self.is_certain) {
            _ if self.kind == WorkKind::Lifetime => "allocates or frees",
            (AccessKind::Read, true) => "reads",
            (AccessKind::Read, false) => "may read",
            (AccessKind::Write, true) => "writes",
            (AccessKind::Write, false) => "may write",
            (AccessKind::Atomic, _) => "updates atomically",
        }
    }
}

/// A list for each [`AccessKind`], so that one more reader need not look at a thousand others.
#[derive(Clone, Default, PartialEq)]
pub struct Pending([Vec<PendingAccess>; 3]);

impl Pending {
    pub fn iter(&self) -> impl Iterator<Item = &PendingAccess> {
        self.0.iter().flatten()
    }

    /// The accesses that conflict with one of this kind.
    pub fn conflicting(&self, kind: AccessKind) -> impl Iterator<Item = &PendingAccess> {
        let conflicts = move |nth: usize| nth != kind as usize || kind == AccessKind::Write;
        self.0.iter().enumerate().filter(move |(nth, _)| conflicts(*nth)).flat_map(|(_, it)| it)
    }

    /// Adds an access that has this clock, and drops those that no longer matter.
    pub fn add(&mut self, new: PendingAccess, order: &Order, clock: &Clock) {
        let is_outdated = |old: &PendingAccess| {
            order.is_finished(old.epoch) || new.covers(old) && order.is_before(old.epoch, clock)
        };
        for (nth, list) in self.0.iter_mut().enumerate() {
            let is_own = nth == new.access_kind as usize;
            // A long list of the same kind is swept only when it is full, and then given room.
            if !is_own || list.len() < SHORT || new.access_kind == AccessKind::Write {
                list.retain(|old| !is_outdated(old));
            } else if list.len() == list.capacity() {
                list.retain(|old| !is_outdated(old));
                list.reserve(list.len());
            }
        }
        let list = &mut self.0[new.access_kind as usize];
        if new.access_kind == AccessKind::Write && list.len() >= MAX_WRITES {
            list.remove(list.iter().position(|it| !it.is_certain).unwrap_or(0));
        }
        list.push(new);
    }
}
