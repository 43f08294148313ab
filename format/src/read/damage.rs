//! Finds the damage in a trace. Its calls then end before the first that the damage touches.

use std::collections::HashSet;
use std::fmt;

use serde::Serialize;

use crate::wire::cell::Cell;
use crate::{Error, Trace};

/// After so many damaged chunks, the rest count as damaged too.
const MOST_PLACES: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Damage {
    /// The offset in the file of the part that fails its check.
    pub at: usize,
    pub what: String,
}

impl Damage {
    pub(crate) fn new(at: usize, what: impl Into<String>) -> Self {
        Self { at, what: what.into() }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "is corrupt at byte {}: {}", self.at, self.what)
    }
}

/// The chunks that fail their checks.
pub(crate) struct Spoilt {
    places: Vec<Damage>,
    words: HashSet<u64>,
    /// The first cell that was not looked at.
    unchecked: u64,
}

impl Trace {
    /// Checks every record and chunk, which `open` leaves to their first use.
    pub fn examine(&self) -> Result<(), Error> {
        self.check_records()?;
        self.spoilt.get_or_init(|| self.check_chunks());
        Ok(())
    }

    /// What has been found so far, in the order of the file.
    pub fn damage(&self) -> Vec<Damage> {
        let chunks = self.spoilt.get().into_iter().flat_map(|spoilt| &spoilt.places);
        let mut all: Vec<_> =
            self.index.damage.iter().chain(self.file.damage()).chain(chunks).cloned().collect();
        all.sort_by_key(|damage| damage.at);
        all
    }

    pub fn is_damaged(&self) -> bool {
        self.index.damage.is_some()
            || !self.file.damage().is_empty()
            || self.spoilt.get().is_some_and(|spoilt| !spoilt.places.is_empty())
    }

    pub(crate) fn is_spoilt(&self, number: u64, cell: Cell) -> bool {
        self.spoilt.get().is_some_and(|it| {
            number >= it.unchecked || !it.words.is_empty() && it.words.contains(&cell.word())
        })
    }

    fn check_chunks(&self) -> Spoilt {
        let mut spoilt = Spoilt { places: Vec::new(), words: HashSet::new(), unchecked: u64::MAX };
        let mut checked = HashSet::new();
        for (number, _, word) in self.all_cells() {
            if checked.len() == 1 << 20 {
                checked.clear();
            }
            let result = match Cell::parse(word) {
                _ if !checked.insert(word) => continue,
                Some(Cell::Promised | Cell::Dropped | Cell::Tally(_)) => continue,
                Some(cell) if self.has_no_end() && !self.reaches(cell) => continue,
                Some(Cell::Staged(_)) => continue, // it has no hash yet
                Some(Cell::Digest(at)) => self.digest(at).map(drop),
                _ => self.chunk(number).map(drop),
            };
            if let Err(Error::Corrupt(damage)) = result {
                spoilt.places.push(damage);
                spoilt.words.insert(word);
                if spoilt.places.len() == MOST_PLACES {
                    spoilt.unchecked = number;
                    break;
                }
            }
        }
        spoilt
    }
}
