//! Opens a trace: checks its framing and its notes, and indexes its segments.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use memmap2::Mmap;

use crate::model::notes::Note;
use crate::read::call_segments::Records;
use crate::read::damage::Spoilt;
use crate::read::unused::Checksum;
use crate::wire::cell::{CELL, Cell, REACH};
use crate::wire::record::decode;
use crate::wire::segment::{
    self, CELLS, HEAD, Head, MAGIC, NOTES, PACKED_CALLS, PREAMBLE, VERSION,
};
use crate::{Calls, Census, Damage, Header, model::limits};

/// Each message follows the file's name, and ends with the next step.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no such file; make a trace with `hrr capture ./app`")]
    Missing,
    #[error("cannot be read: {0}; check the path and its permissions")]
    Unreadable(io::Error),
    #[error("is not a regular file; give the file that `hrr capture` wrote")]
    NotAFile,
    #[error("is empty; capture the program again")]
    Empty,
    #[error("is not an hrr trace; give the file that `hrr capture` wrote")]
    Foreign,
    #[error("has format version {0}, and this hrr reads up to {VERSION}; upgrade hrr")]
    TooNew(u32),
    #[error("ends before its header does; copy or capture it again")]
    Headless,
    #[error("does not hold bytes that are needed; capture again, without --digests-only")]
    NotKept,
    #[error("is packed, and its calls cannot be expanded: {0}; set TMPDIR to a folder with room")]
    NoRoom(String),
    #[error("{0}; copy or capture it again")]
    Corrupt(Damage),
    #[error("goes past a limit at byte {at}: {limit}; if hrr wrote it, capture a smaller run")]
    PastLimit { at: usize, limit: &'static str },
}

pub(crate) fn corrupt(at: usize, what: impl Into<String>) -> Error {
    Error::Corrupt(Damage::new(at, what))
}

pub(crate) const FAILS: &str = "a segment fails its checksum";

/// What stands where a segment could start.
enum Next {
    Segment(Head),
    /// Nothing, or the zeros of a segment that was never begun.
    End,
    Cut,
    Damaged,
}

/// To read a head from `source` is quicker than to fault its page in, and leaves nothing resident.
fn next_at(file: &[u8], source: Option<&File>, at: usize) -> Next {
    let Some(rest) = file.get(at..) else { return Next::Cut };
    let mut copy = [0; HEAD];
    let is_read = source.is_some_and(|source| source.read_exact_at(&mut copy, at as u64).is_ok());
    match rest.first_chunk().map(|head| Head::parse(if is_read { &copy } else { head })) {
        Some(Some(head)) if HEAD + head.len <= rest.len() => Next::Segment(head),
        _ if rest.iter().all(|byte| *byte == 0) => Next::End,
        Some(None) => Next::Damaged,
        _ => Next::Cut,
    }
}

#[derive(Default)]
pub(crate) struct Index {
    pub functions: Vec<String>,
    stacks: crate::Stacks,
    pub threads: BTreeMap<u32, Vec<Range<usize>>>,
    /// Those of calls are checked when calls are first asked for.
    pub segments: Vec<(usize, Head)>,
    /// The segments of cells, each with the number of its first.
    pub cells: Vec<(u64, Range<usize>)>,
    pub notes: Vec<Range<usize>>,
    pub checksums: Option<Vec<Checksum>>,
    /// Nothing after it is indexed.
    pub damage: Option<Damage>,
    census: Option<Census>,
    packed: Option<Vec<(u64, u64)>>,
    /// The length of the packed records so far.
    expanded: usize,
    /// The file stops inside a segment, or at damage.
    pub truncated: bool,
    /// The notes that a trace has one of.
    single: Note,
}

impl Index {
    pub fn build(file: &[u8], source: Option<&File>) -> Result<Self, Error> {
        let mut index = Self::default();
        let mut at = PREAMBLE;
        loop {
            let added = match next_at(file, source, at) {
                Next::Segment(head) => index.add(file, at, head).map(|()| head),
                Next::End => return Ok(index),
                Next::Cut => return Ok(Self { truncated: true, ..index }),
                Next::Damaged => Err(corrupt(at, "a segment's head fails its checksum")),
            };
            match added {
                Ok(head) => {
                    index.segments.push((at, head));
                    at += HEAD + head.capacity;
                }
                Err(Error::Corrupt(damage)) => {
                    return Ok(Self { truncated: true, damage: Some(damage), ..index });
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// The segments of calls.
    pub fn records(&self) -> impl Iterator<Item = &(usize, Head)> {
        self.segments.iter().filter(|(_, head)| head.holds_calls())
    }

    /// Where the last whole segment ends.
    pub fn end(&self) -> usize {
        self.segments.last().map_or(PREAMBLE, |(at, head)| at + HEAD + head.capacity)
    }

    fn add(&mut self, file: &[u8], at: usize, head: Head) -> Result<(), Error> {
        let body = at + HEAD..at + HEAD + head.len;
        let within_segment =
            |len| limits::check(len <= limits::RECORDS, at, "a segment has over 16 MiB of records");
        within_segment(head.len)?;
        if head.holds_calls() {
            let mut records = body;
            if head.kind == PACKED_CALLS {
                let len = segment::word(&file[records.clone()], 0) as usize;
                if len > limits::RECORDS && crc32fast::hash(&file[records]) != head.checksum {
                    return Err(corrupt(at, FAILS));
                }
                within_segment(len)?;
                records = self.expanded..self.expanded + len;
                self.expanded += len;
                let room = limits::RECORDS + file.len() * limits::EXPANSION;
                limits::check(self.expanded <= room, at, "its calls expand over 8,192-fold")?;
            }
            self.threads.entry(head.thread).or_default().push(records);
            return Ok(());
        }
        let mut bytes = &file[body.clone()];
        if crc32fast::hash(bytes) != head.checksum {
            return Err(corrupt(at, FAILS));
        } else if head.kind == CELLS {
            let next = |(first, row): &(u64, Range<usize>)| first + (row.len() / CELL) as u64;
            let row = body.start..(body.start + head.capacity).min(file.len());
            self.cells.push((self.cells.last().map_or(0, next), row));
        } else if head.kind == NOTES {
            self.notes.push(body.clone());
            while !bytes.is_empty() {
                let place = body.end - bytes.len();
                self.take(decode(&mut bytes).map_err(|what| corrupt(place, what))?);
                limits::check(
                    self.functions.len() <= limits::FUNCTIONS,
                    place,
                    "it names over 65,536 functions",
                )?;
            }
        }
        Ok(())
    }

    fn take(&mut self, note: Note) {
        self.functions.extend(note.function);
        self.stacks.locations.extend(note.location);
        self.stacks.stacks.extend(note.stack);
        self.stacks.resolve(note.lines.unwrap_or_default());
        self.checksums = note.checksums.or(self.checksums.take());
        // Counts from before the packing include what it left out.
        self.census = note.census.or(self.census.take().filter(|_| note.packed.is_none()));
        self.packed = note.packed.or(self.packed.take());
        let single = &mut self.single;
        single.process = single.process.take().or(note.process);
        single.device = single.device.take().or(note.device);
        single.stopped = single.stopped.take().or(note.stopped);
        single.digests_only = single.digests_only.or(note.digests_only);
        single.all_code = single.all_code.or(note.all_code);
        single.no_data = single.no_data.or(note.no_data);
        single.end = single.end.take().or(note.end);
        single.gone = note.gone.or(single.gone.take());
        single.roster = note.roster.or(single.roster.take());
    }
}

pub struct Trace {
    pub header: Header,
    pub version: u32,
    pub(crate) map: Arc<Mmap>,
    pub(crate) file: Records,
    /// About how much of the file was read since it was last released.
    pub(crate) resident: AtomicUsize,
    pub(crate) index: Index,
    pub(crate) spoilt: OnceLock<Spoilt>,
}

impl Trace {
    /// A trace that was cut short or is damaged opens, and gives the calls that it holds whole.
    pub fn open(path: &Path) -> Result<Self, Error> {
        // Looked at before it is opened, since opening a pipe would wait for a writer.
        let file = match path.metadata() {
            Ok(about) if !about.is_file() => return Err(Error::NotAFile),
            Ok(about) if about.len() == 0 => return Err(Error::Empty),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(Error::Missing),
            _ => File::open(path).map_err(Error::Unreadable)?,
        };
        Self::of(&file)
    }

    pub(crate) fn of(source: &File) -> Result<Self, Error> {
        let file = crate::wire::mapping::read_only(source).map_err(Error::Unreadable)?;
        if !MAGIC.starts_with(&file[..file.len().min(MAGIC.len())]) {
            return Err(Error::Foreign);
        }
        let preamble = file.first_chunk::<PREAMBLE>().ok_or(Error::Headless)?;
        let version = segment::word(preamble, 2);
        if *preamble != segment::preamble(version) {
            return Err(corrupt(0, "the preamble fails its checksum"));
        } else if version > VERSION {
            return Err(Error::TooNew(version));
        }
        let index = Index::build(&file, Some(source))?;
        Self::indexed(file, index)
    }

    pub(crate) fn indexed(file: Mmap, mut index: Index) -> Result<Self, Error> {
        let Note {
            process,
            device,
            stopped,
            end,
            gone,
            roster,
            digests_only,
            all_code,
            no_data,
            ..
        } = std::mem::take(&mut index.single);
        let process =
            process.ok_or_else(|| index.damage.clone().map_or(Error::Headless, Error::Corrupt))?;
        let roster = roster.filter(|roster| roster.members.len() > 1);
        let [digests_only, all_code, no_data] =
            [digests_only, all_code, no_data].map(|it| it.unwrap_or(false));
        let header =
            Header { process, device, stopped, end, gone, roster, digests_only, all_code, no_data };
        let (version, map) = (segment::word(&file, 2), Arc::new(file));
        let (file, resident) = (Records::new(map.clone()), AtomicUsize::new(0));
        let mut trace =
            Self { header, version, file, map, resident, index, spoilt: OnceLock::new() };
        trace.index.truncated |=
            matches!(trace.cell(REACH), Some(Cell::Tally(reach)) if reach > trace.file_size());
        Ok(trace)
    }

    pub fn is_packed(&self) -> bool {
        self.index.packed.is_some()
    }

    pub(crate) fn omitted(&self) -> &[(u64, u64)] {
        self.index.packed.as_deref().unwrap_or(&[])
    }

    pub fn functions(&self) -> &[String] {
        &self.index.functions
    }

    pub fn stacks(&self) -> &crate::Stacks {
        &self.index.stacks
    }

    /// All threads' calls, in the order in which a replay issues them.
    pub fn calls(&self) -> Calls<'_> {
        Calls::new(self)
    }

    /// `None` if there is none, or it may not be true of this file or for this version's table.
    pub fn census(&self) -> Option<&Census> {
        let is_ours = self.header.process.hrr_version == env!("CARGO_PKG_VERSION");
        self.index.census.as_ref().filter(|_| is_ours && !self.is_cut_short())
    }

    /// Whether calls are, or may be, missing from the end.
    pub fn is_cut_short(&self) -> bool {
        self.has_no_end() || self.is_damaged()
    }

    pub(crate) fn has_no_end(&self) -> bool {
        let Header { end, gone, stopped, .. } = &self.header;
        end.is_none() && gone.is_none() || stopped.is_some() || self.index.truncated
    }

    /// Whether whole runs of some thread's records may be gone.
    pub(crate) fn has_lost_records(&self) -> bool {
        self.index.truncated || !self.file.damage().is_empty()
    }

    /// Why calls are, or may be, missing from the end.
    pub fn why_cut_short(&self) -> Option<String> {
        match (self.damage().first(), &self.header.stopped) {
            (Some(damage), _) => {
                Some(format!("the trace {damage}, so only the calls before that are read"))
            }
            (None, Some(why)) => Some(format!("recording stopped while the program ran on: {why}")),
            (None, None) => {
                self.is_cut_short().then(|| "the trace is cut short, or still being written".into())
            }
        }
    }

    /// What the run did that the trace does not hold, in words.
    pub fn missing(&self) -> Vec<String> {
        let cut = self.why_cut_short();
        let missed = self.header.end.as_ref().map(|end| &end.missed);
        let missed = missed.or(self.header.gone.as_ref().map(|gone| &gone.missed));
        let data = self
            .header
            .no_data
            .then(|| "its data and code were left out, by `hrr pack --no-data`".into());
        cut.into_iter().chain(data).chain(missed.into_iter().flatten().cloned()).collect()
    }

    pub fn file_size(&self) -> u64 {
        self.map.len() as u64
    }
}
