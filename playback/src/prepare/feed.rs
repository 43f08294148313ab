//! Reads the trace ahead of the player, on a thread of its own: decodes the calls, drops the
//! queries, lays out the ordinary ones, and reads and checks payloads.
//!
//! Batches go back to that thread when they are played, so the issuing one frees nothing either.

use crate::prepare::stress::{Delays, Stress};
use std::io;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};

use foldhash::HashMap;
use hrr_api::{Abi, Function, HostAct, Invocation};
use hrr_format::{Call, Error, Flow, Trace};

use crate::prepare::fast_path::{Arena, Ready, may_be_ordinary};
use crate::state::contents::Contents;

/// A batch ends at either limit.
const BATCH_CALLS: usize = 512;
const BATCH_BYTES: usize = 2 << 20;
const BATCHES_AHEAD: usize = 8;

pub enum Item {
    /// `thread` is `None` if any may play it. The rest of it is at `entry`.
    Call {
        number: u64,
        thread: Option<u32>,
        entry: usize,
        ready: Option<Ready>,
    },
    /// This call comes again later.
    Postponed(u64),
    EndOfThread(u32),
    /// With the number of the last call, played or not.
    End(u64),
    Unreadable(String),
}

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
}

impl Feed {
    pub fn start(reader: Reader) -> io::Result<Self> {
        let (filled, full) = sync_channel(BATCHES_AHEAD);
        let (played, returned) = sync_channel(BATCHES_AHEAD * 2);
        let batch = Batch::new(reader.abi);
        std::thread::Builder::new().spawn(move || reader.run(filled, returned))?;
        Ok(Self { batch, at: 0, full, played })
    }

    /// Afterwards there is an item at `at`.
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
            Ok(last) => Item::End(last),
            Err(error) => Item::Unreadable(crate::player::pass::unreadable(error)),
        };
        batch.items.push(end);
        send(&mut batch);
    }

    /// Returns the number of the last call.
    fn read(&self, batch: &mut Batch, send: impl Fn(&mut Batch)) -> Result<u64, Error> {
        let functions = Function::all_of(self.trace);
        let ordinary: Vec<_> =
            functions.iter().map(|it| it.filter(|it| may_be_ordinary(*it))).collect();
        let (mut number, mut held, mut postponed) = (0, 0, Vec::new());
        let mut delays =
            self.stress.map(|stress| Delays::new(stress, self.trace.header.process.platform));
        let mut add = |batch: &mut Batch, call: Call| {
            held += self.add(batch, (functions[call.function], ordinary[call.function]), call)?;
            if batch.items.len() >= BATCH_CALLS || held + batch.arena.size() >= BATCH_BYTES {
                send(batch);
                held = 0;
            }
            Ok::<_, Error>(())
        };
        for call in self.trace.calls().take(self.stop_after as usize) {
            let call = call?;
            let (function, thread) = (functions[call.function], call.thread);
            number = call.number;
            // A wait has its place when it returns, which this one never did. Other threads' later
            // calls may be what it was waiting for.
            let waits = |it| Invocation::of(it, &call).waits();
            let is_skipped =
                hrr_api::is_incidental(self.trace.header.process.platform, function, &call);
            if !is_skipped && call.outcome.is_none() && function.is_some_and(waits) {
                batch.items.push(Item::Postponed(number));
                postponed.push(call);
                continue;
            } else if let Some(delays) = delays.as_mut().filter(|_| !is_skipped) {
                batch.items.push(Item::Postponed(number));
                delays.take(function, call).into_iter().try_for_each(|due| add(batch, due))?;
            } else if !is_skipped {
                add(batch, call)?;
            }
            if thread > 1 && self.last_calls.get(&thread) == Some(&number) {
                delays.iter_mut().flat_map(Delays::all).try_for_each(|due| add(batch, due))?;
                batch.items.push(Item::EndOfThread(thread));
            }
        }
        delays.iter_mut().flat_map(Delays::all).try_for_each(|due| add(batch, due))?;
        for call in postponed {
            let (thread, entry) = (Some(call.thread.max(1)), batch.entries.len());
            batch.items.push(Item::Call { number: call.number, thread, entry, ready: None });
            batch.entries.push(Entry { call, contents: Vec::new() });
        }
        Ok(number)
    }

    /// `ordinary` is the function again, if it [`may_be_ordinary`]. Returns the memory that the call holds.
    fn add(
        &self,
        batch: &mut Batch,
        (function, ordinary): (Option<Function>, Option<Function>),
        call: Call,
    ) -> Result<usize, Error> {
        let ready = ordinary.and_then(|it| batch.arena.add(it, &call));
        let (mut contents, mut held) = (Vec::new(), 0);
        for data in call.data() {
            let Some(payload) = &data.payload else { continue };
            let read = Contents::read(self.trace, payload)?;
            held += read.held();
            contents.push((data.flow, read));
        }
        let act = function.and_then(|function| function.host_act());
        let is_call = act.is_none_or(|act| matches!(act, HostAct::ComesTo(_)));
        held += if is_call { 0 } else { weight(&call.args) };
        let (thread, entry) = (is_call.then_some(call.thread.max(1)), batch.entries.len());
        batch.items.push(Item::Call { number: call.number, thread, entry, ready });
        batch.entries.push(Entry { call, contents });
        Ok(held)
    }
}

/// The memory that values take. The host's stores can be long lists.
fn weight(values: &[hrr_format::Value]) -> usize {
    values.iter().map(|value| size_of_val(value) + value.bytes().len() + weight(value.list())).sum()
}
