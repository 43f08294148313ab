//! Watches passes that may wait for another process, so that none waits for ever.
//!
//! A pass that cannot go on is stranded. Its process stays until the rest are done, as they may
//! still be using its memory.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use hrr_playback::{GroupMember, KillReason, PeerProgress};

pub struct Watchdog {
    folder: PathBuf,
    board: PeerProgress,
    names: Vec<String>,
    stranded: Vec<Option<KillReason>>,
    patience: Duration,
    /// To run out of it in a call is a hang.
    is_timeout: bool,
    progress: Vec<Option<u64>>,
    /// Counted in ticks, so that time spent suspended is not held against anyone.
    quiet: Duration,
}

impl Watchdog {
    /// The time between calls of [`Self::goes_on`].
    pub const TICK: Duration = Duration::from_millis(10);

    /// `folder` is empty and private.
    pub fn new(
        folder: &Path,
        names: Vec<String>,
        patience: Duration,
        is_timeout: bool,
    ) -> io::Result<Self> {
        Ok(Self {
            folder: folder.into(),
            board: PeerProgress::create(folder, names.len())?,
            stranded: vec![None; names.len()],
            names,
            patience,
            is_timeout,
            progress: Vec::new(),
            quiet: Duration::ZERO,
        })
    }

    pub fn seat(&self, index: usize) -> GroupMember {
        GroupMember { folder: self.folder.clone(), index }
    }

    /// Takes each pass's current call, or `None` if its process has ended. False once all have
    /// ended or are stranded.
    pub fn goes_on(&mut self, progress: &[Option<u64>]) -> bool {
        let slots = self.board.slots();
        let is_starting = progress.contains(&Some(0));
        let is_quiet = self.progress == progress && !is_starting;
        self.quiet = if is_quiet { self.quiet + Self::TICK } else { Duration::ZERO };
        self.progress = progress.into();
        let mut live = Vec::new();
        for (at, slot) in slots.iter().enumerate() {
            match (progress[at], &self.stranded[at]) {
                (Some(_), None) => live.push(at),
                _ => slot.stopped.store(true, SeqCst),
            }
        }
        // The pass that has stopped furthest from its end.
        let stopped = slots.iter().zip(&self.names).filter(|(slot, _)| slot.stopped.load(SeqCst));
        let fallen = stopped.map(|(slot, name)| (slot.done_until.load(SeqCst), name)).min();
        let fallen = fallen.filter(|(horizon, _)| *horizon < u64::MAX);
        let is_stalled = self.quiet > self.patience;
        let is_in_call = |at: &usize| {
            slots[*at].waits_until.load(SeqCst) == 0 && !slots[*at].stopped.load(SeqCst)
        };
        let any_in_call = live.iter().any(is_in_call);
        for at in &live {
            let is_stuck = is_stalled && (is_in_call(at) || !any_in_call);
            self.stranded[*at] = match fallen {
                Some((horizon, name))
                    if is_stuck || slots[*at].waits_until.load(SeqCst) > horizon =>
                {
                    Some(KillReason::Blocked(format!(
                        "it depends on a peer, {name}, whose replay ended early"
                    )))
                }
                _ if is_stuck && self.is_timeout => Some(KillReason::Hung(self.patience.as_secs())),
                _ => is_stuck.then(|| {
                    KillReason::Blocked(format!(
                        "it was still waiting after {} s, probably for a peer outside the set; \
                         replay all of the run's traces together, or raise --peer-timeout",
                        self.patience.as_secs()
                    ))
                }),
            };
        }
        if is_stalled {
            self.quiet = Duration::ZERO;
        }
        !live.is_empty()
    }

    /// For each pass that was stranded, why.
    pub fn stranded(self) -> Vec<Option<KillReason>> {
        self.stranded
    }
}
