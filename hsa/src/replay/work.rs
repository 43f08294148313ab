//! The copies and packets that have not ended, and what is to run when each does.
#![allow(unsafe_code)]

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once};
use std::time::Duration;

use hrr_api::{Agent, AgentPool, COPY_ENGINES};
use parking_lot::Mutex;

use super::Replay;
use crate::library::Function::*;
use crate::library::SUCCESS;
use crate::packet::{MOST_AWAITED, Packet};

/// How often a thread looks for work that has ended, while a callback waits for some.
const POLL: Duration = Duration::from_micros(100);
const SMALLEST_ARGUMENTS: usize = 4096;

pub type Callback = Box<dyn FnOnce() + Send>;

/// The signals that no work has. Each is 0.
static SPARE_SIGNALS: Mutex<Vec<u64>> = Mutex::new(Vec::new());

/// A copy or a packet. It keeps its signal for as long as anything may look at that.
pub struct Piece {
    pub signal: u64,
    /// The agent of its queue.
    pub agent: AtomicU64,
}

impl Drop for Piece {
    fn drop(&mut self) {
        SPARE_SIGNALS.lock().push(self.signal);
    }
}

struct Unfinished {
    piece: Arc<Piece>,
    /// The trace's signal.
    name: u64,
    _awaited: Vec<Arc<Piece>>,
    /// The address and the size of its kernel's arguments.
    arguments: Option<(u64, usize)>,
    callbacks: Vec<Callback>,
}

#[derive(Default)]
pub struct Work {
    /// By queue, or [`COPY_ENGINES`], in the order in which it was submitted.
    streams: HashMap<u64, VecDeque<Unfinished>>,
    /// The last piece of each stream, finished or not.
    last: HashMap<u64, Arc<Piece>>,
    /// The unfinished work that was given each of the trace's signals.
    named: HashMap<u64, Vec<Arc<Piece>>>,
    spare_arguments: HashMap<usize, Vec<u64>>,
}

impl Work {
    fn forget(&mut self, ended: Unfinished) {
        ended.callbacks.into_iter().for_each(|callback| callback());
        if let Some((address, size)) = ended.arguments {
            self.spare_arguments.entry(size).or_default().push(address);
        }
        let named = self.named.entry(ended.name).or_default();
        named.retain(|it| !Arc::ptr_eq(it, &ended.piece));
    }
}

impl Replay {
    pub(super) fn is_done(&self, piece: &Piece) -> bool {
        self.hsa.signal_value(piece.signal) == 0
    }

    /// Runs the callbacks of the work that has ended. A queue may hold thousands of packets, so each
    /// counts as ended only once those before it have.
    fn sweep(&self, work: &mut Work) {
        let mut ended = Vec::new();
        for (stream, all) in &mut work.streams {
            while all.front().is_some_and(|it| self.is_done(&it.piece)) {
                ended.extend(all.pop_front());
            }
            if *stream == COPY_ENGINES {
                let (done, left): (VecDeque<_>, _) =
                    all.drain(..).partition(|it| self.is_done(&it.piece));
                ended.extend(done);
                *all = left;
            }
        }
        ended.into_iter().for_each(|it| work.forget(it));
    }

    /// Submits work that waits for the trace's signals in `after`, and that was given `done`. `issue`
    /// gets the replay's signals for those, and returns a status.
    pub(super) fn submit(
        &self,
        (stream, arguments): (u64, Option<(u64, usize)>),
        (after, done): (&[u64], u64),
        issue: impl FnOnce(&[u64], &Piece) -> i32,
    ) -> i32 {
        let awaited: Vec<_> = {
            let mut work = self.work.lock();
            self.sweep(&mut work);
            after.iter().filter_map(|name| work.named.get(name)).flatten().cloned().collect()
        };
        let spare = SPARE_SIGNALS.lock().pop();
        let Some(signal) = spare.or_else(|| self.hsa.get(hsa_signal_create, &[0, 0, 0])) else {
            return crate::library::ERROR;
        };
        // SAFETY: the arguments are a signal and its value.
        let set = |value| unsafe { self.hsa.call(hsa_signal_store_screlease, &[signal, value]) };
        set(1);
        let piece = Arc::new(Piece { signal, agent: AtomicU64::new(0) });
        let status = issue(&Vec::from_iter(awaited.iter().map(|it| it.signal)), &piece);
        if status != SUCCESS {
            set(0);
            return status;
        }
        let mut work = self.work.lock();
        work.named.entry(done).or_default().extend((done != 0).then(|| piece.clone()));
        work.last.insert(stream, piece.clone());
        let new =
            Unfinished { piece, name: done, _awaited: awaited, arguments, callbacks: Vec::new() };
        work.streams.entry(stream).or_default().push_back(new);
        SUCCESS
    }

    /// Submits a packet that `make` builds from the signals to wait for and the one to lower. Further
    /// barriers go before it if there are too many for one.
    pub(super) fn submit_packet(
        &self,
        (handle, arguments): (u64, Option<(u64, usize)>),
        names: (&[u64], u64),
        make: impl FnOnce([u64; MOST_AWAITED], u64) -> Packet,
    ) {
        let Some(queue) = self.known.lock().queues.get(&handle).copied() else { return };
        // SAFETY: the queue is alive, and each packet goes into a free slot that was taken for it.
        let push = |packet| unsafe {
            let index = self.hsa.result(hsa_queue_add_write_index_relaxed, &[handle, 1]);
            let oldest = || self.hsa.result(hsa_queue_load_read_index_scacquire, &[handle]);
            while index - oldest() >= queue.ring.size.into() {
                std::thread::sleep(POLL);
            }
            queue.ring.write(index, packet);
            self.hsa.call(hsa_signal_store_screlease, &[queue.ring.doorbell, index]);
        };
        self.submit((handle, arguments), names, |awaited, piece| {
            let mut lists = awaited
                .chunks(MOST_AWAITED)
                .map(|it| std::array::from_fn(|at| *it.get(at).unwrap_or(&0)));
            let own = lists.next().unwrap_or_default();
            lists.for_each(|after| push(Packet::Barrier { header: 0, after, done: 0 }));
            piece.agent.store(queue.agent, Relaxed);
            push(make(own, piece.signal));
            SUCCESS
        });
    }

    /// Puts a kernel's arguments where every GPU can read them. Returns the block's address and size.
    pub(super) fn place_arguments(&self, bytes: &[u8]) -> Option<(u64, usize)> {
        let size = bytes.len().next_power_of_two().max(SMALLEST_ARGUMENTS);
        let spare = self.work.lock().spare_arguments.get_mut(&size).and_then(Vec::pop);
        let address = spare.or_else(|| {
            let pool = self
                .topology
                .pool(AgentPool { agent: Agent::Cpu(0), flags: AgentPool::FOR_ARGUMENTS | 2 });
            let address = self.hsa.get(hsa_amd_memory_pool_allocate, &[pool, size as u64, 0])?;
            let gpus = self.topology.gpus();
            let words = [gpus.len() as u64, gpus.as_ptr() as u64, 0, address];
            // SAFETY: the list is as long as its count.
            (unsafe { self.hsa.call(hsa_amd_agents_allow_access, &words) } == SUCCESS)
                .then_some(address)
        })?;
        // SAFETY: the block is host memory of this size, which no unfinished kernel has.
        let block = unsafe { std::slice::from_raw_parts_mut(address as *mut u8, size) };
        block[..bytes.len()].copy_from_slice(bytes);
        block[bytes.len()..].fill(0);
        Some((address, size))
    }

    pub(super) fn last_of(&self, stream: u64) -> Option<Arc<Piece>> {
        self.work.lock().last.get(&stream).cloned()
    }

    /// Runs `callback` when the stream's last piece of work has ended.
    pub(super) fn after_last(&'static self, stream: u64, callback: Callback) {
        static POLLER: Once = Once::new();
        POLLER.call_once(|| {
            std::thread::spawn(|| {
                loop {
                    std::thread::sleep(POLL);
                    self.sweep(&mut self.work.lock());
                }
            });
        });
        let work = &mut *self.work.lock();
        let last = work.streams.get_mut(&stream).and_then(VecDeque::back_mut);
        match last.filter(|it| Arc::ptr_eq(&it.piece, &work.last[&stream])) {
            Some(last) => last.callbacks.push(callback),
            None => callback(),
        }
    }

    pub(super) fn is_idle(&self, stream: u64) -> bool {
        let mut work = self.work.lock();
        self.sweep(&mut work);
        work.streams.get(&stream).is_none_or(VecDeque::is_empty)
    }

    fn wait(&self, pick: impl FnOnce(&Work) -> Vec<Arc<Piece>>) {
        const LESS_THAN: u64 = 2;
        let pieces = pick(&self.work.lock());
        for piece in pieces {
            while !self.is_done(&piece) {
                let words = [piece.signal, LESS_THAN, 1, u64::MAX];
                // SAFETY: the arguments are a signal and numbers.
                unsafe { self.hsa.call(hsa_signal_wait_scacquire, &words) };
            }
        }
        self.sweep(&mut self.work.lock());
    }

    /// Waits for the work that was given one of the trace's signals.
    pub(super) fn wait_for_name(&self, name: u64) {
        self.wait(|work| work.named.get(&name).cloned().unwrap_or_default());
    }

    /// Waits for one stream, or for all.
    pub(super) fn wait_for_streams(&self, only: Option<u64>) {
        self.wait(|work| {
            let wanted = work.streams.iter().filter(|(it, _)| only.is_none_or(|only| only == **it));
            wanted.flat_map(|(_, all)| all).map(|it| it.piece.clone()).collect()
        });
    }
}
