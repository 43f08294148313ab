//! Records only a part of a long run.
//!
//! Outside the window, the calls that make or change something are still recorded, and work is not.
//! The window opens with a snapshot, just before a call of the program. `hrr capture` later cuts
//! away the set-up that the window does not need.
//!
//! A Python script may open a window that no flag asked for, with `hrr.window()`. Nothing tells
//! beforehand whether it will, so all is recorded until it does.

mod arrays;
mod graph_memory;
mod snapshot;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use hrr_api::{Effect, Function, HostRecord, Invocation, Returns};
use hrr_format::run;
use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::deferred_readback::DeferredReadback;
use super::host_memory::HostMemory;
use crate::output::guarded;
use crate::state::Recording;
use snapshot::Snapshots;

/// How often the file of signals is looked at.
const POLL: Duration = Duration::from_millis(5);
/// How long other threads' calls get to return, and how long until the next try if they do not.
const TIMEOUT: Duration = Duration::from_secs(1);

pub struct Window {
    wanted: run::Window,
    /// No flag asked for the window, so the whole run is kept if it never opens.
    is_optional: bool,
    /// The optional window must not open, since it could not record the program's work.
    is_forgone: AtomicBool,
    signals_file: Option<PathBuf>,
    snapshots: Snapshots,
    /// Each call that is not a query holds this for reading, so that none slips past a snapshot.
    gate: RwLock<()>,
    counts: Counts,
    is_closed: AtomicBool,
    next_poll: Mutex<Instant>,
    next_try: Mutex<Instant>,
}

#[derive(Default)]
struct Counts {
    launches: AtomicU64,
    signals: AtomicU64,
    snapshots: AtomicU64,
    /// How many ranges with the wanted name have begun.
    ranges_begun: AtomicU64,
    /// The value of `ranges_begun` at the last snapshot.
    ranges_at_snapshot: AtomicU64,
    /// The highest number among those ranges that have ended.
    last_range_ended: AtomicU64,
}

/// What the window is ready to do.
#[derive(Clone, Copy, PartialEq)]
enum Due {
    Nothing,
    Snapshot,
    Close,
}

impl Window {
    pub fn new(wanted: run::Window, signals_file: Option<PathBuf>) -> Self {
        let (snapshots, gate, counts, is_closed, is_optional, is_forgone) = Default::default();
        let [next_poll, next_try] = [Instant::now(); 2].map(Mutex::new);
        Self {
            wanted,
            is_optional,
            is_forgone,
            signals_file,
            snapshots,
            gate,
            counts,
            is_closed,
            next_poll,
            next_try,
        }
    }

    /// The window that the first `hrr.window()` with a GPU call in it opens.
    pub fn optional() -> Self {
        Self {
            is_optional: true,
            ..Self::new(run::Window::Ranges(1, 1, run::SCRIPT_RANGE.into()), None)
        }
    }

    /// Whether the window was an optional one, and later ranges can no longer be recorded.
    pub fn is_spent(&self) -> bool {
        self.is_optional && self.is_over()
    }

    /// Keeps an optional window from opening. Returns `false` if it is open already.
    pub fn forgo(&self) -> bool {
        self.is_forgone.store(true, Relaxed);
        self.snapshots_taken() == 0 || self.is_over()
    }

    pub fn snapshots_taken(&self) -> u64 {
        self.counts.snapshots.load(Relaxed)
    }

    /// How many of the last snapshots the trace keeps.
    pub fn kept(&self) -> u64 {
        if let run::Window::Last(count, _) = self.wanted { count } else { 1 }
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    /// Whether the window has closed, or its last range has ended. In the second case it closes
    /// only at the program's next call.
    pub fn is_over(&self) -> bool {
        let ended = self.counts.last_range_ended.load(Relaxed);
        self.is_closed() || matches!(self.wanted, run::Window::Ranges(_, last, _) if ended >= last)
    }

    /// Counts a range if it has the wanted name, and returns its number.
    pub fn range_begins(&self, name: &[u8]) -> Option<u64> {
        let (run::Window::Ranges(.., wanted) | run::Window::Last(_, wanted)) = &self.wanted else {
            return None;
        };
        let is_wanted = wanted
            .strip_suffix('*')
            .map_or(name == wanted.as_bytes(), |start| name.starts_with(start.as_bytes()));
        is_wanted.then(|| self.counts.ranges_begun.fetch_add(1, Relaxed) + 1)
    }

    pub fn range_ends(&self, number: u64) {
        match self.is_optional && self.snapshots_taken() == 0 {
            true => self.counts.ranges_begun.store(0, Relaxed),
            false => _ = self.counts.last_range_ended.fetch_max(number, Relaxed),
        }
    }

    /// Before a call that is not a query: opens or closes the window if that is due. The caller
    /// must keep the result until the call has been recorded.
    pub fn admit(
        &self,
        recording: &'static Recording,
        (host_memory, deferred): (&'static HostMemory, &DeferredReadback),
        has_collectives: bool,
        function: Option<Function>,
    ) -> RwLockReadGuard<'_, ()> {
        let is_launch = |effect| matches!(effect, Effect::Launches | Effect::LaunchesGraph);
        self.counts
            .launches
            .fetch_add(function.is_some_and(|it| it.has(is_launch)).into(), Relaxed);
        // Registering a kernel must not start the runtime.
        let is_started = function.is_some_and(|it| it.spec.returns == Returns::Status)
            && recording.runtime.is_started();
        if is_started && self.due() != Due::Nothing {
            guarded(|| self.advance(recording, host_memory, deferred, has_collectives));
        }
        self.gate.read()
    }

    /// After a successful call: notes what a snapshot will need to know of it.
    pub fn after(&self, recording: &Recording, call: Invocation, is_captured: bool) {
        self.snapshots.update(recording, call, is_captured);
    }

    fn signals(&self) -> u64 {
        if let Some(mut next) = self.next_poll.try_lock().filter(|next| **next <= Instant::now()) {
            let about = self.signals_file.as_ref().and_then(|path| path.metadata().ok());
            self.counts.signals.fetch_max(about.map_or(0, |it| it.len()), Relaxed);
            *next = Instant::now() + POLL;
        }
        self.counts.signals.load(Relaxed)
    }

    fn due(&self) -> Due {
        let Counts { launches, snapshots, ranges_begun, ranges_at_snapshot, .. } = &self.counts;
        let (is_first, begun) = (snapshots.load(Relaxed) == 0, ranges_begun.load(Relaxed));
        let (wants_snapshot, is_over) = match self.wanted {
            run::Window::Launches(first, last) => {
                (is_first && launches.load(Relaxed) >= first, launches.load(Relaxed) > last)
            }
            run::Window::Signalled => (self.signals() >= 1 && is_first, self.signals() >= 2),
            run::Window::Ranges(first, last, _) => {
                (is_first && begun >= first, self.counts.last_range_ended.load(Relaxed) >= last)
            }
            run::Window::Last(..) => (begun > ranges_at_snapshot.load(Relaxed), false),
        };
        match (is_over, wants_snapshot) {
            (true, _) => Due::Close,
            (false, true) if !self.is_forgone.load(Relaxed) => Due::Snapshot,
            (false, _) => Due::Nothing,
        }
    }

    fn retry_later(&self) -> io::Result<()> {
        *self.next_try.lock() = Instant::now() + TIMEOUT;
        Ok(())
    }

    /// Does what is due, once no other thread is in a call.
    fn advance(
        &self,
        recording: &'static Recording,
        host_memory: &'static HostMemory,
        deferred: &DeferredReadback,
        has_collectives: bool,
    ) -> io::Result<()> {
        let is_time = *self.next_try.lock() <= Instant::now();
        // A graph that is half captured can be neither waited for nor replayed.
        if recording.state.captures.any() || !is_time {
            return Ok(());
        }
        let Some(_alone) = self.gate.try_write_for(TIMEOUT) else { return self.retry_later() };
        let due = self.due();
        deferred.before(recording.runtime, None);
        match due {
            Due::Snapshot => self.take_snapshot(recording, host_memory),
            Due::Close if !self.is_closed.swap(true, Relaxed) => {
                // Work that faults after the window has closed must still get to do so.
                if recording.trace.is_in_window() {
                    snapshot::record_wait(recording)?;
                }
                recording.trace.set_in_window(false);
                if has_collectives {
                    recording.trace.add_host_record(HostRecord::StopsCollectives)?;
                }
                recording.trace.add_host_record(HostRecord::ClosesWindow)
            }
            _ => Ok(()),
        }
    }

    fn take_snapshot(
        &self,
        recording: &'static Recording,
        host_memory: &'static HostMemory,
    ) -> io::Result<()> {
        let Recording { trace, runtime, state } = *recording;
        let deadline = Instant::now() + TIMEOUT;
        while state.work_may_await_host() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(200));
        }
        if state.work_may_await_host() || !self.snapshots.synchronize(runtime) {
            return self.retry_later();
        }
        if self.is_optional {
            trace.add_host_record(HostRecord::AwaitsWindow { kept: self.kept() })?;
        }
        let era = self.counts.snapshots.load(Relaxed) + 1;
        let expires = matches!(self.wanted, run::Window::Last(..));
        trace.writer.begin_epoch(if expires { era } else { 0 });
        self.snapshots.save(recording, host_memory)?;
        self.counts.snapshots.store(era, Relaxed);
        trace.set_in_window(true);
        self.counts.ranges_at_snapshot.store(self.counts.ranges_begun.load(Relaxed), Relaxed);
        trace.writer.expire((era + 1).saturating_sub(self.kept()))
    }
}
