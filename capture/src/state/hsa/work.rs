//! The copies and packets that may not have ended, and what capture is to do when each does.
//!
//! HSA has no callback in stream order. But a program learns that work has ended from a signal, by a
//! call or in a handler. Capture looks at the signals just before, so its work is done by then.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::thread::{self, ThreadId};

use hrr_hsa::Hsa;
use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::output::status::report_missed;
use crate::state::runtime::StreamWork;

const WAITS_FOR_HOST: &str =
    "had GPU work wait for a signal that the host lowers, at a time that is not recorded";

thread_local! {
    /// The piece whose call this thread is recording.
    static OPEN: Cell<Option<u64>> = const { Cell::new(None) };
    /// The handler that this thread is running.
    static RUNNING: Cell<Option<u64>> = const { Cell::new(None) };
}

/// The addresses that a copy reads and writes.
#[derive(Default)]
pub struct Copy {
    pub from: Range<u64>,
    pub to: Range<u64>,
}

/// A copy or a packet.
#[derive(Default)]
struct Piece {
    number: u64,
    /// 0 for a packet with no signal.
    signal: u64,
    /// The work is done once its signal is as low as this.
    goal: i64,
    /// Its call is still being recorded.
    is_open: bool,
    /// The signals that it waits for, and that the host has yet to lower.
    gates: Vec<u64>,
    /// An unfinished copy writes what this one reads.
    follows_copy: bool,
    written: Range<u64>,
    when_source_is_ready: Vec<StreamWork>,
    when_done: Vec<StreamWork>,
}

impl Piece {
    fn end(self, is_done: bool) {
        self.when_source_is_ready.into_iter().chain(self.when_done).for_each(|work| work(is_done));
    }
}

/// What has happened to a signal since the host last changed it.
#[derive(Default)]
struct Signal {
    /// The thread that did, and when.
    changed: Option<(ThreadId, u64)>,
    /// Its value once all the work that it has been given is done.
    goal: Option<i64>,
    /// The handler that the trace takes to lower it.
    lowered_by: Option<u64>,
}

struct Handler {
    attached_by: ThreadId,
    /// The signal of the work that it waits for.
    trigger: u64,
}

#[derive(Default)]
struct State {
    /// Pieces, handlers and changes to signals get their numbers from this.
    clock: u64,
    /// Only those that are open, or for whose end something waits.
    pieces: Vec<Piece>,
    signals: HashMap<u64, Signal>,
    /// Those that have not returned for the last time.
    handlers: BTreeMap<u64, Handler>,
    /// By queue, what waits for packets that have no signal.
    unsignalled: HashMap<u64, Vec<StreamWork>>,
}

impl State {
    fn tick(&mut self) -> u64 {
        self.clock += 1;
        self.clock
    }
}

pub struct Work {
    hsa: Hsa,
    state: Mutex<State>,
    closed: Condvar,
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// Pieces of work.
impl Work {
    pub(super) fn new(hsa: Hsa) -> Self {
        Self { hsa, state: Mutex::default(), closed: Condvar::new() }
    }

    /// Before work is submitted: notes that it waits for `after` and lowers `signal`. `follows` is the
    /// queue whose earlier packets it waits for, if any. Returns the signals to record for `after`.
    pub fn open(&self, after: &[u64], signal: u64, follows: Option<u64>, copy: Copy) -> Vec<u64> {
        let mut state = self.state.lock();
        let meets = |it: &Piece| overlap(&it.written, &copy.from) || overlap(&it.written, &copy.to);
        self.sweep(&mut state, meets);
        // The bytes of a readback are lost if another may overwrite them before the host has seen them.
        let lost = state.pieces.extract_if(.., |it| !it.is_open && overlap(&it.written, &copy.to));
        lost.for_each(|piece| piece.end(false));

        let gates: Vec<_> =
            after.iter().copied().filter(|it| self.awaits_host(&state, *it)).collect();
        let recorded = after.iter().map(|it| match gates.contains(it) {
            true => Self::trigger_of(&mut state, *it).unwrap_or_else(|| {
                report_missed(WAITS_FOR_HOST);
                *it
            }),
            false => *it,
        });
        let recorded = recorded.collect();
        let follows_copy = state.pieces.iter().any(|it| overlap(&it.written, &copy.from));
        let mut piece = Piece {
            signal,
            gates,
            follows_copy,
            written: copy.to,
            is_open: true,
            ..Piece::default()
        };
        if signal != 0 {
            piece.goal = self.hsa.signal_value(signal).saturating_sub(1).min(0);
            state.signals.entry(signal).or_default().goal = Some(piece.goal);
            piece.when_done =
                follows.and_then(|it| state.unsignalled.remove(&it)).unwrap_or_default();
        }
        piece.number = state.tick();
        OPEN.set(Some(piece.number));
        state.pieces.push(piece);
        recorded
    }

    /// Ends what [`Self::open`] began, once the work's record is whole.
    pub fn close(&self, stream: u64, is_submitted: bool) {
        let mut state = self.state.lock();
        let number = OPEN.take();
        let Some(at) = state.pieces.iter().rposition(|it| Some(it.number) == number) else {
            return;
        };
        let piece = state.pieces.remove(at);
        if !is_submitted {
            state.signals.remove(&piece.signal);
            piece.end(false);
        } else if piece.signal == 0 {
            state.unsignalled.entry(stream).or_default().extend(piece.when_done);
        } else if !piece.when_done.is_empty() || !piece.when_source_is_ready.is_empty() {
            let written = if piece.when_done.is_empty() { 0..0 } else { piece.written };
            state.pieces.push(Piece { is_open: false, written, ..piece });
        }
        self.closed.notify_all();
    }

    fn with_open<T>(&self, change: impl FnOnce(&mut Piece) -> T) -> Option<T> {
        self.state.lock().pieces.iter_mut().rfind(|it| Some(it.number) == OPEN.get()).map(change)
    }

    /// Has `work` run when the open piece is done. False if no piece is open.
    pub fn when_done(&self, work: StreamWork) -> bool {
        self.with_open(|piece| piece.when_done.push(work)).is_some()
    }

    /// Whether the open copy's source already holds the bytes that it will read.
    pub fn is_source_ready(&self) -> bool {
        self.with_open(|piece| piece.gates.is_empty() && !piece.follows_copy).unwrap_or(true)
    }

    /// Has `work` run once it does. False if no piece is open.
    pub fn when_source_is_ready(&self, work: StreamWork) -> bool {
        let add = |piece: &mut Piece| match piece.gates.is_empty() && !piece.follows_copy {
            true => work(true),
            false => piece.when_source_is_ready.push(work),
        };
        self.with_open(add).is_some()
    }

    /// Ends those of the wanted pieces that are done. The lock is held meanwhile, so that no other
    /// thread goes on before.
    fn sweep(&self, state: &mut MutexGuard<State>, is_wanted: impl Fn(&Piece) -> bool) {
        let is_done = |it: &Piece| {
            it.signal != 0 && is_wanted(it) && self.hsa.signal_value(it.signal) <= it.goal
        };
        // The thread that submitted such a piece is about to close it.
        self.closed
            .wait_while(state, |state| state.pieces.iter().any(|it| it.is_open && is_done(it)));
        state.pieces.extract_if(.., |it| !it.is_open && is_done(it)).for_each(|it| it.end(true));
    }

    /// Ends all the pieces that are done.
    pub fn catch_up(&self) {
        self.sweep(&mut self.state.lock(), |_| true);
    }

    /// Before the program learns a signal's value. Returns whether that shows its work to be done, or
    /// `None` if it has been given no work since the host changed it.
    pub fn reveal(&self, signal: u64, value: i64) -> Option<bool> {
        let mut state = self.state.lock();
        let goal = state.signals.get(&signal).and_then(|it| it.goal);
        if value <= goal.unwrap_or(0) {
            self.sweep(&mut state, |_| true);
        }
        goal.map(|goal| value <= goal)
    }
}

/// What the host does with signals.
impl Work {
    fn awaits_host(&self, state: &State, signal: u64) -> bool {
        signal != 0
            && state.signals.get(&signal).is_none_or(|it| it.goal.is_none())
            && self.hsa.signal_value(signal) > 0
    }

    /// For a signal that the host is to lower: the signal of the work that the host waits for first.
    ///
    /// OpenMP's runtime does a step on the host between two on the GPU. It raises a signal for the
    /// step, and then attaches a handler that lowers it. [`Self::change`] checks that this is so.
    fn trigger_of(state: &mut State, signal: u64) -> Option<u64> {
        let signal = state.signals.get_mut(&signal)?;
        let (thread, time) = signal.changed?;
        let (number, handler) =
            state.handlers.range(time..).find(|(_, it)| it.attached_by == thread)?;
        signal.lowered_by = Some(*number);
        Some(handler.trigger)
    }

    /// Runs `store`, by which the host changes a signal.
    pub fn change<T>(&self, signal: u64, store: impl FnOnce() -> T) -> T {
        let mut state = self.state.lock();
        self.sweep(&mut state, |it| it.signal == signal);
        for piece in state.pieces.iter_mut().filter(|it| it.gates.contains(&signal)) {
            piece.gates.retain(|gate| *gate != signal);
            if piece.gates.is_empty() && !piece.follows_copy {
                piece.when_source_is_ready.drain(..).for_each(|work| work(true));
            }
        }
        state.pieces.retain(|it| {
            it.is_open || !it.when_done.is_empty() || !it.when_source_is_ready.is_empty()
        });
        let changed = Some((thread::current().id(), state.tick()));
        let before = state.signals.insert(signal, Signal { changed, ..Signal::default() });
        if before.and_then(|it| it.lowered_by).is_some_and(|it| RUNNING.get() != Some(it)) {
            report_missed(WAITS_FOR_HOST);
        }
        store()
    }

    /// Before a signal is destroyed.
    pub fn forget(&self, signal: u64) {
        let mut state = self.state.lock();
        self.sweep(&mut state, |_| true);
        let unfinished = state.pieces.extract_if(.., |it| !it.is_open && it.signal == signal);
        unfinished.for_each(|piece| piece.end(false));
        state.signals.remove(&signal);
    }

    /// Notes a handler that this thread is attaching to a signal, and returns its number.
    pub fn attach(&self, signal: u64) -> u64 {
        let mut state = self.state.lock();
        let earlier =
            self.awaits_host(&state, signal).then(|| Self::trigger_of(&mut state, signal));
        let handler = Handler {
            attached_by: thread::current().id(),
            trigger: earlier.flatten().unwrap_or(signal),
        };
        let number = state.tick();
        state.handlers.insert(number, handler);
        number
    }

    pub fn as_handler<T>(number: u64, run: impl FnOnce() -> T) -> T {
        RUNNING.set(Some(number));
        scopeguard::defer!(RUNNING.set(None));
        run()
    }

    pub fn detach(&self, number: u64) {
        self.state.lock().handlers.remove(&number);
    }
}
