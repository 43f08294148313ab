//! Reads the trace ahead of the player, on a thread of its own: decodes the calls, drops the
//! queries, lays out the calls for the fast path, and reads and checks payloads.
//!
//! Batches go back to that thread when they are played, so that the issuing thread frees nothing.

use std::io;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use foldhash::HashMap;
use hrr_api::{Abi, Function, HostRecordKind, Invocation};
use hrr_format::{Call, Error, Flow, Trace};

use super::fast_path::{Arena, PreparedCall, may_use_fast_path};
use super::stress::{Delays, Hold};
use super::trial::{self, Turn};
use crate::protocol::{Stress, TraceError, Trial};
use crate::state::Contents;

/// A batch ends at either limit.
const BATCH_CALLS: usize = 512;
const BATCH_BYTES: usize = 2 << 20;
const BATCHES_AHEAD: usize = 8;

pub enum Item {
    /// `thread` is `None` if any thread may play the call. `entry` is an index into the batch's entries.
    Call {
        number: u64,
        thread: Option<u32>,
        entry: usize,
        prepared: Option<PreparedCall>,
    },
    /// The call with this number comes later, out of its order.
    Postponed(u64),
    /// This recorded thread has no more calls.
    EndOfThread(u32),
    /// The end of the trace, with the number of its last call, played or not.
    End {
        last: u64,
        work_reordered: u64,
    },
    /// A trial cannot be held, as its earlier work must be issued by the time of this call.
    NoTrial(u64),
    Unreadable(Box<TraceError>),
}

/// A call with its payloads.
pub struct Entry {
    pub call: Call,
    pub contents: Vec<(Flow, Contents)>,
}

pub struct Batch {
    pub items: Vec<Item>,
    pub entries: Vec<Entry>,
    pub arena: Arena,
}

impl Batch {
    fn new(abi: Abi) -> Self {
        Self { items: Vec::new(), entries: Vec::new(), arena: Arena::new(abi) }
    }
}

pub struct Feed {
    pub batch: Batch,
    /// The next item of the batch.
    pub at: usize,
    full: Receiver<Batch>,
    played: SyncSender<Batch>,
}

pub struct Reader {
    pub trace: &'static Trace,
    pub abi: Abi,
    /// Each thread's last call.
    pub last_calls: HashMap<u32, u64>,
    pub stop_after: u64,
    pub stress: Option<Stress>,
    pub trial: Option<&'static Trial>,
    /// The first device stands in for any that a call names.
    pub is_moved: bool,
}

impl Feed {
    pub fn start(reader: Reader) -> io::Result<Self> {
        let (filled, full) = sync_channel(BATCHES_AHEAD);
        let (played, returned) = sync_channel(BATCHES_AHEAD * 2);
        let batch = Batch::new(reader.abi);
        std::thread::Builder::new().spawn(move || reader.run(filled, returned))?;
        Ok(Self { batch, at: 0, full, played })
    }

    /// Takes the next batch if this one is played, so that there is an item at `at`.
    pub fn refill(&mut self) {
        while self.at == self.batch.items.len() {
            let next = self.full.recv().expect("the reader's last item ends the pass");
            let _ = self.played.try_send(std::mem::replace(&mut self.batch, next));
            self.at = 0;
        }
    }
}

impl Reader {
    fn run(self, filled: SyncSender<Batch>, returned: Receiver<Batch>) {
        let send = |batch: &mut Batch| {
            batch.arena.seal();
            let mut next = returned.try_iter().last().unwrap_or_else(|| Batch::new(self.abi));
            next.items.clear();
            next.entries.clear();
            next.arena.clear();
            let _ = filled.send(std::mem::replace(batch, next));
        };
        let mut batch = Batch::new(self.abi);
        let end = match self.read(&mut batch, send) {
            Ok(end) => end,
            Err(error) => Item::Unreadable(Box::new(error.into())),
        };
        batch.items.push(end);
        send(&mut batch);
    }

    /// Reads and sends every call to replay, and returns the item that ends the pass.
    fn read(&self, batch: &mut Batch, send: impl Fn(&mut Batch)) -> Result<Item, Error> {
        let functions = Function::all_of(self.trace);
        let fast: Vec<_> =
            functions.iter().map(|it| it.filter(|it| may_use_fast_path(*it))).collect();
        let (mut number, mut held, mut postponed) = (0, 0, Vec::new());
        let hold = self.trial.map(|it| Hold::Only(it.calls)).or(self.stress.map(Hold::All));
        let mut delays = hold.map(|hold| Delays::new(hold, self.trace.header.process.platform));
        let mut add = |batch: &mut Batch, call: Call| {
            held += self.add(batch, (functions[call.function], fast[call.function]), call)?;
            if batch.items.len() >= BATCH_CALLS || held + batch.arena.size() >= BATCH_BYTES {
                send(batch);
                held = 0;
            }
            Ok::<_, Error>(())
        };
        for call in self.trace.calls().take(self.stop_after as usize) {
            let mut call = call?;
            let (function, thread) = (functions[call.function], call.thread);
            if let Some(function) = function.filter(|_| self.is_moved && call.succeeded()) {
                function.use_first_device(&mut call.args);
            }
            number = call.number;
            // A wait belongs where it returned, so one that never returned goes last. It may have
            // been waiting for other threads' later calls.
            let waits = |it| Invocation::of(it, &call).waits();
            let is_skipped =
                hrr_api::is_incidental(self.trace.header.process.platform, function, &call)
                    && !(call.succeeded() && function.is_some_and(|it| it.needs_events_reached()));
            if !is_skipped && call.outcome.is_none() && function.is_some_and(waits) {
                batch.items.push(Item::Postponed(number));
                postponed.push(call);
                continue;
            } else if let Some(delays) = delays.as_mut().filter(|_| !is_skipped) {
                batch.items.push(Item::Postponed(number));
                delays.take(function, call).into_iter().try_for_each(|due| add(batch, due))?;
                match self.trial.map(|trial| trial::turn(trial, delays, number)) {
                    Some(Turn::Runs(runs)) => runs.into_iter().try_for_each(|it| add(batch, it))?,
                    Some(Turn::Impossible) => return Ok(Item::NoTrial(number)),
                    Some(Turn::NotYet) | None => {}
                }
            } else if !is_skipped {
                add(batch, call)?;
            }
            let awaits_trial = self.trial.is_some_and(|trial| trial.calls[0] <= number);
            if thread > 1 && self.last_calls.get(&thread) == Some(&number) && !awaits_trial {
                let mut due = delays.iter_mut().flat_map(|it| it.of_thread(thread));
                due.try_for_each(|due| add(batch, due))?;
                batch.items.push(Item::EndOfThread(thread));
            }
        }
        delays.iter_mut().flat_map(Delays::all).try_for_each(|due| add(batch, due))?;
        for call in postponed {
            let (thread, entry) = (Some(call.thread.max(1)), batch.entries.len());
            batch.items.push(Item::Call { number: call.number, thread, entry, prepared: None });
            batch.entries.push(Entry { call, contents: Vec::new() });
        }
        Ok(Item::End { last: number, work_reordered: delays.map_or(0, |it| it.reordered) })
    }

    /// Adds a call to the batch, and returns how much memory it holds. `fast` is the function again,
    /// if it [`may_use_fast_path`].
    fn add(
        &self,
        batch: &mut Batch,
        (function, fast): (Option<Function>, Option<Function>),
        call: Call,
    ) -> Result<usize, Error> {
        let prepared = fast.and_then(|it| batch.arena.add(self.trace, it, &call));
        let (mut contents, mut held) = (Vec::new(), 0);
        for data in call.data() {
            let Some(payload) = &data.payload else { continue };
            let read = Contents::read(self.trace, payload)?;
            held += read.held();
            contents.push((data.flow, read));
        }
        let act = function.and_then(|function| function.host_record_kind());
        let is_call = act.is_none_or(|act| matches!(act, HostRecordKind::ReplayedAs(_)));
        held += if is_call { 0 } else { memory_of(&call.args) };
        let (thread, entry) = (is_call.then_some(call.thread.max(1)), batch.entries.len());
        batch.items.push(Item::Call { number: call.number, thread, entry, prepared });
        batch.entries.push(Entry { call, contents });
        Ok(held)
    }
}

/// The memory that values take. The host's stores can be long lists.
fn memory_of(values: &[hrr_format::Value]) -> usize {
    values
        .iter()
        .map(|value| size_of_val(value) + value.bytes().len() + memory_of(value.list()))
        .sum()
}
