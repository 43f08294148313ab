//! Records only a part of a long run.
//!
//! Outside the window, the calls that make or change something are still recorded, and work is not.
//! The window opens with a snapshot, just before a call of the program. `hrr capture` later cuts
//! away the set-up that the window does not need.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use hrr_api::{Effect, Function, Returns};
use hrr_format::run;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use crate::log;
use crate::recorder::guarded;
use crate::session::Session;
use crate::snapshot::Contents;

const POLL: Duration = Duration::from_millis(5);
/// How long other threads' calls get to return, and how long until the next try if they do not.
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Window {
    wanted: run::Window,
    signals: Option<PathBuf>,
    pub contents: Contents,
    /// Each call that is no query holds it, so that none slips past a snapshot.
    gate: RwLock<()>,
    launches: AtomicU64,
    /// How many ranges of the name have begun, and the highest that has ended.
    begun: AtomicU64,
    ended: AtomicU64,
    signalled: AtomicU64,
    snapshots: AtomicU64,
    /// The value of `begun` at the last snapshot.
    served: AtomicU64,
    is_closed: AtomicBool,
    next_poll: Mutex<Instant>,
    next_try: Mutex<Instant>,
}

impl Window {
    pub fn new(wanted: run::Window, signals: Option<PathBuf>) -> Self {
        let (contents, gate, launches, begun, ended, signalled, snapshots, served, is_closed) =
            Default::default();
        let [next_poll, next_try] = [Instant::now(); 2].map(Mutex::new);
        Self {
            wanted,
            signals,
            contents,
            gate,
            launches,
            begun,
            ended,
            signalled,
            snapshots,
            served,
            is_closed,
            next_poll,
            next_try,
        }
    }

    /// How many of the last snapshots the trace keeps.
    pub fn kept(&self) -> u64 {
        if let run::Window::Last(count, _) = self.wanted { count } else { 1 }
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.snapshots.load(Relaxed) > 0 && !self.is_closed()
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    /// It closes only at the program's next call.
    pub fn is_over(&self) -> bool {
        self.is_closed()
            || matches!(self.wanted, run::Window::Ranges(_, last, _) if self.ended.load(Relaxed) >= last)
    }

    /// Gives a number to a range that the window goes by.
    pub fn range_begins(&self, name: &[u8]) -> Option<u64> {
        let (run::Window::Ranges(.., wanted) | run::Window::Last(_, wanted)) = &self.wanted else {
            return None;
        };
        let is_wanted = wanted
            .strip_suffix('*')
            .map_or(name == wanted.as_bytes(), |start| name.starts_with(start.as_bytes()));
        is_wanted.then(|| self.begun.fetch_add(1, Relaxed) + 1)
    }

    pub fn range_ends(&self, number: u64) {
        self.ended.fetch_max(number, Relaxed);
    }

    fn signals(&self) -> u64 {
        if let Some(mut next) = self.next_poll.try_lock().filter(|next| **next <= Instant::now()) {
            let about = self.signals.as_ref().and_then(|path| path.metadata().ok());
            self.signalled.fetch_max(about.map_or(0, |it| it.len()), Relaxed);
            *next = Instant::now() + POLL;
        }
        self.signalled.load(Relaxed)
    }

    /// Whether a snapshot is due, and whether the window's time is over.
    fn due(&self) -> (bool, bool) {
        let (is_first, begun) = (self.snapshots.load(Relaxed) == 0, self.begun.load(Relaxed));
        let (has_come, is_over) = match self.wanted {
            run::Window::Launches(first, last) => {
                (self.launches.load(Relaxed) >= first, self.launches.load(Relaxed) > last)
            }
            run::Window::Signalled => (self.signals() >= 1, self.signals() >= 2),
            run::Window::Ranges(first, last, _) => {
                (begun >= first, self.ended.load(Relaxed) >= last)
            }
            run::Window::Last(..) => return (begun > self.served.load(Relaxed), false),
        };
        (has_come && is_first, is_over)
    }

    fn advance(&self, session: &'static Session) -> io::Result<()> {
        let (known, is_time) = (session.known, *self.next_try.lock() <= Instant::now());
        // A graph that is half captured can be neither waited for nor replayed.
        if known.graphs.is_capturing() || !is_time {
            return Ok(());
        }
        let (Some(_alone), (wants_snapshot, is_over)) =
            (self.gate.try_write_for(PATIENCE), self.due())
        else {
            *self.next_try.lock() = Instant::now() + PATIENCE;
            return Ok(());
        };
        known.deferral.before(session.runtime, None);
        if is_over && !self.is_closed.swap(true, Relaxed) {
            return log::note(session, "hostClosesWindow", &[], Vec::new());
        } else if is_over || !wants_snapshot {
            return Ok(());
        }
        // Work that may be waiting for the host would make a wait for it last for ever.
        let is_free =
            || std::sync::Arc::strong_count(&known.awaiting) == 1 && known.watch.has_no_work();
        let deadline = Instant::now() + PATIENCE;
        while !is_free() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(200));
        }
        let (era, expires) =
            (self.snapshots.load(Relaxed) + 1, matches!(self.wanted, run::Window::Last(..)));
        if !is_free() || !self.contents.await_work(session) {
            *self.next_try.lock() = Instant::now() + PATIENCE;
            return Ok(());
        }
        session.writer.begin_era(if expires { era } else { 0 });
        self.contents.save(session)?;
        self.snapshots.store(era, Relaxed);
        self.served.store(self.begun.load(Relaxed), Relaxed);
        session.writer.expire((era + 1).saturating_sub(self.kept()))
    }

    /// Before a call that is no query. The result is to be kept until the call has been recorded.
    pub fn admit(
        &self,
        session: &'static Session,
        function: Option<Function>,
    ) -> RwLockReadGuard<'_, ()> {
        let effects = function.map_or(&[][..], |it| it.spec.effects);
        let launches =
            effects.iter().any(|it| matches!(it, Effect::Launches | Effect::LaunchesGraph));
        self.launches.fetch_add(launches.into(), Relaxed);
        // Registering a kernel must not start the runtime.
        let is_started = function.is_some_and(|it| it.spec.returns == Returns::Status)
            && session.described.load(Relaxed);
        if is_started && self.due() != (false, false) {
            guarded(|| self.advance(session).map(Some));
        }
        self.gate.read()
    }
}
