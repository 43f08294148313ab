//! Reads payloads and checks them against their hashes.

use std::borrow::Cow;
use std::io;

use super::trace::Trace;
use crate::model::{CHUNK, Call, Error, Payload, Place, corrupt, has_digest, sample};
use crate::wire::cell::{CELL, CHUNK_HEADER, Cell, ChunkHeader, STORED_BYTES};
use crate::wire::mapping;

/// How many bytes the kernel maps around one byte that is read.
const FAULT_AROUND: usize = 64 << 10;

const MISSING: &str = "a payload is missing";
const DAMAGED: &str = "a payload fails its hash";

impl Trace {
    fn cells_of(&self, payload: &Payload) -> impl Iterator<Item = Option<Cell>> {
        payload.cells().map(|number| self.cell(number))
    }

    /// The number, file offset and word of every cell in use.
    pub(crate) fn all_cells(&self) -> impl Iterator<Item = (u64, usize, u64)> {
        let segments = self.index.cells.iter().inspect(|(_, body)| self.count_read(body.len()));
        let places = segments.flat_map(|(first, body)| (*first..).zip(body.clone().step_by(CELL)));
        let cells = places.map(|(number, at)| (number, at, mapping::load_cell(&self.map, at)));
        cells.filter(|(.., word)| *word != 0)
    }

    /// The total size of the stored payloads and code objects, with equal chunks counted once.
    pub fn stored_bytes(&self) -> u64 {
        if let Some(Cell::Counter(bytes)) = self.cell(STORED_BYTES) { bytes } else { 0 }
    }

    pub(crate) fn chunk_header(&self, at: u64) -> Result<ChunkHeader, Error> {
        self.count_read(FAULT_AROUND);
        ChunkHeader::at(&self.map, at).ok_or_else(|| corrupt(self.map.len(), MISSING))
    }

    /// Reads and checks the header of a chunk of which only the hash was kept.
    pub(crate) fn digest(&self, at: u64) -> Result<ChunkHeader, Error> {
        let header = Some(self.chunk_header(at)?).filter(|header| header.as_digest() == *header);
        header.ok_or_else(|| corrupt(at as usize, DAMAGED))
    }

    /// A chunk's header and its stored bytes, unchecked.
    fn body(&self, at: u64) -> Result<(ChunkHeader, &[u8]), Error> {
        let header = self.chunk_header(at)?;
        if header.extent as usize > CHUNK {
            return Err(corrupt(at as usize, DAMAGED));
        }
        let body = self.map[at as usize + CHUNK_HEADER..].get(..header.extent as usize);
        self.count_read(header.extent as usize);
        Ok((header, body.ok_or_else(|| corrupt(self.map.len(), MISSING))?))
    }

    /// Reads the chunk of the cell with this number, and checks its hash if it has one.
    pub(crate) fn chunk(&self, number: u64) -> Result<Cow<'_, [u8]>, Error> {
        let place = self.index.cell_offset(number).unwrap_or(self.map.len());
        let mut cell = self.cell(number);
        if let Some(Cell::Staged(at)) = cell {
            // A live writer reuses the staging slot after it changes the cell, so the copy is good
            // only if the cell is unchanged afterwards.
            let copy = self.body(at).map(|(_, bytes)| bytes.to_vec());
            if std::mem::replace(&mut cell, self.cell(number)) == cell {
                return copy.map(Cow::Owned);
            }
        }
        let (at, (header, mut bytes)) = match cell {
            Some(Cell::Stored(at) | Cell::Packed(at)) => {
                (at, self.body(at).map(|(header, body)| (header, Cow::from(body)))?)
            }
            Some(Cell::Digest(_) | Cell::Dropped) => return Err(Error::NotKept),
            Some(_) => return Err(corrupt(place, MISSING)),
            None => return Err(corrupt(place, "a payload's cell fails its checksum")),
        };
        if let Some(Cell::Packed(_)) = cell {
            bytes = zstd::bulk::decompress(&bytes, CHUNK).unwrap_or_default().into();
        }
        let is_intact = bytes.len() == header.len as usize && blake3::hash(&bytes) == header.hash;
        is_intact.then_some(bytes).ok_or_else(|| corrupt(at as usize, DAMAGED))
    }

    /// Whether the file is long enough to hold the whole of a cell's chunk.
    pub(crate) fn is_in_file(&self, cell: Cell) -> bool {
        match cell {
            Cell::Staged(at) | Cell::Stored(at) | Cell::Packed(at) => {
                // Most chunks are far from the end, so their headers need not be read.
                at as usize + 2 * CHUNK < self.map.len() || self.body(at).is_ok()
            }
            Cell::Digest(at) => at as usize + CHUNK_HEADER <= self.map.len(),
            _ => true,
        }
    }

    /// Whether each of a payload's chunks is in the file, and not known to be damaged.
    pub(super) fn holds(&self, payload: &Payload) -> bool {
        let is_bad = |number, cell: Cell| {
            self.bad_chunks.get().is_some_and(|bad| {
                number >= bad.unchecked || !bad.words.is_empty() && bad.words.contains(&cell.word())
            })
        };
        payload.cells().all(|number| {
            self.cell(number).is_some_and(|cell| self.is_in_file(cell) && !is_bad(number, cell))
        })
    }

    /// Sets the payload of a call's data to `None` if the trace ended before the GPU stream reached
    /// the copy.
    pub(super) fn drop_promised_data(&self, call: &mut Call) {
        for data in call.outcome.iter_mut().flat_map(|outcome| &mut outcome.data) {
            data.payload.take_if(|it| self.is_promised(it));
        }
    }

    /// Whether a payload's bytes were never stored. Among a call's arguments, such a payload is a
    /// code object that was not used.
    pub fn is_promised(&self, payload: &Payload) -> bool {
        self.cells_of(payload).any(|cell| cell == Some(Cell::Promised))
    }

    /// Whether a payload's bytes were kept. If only its hashes were, it cannot be read, but
    /// [`Self::matches`] can still compare it.
    pub fn has_bytes(&self, payload: &Payload) -> bool {
        !matches!(self.cells_of(payload).next(), Some(Some(Cell::Digest(_) | Cell::Dropped)))
    }

    /// Whether `bytes` equal the payload's bytes from `offset` on. They must be whole chunks.
    pub fn matches(&self, payload: &Payload, offset: u64, bytes: &[u8]) -> Result<bool, Error> {
        for (nth, given) in (offset / CHUNK as u64..).zip(bytes.chunks(CHUNK)) {
            let cell = payload.cell(nth).and_then(|number| self.cell(number));
            let is_equal = match cell {
                _ if given.len() != payload.chunk_len(nth) => false,
                Some(Cell::Digest(at)) => has_digest(given, self.digest(at)?.hash),
                _ => *self.nth_chunk(payload, nth)? == *given,
            };
            if !is_equal {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A payload's bytes, [`CHUNK`] at a time, each checked against its hash. They are borrowed
    /// from the file unless it is packed.
    pub fn chunks<'a>(
        &'a self,
        payload: &'a Payload,
    ) -> impl Iterator<Item = Result<Cow<'a, [u8]>, Error>> + Send + 'a {
        (0..payload.chunk_count()).map(|nth| self.nth_chunk(payload, nth))
    }

    /// Reads one of [`Self::chunks`]. Returns no bytes past the last chunk.
    pub fn nth_chunk<'a>(&'a self, payload: &'a Payload, nth: u64) -> Result<Cow<'a, [u8]>, Error> {
        let len = payload.chunk_len(nth);
        let bytes = match &payload.place {
            _ if len == 0 => Cow::default(),
            Place::Inline(bytes) => bytes[..len].into(),
            Place::Cells(first) => self.chunk(first.saturating_add(nth))?,
        };
        (bytes.len() == len).then_some(bytes).ok_or_else(|| corrupt(self.map.len(), MISSING))
    }

    /// The hash of one of [`Self::chunks`], whether or not its bytes were kept.
    pub fn nth_hash(&self, payload: &Payload, nth: u64) -> Result<[u8; 32], Error> {
        match payload.cell(nth).and_then(|number| self.cell(number)) {
            Some(Cell::Digest(at)) => Ok(self.digest(at)?.hash),
            _ => Ok(blake3::hash(&self.nth_chunk(payload, nth)?).into()),
        }
    }

    /// The [`sample`] of a payload. Returns `None` if the payload cannot be read.
    pub fn sample(&self, payload: &Payload) -> Option<u32> {
        let mut cached = (u64::MAX, Cow::default());
        sample(payload.len, |offset, into| {
            let nth = offset / CHUNK as u64;
            if cached.0 != nth {
                cached = (nth, self.nth_chunk(payload, nth).unwrap_or_default());
            }
            let piece =
                cached.1.get(offset as usize % CHUNK..).and_then(|rest| rest.get(..into.len()));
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
