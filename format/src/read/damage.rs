//! Checks every chunk of a trace. Afterwards, the trace's calls end before the first one that uses
//! a damaged chunk.

use std::collections::HashSet;

use super::trace::{BadChunks, Trace};
use crate::model::Error;
use crate::wire::cell::Cell;

/// Checking gives up after this many damaged chunks, and the unchecked ones count as damaged.
const MAX_BAD_CHUNKS: usize = 100;

impl Trace {
    /// Checks every record and chunk. [`Self::open`] leaves each of them unchecked until its first
    /// use.
    pub fn examine(&self) -> Result<(), Error> {
        self.check_call_segments()?;
        self.bad_chunks.get_or_init(|| self.check_chunks());
        Ok(())
    }

    fn check_chunks(&self) -> BadChunks {
        let mut bad = BadChunks { damage: Vec::new(), words: HashSet::new(), unchecked: u64::MAX };
        let mut checked = HashSet::new();
        for (number, _, word) in self.all_cells() {
            if checked.len() == 1 << 20 {
                checked.clear();
            }
            let result = match Cell::parse(word) {
                _ if !checked.insert(word) => continue,
                Some(Cell::Promised | Cell::Dropped | Cell::Counter(_)) => continue,
                Some(cell) if self.has_no_end() && !self.is_in_file(cell) => continue,
                Some(Cell::Staged(_)) => continue, // not hashed yet
                Some(Cell::Digest(at)) => self.digest(at).map(drop),
                _ => self.chunk(number).map(drop),
            };
            if let Err(Error::Corrupt(damage)) = result {
                bad.damage.push(damage);
                bad.words.insert(word);
                if bad.damage.len() == MAX_BAD_CHUNKS {
                    bad.unchecked = number;
                    break;
                }
            }
        }
        bad
    }
}
