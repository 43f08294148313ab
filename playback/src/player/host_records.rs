//! Replays what the host did with no call, and compares what it saw.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hrr_api::{Author, HostAct, Invocation, Object};
use hrr_format::{Call, Value};

use crate::player::pass::{Player, Skip, Step, UNKNOWN_MEMORY, left_out};
use crate::prepare::arguments::data;
use crate::prepare::feed::Entry;
use crate::state::tracked::{Change, WATCHED};

/// How long work may take beyond ten times what it had in the recording: if it is known to have
/// ended there, if it may not have, and if it is likely to be waiting for the host.
const FOR_ENDED_WORK: Duration = Duration::from_secs(60);
const FOR_RUNNING_WORK: Duration = Duration::from_secs(2);
const FOR_BLOCKED_WORK: Duration = Duration::from_millis(100);

/// The work under way that could touch watched memory.
#[derive(Default)]
pub struct InFlight {
    /// Each piece holds a clone.
    pieces: Arc<()>,
    /// The recorded time at which the oldest was queued.
    since_ns: u64,
    /// A stream waits for a value, or the work has outlasted a wait before.
    blocked: bool,
    /// The streams of the launch that is being set up in steps.
    configured: Vec<u64>,
    /// False only if no memory is watched.
    watching: bool,
    /// The recorded stream of the last launches, if nothing is yet queued to tell of their end.
    unmarked: Option<u64>,
    /// The record of results that are yet to be compared, and its function.
    pub glimpse: Option<(u64, usize)>,
}

impl InFlight {
    pub fn any(&self) -> bool {
        Arc::strong_count(&self.pieces) > 1
    }

    /// Whether work may be waiting for a store of the host.
    pub fn is_watching(&self) -> bool {
        self.watching
    }

    /// How long to wait for the work, if it is likely to be waiting for the host.
    pub fn patience_if_blocked(&self) -> Option<Duration> {
        (self.blocked && self.any()).then_some(FOR_BLOCKED_WORK)
    }

    fn begin(&mut self, call: &Call) {
        if !self.any() {
            (self.since_ns, self.blocked) = (call.start_ns, false);
        }
    }
}

pub fn wait_until(patience: Duration, mut done: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !done() {
        if started.elapsed() > patience {
            return false;
        }
        std::thread::sleep((started.elapsed() / 8).min(Duration::from_millis(2)));
    }
    true
}

impl Player<'_> {
    /// After a call that succeeded, and that did not go into a graph.
    pub fn follow_work(&mut self, step: &Step) {
        let (call, underway) = (step.invocation, &mut self.underway);
        let watches = || underway.watching && !WATCHED.lock().windows.is_empty();
        let matters = || call.awaits_value() || call.calls_back() || watches();
        if !(call.is_work() || call.is_open_ended()) || !matters() {
            return;
        }
        underway.begin(step.call);
        underway.blocked |= call.awaits_value();
        for stream in call.streams_after(&mut underway.configured) {
            self.mark(stream);
        }
    }

    /// The same for an ordinary launch. A callback holds up its stream, so a run of them gets one.
    #[inline]
    pub fn follow_ready_work(&mut self, call: &Call, stream: u64) {
        let underway = &mut self.underway;
        if underway.watching && underway.unmarked.is_none() {
            underway.watching = !WATCHED.lock().windows.is_empty();
            if underway.watching {
                underway.begin(call);
                underway.unmarked = Some(stream);
            }
        }
    }

    /// Must come before anything but a further ordinary launch on the same stream and thread.
    #[inline]
    pub fn mark_work_unless_on(&mut self, next: Option<u64>) {
        self.queue_deferred();
        if let Some(stream) = self.underway.unmarked.take_if(|stream| Some(*stream) != next) {
            self.mark(stream);
        }
    }

    fn mark(&self, stream: u64) {
        let (stream, piece) =
            (self.handles.get(Object::Stream, stream), self.underway.pieces.clone());
        stream.inspect(|stream| self.runtime.when_reached(*stream, move |_| drop(piece)));
    }

    fn patience(&self, call: &Call, base: Duration) -> Duration {
        let had = Duration::from_nanos(call.start_ns.saturating_sub(self.underway.since_ns));
        base + had.saturating_mul(if base == FOR_BLOCKED_WORK { 1 } else { 10 })
    }

    pub fn act(&mut self, act: HostAct, entry: &Entry, record: Invocation) -> Result<(), Skip> {
        let call = &entry.call;
        match act {
            HostAct::Shares => self.share(record),
            HostAct::Stores => self.store(call, record),
            HostAct::Sees => self.see(entry, record),
            HostAct::Glimpses => {
                self.underway.glimpse = Some((call.number, call.function));
                Ok(())
            }
            HostAct::EntersCallback => {
                let has_run = self.callbacks.pass(record.number(0), record.number(1));
                match wait_until(self.patience(call, FOR_ENDED_WORK), has_run) {
                    true => Ok(()),
                    false => Err(left_out("the replay did not get to this callback")),
                }
            }
            HostAct::RunsCallback => Change::all(self.trace, record.value(2)).map(drop),
            HostAct::AllocatesBlock
            | HostAct::FreesBlock
            | HostAct::EntersRange
            | HostAct::LeavesRange
            | HostAct::Marks
            | HostAct::Window => Ok(()),
            HostAct::ComesTo(_) => unreachable!("it is issued as a call"),
        }
    }

    fn share(&mut self, record: Invocation) -> Result<(), Skip> {
        let (at, len, is_lent) = (record.number(0), record.number(1), record.number(2) != 0);
        let window = if is_lent { self.addresses.lent(at) } else { self.addresses.watch(at) };
        let window = window.filter(|window| (1..=window.size()).contains(&len));
        let mut watched = WATCHED.lock();
        self.underway.watching = true;
        watched.windows.insert(at, len, window.ok_or_else(|| left_out(UNKNOWN_MEMORY))?);
        for piece in record.value(3).list() {
            let [at, len, contents] = [0, 1, 2].map(|field| Value::nth(piece.list(), field));
            let mut bytes = data(self.trace, contents)?;
            let window = watched.window(at.number(), len.number());
            match window
                .filter(|window| *contents == Value::None || window.size() == bytes.len() as u64)
            {
                None => return Err(Skip::Corrupt("a piece of host memory is out of place")),
                Some(window) if *contents == Value::None => window.fill(0),
                Some(window) => {
                    self.addresses.pointers_translated +=
                        watched.translate(at.number(), &mut bytes);
                    window.write(0, &bytes);
                }
            }
        }
        let mut early = std::mem::take(&mut watched.early);
        early.retain(|change| watched.store(change).is_none());
        watched.early = early;
        Ok(())
    }

    fn store(&mut self, call: &Call, record: Invocation) -> Result<(), Skip> {
        let changes = Change::all(self.trace, record.value(0))?;
        // What the device has not written once it is done is the host's.
        if self.settings.drain || changes.iter().any(|change| change.by != Author::Host) {
            let base = if self.underway.blocked { FOR_BLOCKED_WORK } else { FOR_RUNNING_WORK };
            if !wait_until(self.patience(call, base), || !self.underway.any()) {
                (self.underway.since_ns, self.underway.blocked) = (call.start_ns, true);
            }
        }
        let (mut watched, mut result) = (WATCHED.lock(), Ok(()));
        for change in changes {
            match watched.store(&change) {
                None => result = Err(left_out(UNKNOWN_MEMORY)),
                Some(true) if change.by == Author::Unknown => {
                    result = Err(left_out(
                        "the host or the device wrote these bytes, and as the replay's device did not, they were taken for the host's",
                    ));
                }
                Some(_) => {}
            }
        }
        result
    }

    fn see(&mut self, Entry { call, contents }: &Entry, record: Invocation) -> Result<(), Skip> {
        let at = record.number(0);
        let (_, recorded) = contents.first().ok_or(Skip::Corrupt("it lacks its bytes"))?;
        if !wait_until(self.patience(call, FOR_ENDED_WORK), || !self.underway.any()) {
            return Err(left_out(
                "the replay's work did not end, so its results were not compared",
            ));
        }
        let window = WATCHED.lock().window(at, recorded.size() as u64);
        let window = window.ok_or_else(|| left_out(UNKNOWN_MEMORY))?;
        let expected = self.expect(call.number, at, recorded, |_, _| ())?;
        self.checker.compare(recorded, &expected, |offset, into| window.read(offset as u64, into));
        self.underway.glimpse = None;
        Ok(())
    }
}
