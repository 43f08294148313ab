//! Keeps a pass in step with its peers: the passes of the processes that it shares memory or events
//! with.
//!
//! A call is issued only when every call of a peer that had returned before it began is done. A
//! pass whose peer never gets that far waits here until its parent ends it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use hrr_format::{Call, Trace};

use crate::protocol::{GroupMember, PeerProgress, PeerState, TraceError, returned_at};
use crate::sys;

/// Why a pass could not join its group.
#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("cannot reach the replay's other processes: {0}")]
    Unreachable(std::io::Error),
    #[error(transparent)]
    Trace(#[from] TraceError),
}

struct Group {
    member: GroupMember,
    progress: PeerProgress,
    start_ns: u64,
    /// For each number of calls done, the earliest recorded return among the rest.
    earliest_returns: Vec<u64>,
}

pub struct Peers {
    /// `None` for a pass that plays alone.
    group: Option<Group>,
    /// The replay's handle for each recorded one that this pass exported.
    exported: HashMap<Vec<u8>, Vec<u8>>,
}

impl Peers {
    pub fn join(trace: &Trace, member: Option<GroupMember>) -> Result<Self, JoinError> {
        let origin = trace.header.process.origin.clone().unwrap_or_default();
        let group = member.map(|member| Group::join(trace, origin.start_ns, member));
        Ok(Self { group: group.transpose()?, exported: HashMap::new() })
    }

    /// Waits until the peers have replayed the calls that returned before this one began.
    #[inline]
    pub fn wait_turn(&mut self, call: &Call) {
        let Some(group) = &self.group else { return };
        self.done(call.number - 1); // the queries before it
        // No pass waits for a time that it has not reached itself, so the one that is furthest behind
        // can always go on.
        let began = group.start_ns.saturating_add(call.start_ns);
        let turn = began.min(group.done_until(call.number - 1));
        group.own().waits_until.store(turn, SeqCst);
        group.wait_for_peers(|peer| peer.done_until.load(SeqCst) >= turn);
        group.own().waits_until.store(0, SeqCst);
    }

    /// Tells the peers that this many calls are replayed.
    pub fn done(&self, calls: u64) {
        if let Some(group) = &self.group {
            group.own().done_until.fetch_max(group.done_until(calls), SeqCst);
        }
    }

    /// Makes an exported handle known to the peers.
    pub fn publish(&mut self, recorded: &[u8], actual: &[u8]) {
        self.exported.insert(recorded.into(), actual.into());
        let Some(group) = &self.group else { return };
        let partial = group.member.folder.join(format!("draft-{}", group.member.index));
        let written = std::fs::write(&partial, actual)
            .and_then(|()| std::fs::rename(&partial, group.file_of(recorded)));
        if let Err(error) = written {
            sys::exit_unwritable(error);
        }
    }

    /// The replay's handle for a recorded one that a call imports. `None` if its exporter is not
    /// being replayed.
    pub fn look_up(&mut self, recorded: &[u8]) -> Option<Vec<u8>> {
        let shared = |group: &Group| std::fs::read(group.file_of(recorded)).ok();
        self.group.as_ref().and_then(shared).or_else(|| self.exported.get(recorded).cloned())
    }

    /// Returns when no peer needs this process's memory any more.
    pub fn finish(&mut self) {
        if let Some(group) = &self.group {
            group.own().stopped.store(true, SeqCst);
            group.wait_for_peers(|peer| peer.stopped.load(SeqCst));
        }
    }
}

impl Group {
    fn join(trace: &Trace, start_ns: u64, member: GroupMember) -> Result<Self, JoinError> {
        let progress = PeerProgress::open(&member.folder).map_err(JoinError::Unreachable)?;
        let returns = trace.calls().map(|call| call.map(|call| returned_at(start_ns, &call)));
        let mut earliest_returns: Vec<_> =
            returns.collect::<Result<_, _>>().map_err(TraceError::Unreadable)?;
        for at in (1..earliest_returns.len()).rev() {
            earliest_returns[at - 1] = earliest_returns[at - 1].min(earliest_returns[at]);
        }
        let group = Self { member, progress, start_ns, earliest_returns };
        group.own().done_until.store(group.done_until(0), SeqCst);
        Ok(group)
    }

    fn own(&self) -> &PeerState {
        &self.progress.slots()[self.member.index]
    }

    fn done_until(&self, calls_done: u64) -> u64 {
        self.earliest_returns.get(calls_done as usize).copied().unwrap_or(u64::MAX)
    }

    fn file_of(&self, handle: &[u8]) -> PathBuf {
        self.member.folder.join(blake3::hash(handle).to_hex().as_str())
    }

    fn wait_for_peers(&self, ready: impl Fn(&PeerState) -> bool) {
        let peers = self.progress.slots().iter().filter(|slot| !std::ptr::eq(*slot, self.own()));
        let mut pause = Duration::from_micros(5);
        for peer in peers {
            while !ready(peer) {
                std::thread::sleep(pause);
                pause = (pause * 5 / 4).min(Duration::from_millis(2));
            }
        }
    }
}
