//! The bytes of global memory that one dispatch has touched.

use std::ops::Range;

use foldhash::HashMap;

use super::races::Line;
use crate::memory::unwritten::LINE;

const LINES_IN_PAGE: u64 = 16;

/// How bytes were touched. Once the dispatch has written a byte, it is not noted again.
#[derive(Clone, Copy)]
pub enum Touching {
    Read,
    Write,
    Atomic,
    /// A loop of compare-and-swaps begins with a plain load, which is a part of the atomic update:
    /// the swap fails if the value was stale.
    CompareSwap,
}

#[derive(Clone, Copy, Default)]
pub struct TouchedLine {
    /// For each [`Touching`], a bit for each byte.
    bytes: [u64; 4],
    pub history: Line,
}

impl TouchedLine {
    #[inline]
    pub fn note(&mut self, how: Touching, bytes: u64) {
        self.bytes[how as usize] |= bytes & !self.bytes[Touching::Write as usize];
    }

    fn bytes(&self, how: Touching) -> u64 {
        let swapped = self.bytes[Touching::CompareSwap as usize];
        match how {
            Touching::Read => self.bytes[how as usize] & !swapped,
            Touching::Write => self.bytes[how as usize],
            _ => self.bytes[Touching::Atomic as usize] | swapped,
        }
    }
}

#[derive(Default)]
pub struct Touched {
    /// Each with its number.
    pages: Vec<(u64, [TouchedLine; LINES_IN_PAGE as usize])>,
    indices: HashMap<u64, usize>,
    /// The index of the page that was used last.
    last: usize,
}

impl Touched {
    #[inline]
    pub fn line(&mut self, address: u64) -> &mut TouchedLine {
        let page = address / LINE / LINES_IN_PAGE;
        if self.pages.get(self.last).is_none_or(|(last, _)| *last != page) {
            self.last = *self.indices.entry(page).or_insert(self.pages.len());
            if self.last == self.pages.len() {
                self.pages.push((page, Default::default()));
            }
        }
        &mut self.pages[self.last].1[(address / LINE % LINES_IN_PAGE) as usize]
    }

    /// Gives the ranges that were touched in one way, lowest first.
    pub fn ranges(&self, how: Touching, mut each: impl FnMut(Range<u64>)) {
        let mut pages: Vec<_> = self.pages.iter().collect();
        pages.sort_unstable_by_key(|(page, _)| *page);
        let mut run = 0..0;
        for (line, own) in pages.into_iter().flat_map(|(page, it)| (page * LINES_IN_PAGE..).zip(it))
        {
            let mut bytes = own.bytes(how);
            while bytes != 0 {
                let first = bytes.trailing_zeros();
                let len = (bytes >> first).trailing_ones();
                bytes &= u64::MAX.checked_shl(first + len).unwrap_or(0);
                let start = line * LINE + u64::from(first);
                if start != run.end {
                    each(std::mem::replace(&mut run, start..start));
                }
                run.end = start + u64::from(len);
            }
        }
        each(run);
    }
}
