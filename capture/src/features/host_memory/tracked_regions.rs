//! The watched regions, and the records that keep a replay's copy of them the same.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::Weak;
use std::sync::atomic::Ordering::Relaxed;

use hrr_api::{Author, Memory, Ranges};
use hrr_format::{Data, Flow, Moment, Outcome, Platform, ThreadLog, Value};

use super::kernel::{self, PAGE, Tracker};
use super::region::{Change, Region, Sort};
use crate::arguments::data;
use crate::session::Session;
use crate::software_gpu;

/// Set to `compare`, it does without the kernel's help, as on Linux before 6.7.
const METHOD_VARIABLE: &str = "HRR_CAPTURE_PAGES";

/// In one record, which keeps it well below the format's limit.
pub const MOST_CHANGES: usize = 8192;

/// A copy to host memory that is under way for as long as it has an owner.
pub type Arrival = Vec<Range<u64>>;

pub struct Ledger {
    pub session: &'static Session,
    log: ThreadLog<'static>,
    pub regions: Ranges<Region>,
    /// `None` until it is first needed.
    tracker: Option<Option<Tracker>>,
    pub arrivals: Vec<Weak<Arrival>>,
    /// The aligned words that streams have waited on.
    pub awaited: BTreeSet<u64>,
    /// What each callback that is running has changed so far.
    pub callbacks: BTreeMap<u64, Vec<Value>>,
    /// Results that are not yet compared have been noted.
    glimpsed: bool,
}

pub fn list(items: Vec<Value>) -> [Value; 2] {
    let count = Value::Number(items.len() as u64);
    [Value::List(items), count]
}

/// AMD's driver follows changes to the page tables of pinned memory. To write-protect it stops the
/// process's queues, and stores to a page that the driver has pinned again may go unseen.
fn may_write_protect(session: &Session) -> bool {
    let on_amd_silicon = session.runtime.platform == Platform::Amd && !software_gpu::is_present();
    !on_amd_silicon && std::env::var_os(METHOD_VARIABLE).is_none_or(|method| method != "compare")
}

impl Ledger {
    pub fn new(session: &'static Session) -> Self {
        let (regions, arrivals, awaited, callbacks) = Default::default();
        let log = session.writer.threadless();
        Self { session, log, regions, tracker: None, arrivals, awaited, callbacks, glimpsed: false }
    }

    pub fn note(&mut self, name: &str, args: &[Value], data: Option<Data>) -> io::Result<()> {
        self.log.enter(self.session.writer.function(name)?, args)?;
        self.log.leave(
            &Outcome { data: data.into_iter().collect(), ..Outcome::default() },
            Moment::Entry,
        )
    }

    /// The bytes that copies are under way to, in runs that do not overlap.
    fn landing(&self) -> Vec<Range<u64>> {
        let arrivals = self.arrivals.iter().filter_map(Weak::upgrade);
        hrr_api::merged(arrivals.flat_map(|arrival| (*arrival).clone()).collect())
    }

    /// Watches the host-visible allocation that an address lies in, and gives its region.
    fn watch(&mut self, address: u64, pointers: &mut Vec<u64>) -> io::Result<Option<&mut Region>> {
        let found = self.session.known.memory.read().at_or_ending_at(address).cloned();
        let Some(found) = found.filter(|found| found.value.is_host_visible()) else {
            return Ok(None);
        };
        if self.regions.at(found.start).is_none() {
            let trackable =
                found.value != Memory::Registered || !kernel::is_shared_mapping(found.start);
            self.add(found.start..found.end, Sort::Known, trackable, pointers)?;
        }
        Ok(self.regions.at_mut(found.start).map(|region| &mut region.value))
    }

    /// Watches what the call at hand names.
    pub fn name(&mut self, addresses: Vec<u64>) -> io::Result<()> {
        let mut pointers = Vec::new();
        for address in addresses {
            self.watch(address, &mut pointers)?.into_iter().for_each(|region| region.named = true);
        }
        self.publish(pointers)
    }

    /// Watches what any kernel may reach from now on, and what that points to.
    pub fn publish(&mut self, mut addresses: Vec<u64>) -> io::Result<()> {
        let watch = &self.session.known.watch;
        while let Some(address) = addresses.pop() {
            if let Some(region) = self.watch(address, &mut addresses)? {
                region.published = true;
                watch.awake.store(true, Relaxed);
            }
        }
        Ok(())
    }

    /// Watches ordinary memory that a graph or a batch is about to copy, until no work is under way.
    pub fn lend(&mut self, bytes: Range<u64>, sort: Sort) -> io::Result<()> {
        let is_readable = |at| kernel::read(at, &mut [0]);
        if bytes.is_empty() || !is_readable(bytes.start) || !is_readable(bytes.end - 1) {
            return Ok(());
        }
        let (mut start, mut gaps, mut pointers) = (bytes.start, Vec::new(), Vec::new());
        let overlaps =
            |region: &&mut Region| region.bytes.start < bytes.end && bytes.start < region.bytes.end;
        for region in self.regions.values_mut().filter(overlaps) {
            region.sort = if region.sort == Sort::Source { sort } else { region.sort };
            gaps.push(start..region.bytes.start);
            start = region.bytes.end;
        }
        gaps.push(start..bytes.end);
        for gap in gaps.into_iter().filter(|gap| !gap.is_empty()) {
            // The runtime may fill it with the CPU, so the kernel cannot tell whose writes are whose.
            self.add(gap, sort, false, &mut pointers)?;
        }
        self.publish(pointers)
    }

    fn add(
        &mut self,
        bytes: Range<u64>,
        sort: Sort,
        trackable: bool,
        pointers: &mut Vec<u64>,
    ) -> io::Result<()> {
        let open = || may_write_protect(self.session).then(Tracker::open)?;
        let tracked = trackable
            && self
                .tracker
                .get_or_insert_with(open)
                .as_ref()
                .is_some_and(|tracker| tracker.track(&bytes));
        let (start, len) = (bytes.start, bytes.end - bytes.start);
        self.regions.insert(start, len, Region::new(bytes, sort, tracked));
        self.find_written();
        let landing = self.landing();
        let region = &mut self.regions.at_mut(start).expect("it was just added").value;
        region.written.clear();
        for page in region.pages() {
            region.changed(page, &landing).into_iter().for_each(|now| region.keep(page, now));
        }
        self.announce(start, pointers)
    }

    /// Records that a region is watched, and what it holds.
    pub fn announce(&mut self, start: u64, pointers: &mut Vec<u64>) -> io::Result<()> {
        let (landing, session) = (self.landing(), self.session);
        let Some(region) = self.regions.at_mut(start).map(|it| &mut it.value) else {
            return Ok(());
        };
        let (len, sort) = (region.bytes.end - start, region.sort);
        let pieces = region.runs(region.pages(), &landing).into_iter().map(|(run, has_data)| {
            let held = has_data.then(|| region.held(&run));
            held.iter()
                .for_each(|held| session.known.watch.pointers.find(run.start, held, pointers));
            let held = held.map_or(Ok(Value::None), |held| data(session, held))?;
            Ok(Value::List(vec![
                Value::Number(run.start),
                Value::Number(run.end - run.start),
                held,
            ]))
        });
        let pieces = list(pieces.collect::<io::Result<_>>()?);
        let head = [start, len, u64::from(sort != Sort::Known)].map(Value::Number);
        self.note("hostShares", &[&head[..], &pieces].concat(), None)
    }

    pub fn forget(&mut self, start: u64, end: u64) {
        for region in self.regions.remove_all(start, end) {
            if let (true, Some(Some(tracker))) = (region.value.tracked, &self.tracker) {
                tracker.release(&region.value.bytes);
            }
        }
    }

    fn find_written(&mut self) {
        let Some(Some(tracker)) = &self.tracker else { return };
        let mut written = BTreeSet::new();
        for region in self.regions.values_mut().filter(|region| region.tracked) {
            region.tracked = tracker.scan(&region.bytes, |page| _ = written.insert(page));
        }
        // Regions may share a page, which only the first scan lists.
        for region in self.regions.values_mut().filter(|region| region.tracked) {
            region
                .written
                .extend(written.range(region.bytes.start / PAGE * PAGE..region.bytes.end));
        }
    }

    /// Takes in what changed in the regions that `wanted` accepts, and returns what the host may
    /// have written, in the order in which to replay it. With `whole`, the device's writes are looked for too.
    pub fn scan(
        &mut self,
        whole: bool,
        wanted: impl Fn(&Region) -> bool,
    ) -> io::Result<Vec<Value>> {
        if !self.regions.iter().any(|region| wanted(&region.value)) {
            return Ok(Vec::new());
        }
        let landing = self.landing();
        // These are read before the kernel is asked, so no store of the host can hide among them.
        let reached =
            self.regions.values_mut().filter(|region| whole && region.reached && region.tracked);
        let changed: Vec<Vec<_>> = reached
            .map(|region| {
                let pages =
                    region.pages().filter_map(|page| Some((page, region.changed(page, &landing)?)));
                pages.map(|(page, now)| (region.bytes.start, page, now)).collect()
            })
            .collect();
        self.find_written();
        for (start, page, now) in changed.into_iter().flatten() {
            let region = self.regions.at_mut(start).map(|region| &mut region.value);
            if let Some(region) =
                region.filter(|region| region.tracked && !region.written.contains(&page))
            {
                region.keep(page, now);
            }
        }
        let regions = self.regions.values_mut().filter(|region| wanted(region));
        let mut changes: Vec<_> =
            regions.flat_map(|region| region.take_changes(&landing, &self.awaited)).collect();
        // The device may be waiting for a flag, which is small, before it reads the rest.
        changes.sort_by_key(|change| {
            (self.awaited.contains(&(change.at & !7)), usize::MAX - change.after.len())
        });
        let (session, mut pointers) = (self.session, Vec::new());
        let values = changes.into_iter().map(|Change { at, before, after, by }| {
            session.known.watch.pointers.find(at, &after, &mut pointers);
            let by =
                if self.callbacks.is_empty() || by == Author::Host { by } else { Author::Both };
            let [at, size, by] = [at, after.len() as u64, by as u64].map(Value::Number);
            Ok(Value::List(vec![at, size, data(session, before)?, data(session, after)?, by]))
        });
        let values = values.collect::<io::Result<_>>()?;
        self.publish(pointers)?;
        Ok(values)
    }

    /// A callback that is running may have made the changes, and must make them in a replay. Only
    /// work that is about to be queued needs them sooner.
    pub fn record(&mut self, changes: Vec<Value>, for_new_work: bool) -> io::Result<()> {
        self.callbacks.values_mut().for_each(|so_far| so_far.extend_from_slice(&changes));
        match !changes.is_empty() && (for_new_work || self.callbacks.is_empty()) {
            true => changes
                .chunks(MOST_CHANGES)
                .try_for_each(|some| self.note("hostStores", &list(some.into()), None)),
            false => Ok(()),
        }
    }

    /// After a whole scan. If no work was under way when it began, what it saw is final.
    pub fn read_back(&mut self, is_final: bool) -> io::Result<()> {
        if !is_final {
            let mut pages = self
                .regions
                .iter()
                .filter_map(|region| Some(region.start.max(*region.value.unverified.first()?)));
            let first = pages.next().filter(|_| !self.glimpsed);
            drop(pages);
            self.glimpsed |= first.is_some();
            return first
                .map_or(Ok(()), |at| self.note("hostGlimpses", &[Value::Number(at)], None));
        }
        let (landing, mut seen) = (self.landing(), Vec::new());
        for region in self.regions.values_mut() {
            region.reached = false;
            let pages = std::mem::take(&mut region.unverified);
            for (run, _) in region.runs(pages.into_iter(), &landing) {
                seen.push((run.start, self.session.writer.store(&region.held(&run))?));
            }
        }
        self.regions.retain(|region| region.value.sort == Sort::Known);
        self.glimpsed = false;
        seen.into_iter().try_for_each(|(at, payload)| {
            let args = [at, payload.size()].map(Value::Number);
            self.note("hostSees", &args, Some(Data::new(Flow::Readback, Some(payload))))
        })
    }
}
