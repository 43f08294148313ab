//! Watches passes that may wait for another process, so that none waits for ever.
//!
//! The watchdog gives up on a pass that cannot go on. Its process stays until the rest are done, as
//! they may still be using its memory.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use hrr_playback::{GroupMember, KillReason, PeerProgress};

/// How often a running pass is looked at.
pub const TICK: Duration = Duration::from_millis(10);

/// How long passes may make no progress if they could be waiting for a peer.
#[derive(Clone, Copy)]
pub struct StallLimit {
    pub time: Duration,
    /// The time is the user's timeout, so a call that exceeds it has hung.
    pub is_timeout: bool,
}

pub struct Watchdog {
    folder: PathBuf,
    peers: PeerProgress,
    names: Vec<String>,
    /// For each pass that cannot go on, why.
    given_up: Vec<Option<KillReason>>,
    limit: StallLimit,
    /// The passes' calls at the last tick.
    progress: Vec<Option<u64>>,
    /// How long no pass has moved. It is counted in ticks, so that time spent suspended does not
    /// count.
    quiet: Duration,
}

impl Watchdog {
    /// `folder` is empty and private.
    pub fn new(folder: &Path, names: Vec<String>, limit: StallLimit) -> io::Result<Self> {
        Ok(Self {
            folder: folder.into(),
            peers: PeerProgress::create(folder, names.len())?,
            given_up: vec![None; names.len()],
            names,
            limit,
            progress: Vec::new(),
            quiet: Duration::ZERO,
        })
    }

    /// Tells the pass of this index where to find its peers.
    pub fn member(&self, index: usize) -> GroupMember {
        GroupMember { folder: self.folder.clone(), index }
    }

    /// To be called every [`TICK`], with each pass's current call, or `None` if its process has
    /// ended. Returns whether any pass is still worth waiting for.
    pub fn tick(&mut self, progress: &[Option<u64>]) -> bool {
        let slots = self.peers.slots();
        let is_starting = progress.contains(&Some(0));
        let is_quiet = self.progress == progress && !is_starting;
        self.quiet = if is_quiet { self.quiet + TICK } else { Duration::ZERO };
        self.progress = progress.into();
        let mut live = Vec::new();
        for (at, slot) in slots.iter().enumerate() {
            match (progress[at], &self.given_up[at]) {
                (Some(_), None) => live.push(at),
                _ => slot.stopped.store(true, SeqCst),
            }
        }
        // The pass that has stopped furthest from its end.
        let stopped = slots.iter().zip(&self.names).filter(|(slot, _)| slot.stopped.load(SeqCst));
        let ended_early = stopped.map(|(slot, name)| (slot.done_until.load(SeqCst), name)).min();
        let ended_early = ended_early.filter(|(done_until, _)| *done_until < u64::MAX);
        let is_stalled = self.quiet > self.limit.time;
        let is_in_call = |at: &usize| {
            slots[*at].waits_until.load(SeqCst) == 0 && !slots[*at].stopped.load(SeqCst)
        };
        let any_in_call = live.iter().any(is_in_call);
        for at in &live {
            let is_stuck = is_stalled && (is_in_call(at) || !any_in_call);
            self.given_up[*at] = match ended_early {
                Some((done_until, name))
                    if is_stuck || slots[*at].waits_until.load(SeqCst) > done_until =>
                {
                    Some(KillReason::Blocked(format!(
                        "it depends on a peer, {name}, whose replay ended early"
                    )))
                }
                _ if is_stuck && self.limit.is_timeout => {
                    Some(KillReason::Hung(self.limit.time.as_secs()))
                }
                _ => is_stuck.then(|| {
                    KillReason::Blocked(format!(
                        "it was still waiting after {} s, probably for a peer outside the set; \
                         replay all of the run's traces together, or raise --peer-timeout",
                        self.limit.time.as_secs()
                    ))
                }),
            };
        }
        if is_stalled {
            self.quiet = Duration::ZERO;
        }
        !live.is_empty()
    }

    pub fn into_given_up(self) -> Vec<Option<KillReason>> {
        self.given_up
    }
}
