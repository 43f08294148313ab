//! One range of tracked host memory, and a shadow copy of what it held at the last scan.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use hrr_api::Author;

use crate::sys::memory::PAGE;
use crate::sys::pages;

/// Changes that are this close are recorded as one.
const NEAR: u64 = 256;
const LONGEST_RUN: u64 = 16 << 20;
/// A kernel may keep a pointer for later ones. So this many launches that do not name a region are
/// taken to reach it all the same, counted from the last one that found it changed.
const KEPT_POINTER_LAUNCHES: u32 = 64;
static ZEROS: [u8; PAGE as usize] = [0; PAGE as usize];

/// The bytes that copies in flight write to, in order. Scans skip them, since the copies' own
/// payloads cover them.
pub type Incoming = [Range<u64>];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RegionKind {
    /// Memory that the runtime knows: pinned, registered, managed or fine-grained.
    Allocation,
    /// Pageable memory that a graph or a batch only copies from.
    PageableSource,
    /// Pageable memory that a graph or a batch copies to.
    PageableTarget,
}

pub struct Region {
    pub bytes: Range<u64>,
    pub kind: RegionKind,
    /// Linux lists the pages that the CPU writes. Otherwise every page must be compared.
    pub lists_dirty_pages: bool,
    /// Work that could write here has been in flight since the region's last readback.
    pub is_reached: bool,
    /// The region's address is stored where any kernel can find it.
    pub has_escaped: bool,
    /// The current call names the region.
    pub is_named: bool,
    /// How many more launches are taken to reach the region without naming it.
    launches_left: u32,
    /// What each page held at the last scan. A page that is missing held zeros.
    shadow: BTreeMap<u64, Vec<u8>>,
    /// Pages that the host wrote, and that are yet to be compared with the shadow copy.
    pub dirty: BTreeSet<u64>,
    /// Pages that changed while work was in flight, and that are in no readback yet.
    pub unverified: BTreeSet<u64>,
}

pub struct ChangedBytes {
    pub at: u64,
    pub before: Vec<u8>,
    pub after: Vec<u8>,
    pub by: Author,
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

fn pages_of(bytes: &Range<u64>) -> impl Iterator<Item = u64> + use<> {
    (bytes.start / PAGE * PAGE..bytes.end).step_by(PAGE as usize)
}

/// Turns addresses into indices in a buffer that begins at `start`.
fn within(part: &Range<u64>, start: u64) -> Range<usize> {
    (part.start - start) as usize..(part.end - start) as usize
}

fn incoming_in<'a>(
    incoming: &'a Incoming,
    bytes: &'a Range<u64>,
) -> impl Iterator<Item = Range<u64>> {
    let first = incoming.partition_point(|run| run.end <= bytes.start);
    incoming[first..].iter().map(|run| overlap(run, bytes)).take_while(|part| !part.is_empty())
}

/// Appends a run, or extends the last one if that ends within `gap` bytes and is of the same kind.
fn join<T: PartialEq>(runs: &mut Vec<(Range<u64>, T)>, run: Range<u64>, kind: T, gap: u64) {
    match runs.last_mut() {
        Some((last, of))
            if *of == kind
                && run.start <= last.end + gap
                && run.end - last.start <= LONGEST_RUN =>
        {
            last.end = run.end;
        }
        _ if run.is_empty() => {}
        _ => runs.push((run, kind)),
    }
}

impl Region {
    pub fn new(bytes: Range<u64>, kind: RegionKind, lists_dirty_pages: bool) -> Self {
        let (shadow, dirty, unverified) = Default::default();
        Self {
            bytes,
            kind,
            lists_dirty_pages,
            is_reached: false,
            has_escaped: false,
            is_named: false,
            launches_left: KEPT_POINTER_LAUNCHES,
            shadow,
            dirty,
            unverified,
        }
    }

    /// Whether launches that do not name the region are taken to reach it.
    pub fn is_reached_by_any_launch(&self) -> bool {
        self.kind == RegionKind::Allocation && (self.has_escaped || self.launches_left > 0)
    }

    /// Counts a launch that reaches the region, and says whether the next one will in any case.
    pub fn count_launch(&mut self) -> bool {
        self.launches_left = self.launches_left.saturating_sub((!self.is_named).into());
        self.is_reached_by_any_launch()
    }

    pub fn pages(&self) -> impl Iterator<Item = u64> + use<> {
        pages_of(&self.bytes)
    }

    /// The bytes of a page that lie in the region.
    fn part_of(&self, page: u64) -> Range<u64> {
        overlap(&self.bytes, &(page..page + PAGE))
    }

    fn shadow_page(&self, page: u64) -> &[u8] {
        let part = self.part_of(page);
        self.shadow.get(&page).map_or(&ZEROS[within(&part, part.start)], Vec::as_slice)
    }

    /// What these bytes held at the last scan.
    pub fn shadow_of(&self, bytes: &Range<u64>) -> Vec<u8> {
        let mut all = Vec::with_capacity((bytes.end - bytes.start) as usize);
        for page in pages_of(bytes) {
            let part = self.part_of(page);
            all.extend_from_slice(
                &self.shadow_page(page)[within(&overlap(&part, bytes), part.start)],
            );
        }
        all
    }

    /// The page as it is now, if that differs from the shadow copy.
    pub fn read_if_changed(&self, page: u64, incoming: &Incoming) -> Option<Vec<u8>> {
        let (part, known, mut buffer) = (self.part_of(page), self.shadow_page(page), ZEROS);
        let now = &mut buffer[..known.len()];
        pages::read(part.start, now).then_some(())?;
        for skipped in incoming_in(incoming, &part).map(|run| within(&run, part.start)) {
            now[skipped.clone()].copy_from_slice(&known[skipped]);
        }
        (now != known).then(|| now.to_vec())
    }

    fn device_may_have_written(&self) -> bool {
        self.is_reached && self.kind != RegionKind::PageableSource
    }

    /// Updates the shadow copy with a page that has changed.
    pub fn update_page(&mut self, page: u64, now: Vec<u8>) {
        self.shadow.insert(page, now);
        if self.launches_left > 0 && !self.is_named {
            self.launches_left = KEPT_POINTER_LAUNCHES;
        }
        if self.device_may_have_written() {
            self.unverified.insert(page);
        }
    }

    /// Updates the shadow copy with the bytes that a copy has just written.
    pub fn refresh(&mut self, run: &Range<u64>) {
        let run = overlap(run, &self.bytes);
        for page in pages_of(&run).filter(|_| !run.is_empty()) {
            let (part, mut now) = (self.part_of(page), self.shadow_page(page).to_vec());
            let new = overlap(&part, &run);
            pages::read(new.start, &mut now[within(&new, part.start)]);
            self.shadow.insert(page, now);
        }
    }

    /// Has the next readbacks cover these bytes, whether or not a scan finds them changed.
    pub fn verify_later(&mut self, run: &Range<u64>) {
        self.unverified.extend(pages_of(&overlap(run, &self.bytes)));
    }

    /// Compares the pages that the host may have written, updates the shadow copy, and returns the
    /// changes. Each word in `awaited` is a change of its own.
    pub fn take_changes(
        &mut self,
        incoming: &Incoming,
        awaited: &BTreeSet<u64>,
    ) -> Vec<ChangedBytes> {
        let by = match (self.device_may_have_written(), self.lists_dirty_pages) {
            (false, _) => Author::Host,
            (true, true) => Author::Both,
            (true, false) => Author::Unknown,
        };
        let dirty = std::mem::take(&mut self.dirty);
        let pages: Vec<_> = if self.lists_dirty_pages {
            dirty.into_iter().collect()
        } else {
            self.pages().collect()
        };
        let (mut runs, mut new_pages) = (Vec::new(), Vec::new());
        for page in pages {
            let Some(now) = self.read_if_changed(page, incoming) else { continue };
            let (part, pairs) = (self.part_of(page), || now.iter().zip(self.shadow_page(page)));
            let first = pairs().position(|(now, known)| now != known).unwrap_or(0) as u64;
            let last = pairs().rposition(|(now, known)| now != known).unwrap_or(0) as u64;
            // The change is widened to whole words, so that a pointer in it can be recognised.
            let mut run =
                overlap(&part, &((part.start + first) & !7..((part.start + last) | 7) + 1));
            for &word in awaited.range(run.start & !7..run.end) {
                let flag = overlap(&run, &(word..word + 8));
                join(&mut runs, run.start..flag.start, None, NEAR);
                run.start = flag.end;
                runs.push((flag, Some(word)));
            }
            join(&mut runs, run, None, NEAR);
            new_pages.push((page, now));
        }
        let before: Vec<_> = runs.iter().map(|(run, _)| self.shadow_of(run)).collect();
        new_pages.into_iter().for_each(|(page, now)| self.update_page(page, now));
        let changes = runs.into_iter().zip(before).map(|((run, flag), before)| {
            // A stream waits for this word, so it is the host's to write.
            let by = if flag.is_some() && by == Author::Unknown { Author::Both } else { by };
            ChangedBytes { at: run.start, before, after: self.shadow_of(&run), by }
        });
        changes.filter(|change| change.before != change.after).collect()
    }

    /// Joins pages into runs, leaving out the incoming bytes. Each run comes with whether it holds
    /// anything but zeros.
    pub fn runs(
        &self,
        pages: impl Iterator<Item = u64>,
        incoming: &Incoming,
    ) -> Vec<(Range<u64>, bool)> {
        let mut runs = Vec::new();
        for page in pages {
            let (part, has_data) = (self.part_of(page), self.shadow.contains_key(&page));
            let mut start = part.start;
            for skipped in incoming_in(incoming, &part) {
                join(&mut runs, start..skipped.start, has_data, 0);
                start = skipped.end;
            }
            join(&mut runs, start..part.end, has_data, 0);
        }
        runs
    }
}
