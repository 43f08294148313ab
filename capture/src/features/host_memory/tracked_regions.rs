//! The tracked regions, and the records that keep a replay's copy of them the same.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use hrr_api::{Api, Author, Change, Changes, HostRecord, Memory, Piece, Pieces};
use hrr_format::{Data, Flow, Moment, Outcome, ThreadLog, Value};

use super::pointers::PointerFinder;
use super::region::{ChangedBytes, Region, RegionKind};
use super::regions::Regions;
use crate::encode::data_value;
use crate::state::{Reachable, Recording, software_gpu};
use crate::sys::maps::mapping_at;
use crate::sys::memory::PAGE;
use crate::sys::pages::{self, DirtyPages};

/// If this is set to `compare`, capture does not ask Linux for dirty pages, as on Linux before 6.7.
const METHOD_VARIABLE: &str = "HRR_CAPTURE_PAGES";

/// The most changes in one record, which keeps it well below the format's limit.
const MOST_CHANGES: usize = 8192;

/// The host reads a real GPU's memory over PCIe, uncached, which is too slow to compare more than
/// this much of an allocation before each call.
const LARGEST_ON_DEVICE: u64 = 64 << 10;
const TOO_LARGE: &str = "the host can reach this fine-grained memory, but on a real GPU hrr tracks only allocations of up to 64 KiB";

/// The bytes that a copy to host memory writes. The copy is in flight while this has an owner.
pub type IncomingCopy = Vec<Range<u64>>;

pub struct TrackedRegions {
    pub recording: &'static Recording,
    pointers: &'static PointerFinder,
    /// Set as soon as a region's address escapes, so that launches leave the fast path.
    is_reached_by_any_launch: &'static AtomicBool,
    /// These records belong to no thread of the program, and so have a log of their own.
    log: ThreadLog<'static>,
    pub regions: Regions,
    /// `None` until it is first needed, and then `Some(None)` if dirty pages cannot be listed.
    dirty_pages: Option<Option<DirtyPages>>,
    incoming: Vec<Weak<IncomingCopy>>,
    /// The aligned words that streams have waited on.
    pub awaited_words: BTreeSet<u64>,
    /// For each host callback that is running, the changes that have been found since it began.
    callbacks: BTreeMap<u64, Vec<Value>>,
    /// A record already says that the host may have read results that are not yet compared.
    has_noted_possible_read: bool,
}

/// Some drivers follow changes to the page tables of pinned memory. Write-protecting it then stops
/// the process's queues, and stores to a page that the driver has pinned again may go unseen.
fn may_write_protect(api: &Api) -> bool {
    let disturbs_driver =
        api.behaviour.driver_follows_page_protection && !software_gpu::is_present();
    !disturbs_driver && std::env::var_os(METHOD_VARIABLE).is_none_or(|method| method != "compare")
}

impl TrackedRegions {
    pub fn new(
        recording: &'static Recording,
        pointers: &'static PointerFinder,
        is_reached_by_any_launch: &'static AtomicBool,
    ) -> Self {
        Self {
            recording,
            pointers,
            is_reached_by_any_launch,
            log: recording.trace.writer.threadless(),
            regions: Regions::default(),
            dirty_pages: None,
            incoming: Vec::new(),
            awaited_words: BTreeSet::new(),
            callbacks: BTreeMap::new(),
            has_noted_possible_read: false,
        }
    }

    fn write(&mut self, record: HostRecord, data: Option<Data>) -> io::Result<()> {
        self.write_with(record, Outcome { data: data.into_iter().collect(), ..Outcome::default() })
    }

    fn write_with(&mut self, record: HostRecord, outcome: Outcome) -> io::Result<()> {
        self.log.enter(self.recording.trace.writer.function(record.name())?, &record.args())?;
        self.log.leave(&outcome, Moment::Entry)
    }

    /// The start of the tracked allocation that holds an address.
    pub fn allocation_at(&self, address: u64) -> Option<u64> {
        let region = self.regions.at(address)?;
        (region.kind == RegionKind::Allocation).then_some(region.bytes.start)
    }

    /// Makes scans skip the bytes of a copy, until the result and all its clones are dropped.
    pub fn expect_copy(&mut self, bytes: IncomingCopy) -> Arc<IncomingCopy> {
        let copy = Arc::new(bytes);
        self.incoming.retain(|other| other.strong_count() > 0);
        self.incoming.push(Arc::downgrade(&copy));
        copy
    }

    /// The bytes that copies in flight write to, in runs that do not overlap.
    fn incoming_bytes(&self) -> Vec<Range<u64>> {
        let copies = self.incoming.iter().filter_map(Weak::upgrade);
        hrr_api::merged(copies.flat_map(|copy| (*copy).clone()).collect())
    }

    /// Tracks the host-visible allocation that an address lies in, and returns its start. If it is
    /// new, the pointers in it are added to `pointers`.
    fn track(&mut self, address: u64, pointers: &mut Vec<u64>) -> io::Result<Option<u64>> {
        let found = self.recording.state.memory.reachable_at(address);
        let Some(Reachable { start, end, value: memory }) = found else { return Ok(None) };
        if self.regions.at(start).is_some() {
            return Ok(Some(start));
        }
        if memory == Memory::Device
            && end - start > LARGEST_ON_DEVICE
            && !software_gpu::is_present()
        {
            return self.give_up(start, end).map(|()| None);
        }
        // The writes of other processes would look like the device's.
        let is_private = || mapping_at(start).is_none_or(|it| !it.is_shared);
        let may_list_dirty_pages = match memory {
            Memory::Registered => self.dirty_pages().is_some() && is_private(),
            // Linux cannot list the written pages of device memory.
            other => other.is_host_visible(),
        };
        self.add(start..end, RegionKind::Allocation, may_list_dirty_pages, pointers)?;
        Ok(Some(start))
    }

    /// Records that the device was given memory which is too large to track.
    fn give_up(&mut self, at: u64, end: u64) -> io::Result<()> {
        self.recording.state.memory.make_unreachable(at, end);
        self.write_with(
            HostRecord::Tracks { at, size: end - at, is_pageable: false, contents: Pieces(&[]) },
            Outcome { gap: Some(TOO_LARGE.into()), ..Outcome::default() },
        )
    }

    /// Tracks the memory that the current call names.
    pub fn track_named(&mut self, addresses: Vec<u64>) -> io::Result<()> {
        let mut pointers = Vec::new();
        for address in addresses {
            if let Some(start) = self.track(address, &mut pointers)? {
                self.regions.name(start);
            }
        }
        self.track_escaped(pointers)
    }

    /// Tracks memory that any kernel may reach from now on, and the memory that it points to.
    pub fn track_escaped(&mut self, mut addresses: Vec<u64>) -> io::Result<()> {
        while let Some(address) = addresses.pop() {
            if let Some(start) = self.track(address, &mut addresses)? {
                self.regions.escape(start);
                self.is_reached_by_any_launch.store(true, Relaxed);
            }
        }
        Ok(())
    }

    /// Tracks pageable memory that a graph or a batch is about to copy, until no work is in flight.
    pub fn track_pageable(&mut self, bytes: Range<u64>, kind: RegionKind) -> io::Result<()> {
        let is_readable = |at| pages::read(at, &mut [0]);
        if bytes.is_empty() || !is_readable(bytes.start) || !is_readable(bytes.end - 1) {
            return Ok(());
        }
        let (mut start, mut gaps, mut pointers) = (bytes.start, Vec::new(), Vec::new());
        for other in self.regions.overlapping(bytes.start, bytes.end) {
            let Some(region) = self.regions.at_mut(other) else { continue };
            if region.kind == RegionKind::PageableSource {
                region.kind = kind;
            }
            gaps.push(start..region.bytes.start);
            start = region.bytes.end;
        }
        gaps.push(start..bytes.end);
        for gap in gaps.into_iter().filter(|gap| !gap.is_empty()) {
            // The runtime may fill it with the CPU, so a dirty page need not be the program's
            // doing.
            self.add(gap, kind, false, &mut pointers)?;
        }
        self.track_escaped(pointers)
    }

    fn dirty_pages(&mut self) -> Option<&DirtyPages> {
        let open = || may_write_protect(self.recording.runtime.api).then(DirtyPages::open)?;
        self.dirty_pages.get_or_insert_with(open).as_ref()
    }

    fn add(
        &mut self,
        bytes: Range<u64>,
        kind: RegionKind,
        may_list_dirty_pages: bool,
        pointers: &mut Vec<u64>,
    ) -> io::Result<()> {
        let start = bytes.start;
        self.forget(start, bytes.end);
        let lists_dirty_pages =
            may_list_dirty_pages && self.dirty_pages().is_some_and(|it| it.track(&bytes));
        self.regions.insert(Region::new(bytes, kind, lists_dirty_pages));
        self.collect_dirty_pages(&[start]);
        let incoming = self.incoming_bytes();
        let region = self.regions.at_mut(start).expect("it was just added");
        region.dirty.clear();
        for page in region.pages() {
            if let Some(now) = region.read_if_changed(page, &incoming) {
                region.update_page(page, now);
            }
        }
        self.record_contents(start, pointers)
    }

    /// Records that a region is tracked, and what it holds. Adds the pointers in it to `pointers`.
    pub fn record_contents(&mut self, start: u64, pointers: &mut Vec<u64>) -> io::Result<()> {
        let (incoming, Recording { trace, state, .. }) = (self.incoming_bytes(), *self.recording);
        let Some(region) = self.regions.at(start) else { return Ok(()) };
        let (size, is_pageable) = (region.bytes.end - start, region.kind != RegionKind::Allocation);
        let pieces = region.runs(region.pages(), &incoming).into_iter().map(|(run, has_data)| {
            let bytes = has_data.then(|| region.shadow_of(&run));
            bytes.iter().for_each(|bytes| self.pointers.find(state, run.start, bytes, pointers));
            let bytes = bytes.map_or(Ok(Value::None), |bytes| data_value(trace, bytes))?;
            Ok(Piece::store(run.start, run.end - run.start, bytes))
        });
        let pieces: Vec<_> = pieces.collect::<io::Result<_>>()?;
        self.write(
            HostRecord::Tracks { at: start, size, is_pageable, contents: Pieces(&pieces) },
            None,
        )
    }

    /// Stops tracking every region that overlaps these addresses.
    pub fn forget(&mut self, start: u64, end: u64) {
        for region in self.regions.remove_all(start, end) {
            if let (true, Some(Some(dirty))) = (region.lists_dirty_pages, &self.dirty_pages) {
                dirty.release(&region.bytes);
            }
        }
    }

    /// Asks Linux which pages of these regions the CPU has written, and notes them.
    fn collect_dirty_pages(&mut self, starts: &[u64]) {
        let Some(Some(dirty_pages)) = &self.dirty_pages else { return };
        let mut pages = Vec::new();
        for &start in starts {
            if let Some(region) = self.regions.at_mut(start).filter(|it| it.lists_dirty_pages) {
                region.lists_dirty_pages = dirty_pages.scan(&region.bytes, |page| pages.push(page));
            }
        }
        // Regions may share a page, which Linux lists only once.
        for page in pages {
            for start in self.regions.overlapping(page, page + PAGE) {
                let region = self.regions.at_mut(start).filter(|it| it.lists_dirty_pages);
                region.into_iter().for_each(|region| _ = region.dirty.insert(page));
            }
        }
    }

    /// Finds what the host may have written in the regions that start at these addresses. Returns
    /// the changes in the order in which to replay them.
    pub fn scan_host_stores(&mut self, starts: Vec<u64>) -> io::Result<Vec<Value>> {
        self.scan(false, &starts)
    }

    /// Like [`Self::scan_host_stores`], but also takes the device's writes into the shadow copies.
    pub fn scan_all_writes(&mut self, starts: Vec<u64>) -> io::Result<Vec<Value>> {
        self.scan(true, &starts)
    }

    fn scan(&mut self, includes_device: bool, starts: &[u64]) -> io::Result<Vec<Value>> {
        if starts.is_empty() {
            return Ok(Vec::new());
        }
        let incoming = self.incoming_bytes();
        // These pages are read before Linux is asked which are dirty. So a change in a page that
        // turns out to be clean cannot be a store of the host.
        let mut changed = Vec::new();
        for region in starts.iter().filter_map(|start| self.regions.at(*start)) {
            if includes_device && region.is_reached && region.lists_dirty_pages {
                changed.extend(region.pages().filter_map(|page| {
                    Some((region.bytes.start, page, region.read_if_changed(page, &incoming)?))
                }));
            }
        }
        self.collect_dirty_pages(starts);
        for (start, page, now) in changed {
            let region = self.regions.at_mut(start);
            if let Some(region) =
                region.filter(|it| it.lists_dirty_pages && !it.dirty.contains(&page))
            {
                region.update_page(page, now);
            }
        }
        let mut changes = Vec::new();
        for &start in starts {
            if let Some(region) = self.regions.at_mut(start) {
                changes.extend(region.take_changes(&incoming, &self.awaited_words));
            }
        }
        // The device may be waiting for a flag, which is small, before it reads the rest.
        changes.sort_by_key(|change| {
            (self.awaited_words.contains(&(change.at & !7)), usize::MAX - change.after.len())
        });
        let (Recording { trace, state, .. }, mut pointers) = (*self.recording, Vec::new());
        let values = changes.into_iter().map(|ChangedBytes { at, before, after, by }| {
            self.pointers.find(state, at, &after, &mut pointers);
            let by =
                if self.callbacks.is_empty() || by == Author::Host { by } else { Author::Both };
            let size = after.len() as u64;
            Ok(Change::store(at, size, data_value(trace, before)?, data_value(trace, after)?, by))
        });
        let values = values.collect::<io::Result<_>>()?;
        self.track_escaped(pointers)?;
        Ok(values)
    }

    /// Records the result of a scan. A callback that is running may have made the changes, and must
    /// then make them in a replay too. So they wait for its record, unless new work needs them
    /// sooner.
    pub fn record_stores(&mut self, changes: Vec<Value>, is_for_new_work: bool) -> io::Result<()> {
        self.callbacks.values_mut().for_each(|so_far| so_far.extend_from_slice(&changes));
        if self.has_running_callback() && !is_for_new_work {
            return Ok(());
        }
        let mut records = changes.chunks(MOST_CHANGES).map(|it| HostRecord::Stores(Changes(it)));
        records.try_for_each(|record| self.write(record, None))
    }

    /// Records the pages that changed during work as readbacks. This follows a scan of all writes
    /// that began with no work in flight, so what it saw is final.
    pub fn record_readbacks(&mut self) -> io::Result<()> {
        let (incoming, mut seen) = (self.incoming_bytes(), Vec::new());
        for start in self.regions.reached() {
            let Some(region) = self.regions.at_mut(start) else { continue };
            let pages = std::mem::take(&mut region.unverified);
            for (run, _) in region.runs(pages.into_iter(), &incoming) {
                seen.push((run.start, self.recording.trace.writer.store(&region.shadow_of(&run))?));
            }
        }
        self.regions.end_work();
        self.has_noted_possible_read = false;
        seen.into_iter().try_for_each(|(at, payload)| {
            let record = HostRecord::ReadsBack { at, size: payload.size() };
            self.write(record, Some(Data::new(Flow::Readback, Some(payload))))
        })
    }

    /// Records that the host may have read results which work in flight keeps from being compared.
    /// One such record is enough until the next readbacks.
    pub fn record_possible_read(&mut self) -> io::Result<()> {
        let first = (self.regions.reached().into_iter())
            .find_map(|start| Some(start.max(*self.regions.at(start)?.unverified.first()?)));
        let Some(at) = first.filter(|_| !self.has_noted_possible_read) else { return Ok(()) };
        self.has_noted_possible_read = true;
        self.write(HostRecord::MayHaveRead { at }, None)
    }

    pub fn has_running_callback(&self) -> bool {
        !self.callbacks.is_empty()
    }

    /// The regions that work may reach. A store to any other is found when some work is given it.
    fn within_reach(&self) -> Vec<u64> {
        Vec::from_iter(self.regions.reached_with_new_work())
    }

    /// Records all changes so far, and then the start of a host callback.
    pub fn begin_callback(&mut self, run: u64, function: u64, data: u64) -> io::Result<()> {
        let changes = self.scan_all_writes(self.within_reach())?;
        self.record_stores(changes, false)?;
        self.callbacks.insert(run, Vec::new());
        self.write(HostRecord::EntersCallback { function, data }, None)
    }

    /// Records the changes that were made while a host callback ran.
    pub fn end_callback(&mut self, run: u64, function: u64, data: u64) -> io::Result<()> {
        let last = self.scan_host_stores(self.within_reach())?;
        let changes = [self.callbacks.remove(&run).unwrap_or_default(), last].concat();
        changes.chunks(MOST_CHANGES).try_for_each(|some| {
            self.write(HostRecord::RanCallback { function, data, changes: Changes(some) }, None)
        })
    }
}
