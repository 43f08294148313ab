//! Which bits of device memory were never written, or depend on bits that were not.
//!
//! Such bits are *marked*. All memory counts as written until a replay says that it is new, so the
//! runtime's own is never marked. A page takes room only while it is partly marked.

use std::collections::BTreeMap;
use std::ops::Range;

use parking_lot::Mutex;

use super::{Owner, PAGE, region_at};
use crate::base::mistake::{Consequence, Mistake, Mistakes, Origin};

pub const LINE: u64 = 64;
const LINES: usize = (PAGE / LINE) as usize;

pub static UNWRITTEN: Mutex<Unwritten> = Mutex::new(Unwritten(BTreeMap::new()));

/// By the address of the first page.
pub struct Unwritten(BTreeMap<u64, Pages>);

enum Pages {
    /// Nothing has been written up to this address.
    New(u64),
    Mixed(Box<Page>),
}

struct Page {
    /// For each line, a bit for each byte that has marks.
    marked: [u64; LINES],
    /// Empty until a marked value is stored.
    stored: Vec<StoredLine>,
}

/// More about the marked bytes of a line.
#[derive(Clone, Copy)]
struct StoredLine {
    /// The marked bits of each.
    bits: [u8; LINE as usize],
    /// Those that hold computed values. The origin of the first of them stands for all.
    computed: u64,
    origin: Origin,
}

impl StoredLine {
    fn new() -> Self {
        Self { bits: [0xff; _], computed: 0, origin: Origin::default() }
    }
}

/// Each line that a range lies in, with a bit for each of its bytes in the range.
#[inline(always)]
pub fn lines(Range { mut start, end }: Range<u64>) -> impl Iterator<Item = (u64, u64)> {
    std::iter::from_fn(move || {
        let (offset, len) = (start % LINE, (LINE - start % LINE).min(end.checked_sub(start)?));
        let line = (len > 0).then(|| (start - offset, u64::MAX >> (LINE - len) << offset));
        start += len;
        line
    })
}

fn index(address: u64) -> usize {
    (address % PAGE / LINE) as usize
}

pub fn is_on_device(address: u64) -> bool {
    let owner = region_at(address).map(|it| it.owner);
    matches!(owner, Some(Owner::Device | Owner::Mapped | Owner::Attached))
}

impl Unwritten {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The bytes of a line that have marks.
    #[inline]
    pub fn marked(&self, line: u64) -> u64 {
        match self.0.range(..=line).next_back() {
            Some((_, Pages::New(end))) if line < *end => u64::MAX,
            Some((start, Pages::Mixed(page))) if line - start < PAGE => page.marked[index(line)],
            _ => 0,
        }
    }

    /// Makes a page's start the start of an entry, if it lies in one.
    fn split(&mut self, at: u64) {
        if let Some((_, Pages::New(end))) = self.0.range_mut(..at).next_back()
            && *end > at
        {
            let rest = Pages::New(std::mem::replace(end, at));
            self.0.insert(at, rest);
        }
    }

    /// Changes the page around an address.
    fn change<T>(&mut self, address: u64, change: impl FnOnce(&mut Page) -> T) -> T {
        let start = address / PAGE * PAGE;
        let page = match self.0.get_mut(&start) {
            Some(Pages::Mixed(page)) => page,
            _ => {
                let marked = [self.marked(start); LINES];
                self.split(start);
                self.split(start + PAGE);
                self.0.insert(start, Pages::Mixed(Box::new(Page { marked, stored: Vec::new() })));
                return self.change(address, change);
            }
        };
        let result = change(page);
        if page.marked[index(address)] == 0 && page.marked.iter().rev().all(|it| *it == 0) {
            self.0.remove(&start);
        }
        result
    }

    /// Takes some bytes of a line as written, and gives those of them that had marks.
    #[inline]
    pub fn clear_line(&mut self, line: u64, bytes: u64) -> u64 {
        let marked = self.marked(line) & bytes;
        if marked != 0 {
            self.change(line, |page| page.marked[index(line)] &= !bytes);
        }
        marked
    }

    /// Takes a range as new, or else as written.
    pub fn set(&mut self, Range { start, end }: Range<u64>, is_new: bool) {
        let first = start.next_multiple_of(PAGE).min(end);
        let last = (end / PAGE * PAGE).max(first);
        for (line, bytes) in lines(start..first).chain(lines(last..end)) {
            self.clear_line(line, bytes);
            if is_new {
                self.change(line, |page| {
                    page.marked[index(line)] |= bytes;
                    if let Some(stored) = page.stored.get_mut(index(line)) {
                        stored.computed &= !bytes;
                        let each = (0..).zip(&mut stored.bits);
                        each.filter(|(at, _)| bytes >> at & 1 == 1).for_each(|it| *it.1 = 0xff);
                    }
                });
            }
        }
        if first < last {
            self.split(first);
            self.split(last);
            let whole: Vec<_> = self.0.range(first..last).map(|(start, _)| *start).collect();
            whole.iter().for_each(|start| _ = self.0.remove(start));
            self.0.extend(is_new.then_some((first, Pages::New(last))));
        }
    }

    /// The marks of a byte, and its origin if it holds a computed value.
    pub fn get(&self, address: u64) -> (u8, Option<Origin>) {
        let at = address % LINE;
        if self.marked(address - at) >> at & 1 == 0 {
            return (0, None);
        }
        match self.0.get(&(address / PAGE * PAGE)) {
            Some(Pages::Mixed(page)) if !page.stored.is_empty() => {
                let line = &page.stored[index(address)];
                (line.bits[at as usize], (line.computed >> at & 1 == 1).then_some(line.origin))
            }
            _ => (0xff, None),
        }
    }

    /// Gives marks to a byte of device memory. A mere copy keeps no origin: the next load is that.
    pub fn mark(&mut self, address: u64, bits: u8, origin: Option<Origin>) {
        let (at, origin) = (address % LINE, origin.filter(|it| it.is_computed));
        self.change(address, |page| {
            let others = page.marked[index(address)] & !(1 << at);
            page.marked[index(address)] |= 1 << at;
            if bits != 0xff || origin.is_some() {
                page.stored.resize_with(LINES, StoredLine::new);
            }
            if let Some(line) = page.stored.get_mut(index(address)) {
                line.origin = origin.filter(|_| line.computed & others == 0).unwrap_or(line.origin);
                line.computed = line.computed & others | u64::from(origin.is_some()) << at;
                line.bits[at as usize] = bits;
            }
        });
    }

    /// Follows a copy by the copy engine.
    pub fn copy(&mut self, to: u64, from: Range<u64>, found: &mut Mistakes) {
        if self.is_empty() {
            return;
        }
        let first = self.0.range(..=from.start).next_back().map_or(from.start, |(start, _)| *start);
        let (mut new, mut stored) = (Vec::new(), Vec::new());
        for (&start, pages) in self.0.range(first..from.end) {
            let within = |end: u64| start.max(from.start)..end.min(from.end);
            match pages {
                Pages::New(end) => new.push(within(*end)),
                Pages::Mixed(_) => stored.push(within(start + PAGE)),
            }
        }
        let marked_bytes = |(line, bytes): (u64, u64)| {
            let marked = self.marked(line) & bytes;
            (0..LINE).filter(move |at| marked >> at & 1 == 1).map(move |at| line + at)
        };
        let marks = stored.into_iter().flat_map(lines).flat_map(marked_bytes);
        let marks = marks.map(|address| (address, self.get(address)));
        if !is_on_device(to) {
            let origins = marks.filter_map(|(_, (_, origin))| origin);
            return origins.for_each(|it| found.add(Mistake::Unwritten(it, Consequence::ReadBack)));
        }
        // The two ranges may overlap, so the marks are gathered first, in runs.
        let mut runs: Vec<(Range<u64>, u8, Option<Origin>)> = Vec::new();
        for (address, (bits, origin)) in marks {
            let load = |origin: Option<Origin>| origin.map(|it| it.load);
            match runs.last_mut() {
                Some((run, own, first))
                    if run.end == address && *own == bits && load(*first) == load(origin) =>
                {
                    run.end += 1
                }
                _ => runs.push((address..address + 1, bits, origin)),
            }
        }
        let moved = |it: Range<u64>| to + (it.start - from.start)..to + (it.end - from.start);
        self.set(moved(from.clone()), false);
        new.into_iter().filter(|it| !it.is_empty()).for_each(|it| self.set(moved(it), true));
        for (run, bits, origin) in runs {
            moved(run).for_each(|address| self.mark(address, bits, origin));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn marks_are_those_of_a_plain_array_and_written_pages_take_no_room() {
        const LEN: u64 = 5 * PAGE;
        let mut random = fastrand::Rng::with_seed(1);
        let (mut marks, mut plain) = (Unwritten(BTreeMap::new()), vec![(0, false); LEN as usize]);
        for _ in 0..200 {
            let start = random.u64(..LEN);
            let most = if random.bool() { 9 } else { 3 * PAGE };
            let end = LEN.min(start + random.u64(1..=most));
            let (is_new, bits) = (random.bool(), random.u8(1..));
            if end - start < 5 {
                let origin = Origin { is_computed: is_new, ..Origin::default() };
                marks.mark(start, bits, Some(origin));
                plain[start as usize] = (bits, is_new);
            } else {
                marks.set(start..end, is_new);
                plain[start as usize..end as usize].fill((if is_new { 0xff } else { 0 }, false));
            }
            let got = (0..LEN).map(|at| marks.get(at)).map(|(bits, from)| (bits, from.is_some()));
            assert!(got.eq(plain.iter().copied()));
        }
        lines(0..LEN).for_each(|(line, bytes)| _ = marks.clear_line(line, bytes));
        assert!(marks.is_empty());
    }
}
