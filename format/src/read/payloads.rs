//! Reads payloads, in memory that does not grow with the trace.

use std::borrow::Cow;

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use crate::model::value::Place;
use crate::read::trace::corrupt;
use crate::wire::cell::{CELL, CHUNK_HEAD, Cell, ChunkHead, TALLY};
use crate::{CHUNK, Call, Error, Payload, Trace, wire::shared};

/// How much is read between two releases of the mapping.
const RESIDENT: usize = 48 << 20;
/// What the kernel maps around one byte that is read.
const TOUCH: usize = 64 << 10;

const MISSING: &str = "a payload is missing";
const DAMAGED: &str = "a payload fails its hash";

impl Payload {
    /// The number and the length of each chunk.
    fn pieces(&self) -> impl Iterator<Item = (u64, usize)> + use<> {
        let len = self.len;
        let piece = move |nth: u64| (nth, (len - nth * CHUNK as u64).min(CHUNK as u64) as usize);
        (0..len.div_ceil(CHUNK as u64)).map(piece)
    }
}

impl Trace {
    pub(crate) fn count_read(&self, bytes: usize) {
        if self.resident.fetch_add(bytes, Relaxed) > RESIDENT {
            self.resident.store(0, Relaxed);
            self.release();
        }
    }

    /// Where a cell is in the file.
    pub(crate) fn place_of(&self, number: u64) -> Option<usize> {
        let rows = &self.index.cells;
        let (first, row) = rows[..rows.partition_point(|(first, _)| *first <= number)].last()?;
        let index = Some((number - first) as usize).filter(|index| *index < row.len() / CELL)?;
        Some(row.start + index * CELL)
    }

    pub(crate) fn cell(&self, number: u64) -> Option<Cell> {
        Cell::parse(shared::load(&self.map, self.place_of(number)?))
    }

    /// Empty for a payload that has none.
    fn cells_of<'a>(&'a self, payload: &Payload) -> impl Iterator<Item = Option<Cell>> + use<'a> {
        let first = payload.first_cell();
        payload.pieces().map_while(move |(nth, _)| Some(self.cell(first?.saturating_add(nth))))
    }

    /// The number, place and word of every cell in use.
    pub(crate) fn all_cells(&self) -> impl Iterator<Item = (u64, usize, u64)> {
        let rows = self.index.cells.iter().inspect(|(_, row)| self.count_read(row.len()));
        let places = rows.flat_map(|(first, row)| (*first..).zip(row.clone().step_by(CELL)));
        let cells = places.map(|(number, at)| (number, at, shared::load(&self.map, at)));
        cells.filter(|(.., word)| *word != 0)
    }

    /// The bytes of payloads and code objects, each counted once.
    pub fn stored_bytes(&self) -> u64 {
        if let Some(Cell::Tally(bytes)) = self.cell(TALLY) { bytes } else { 0 }
    }

    pub(crate) fn head(&self, at: u64) -> Result<ChunkHead, Error> {
        self.count_read(TOUCH);
        ChunkHead::at(&self.map, at).ok_or_else(|| corrupt(self.map.len(), MISSING))
    }

    pub(crate) fn digest(&self, at: u64) -> Result<ChunkHead, Error> {
        let head = Some(self.head(at)?).filter(|head| head.as_digest() == *head);
        head.ok_or_else(|| corrupt(at as usize, DAMAGED))
    }

    fn body(&self, at: u64) -> Result<(ChunkHead, &[u8]), Error> {
        let head = self.head(at)?;
        if head.extent as usize > CHUNK {
            return Err(corrupt(at as usize, DAMAGED));
        }
        let body = self.map[at as usize + CHUNK_HEAD..].get(..head.extent as usize);
        self.count_read(head.extent as usize);
        Ok((head, body.ok_or_else(|| corrupt(self.map.len(), MISSING))?))
    }

    /// The bytes that a cell leads to.
    pub(crate) fn chunk(&self, number: u64) -> Result<Cow<'_, [u8]>, Error> {
        let place = self.place_of(number).unwrap_or(self.map.len());
        let mut cell = self.cell(number);
        if let Some(Cell::Staged(at)) = cell {
            // A live writer uses the place again once it has changed the cell.
            let copy = self.body(at).map(|(_, bytes)| bytes.to_vec());
            if std::mem::replace(&mut cell, self.cell(number)) == cell {
                return copy.map(Cow::Owned);
            }
        }
        let (at, (head, mut bytes)) = match cell {
            Some(Cell::Stored(at) | Cell::Packed(at)) => {
                (at, self.body(at).map(|(head, body)| (head, Cow::from(body)))?)
            }
            Some(Cell::Digest(_) | Cell::Dropped) => return Err(Error::NotKept),
            Some(_) => return Err(corrupt(place, MISSING)),
            None => return Err(corrupt(place, "a payload's place fails its checksum")),
        };
        if let Some(Cell::Packed(_)) = cell {
            bytes = zstd::bulk::decompress(&bytes, CHUNK).unwrap_or_default().into();
        }
        let is_intact = bytes.len() == head.len as usize && blake3::hash(&bytes) == head.hash;
        is_intact.then_some(bytes).ok_or_else(|| corrupt(at as usize, DAMAGED))
    }

    /// Whether the file goes on to the end of a chunk.
    pub(crate) fn reaches(&self, cell: Cell) -> bool {
        match cell {
            Cell::Staged(at) | Cell::Stored(at) | Cell::Packed(at) => {
                // Most are far from the end, and need not be touched.
                at as usize + 2 * CHUNK < self.map.len() || self.body(at).is_ok()
            }
            Cell::Digest(at) => at as usize + CHUNK_HEAD <= self.map.len(),
            _ => true,
        }
    }

    pub(crate) fn holds(&self, payload: &Payload) -> bool {
        let is_sound = |(cell, nth): (Option<Cell>, u64)| {
            let number = payload.first_cell().unwrap_or(0).saturating_add(nth);
            cell.is_some_and(|cell| self.reaches(cell) && !self.is_spoilt(number, cell))
        };
        self.cells_of(payload).zip(0..).all(is_sound)
    }

    /// Leaves a copy with no payload if the trace ended before its stream reached it.
    pub(crate) fn forget_promises(&self, call: &mut Call) {
        for data in call.outcome.iter_mut().flat_map(|outcome| &mut outcome.data) {
            data.payload.take_if(|it| self.is_promised(it));
        }
    }

    /// Whether its bytes never came. Among a call's arguments, that is a code object that was not used.
    pub fn is_promised(&self, payload: &Payload) -> bool {
        self.cells_of(payload).any(|cell| cell == Some(Cell::Promised))
    }

    /// False if only its hashes were kept. Then [`Self::matches`] is all that can be asked of it.
    pub fn has_bytes(&self, payload: &Payload) -> bool {
        !matches!(self.cells_of(payload).next(), Some(Some(Cell::Digest(_) | Cell::Dropped)))
    }

    /// Whether these are the payload's bytes from `offset` on. They must be whole chunks.
    pub fn matches(&self, payload: &Payload, offset: u64, bytes: &[u8]) -> Result<bool, Error> {
        for (nth, given) in (offset / CHUNK as u64..).zip(bytes.chunks(CHUNK)) {
            let left = payload.len.saturating_sub(nth * CHUNK as u64);
            let cell = payload.first_cell().and_then(|first| self.cell(first.saturating_add(nth)));
            let is_equal = match cell {
                _ if given.len() as u64 != left.min(CHUNK as u64) => false,
                Some(Cell::Digest(at)) => blake3::hash(given) == self.digest(at)?.hash,
                _ => *self.piece(payload, nth, given.len())? == *given,
            };
            if !is_equal {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn piece<'a>(&'a self, of: &'a Payload, nth: u64, len: usize) -> Result<Cow<'a, [u8]>, Error> {
        let bytes = match &of.place {
            Place::Inline(bytes) => bytes[..len].into(),

            Place::Cells(first) => self.chunk(first.saturating_add(nth))?,
        };
        (bytes.len() == len).then_some(bytes).ok_or_else(|| corrupt(self.map.len(), MISSING))
    }

    /// A payload's bytes, [`CHUNK`] at a time, each checked against its hash. They are borrowed
    /// from the file unless it is packed.
    pub fn chunks<'a>(
        &'a self,
        payload: &'a Payload,
    ) -> impl Iterator<Item = Result<Cow<'a, [u8]>, Error>> + Send + 'a {
        payload.pieces().map(|(nth, len)| self.piece(payload, nth, len))
    }

    /// One of [`Self::chunks`]. It is empty past the last.
    pub fn nth_chunk<'a>(&'a self, payload: &'a Payload, nth: u64) -> Result<Cow<'a, [u8]>, Error> {
        match payload.len.saturating_sub(nth.saturating_mul(CHUNK as u64)).min(CHUNK as u64) {
            0 => Ok(Cow::default()),
            len => self.piece(payload, nth, len as usize),
        }
    }

    /// The hash of one of [`Self::chunks`], whether or not its bytes were kept.
    pub fn nth_hash(&self, payload: &Payload, nth: u64) -> Result<[u8; 32], Error> {
        match payload.first_cell().and_then(|first| self.cell(first.saturating_add(nth))) {
            Some(Cell::Digest(at)) => Ok(self.digest(at)?.hash),
            _ => Ok(blake3::hash(&self.nth_chunk(payload, nth)?).into()),
        }
    }

    /// See [`crate::sample`].
    pub fn sample(&self, payload: &Payload) -> Option<u32> {
        let mut held = (u64::MAX, Cow::default());
        crate::sample(payload.len, |offset, into| {
            let nth = offset / CHUNK as u64;
            if held.0 != nth {
                held = (nth, self.nth_chunk(payload, nth).unwrap_or_default());
            }
            let piece =
                held.1.get(offset as usize % CHUNK..).and_then(|rest| rest.get(..into.len()));
            piece.map(|piece| into.copy_from_slice(piece)).is_some()
        })
    }

    /// A payload's bytes, checked against their hashes.
    pub fn read(&self, payload: &Payload) -> Result<Vec<u8>, Error> {
        let mut bytes = Vec::new();
        bytes
            .try_reserve_exact(payload.len as usize)
            .map_err(|_| Error::Unreadable(io::ErrorKind::OutOfMemory.into()))?;
        for chunk in self.chunks(payload) {
            bytes.extend_from_slice(&chunk?);
        }
        Ok(bytes)
    }
}
