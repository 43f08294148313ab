//! One run of host memory that the device reaches, and a copy of what it last held.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use hrr_api::Author;

use super::kernel::{self, PAGE};

/// Changes that are this close are recorded as one.
const NEAR: u64 = 256;
const LONGEST_RUN: u64 = 16 << 20;
/// A kernel may keep a pointer for later ones. So this many launches that do not name a region are
/// taken to reach it all the same, counted from the last that found it changed.
const GRACE: u32 = 64;
static ZEROS: [u8; PAGE as usize] = [0; PAGE as usize];

/// Bytes that copies are under way to, in order. Those copies answer for them.
pub type Landing = [Range<u64>];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sort {
    /// Pinned, registered or managed.
    Known,
    /// Ordinary memory that a graph or a batch copies from.
    Source,
    /// The same, if it is also copied to.
    Target,
}

pub struct Region {
    pub bytes: Range<u64>,
    pub sort: Sort,
    /// The kernel lists the pages that the host writes.
    pub tracked: bool,
    /// Work that could write here has been under way since it was last compared whole.
    pub reached: bool,
    /// Its address lies where any kernel can find it.
    pub published: bool,
    /// The call that is being looked at names it.
    pub named: bool,
    grace: u32,
    /// The pages that are not all zeros.
    copy: BTreeMap<u64, Vec<u8>>,
    /// Pages that the host wrote, and that are yet to be looked at whole.
    pub written: BTreeSet<u64>,
    /// Pages that changed while work was under way.
    pub unverified: BTreeSet<u64>,
}

pub struct Change {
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

fn within(part: &Range<u64>, start: u64) -> Range<usize> {
    (part.start - start) as usize..(part.end - start) as usize
}

fn landing_in<'a>(landing: &'a Landing, bytes: &'a Range<u64>) -> impl Iterator<Item = Range<u64>> {
    let first = landing.partition_point(|run| run.end <= bytes.start);
    landing[first..].iter().map(|run| overlap(run, bytes)).take_while(|part| !part.is_empty())
}

/// Adds to the last run if that ends within `gap` bytes and is of the same kind.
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
    pub fn new(bytes: Range<u64>, sort: Sort, tracked: bool) -> Self {
        let (copy, written, unverified) = Default::default();
        Self {
            bytes,
            sort,
            tracked,
            reached: false,
            published: false,
            named: false,
            grace: GRACE,
            copy,
            written,
            unverified,
        }
    }

    /// Whether launches that do not name it are taken to reach it.
    pub fn is_awake(&self) -> bool {
        self.sort == Sort::Known && (self.published || self.grace > 0)
    }

    /// Takes in new work, and says whether that may reach it.
    pub fn launch(&mut self, reaches_all: bool) -> bool {
        let reaches = reaches_all || self.named || self.is_awake();
        self.reached |= reaches;
        self.grace = self.grace.saturating_sub((!self.named).into());
        reaches
    }

    pub fn pages(&self) -> impl Iterator<Item = u64> + use<> {
        pages_of(&self.bytes)
    }

    fn part_of(&self, page: u64) -> Range<u64> {
        overlap(&self.bytes, &(page..page + PAGE))
    }

    fn known(&self, page: u64) -> &[u8] {
        let part = self.part_of(page);
        self.copy.get(&page).map_or(&ZEROS[within(&part, part.start)], Vec::as_slice)
    }

    /// What these bytes last held.
    pub fn held(&self, bytes: &Range<u64>) -> Vec<u8> {
        let mut held = Vec::with_capacity((bytes.end - bytes.start) as usize);
        for page in pages_of(bytes) {
            let part = self.part_of(page);
            held.extend_from_slice(&self.known(page)[within(&overlap(&part, bytes), part.start)]);
        }
        held
    }

    /// The page as it is now, if that is not what it held.
    pub fn changed(&self, page: u64, landing: &Landing) -> Option<Vec<u8>> {
        let (part, known, mut buffer) = (self.part_of(page), self.known(page), ZEROS);
        let now = &mut buffer[..known.len()];
        kernel::read(part.start, now).then_some(())?;
        for skipped in landing_in(landing, &part).map(|run| within(&run, part.start)) {
            now[skipped.clone()].copy_from_slice(&known[skipped]);
        }
        (now != known).then(|| now.to_vec())
    }

    pub fn keep(&mut self, page: u64, now: Vec<u8>) {
        self.copy.insert(page, now);
        self.grace = if self.grace > 0 && !self.named { GRACE } else { self.grace };
        self.unverified.extend((self.reached && self.sort != Sort::Source).then_some(page));
    }

    /// Takes in what a copy has just written.
    pub fn landed(&mut self, run: &Range<u64>) {
        let run = overlap(run, &self.bytes);
        for page in pages_of(&run).filter(|_| !run.is_empty()) {
            let (part, mut now) = (self.part_of(page), self.known(page).to_vec());
            let new = overlap(&part, &run);
            kernel::read(new.start, &mut now[within(&new, part.start)]);
            self.copy.insert(page, now);
        }
    }

    /// Looks at the pages that the host may have written. Each word in `awaited` is a change of its own.
    pub fn take_changes(&mut self, landing: &Landing, awaited: &BTreeSet<u64>) -> Vec<Change> {
        let by = match (self.reached && self.sort != Sort::Source, self.tracked) {
            (false, _) => Author::Host,
            (true, true) => Author::Both,
            (true, false) => Author::Unknown,
        };
        let written = std::mem::take(&mut self.written);
        let pages: Vec<_> =
            if self.tracked { written.into_iter().collect() } else { self.pages().collect() };
        let (mut runs, mut new_pages) = (Vec::new(), Vec::new());
        for page in pages {
            let Some(now) = self.changed(page, landing) else { continue };
            let (part, pairs) = (self.part_of(page), || now.iter().zip(self.known(page)));
            let first = pairs().position(|(now, known)| now != known).unwrap_or(0) as u64;
            let last = pairs().rposition(|(now, known)| now != known).unwrap_or(0) as u64;
            // Whole words, so that a pointer can be told.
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
        let before: Vec<_> = runs.iter().map(|(run, _)| self.held(run)).collect();
        new_pages.into_iter().for_each(|(page, now)| self.keep(page, now));
        let changes = runs.into_iter().zip(before).map(|((run, flag), before)| {
            // A stream waits for this word, so it is the host's to write.
            let by = if flag.is_some() && by == Author::Unknown { Author::Both } else { by };
            Change { at: run.start, before, after: self.held(&run), by }
        });
        changes.filter(|change| change.before != change.after).collect()
    }

    /// These pages in runs, less what is landing, each with whether it holds anything but zeros.
    pub fn runs(
        &self,
        pages: impl Iterator<Item = u64>,
        landing: &Landing,
    ) -> Vec<(Range<u64>, bool)> {
        let mut runs = Vec::new();
        for page in pages {
            let (part, has_data) = (self.part_of(page), self.copy.contains_key(&page));
            let mut start = part.start;
            for skipped in landing_in(landing, &part) {
                join(&mut runs, start..skipped.start, has_data, 0);
                start = skipped.end;
            }
            join(&mut runs, start..part.end, has_data, 0);
        }
        runs
    }
}
