//! A pass's dealings with the passes of other processes, with which it shares memory or events.
//!
//! A call is issued only when every call of a peer that had returned before it began is done. A
//! pass whose peer never gets that far waits here until its parent ends it.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use hrr_format::{Call, Trace};
use serde::{Deserialize, Serialize};

use crate::Settings;
use crate::protocol::group::{PeerProgress, PeerState};
use crate::sys;

/// A pass's place in its group.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupMember {
    /// Holds the board, and a file for each exported handle.
    pub folder: PathBuf,
    pub index: usize,
}

struct Group {
    seat: GroupMember,
    board: PeerProgress,
    start_ns: u64,
    /// For each number of calls done, the earliest return among the rest.
    horizons: Vec<u64>,
}

pub struct Peers {
    /// `None` for a pass that plays alone.
    group: Option<Group>,
    /// The replay's handle for each recorded one that this pass exported.
    exported: HashMap<Vec<u8>, Vec<u8>>,
}

/// When a call returned, by the clock that started at `start_ns`.
pub fn returned_at(start_ns: u64, call: &Call) -> u64 {
    let end = start_ns.saturating_add(call.start_ns).saturating_add(call.duration_ns);
    if call.outcome.is_some() { end } else { u64::MAX }
}

impl Peers {
    pub fn join(trace: &Trace, settings: &Settings) -> Result<Self, String> {
        let origin = trace.header.process.origin.clone().unwrap_or_default();
        let group = settings.group.clone().map(|seat| Group::join(trace, origin.start_ns, seat));
        Ok(Self { group: group.transpose()?, exported: HashMap::new() })
    }

    #[inline]
    pub fn wait_turn(&mut self, call: &Call) {
        let Some(group) = &self.group else { return };
        self.done(call.number - 1); // the queries before it
        // Never past its own horizon, so the pass that is furthest behind can always go on.
        let began = group.start_ns.saturating_add(call.start_ns);
        let turn = began.min(group.horizon(call.number - 1));
        group.own().waits_until.store(turn, SeqCst);
        group.wait_for_peers(|peer| peer.done_until.load(SeqCst) >= turn);
        group.own().waits_until.store(0, SeqCst);
    }

    pub fn done(&self, calls: u64) {
        if let Some(group) = &self.group {
            group.own().done_until.fetch_max(group.horizon(calls), SeqCst);
        }
    }

    /// A call has exported a handle.
    pub fn publish(&mut self, recorded: &[u8], actual: &[u8]) {
        self.exported.insert(recorded.into(), actual.into());
        let Some(group) = &self.group else { return };
        let draft = group.seat.folder.join(format!("draft-{}", group.seat.index));
        let written = std::fs::write(&draft, actual)
            .and_then(|()| std::fs::rename(&draft, group.file_of(recorded)));
        if let Err(error) = written {
            eprintln!("hrr: cannot write to the temporary folder: {error}; set TMPDIR to another");
            sys::exit_now(2);
        }
    }

    /// The handle to import. `None` if its exporter is outside the set.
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
    fn join(trace: &Trace, start_ns: u64, seat: GroupMember) -> Result<Self, String> {
        let board = PeerProgress::open(&seat.folder)
            .map_err(|error| format!("cannot reach the replay's other processes: {error}"))?;
        let returns = trace.calls().map(|call| call.map(|call| returned_at(start_ns, &call)));
        let mut horizons: Vec<_> =
            returns.collect::<Result<_, _>>().map_err(|error| format!("the trace {error}"))?;
        for at in (1..horizons.len()).rev() {
            horizons[at - 1] = horizons[at - 1].min(horizons[at]);
        }
        let group = Self { seat, board, start_ns, horizons };
        group.own().done_until.store(group.horizon(0), SeqCst);
        Ok(group)
    }

    fn own(&self) -> &PeerState {
        &self.board.slots()[self.seat.index]
    }

    fn horizon(&self, calls_done: u64) -> u64 {
        self.horizons.get(calls_done as usize).copied().unwrap_or(u64::MAX)
    }

    fn file_of(&self, handle: &[u8]) -> PathBuf {
        self.seat.folder.join(blake3::hash(handle).to_hex().as_str())
    }

    fn wait_for_peers(&self, ready: impl Fn(&PeerState) -> bool) {
        let peers = self.board.slots().iter().filter(|slot| !std::ptr::eq(*slot, self.own()));
        let mut pause = Duration::from_micros(5);
        for peer in peers {
            while !ready(peer) {
                std::thread::sleep(pause);
                pause = (pause * 5 / 4).min(Duration::from_millis(2));
            }
        }
    }
}
