//! Writes a compressed copy of a trace. The records are not re-encoded, and cells keep their
//! numbers.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::num::NonZero;
use std::os::unix::fs::FileExt;

use crate::model::{Checksum, Error, Note, Payload};
use crate::read::Trace;
use crate::wire::cell::{CELL, Cell, ChunkHeader, MIN_FILE_SIZE, STORED_BYTES};
use crate::wire::record::encode;
use crate::wire::segment::{self, CELLS, CHUNKS, HEADER, NOTES, PACKED_CALLS, PREAMBLE};

const ZSTD_LEVEL: i32 = 3;
/// A batch of chunks, which is compressed on all cores, ends at this many bytes or cells.
const BATCH_BYTES: usize = 64 << 20;
const BATCH_CELLS: usize = 4096;
/// How many copied chunks are remembered, so that cells that share a chunk go on sharing it.
const MAX_MOVED: usize = 3 << 20;

/// What a packed trace leaves out.
#[derive(Default)]
pub struct Omissions {
    /// The numbers of the omitted calls, in rising order. The other calls are renumbered.
    pub calls: Vec<u64>,
    /// The payloads of the omitted calls.
    pub payloads: Vec<Payload>,
}

#[derive(Debug, thiserror::Error)]
pub enum PackError {
    #[error(transparent)]
    Trace(#[from] Error),
    #[error(transparent)]
    Output(#[from] io::Error),
}

/// Maps `work` over `items` in parallel, and keeps their order.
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
    /// The size of the packed file so far.
    end: u64,
    /// For each segment of cells, the number of its first cell and the offset of its body.
    cell_segments: Vec<(u64, u64)>,
    /// The new cell of each copied chunk, by the word of its old cell.
    moved: HashMap<u64, Cell>,
    /// The total uncompressed size of the copied chunks.
    stored: u64,
    /// The checksums of the segments of chunks. A Zstandard frame has bits that do not affect its
    /// output, which a chunk's hash therefore does not cover.
    checksums: Vec<Checksum>,
}

impl Packer<'_> {
    /// Adds a segment whose body is yet to be written, and returns the body's offset.
    fn allocate(&mut self, kind: u32, thread: u32, len: usize, commit: u64) -> io::Result<u64> {
        let capacity = len.next_multiple_of(8);
        let header = segment::with_checksum([kind, thread, capacity as u32]);
        self.file.write_all_at(&[&header[..], &commit.to_le_bytes()].concat(), self.end)?;
        self.end += (HEADER + capacity) as u64;
        Ok(self.end - capacity as u64)
    }

    fn add(&mut self, kind: u32, thread: u32, body: &[u8]) -> io::Result<()> {
        let commit = segment::commit_word(body.len(), crc32fast::hash(body));
        let start = self.allocate(kind, thread, body.len(), commit)?;
        self.file.write_all_at(body, start)
    }

    fn set_cell(&self, number: u64, cell: Cell) -> io::Result<()> {
        let (first, body) = self.cell_segments
            [self.cell_segments.partition_point(|(first, _)| *first <= number) - 1];
        self.file.write_all_at(&cell.word().to_le_bytes(), body + (number - first) * CELL as u64)
    }

    /// The cells come first, so that [`MIN_FILE_SIZE`] survives to reveal truncation anywhere
    /// later.
    fn add_cell_segments(&mut self) -> io::Result<()> {
        let cell_segments = self.trace.index.cells.iter().map(|(first, body)| (*first, body.len()));
        let mut cell_segments: Vec<_> = cell_segments.collect();
        cell_segments.resize(cell_segments.len().max(1), (0, 0));
        cell_segments[0].1 = cell_segments[0].1.max(2 * CELL);
        for (first, len) in cell_segments {
            let start = self.allocate(CELLS, 0, len, 0)?;
            self.cell_segments.push((first, start));
        }
        Ok(())
    }

    fn copy_notes(&mut self, omitted: &[u64]) -> io::Result<()> {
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

    fn compress_calls(&mut self) -> io::Result<()> {
        let trace = self.trace;
        for batch in trace.index.call_segments().collect::<Vec<_>>().chunks(128) {
            let frames = on_all_cores(batch, |(at, header)| {
                trace.count_read(header.len);
                zstd::bulk::compress(&trace.map[header.committed(*at)], ZSTD_LEVEL)
            });
            for ((_, header), frame) in batch.iter().zip(frames) {
                let body = [&(header.len as u32).to_le_bytes()[..], &frame?].concat();
                self.add(PACKED_CALLS, header.thread, &body)?;
            }
        }
        Ok(())
    }

    /// Copies the chunks of these cells, which are given by number and word, and sets the new
    /// cells.
    fn compress_batch(&mut self, cells: &[(u64, u64)]) -> Result<(), PackError> {
        let (trace, mut seen) = (self.trace, HashSet::new());
        if self.moved.len() > MAX_MOVED {
            self.moved.clear();
        }
        let is_new = |(_, word): &&(u64, u64)| !self.moved.contains_key(word) && seen.insert(*word);
        let new: Vec<_> = cells.iter().filter(is_new).collect();
        let chunks = on_all_cores(&new, |&&(number, word)| compress_chunk(trace, number, word));
        let chunks: Vec<_> = chunks.into_iter().collect::<Result<_, _>>()?;
        let (start, mut body) = (self.end + HEADER as u64, Vec::new());
        for ((_, word), (cell, header, bytes)) in new.into_iter().zip(chunks) {
            self.moved.insert(*word, cell(start + body.len() as u64));
            self.stored += if bytes.is_empty() { 0 } else { header.len.into() };
            body.extend_from_slice(&header.bytes());
            body.extend_from_slice(&bytes);
        }
        if !body.is_empty() {
            self.allocate(CHUNKS, 0, body.len(), 0)?;
            self.file.write_all_at(&body, start)?;
            self.checksums.push((start as usize, body.len(), crc32fast::hash(&body)));
        }
        Ok(cells.iter().try_for_each(|(number, word)| self.set_cell(*number, self.moved[word]))?)
    }

    fn compress_payloads(&mut self, omitted: &[Payload]) -> Result<(), PackError> {
        let omitted: HashSet<_> = omitted.iter().flat_map(Payload::cells).collect();
        let (trace, mut batch, mut bytes) = (self.trace, Vec::new(), 0);
        for (number, _, word) in trace.all_cells() {
            match Cell::parse(word) {
                _ if omitted.contains(&number) => self.set_cell(number, Cell::Dropped)?,
                Some(cell @ (Cell::Promised | Cell::Dropped | Cell::Counter(_))) => {
                    self.set_cell(number, cell)?
                }
                Some(cell) if trace.is_cut_short() && !trace.is_in_file(cell) => {}
                cell => {
                    if let Some(Cell::Stored(at) | Cell::Staged(at)) = cell {
                        bytes += trace.chunk_header(at)?.len as usize;
                    }
                    batch.push((number, word));
                }
            }
            if bytes >= BATCH_BYTES || batch.len() == BATCH_CELLS {
                self.compress_batch(&std::mem::take(&mut batch))?;
                bytes = 0;
            }
        }
        self.compress_batch(&batch)
    }
}

/// A chunk in its smallest form: the kind of cell that leads to it, its header and its bytes.
type Compressed = (fn(u64) -> Cell, ChunkHeader, Vec<u8>);

fn compress_chunk(trace: &Trace, number: u64, word: u64) -> Result<Compressed, PackError> {
    if let Some(Cell::Digest(at)) = Cell::parse(word) {
        return Ok((Cell::Digest, trace.digest(at)?, Vec::new()));
    }
    let bytes = trace.chunk(number)?;
    let (header, frame) = (ChunkHeader::of(&bytes), zstd::bulk::compress(&bytes, ZSTD_LEVEL)?);
    Ok(match frame.len() < bytes.len() {
        true => (Cell::Packed, ChunkHeader { extent: frame.len() as u32, ..header }, frame),
        false => (Cell::Stored, header, bytes.into()),
    })
}

/// Writes a compressed copy of `trace` into `file`, which must be empty. `trace` must be neither
/// packed nor still being written.
pub fn pack(trace: &Trace, omissions: &Omissions, file: &File) -> Result<(), PackError> {
    trace.check_call_segments()?;
    trace.damage().into_iter().try_for_each(|damage| Err(Error::Corrupt(damage)))?;
    file.write_all_at(&segment::preamble(trace.version), 0)?;
    let (cell_segments, moved, checksums) = Default::default();
    let mut packer =
        Packer { trace, file, end: PREAMBLE as u64, cell_segments, moved, stored: 0, checksums };
    packer.add_cell_segments()?;
    packer.copy_notes(&omissions.calls)?;
    packer.compress_calls()?;
    packer.compress_payloads(&omissions.payloads)?;
    let checksums = Some(std::mem::take(&mut packer.checksums));
    packer.note(&Note { checksums, ..Note::default() })?;
    packer.set_cell(STORED_BYTES, Cell::Counter(packer.stored))?;
    // The copy of a truncated trace must count as truncated, whatever is appended to it later.
    let min_size = if trace.index.truncated { u64::MAX } else { packer.end };
    packer.set_cell(MIN_FILE_SIZE, Cell::Counter(min_size))?;
    Ok(file.set_len(packer.end)?)
}
