//! Writes a trace again, compressed. Records stay as they are, and cells keep their numbers.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::num::NonZero;
use std::os::unix::fs::FileExt;

use crate::model::notes::Note;
use crate::read::unused::Checksum;
use crate::wire::cell::{CELL, Cell, ChunkHead, REACH, TALLY};
use crate::wire::record::encode;
use crate::wire::segment::{self, CELLS, CHUNKS, HEAD, NOTES, PACKED_CALLS, PREAMBLE};
use crate::{CHUNK, Error, Payload, Trace};

const LEVEL: i32 = 3;
/// How much is compressed at a time, on all cores.
const BATCH_BYTES: usize = 64 << 20;
const BATCH_CELLS: usize = 4096;
/// How many chunks are known again when another cell leads to them.
const REMEMBERED: usize = 3 << 20;

/// What a packed trace leaves out.
#[derive(Default)]
pub struct Omissions {
    /// Their numbers, in rising order. The other calls are numbered anew.
    pub calls: Vec<u64>,
    /// Of those calls.
    pub payloads: Vec<Payload>,
}

#[derive(Debug, thiserror::Error)]
pub enum PackError {
    #[error(transparent)]
    Trace(#[from] Error),
    #[error(transparent)]
    Output(#[from] io::Error),
}

fn on_all_cores<T: Sync, U: Send>(items: &[T], work: impl Fn(&T) -> U + Sync) -> Vec<U> {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    std::thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(cores).max(1));
        let threads: Vec<_> = shares
            .map(|share| scope.spawn(|| share.iter().map(&work).collect::<Vec<_>>()))
            .collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("no panic")).collect()
    })
}

struct Packer<'a> {
    trace: &'a Trace,
    file: &'a File,
    end: u64,
    /// The number of the first cell of each row, and where the row is.
    rows: Vec<(u64, u64)>,
    /// What the cells with a word have become.
    moved: HashMap<u64, Cell>,
    stored: u64,
    /// A frame has bits that change nothing, so no hash covers them.
    checksums: Vec<Checksum>,
}

impl Packer<'_> {
    /// Adds a segment whose body is yet to be written, and returns where that starts.
    fn claim(&mut self, kind: u32, thread: u32, room: usize, commit: u64) -> io::Result<u64> {
        let capacity = room.next_multiple_of(8);
        let head = segment::with_checksum([kind, thread, capacity as u32]);
        self.file.write_all_at(&[&head[..], &commit.to_le_bytes()].concat(), self.end)?;
        self.end += (HEAD + capacity) as u64;
        Ok(self.end - capacity as u64)
    }

    fn add(&mut self, kind: u32, thread: u32, body: &[u8]) -> io::Result<()> {
        let commit = segment::commit_word(body.len(), crc32fast::hash(body));
        let start = self.claim(kind, thread, body.len(), commit)?;
        self.file.write_all_at(body, start)
    }

    fn set(&self, number: u64, cell: Cell) -> io::Result<()> {
        let (first, row) = self.rows[self.rows.partition_point(|(first, _)| *first <= number) - 1];
        self.file.write_all_at(&cell.word().to_le_bytes(), row + (number - first) * CELL as u64)
    }

    /// They come first, so that a cut anywhere in the file shows.
    fn rows(&mut self) -> io::Result<()> {
        let rows = self.trace.index.cells.iter().map(|(first, row)| (*first, row.len()));
        let mut rows: Vec<_> = rows.collect();
        rows.resize(rows.len().max(1), (0, 0));
        rows[0].1 = rows[0].1.max(2 * CELL);
        for (first, len) in rows {
            let start = self.claim(CELLS, 0, len, 0)?;
            self.rows.push((first, start));
        }
        Ok(())
    }

    fn notes(&mut self, omitted: &[u64]) -> io::Result<()> {
        let trace = self.trace;
        for notes in &trace.index.notes {
            self.add(NOTES, 0, &trace.map[notes.clone()])?;
        }
        let runs = omitted.chunk_by(|call, next| call + 1 == *next);
        let packed = Some(runs.map(|run| (run[0], run.len() as u64)).collect());
        self.note(&Note { packed, ..Note::default() })
    }

    fn note(&mut self, note: &Note) -> io::Result<()> {
        let mut record = Vec::new();
        encode(&mut record, note);
        self.add(NOTES, 0, &record)
    }

    fn records(&mut self) -> io::Result<()> {
        let trace = self.trace;
        for batch in trace.index.records().collect::<Vec<_>>().chunks(128) {
            let frames = on_all_cores(batch, |(at, head)| {
                trace.count_read(head.len);
                zstd::bulk::compress(&trace.map[at + HEAD..][..head.len], LEVEL)
            });
            for ((_, head), frame) in batch.iter().zip(frames) {
                let body = [&(head.len as u32).to_le_bytes()[..], &frame?].concat();
                self.add(PACKED_CALLS, head.thread, &body)?;
            }
        }
        Ok(())
    }

    /// `cells` has their numbers and words. Each leads to a chunk.
    fn chunks(&mut self, cells: &[(u64, u64)]) -> Result<(), PackError> {
        let (trace, mut seen) = (self.trace, HashSet::new());
        if self.moved.len() > REMEMBERED {
            self.moved.clear();
        }
        let is_new = |(_, word): &&(u64, u64)| !self.moved.contains_key(word) && seen.insert(*word);
        let new: Vec<_> = cells.iter().filter(is_new).collect();
        let chunks = on_all_cores(&new, |&&(number, word)| squeeze(trace, number, word));
        let chunks: Vec<_> = chunks.into_iter().collect::<Result<_, _>>()?;
        let (start, mut body) = (self.end + HEAD as u64, Vec::new());
        for ((_, word), (cell, head, bytes)) in new.into_iter().zip(chunks) {
            self.moved.insert(*word, cell(start + body.len() as u64));
            self.stored += if bytes.is_empty() { 0 } else { head.len.into() };
            body.extend_from_slice(&head.bytes());
            body.extend_from_slice(&bytes);
        }
        if !body.is_empty() {
            self.claim(CHUNKS, 0, body.len(), 0)?;
            self.file.write_all_at(&body, start)?;
            self.checksums.push((start as usize, body.len(), crc32fast::hash(&body)));
        }
        Ok(cells.iter().try_for_each(|(number, word)| self.set(*number, self.moved[word]))?)
    }

    fn cells(&mut self, omitted: &[Payload]) -> Result<(), PackError> {
        let cells_of = |payload: &Payload| {
            payload.first_cell().map_or(0..0, |at| at..at + payload.len.div_ceil(CHUNK as u64))
        };
        let omitted: HashSet<_> = omitted.iter().flat_map(cells_of).collect();
        let (trace, mut batch, mut bytes) = (self.trace, Vec::new(), 0);
        for (number, _, word) in trace.all_cells() {
            match Cell::parse(word) {
                _ if omitted.contains(&number) => self.set(number, Cell::Dropped)?,
                Some(cell @ (Cell::Promised | Cell::Dropped | Cell::Tally(_))) => {
                    self.set(number, cell)?
                }
                Some(cell) if trace.is_cut_short() && !trace.reaches(cell) => {}
                cell => {
                    if let Some(Cell::Stored(at) | Cell::Staged(at)) = cell {
                        bytes += trace.head(at)?.len as usize;
                    }
                    batch.push((number, word));
                }
            }
            if bytes >= BATCH_BYTES || batch.len() == BATCH_CELLS {
                self.chunks(&std::mem::take(&mut batch))?;
                bytes = 0;
            }
        }
        self.chunks(&batch)
    }
}

/// A chunk in its smallest form, and the kind of cell that leads to that.
type Squeezed = (fn(u64) -> Cell, ChunkHead, Vec<u8>);

fn squeeze(trace: &Trace, number: u64, word: u64) -> Result<Squeezed, PackError> {
    if let Some(Cell::Digest(at)) = Cell::parse(word) {
        return Ok((Cell::Digest, trace.digest(at)?, Vec::new()));
    }
    let bytes = trace.chunk(number)?;
    let (head, frame) = (ChunkHead::of(&bytes), zstd::bulk::compress(&bytes, LEVEL)?);
    Ok(match frame.len() < bytes.len() {
        true => (Cell::Packed, ChunkHead { extent: frame.len() as u32, ..head }, frame),
        false => (Cell::Stored, head, bytes.into()),
    })
}

/// `file` is empty. `trace` is neither packed nor being written.
pub fn pack(trace: &Trace, omissions: &Omissions, file: &File) -> Result<(), PackError> {
    trace.check_records()?;
    trace.damage().into_iter().try_for_each(|damage| Err(Error::Corrupt(damage)))?;
    file.write_all_at(&segment::preamble(trace.version), 0)?;
    let (rows, moved, checksums) = Default::default();
    let mut packer =
        Packer { trace, file, end: PREAMBLE as u64, rows, moved, stored: 0, checksums };
    packer.rows()?;
    packer.notes(&omissions.calls)?;
    packer.records()?;
    packer.cells(&omissions.payloads)?;
    let checksums = Some(std::mem::take(&mut packer.checksums));
    packer.note(&Note { checksums, ..Note::default() })?;
    packer.set(TALLY, Cell::Tally(packer.stored))?;
    // What was cut stays cut, whatever is added later.
    packer.set(REACH, Cell::Tally(if trace.index.truncated { u64::MAX } else { packer.end }))?;
    Ok(file.set_len(packer.end)?)
}
