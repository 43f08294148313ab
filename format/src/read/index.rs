//! Walks a trace's segments once: checks their headers, reads the notes, and lists the rest.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::model::{CallTotals, Checksum, Damage, Error, Header, Note, Stacks, corrupt, limits};
use crate::wire::cell::CELL;
use crate::wire::record::decode;
use crate::wire::segment::{CELLS, HEADER, NOTES, PACKED_CALLS, PREAMBLE, SegmentHeader, u32_at};

pub const BAD_CHECKSUM: &str = "a segment fails its checksum";

/// What is found at an offset where a segment could start.
enum Next {
    Segment(SegmentHeader),
    /// The end of the file, or the zeros of a segment whose header was never written.
    End,
    Truncated,
    Damaged,
}

/// `source` is the open file behind the mapping `file`. Reading a header from it is faster than
/// faulting the page in, and leaves nothing resident.
fn next_at(file: &[u8], source: Option<&File>, at: usize) -> Next {
    let Some(rest) = file.get(at..) else { return Next::Truncated };
    let mut copy = [0; HEADER];
    let is_read = source.is_some_and(|source| source.read_exact_at(&mut copy, at as u64).is_ok());
    match rest
        .first_chunk()
        .map(|header| SegmentHeader::parse(if is_read { &copy } else { header }))
    {
        Some(Some(header)) if HEADER + header.len <= rest.len() => Next::Segment(header),
        _ if rest.iter().all(|byte| *byte == 0) => Next::End,
        Some(None) => Next::Damaged,
        _ => Next::Truncated,
    }
}

/// Where everything in a trace is, and what its notes say.
#[derive(Default)]
pub(crate) struct Index {
    pub functions: Vec<String>,
    pub stacks: Stacks,
    /// Each thread's records, as a range for each segment. The ranges are in the trace file or, if
    /// the trace is packed, in the decompressed records.
    pub threads: BTreeMap<u32, Vec<Range<usize>>>,
    /// Every segment, with its offset. The bodies of segments of calls are not checked yet.
    pub segments: Vec<(usize, SegmentHeader)>,
    /// The bodies of the segments of cells, each with the number of its first cell.
    pub cells: Vec<(u64, Range<usize>)>,
    pub notes: Vec<Range<usize>>,
    pub checksums: Option<Vec<Checksum>>,
    /// The first damaged segment. Nothing after it is indexed.
    pub damage: Option<Damage>,
    pub census: Option<CallTotals>,
    /// See [`Note::packed`].
    pub packed: Option<Vec<(u64, u64)>>,
    /// See [`Note::cut`].
    pub cut: Option<Vec<(u64, u64)>>,
    /// The decompressed length of the packed records so far.
    expanded: usize,
    /// The file stops inside a segment, or at damage.
    pub truncated: bool,
    /// The notes that make up the [`Header`], merged into one.
    header_notes: Note,
}

impl Index {
    pub fn build(file: &[u8], source: Option<&File>) -> Result<Self, Error> {
        let mut index = Self::default();
        let mut at = PREAMBLE;
        loop {
            let added = match next_at(file, source, at) {
                Next::Segment(header) => index.add_segment(file, at, header).map(|()| header),
                Next::End => return Ok(index),
                Next::Truncated => return Ok(Self { truncated: true, ..index }),
                Next::Damaged => Err(corrupt(at, "a segment's header fails its checksum")),
            };
            match added {
                Ok(header) => {
                    index.segments.push((at, header));
                    at += header.size();
                }
                Err(Error::Corrupt(damage)) => {
                    return Ok(Self { truncated: true, damage: Some(damage), ..index });
                }
                Err(error) => return Err(error),
            }
        }
    }

    pub fn call_segments(&self) -> impl Iterator<Item = &(usize, SegmentHeader)> {
        self.segments.iter().filter(|(_, header)| header.holds_calls())
    }

    /// Moves the header out of the index. Fails if the trace has no `process` note.
    pub fn take_header(&mut self) -> Result<Header, Error> {
        let notes = std::mem::take(&mut self.header_notes);
        let no_process = || self.damage.clone().map_or(Error::TruncatedHeader, Error::Corrupt);
        Ok(Header {
            process: notes.process.ok_or_else(no_process)?,
            device: notes.device,
            stopped: notes.stopped,
            end: notes.end,
            gone: notes.gone,
            roster: notes.roster.filter(|roster| roster.members.len() > 1),
            digests_only: notes.digests_only.unwrap_or(false),
            all_code: notes.all_code.unwrap_or(false),
            no_data: notes.no_data.unwrap_or(false),
        })
    }

    /// The file offset of the cell with this number.
    pub fn cell_offset(&self, number: u64) -> Option<usize> {
        let up_to_it = self.cells.partition_point(|(first, _)| *first <= number);
        let (first, cells) = self.cells[..up_to_it].last()?;
        let index = (number - first) as usize;
        (index < cells.len() / CELL).then(|| cells.start + index * CELL)
    }

    /// Where the last whole segment ends.
    pub fn end(&self) -> usize {
        self.segments.last().map_or(PREAMBLE, |(at, header)| at + header.size())
    }

    fn add_segment(&mut self, file: &[u8], at: usize, header: SegmentHeader) -> Result<(), Error> {
        let body = header.committed(at);
        let within_segment =
            |len| limits::check(len <= limits::RECORDS, at, "a segment has over 16 MiB of records");
        within_segment(header.len)?;
        if header.holds_calls() {
            let mut records = body;
            if header.kind == PACKED_CALLS {
                let len = u32_at(&file[records.clone()], 0) as usize;
                if len > limits::RECORDS && crc32fast::hash(&file[records]) != header.checksum {
                    return Err(corrupt(at, BAD_CHECKSUM));
                }
                within_segment(len)?;
                records = self.expanded..self.expanded + len;
                self.expanded += len;
                let allowed = limits::RECORDS + file.len() * limits::EXPANSION;
                limits::check(self.expanded <= allowed, at, "its calls expand over 8,192-fold")?;
            }
            self.threads.entry(header.thread).or_default().push(records);
            return Ok(());
        }
        let mut bytes = &file[body.clone()];
        if crc32fast::hash(bytes) != header.checksum {
            return Err(corrupt(at, BAD_CHECKSUM));
        } else if header.kind == CELLS {
            let next = |(first, cells): &(u64, Range<usize>)| first + (cells.len() / CELL) as u64;
            let cells = body.start..(body.start + header.capacity).min(file.len());
            self.cells.push((self.cells.last().map_or(0, next), cells));
        } else if header.kind == NOTES {
            self.notes.push(body.clone());
            while !bytes.is_empty() {
                let place = body.end - bytes.len();
                let note = decode(&mut bytes).map_err(|error| corrupt(place, error.to_string()))?;
                self.add_note(note);
                limits::check(
                    self.functions.len() <= limits::FUNCTIONS,
                    place,
                    "it names over 65,536 functions",
                )?;
            }
        }
        Ok(())
    }

    fn add_note(&mut self, note: Note) {
        self.functions.extend(note.function);
        self.stacks.locations.extend(note.location);
        self.stacks.stacks.extend(note.stack);
        self.stacks.resolve(note.lines.unwrap_or_default());
        self.checksums = note.checksums.or(self.checksums.take());
        // Counts from before the trace was packed include the calls that packing omitted.
        self.census = note.census.or(self.census.take().filter(|_| note.packed.is_none()));
        self.packed = note.packed.or(self.packed.take());
        self.cut = note.cut.or(self.cut.take());
        let merged = &mut self.header_notes;
        merged.process = merged.process.take().or(note.process);
        merged.device = note.device.or(merged.device.take());
        merged.stopped = merged.stopped.take().or(note.stopped);
        merged.digests_only = merged.digests_only.or(note.digests_only);
        merged.all_code = merged.all_code.or(note.all_code);
        merged.no_data = merged.no_data.or(note.no_data);
        merged.end = merged.end.take().or(note.end);
        merged.gone = note.gone.or(merged.gone.take());
        merged.roster = note.roster.or(merged.roster.take());
    }
}
