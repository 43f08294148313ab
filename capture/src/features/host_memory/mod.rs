//! Host memory that both sides touch with no call: when to start watching it, and when to look.
//!
//! Memory is watched from the moment when a kernel, a graph or a stream's wait could reach it.
//! Until then only copies do, and their payloads say all. Before each call that gives the device work
//! or waits for it, the host's stores are recorded. When no work is under way any more, the pages
//! that changed meanwhile are recorded as a readback. `docs/host-memory.md` has the limits.

#[path = "../../sys/pages.rs"]
mod kernel;
#[path = "tracked_regions.rs"]
mod ledger;
#[path = "graph_ranges.rs"]
mod loans;
#[path = "pointers.rs"]
mod pointers;
#[path = "region.rs"]
mod region;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use hrr_api::{Allocation, Effect, Invocation, Location, Memory, Side, Transfer};
use hrr_format::Value;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::session::Session;
use ledger::{Arrival, Ledger, MOST_CHANGES, list};
use loans::Loans;
use pointers::{Handed, Pointers};
use region::{Region, Sort};

#[derive(Default)]
pub struct Watch {
    ledger: Mutex<Option<Ledger>>,
    loans: Mutex<Loans>,
    /// Anything has ever been watched.
    begun: AtomicBool,
    /// A launch may reach watched memory without naming it.
    awake: AtomicBool,
    pointers: Pointers,
    /// Managed allocations that no launch has followed yet. They have no other use, so a pointer to
    /// one need not be seen.
    unexposed: Mutex<Vec<u64>>,
    /// Each piece of work that is under way holds a clone.
    work: Arc<()>,
    callbacks_begun: AtomicU64,
}

/// What a call has under way in host memory.
#[derive(Default)]
pub struct Claim {
    /// To be dropped when its work is done.
    pub work: Option<Arc<()>>,
    /// To be given to [`Watch::landed`] when its copy is done.
    pub arrival: Option<Arc<Arrival>>,
    /// What it copies from is watched, and needs no payload.
    pub source_is_watched: bool,
}

/// A look at everything, which holds back new work until it is recorded.
pub struct Sighting<'a> {
    ledger: MappedMutexGuard<'a, Ledger>,
    is_final: bool,
}

impl Sighting<'_> {
    pub fn record(mut self) -> io::Result<()> {
        self.ledger.read_back(self.is_final)
    }
}

fn locate(session: &Session, side: Side) -> Location {
    side.locate(session.known.memory_at(side.base))
}

impl Watch {
    fn ledger(&self, session: &'static Session) -> MappedMutexGuard<'_, Ledger> {
        MutexGuard::map(self.ledger.lock(), |ledger| {
            // A forked child lacks the mappings of its parent's log.
            std::mem::forget(ledger.take_if(|ledger| !std::ptr::eq(ledger.session, session)));
            ledger.get_or_insert_with(|| Ledger::new(session))
        })
    }

    /// Whether a call that names no host memory, and does not wait, needs nothing from the watch.
    pub fn is_asleep(&self) -> bool {
        !self.awake.load(Relaxed)
    }

    pub fn has_no_work(&self) -> bool {
        Arc::strong_count(&self.work) == 1
    }

    /// Before a call that is no query. `captured` says that it goes into a graph.
    pub fn before(
        &self,
        session: &'static Session,
        call: Invocation,
        captured: bool,
    ) -> io::Result<Claim> {
        let direct = call.transfer().filter(|_| !captured);
        let Handed { mut named, mut published } = self.pointers.handed_over(session, call, direct);
        let is_open_ended = call.is_open_ended() && !captured;
        if is_open_ended && !self.is_asleep() {
            published.append(&mut self.unexposed.lock());
        }
        let loans = match call.function.spec.effects {
            [Effect::LaunchesGraph, ..] if !captured => self.loans.lock().of(call.number(0)),
            [Effect::Batched, ..] if !captured => loans::named_by(session, call),
            _ => Vec::new(),
        };
        let target = direct.filter(|copy| matches!(locate(session, copy.to), Location::Shared(_)));
        // A callback may write to memory that comes under watch before it runs.
        let calls_back = is_open_ended && call.calls_back();
        if !named.is_empty() || !published.is_empty() || !loans.is_empty() || calls_back {
            self.begun.store(true, Relaxed);
        } else if target.is_none() && !self.begun.load(Relaxed) {
            return Ok(Claim::default());
        }

        let ends_something = call.ends_something();
        if ends_something {
            // A host that polled memory for its results has made no call that waits.
            self.look(session, false)?.map_or(Ok(()), Sighting::record)?;
        }
        let mut ledger = self.ledger(session);
        if call.awaits_value() {
            ledger.awaited.extend(named.iter().map(|address| address & !7));
        }
        let is_watched = |side: Side| {
            ledger.regions.at(side.base).is_some_and(|region| region.value.sort == Sort::Known)
        };
        let source = direct.map(|copy| copy.from).filter(|side| is_watched(*side));
        // The host may answer a stream's write of a value at once, in the same word.
        let signal = target
            .map(|fill| fill.to)
            .filter(|side| call.stored_value().is_some() && is_watched(*side));
        named.extend(source.into_iter().chain(signal).map(|side| side.base));
        // Only a kernel says what it is given.
        let names_all = is_open_ended && !call.has(|effect| matches!(effect, Effect::Launches));
        ledger.regions.values_mut().for_each(|region| region.named = names_all);
        ledger.name(named)?;
        ledger.publish(published)?;

        let queues = is_open_ended || call.is_capturable() && !captured || direct.is_some();
        if queues || call.waits() || ends_something {
            let is_due =
                |region: &Region| region.reached || queues && (region.named || region.is_awake());
            let changes = ledger.scan(false, is_due)?;
            ledger.record(changes, queues)?;
        }
        loans.into_iter().try_for_each(|(bytes, sort)| ledger.lend(bytes, sort))?;
        let mut claim = Claim { source_is_watched: source.is_some(), ..Claim::default() };
        if is_open_ended || signal.is_some() || source.is_some() && !call.waits() {
            let regions = ledger.regions.values_mut();
            let reached =
                regions.map(|region| region.launch(names_all)).filter(|reached| *reached).count();
            claim.work = (reached > 0 || calls_back).then(|| self.work.clone());
        }
        let unexposed = self.unexposed.lock();
        self.awake.store(
            !unexposed.is_empty() || ledger.regions.iter().any(|region| region.value.is_awake()),
            Relaxed,
        );
        drop(unexposed);
        if let Some(copy) = target.filter(|_| signal.is_none()) {
            claim.arrival = Some(Arc::new(arrival(session, copy)));
            ledger.arrivals.retain(|arrival| arrival.strong_count() > 0);
            ledger.arrivals.extend(claim.arrival.as_ref().map(Arc::downgrade));
        }
        if let Some(freed) = call
            .freed()
            .filter(|at| ledger.regions.at(*at).is_some_and(|region| region.start == *at))
        {
            ledger.forget(freed, freed + 1);
        } else if call.has(|effect| matches!(effect, Effect::Resets)) {
            ledger.forget(0, u64::MAX);
        }
        Ok(claim)
    }

    /// After a successful call that is no query.
    pub fn after(&self, session: &'static Session, call: Invocation, captured: bool) {
        for gone in session.known.sweep(call, session.runtime) {
            self.ledger(session).forget(gone, gone + 1);
        }
        if captured
            || call.function.spec.name.contains("Graph")
            || call.function.spec.name.contains("Capture")
        {
            self.loans.lock().follow(session, call, captured);
        }
    }

    /// Looks for the device's writes, if all work is done or the program has waited for some of it.
    pub fn look(
        &self,
        session: &'static Session,
        has_waited: bool,
    ) -> io::Result<Option<Sighting<'_>>> {
        if !self.begun.load(Relaxed) {
            return Ok(None);
        }
        let mut ledger = self.ledger(session);
        let is_final = self.has_no_work() && ledger.callbacks.is_empty();
        if !(is_final || has_waited) || !ledger.regions.iter().any(|region| region.value.reached) {
            return Ok(None);
        }
        let changes = ledger.scan(true, |region| region.reached)?;
        ledger.record(changes, false)?;
        Ok(Some(Sighting { ledger, is_final }))
    }

    /// With the devices idle: records all that has changed.
    pub fn settle(&self, session: &'static Session) -> io::Result<()> {
        self.look(session, true)?.map_or(Ok(()), Sighting::record)?;
        let mut ledger = self.ledger(session);
        let changes = ledger.scan(true, |_| true)?;
        ledger.record(changes, false)
    }

    /// After that: records all that is watched again, whole.
    pub fn announce(&self, session: &'static Session) -> io::Result<()> {
        let mut ledger = self.ledger(session);
        let starts: Vec<_> = ledger.regions.iter().map(|region| region.start).collect();
        starts.into_iter().try_for_each(|start| ledger.announce(start, &mut Vec::new()))
    }

    /// Once the call that made or found the memory is in the trace.
    pub fn allocated(&self, session: &'static Session, new: Allocation) {
        if self.begun.load(Relaxed) {
            let mut ledger = self.ledger(session);
            let same = |known: &hrr_api::Range<Region>| {
                known.value.sort == Sort::Known && known.start == new.address
            };
            if !ledger.regions.at(new.address).is_some_and(same) {
                ledger.forget(new.address, new.address + new.len);
            }
        }
        if new.memory.is_host_visible() {
            self.pointers.include(new);
        }
        if new.memory == Memory::Managed {
            let mut unexposed = self.unexposed.lock();
            unexposed.push(new.address);
            self.awake.store(true, Relaxed);
        }
    }

    pub fn expose(&self, session: &'static Session, address: u64) -> io::Result<()> {
        self.begun.store(true, Relaxed);
        self.ledger(session).publish(vec![address])
    }

    /// A copy has written its bytes, and nothing else has touched them since.
    pub fn landed(&self, session: &'static Session, arrival: Arc<Arrival>) {
        let mut ledger = self.ledger(session);
        for run in arrival.iter() {
            ledger
                .regions
                .at_mut(run.start)
                .into_iter()
                .for_each(|region| region.value.landed(run));
        }
        drop(arrival); // with the lock still held
    }

    /// Returns a number for [`Self::callback_ends`].
    pub fn callback_begins(
        &self,
        session: &'static Session,
        function: u64,
        data: u64,
    ) -> io::Result<u64> {
        let (mut ledger, run) = (self.ledger(session), self.callbacks_begun.fetch_add(1, Relaxed));
        let changes = ledger.scan(true, |_| true)?;
        ledger.record(changes, false)?;
        ledger.callbacks.insert(run, Vec::new());
        ledger.note("hostEntersCallback", &[function, data].map(Value::Number), None)?;
        Ok(run)
    }

    pub fn callback_ends(
        &self,
        session: &'static Session,
        run: u64,
        function: u64,
        data: u64,
    ) -> io::Result<()> {
        let mut ledger = self.ledger(session);
        let last = ledger.scan(false, |_| true)?;
        let changes = [ledger.callbacks.remove(&run).unwrap_or_default(), last].concat();
        changes.chunks(MOST_CHANGES).try_for_each(|some| {
            let args = [[function, data].map(Value::Number), list(some.into())].concat();
            ledger.note("hostRanCallback", &args, None)
        })
    }
}

/// The bytes that a copy will write, if they lie in their allocation.
fn arrival(session: &Session, copy: Transfer) -> Arrival {
    let room =
        session.known.memory.read().at(copy.to.base).map_or(0, |range| range.end - copy.to.base);
    let len = if copy.reach(&copy.to).max(copy.size()) <= room { copy.size() } else { 0 };
    let runs = copy.runs(copy.to, 0, len as usize);
    runs.map(|(offset, part)| copy.to.base + offset..copy.to.base + offset + part.len() as u64)
        .collect()
}
