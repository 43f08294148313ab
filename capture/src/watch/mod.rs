//! Host memory that both sides touch with no call: when to start watching it, and when to look.
//!
//! Memory is watched from the moment when a kernel, a graph or a stream's wait could reach it.
//! Until then only copies do, and their payloads say all. Before each call that gives the device work
//! or waits for it, the host's stores are recorded. When no work is under way any more, the pages
//! that changed meanwhile are recorded as a readback. `docs/host-memory.md` has the limits.

mod kernel;
mod ledger;
mod loans;
mod region;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use hrr_api::code_object::Source;
use hrr_api::{Allocation, Effect, Invocation, Kind, Location, Memory, Side, Transfer};
use hrr_format::Value;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::host::Unknown;
use crate::session::Session;
use ledger::{Arrival, Ledger, list};
use loans::Loans;
use region::{Region, Sort};

/// How much of an upload is searched for pointers. A replay reports any that this misses.
const SEARCHED: u64 = 16 << 20;

#[derive(Default)]
pub struct Watch {
    ledger: Mutex<Option<Ledger>>,
    loans: Mutex<Loans>,
    /// Anything has ever been watched.
    begun: AtomicBool,
    /// The bounds of all host-visible allocations. The lower one is kept inverted, to start out empty.
    bounds: [AtomicU64; 2],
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

    fn is_in_bounds(&self, address: u64) -> bool {
        (!self.bounds[0].load(Relaxed)..=self.bounds[1].load(Relaxed)).contains(&address)
    }

    /// Adds each aligned word that may point to host-visible memory. The bytes lie at `address`.
    fn find_pointers(&self, address: u64, bytes: &[u8], found: &mut Vec<u64>) {
        let bounds = !self.bounds[0].load(Relaxed)..=self.bounds[1].load(Relaxed);
        let aligned = bytes.get(address.wrapping_neg() as usize % 8..).unwrap_or_default();
        let words = aligned.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        found.extend(words.filter(|word| bounds.contains(word)));
    }

    /// The addresses that a call gives to the device, other than to copy, fill or free.
    fn handed_over(&self, session: &Session, call: Invocation, is_direct: bool) -> Vec<u64> {
        let mut found = Vec::new();
        if self.bounds[1].load(Relaxed) == 0 {
            return found;
        }
        let manages =
            call.has(|effect| matches!(effect, Effect::Allocates { .. } | Effect::Frees(_)));
        call.inputs(|part| match part.kind {
            Kind::Address if !is_direct && !manages && self.is_in_bounds(part.value.number()) => {
                found.push(part.value.number());
            }
            Kind::KernelArgs => {
                part.value
                    .list()
                    .iter()
                    .for_each(|arg| self.find_pointers(0, arg.bytes(), &mut found));
            }
            Kind::PackedArgs | Kind::Bytes => self.find_pointers(0, part.value.bytes(), &mut found),
            _ => {}
        });
        let upload = call
            .transfer()
            .filter(|copy| is_direct && locate(session, copy.from) != Location::Device);
        if let Some(copy) = upload {
            let mut bytes = vec![0; copy.size().min(SEARCHED) as usize];
            let is_known = locate(session, copy.from) != Location::Pageable;
            for (offset, part) in copy.runs(copy.from, 0, bytes.len()) {
                read(copy.from.base.wrapping_add(offset), &mut bytes[part], is_known);
            }
            self.find_pointers(0, &bytes, &mut found);
        }
        found.retain(|address| {
            session
                .known
                .memory
                .read()
                .at_or_ending_at(*address)
                .is_some_and(|range| range.value.is_host_visible())
        });
        found
    }

    /// Before a call that is no query. `captured` says that it goes into a graph.
    pub fn before(
        &self,
        session: &'static Session,
        call: Invocation,
        captured: bool,
    ) -> io::Result<Claim> {
        let direct = call.transfer().filter(|_| !captured);
        let mut exposed = self.handed_over(session, call, direct.is_some());
        let is_open_ended = call.is_open_ended() && !captured;
        if is_open_ended && self.bounds[1].load(Relaxed) != 0 {
            exposed.append(&mut self.unexposed.lock());
        }
        let loans = match call.function.spec.effects {
            [Effect::LaunchesGraph, ..] if !captured => self.loans.lock().of(call.number(0)),
            [Effect::Batched, ..] if !captured => loans::named_by(session, call),
            _ => Vec::new(),
        };
        let target = direct.filter(|copy| matches!(locate(session, copy.to), Location::Shared(_)));
        if !exposed.is_empty() || !loans.is_empty() {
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
            ledger.awaited.extend(exposed.iter().map(|address| address & !7));
        }
        ledger.expose(exposed)?;

        let is_watched = |side: Side| {
            ledger.regions.at(side.base).is_some_and(|region| region.value.sort == Sort::Known)
        };
        let mut claim = Claim {
            source_is_watched: direct.is_some_and(|copy| is_watched(copy.from)),
            ..Claim::default()
        };
        // The host may answer a stream's write of a value at once, in the same word.
        let signals =
            call.stored_value().is_some() && target.is_some_and(|fill| is_watched(fill.to));
        let queues = is_open_ended || call.is_capturable() && !captured || direct.is_some();
        if (queues || call.waits() || ends_something) && !ledger.regions.is_empty() {
            let changes =
                ledger.scan(false, |region| queues || region.reached || region.tracked)?;
            ledger.record(changes, queues)?;
        }
        loans.into_iter().try_for_each(|(bytes, sort)| ledger.lend(bytes, sort))?;
        if (is_open_ended || signals) && !ledger.regions.is_empty() {
            ledger.regions.values_mut().for_each(|region| region.reached = true);
            claim.work = Some(self.work.clone());
        }
        if let Some(copy) = target.filter(|_| !signals) {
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
        let is_final = Arc::strong_count(&self.work) == 1 && ledger.callbacks.is_empty();
        if !(is_final || has_waited) || !ledger.regions.iter().any(|region| region.value.reached) {
            return Ok(None);
        }
        let changes = ledger.scan(true, |region| region.reached)?;
        ledger.record(changes, false)?;
        Ok(Some(Sighting { ledger, is_final }))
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
            self.bounds[0].fetch_max(!new.address, Relaxed);
            self.bounds[1].fetch_max(new.address + new.len, Relaxed);
            self.unexposed.lock().extend((new.memory == Memory::Managed).then_some(new.address));
        }
    }

    pub fn expose(&self, session: &'static Session, address: u64) -> io::Result<()> {
        self.begun.store(true, Relaxed);
        self.ledger(session).expose(vec![address])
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
    pub fn callback_begins(&self, session: &'static Session) -> io::Result<u64> {
        let (mut ledger, run) = (self.ledger(session), self.callbacks_begun.fetch_add(1, Relaxed));
        let changes = ledger.scan(true, |_| true)?;
        ledger.record(changes, false)?;
        ledger.callbacks.insert(run, Vec::new());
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
        ledger.note(
            "hostRanCallback",
            &[[function, data].map(Value::Number), list(changes)].concat(),
            None,
        )
    }
}

/// Leaves the bytes as they are if they cannot be read: the call will fail.
fn read(address: u64, into: &mut [u8], is_known: bool) {
    if !Unknown(address).read(0, into) && is_known {
        let (head, rest) =
            into.split_at_mut(into.len().min((address.wrapping_neg() % kernel::PAGE) as usize));
        let pieces = [head].into_iter().chain(rest.chunks_mut(kernel::PAGE as usize));
        pieces.fold(address, |at, piece| {
            kernel::read(at, piece);
            at.wrapping_add(piece.len() as u64)
        });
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
