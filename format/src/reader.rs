//! Opens a trace: checks its framing and checksums, and indexes its segments.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use memmap2::Mmap;

use crate::notes::Note;
use crate::record::decode;
use crate::segment::{self, BLOB, CALLS, HEAD, Head, MAGIC, NOTES, PREAMBLE, VERSION};
use crate::value::Hash;
use crate::{CHUNK, Calls, Flow, Header, Payload};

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
    #[error("is corrupt at byte {at}: {what}; copy or capture it again")]
    Corrupt { at: usize, what: String },
}

pub(crate) fn corrupt(at: usize, what: impl Into<String>) -> Error {
    Error::Corrupt { at, what: what.into() }
}

/// What stands where a segment could start.
enum Next {
    Segment(Head),
    /// Nothing, or the zeros of a segment that was never begun.
    End,
    Cut,
    Damaged,
}

fn next_at(file: &[u8], at: usize) -> Next {
    let Some(rest) = file.get(at..) else { return Next::Cut };
    match rest.first_chunk().map(Head::parse) {
        Some(Some(head)) if HEAD + head.len <= rest.len() => Next::Segment(head),
        _ if rest.iter().all(|byte| *byte == 0) => Next::End,
        Some(None) => Next::Damaged,
        _ => Next::Cut,
    }
}

pub(crate) fn end_of_segments(file: &[u8]) -> u64 {
    let mut at = PREAMBLE;
    while let Next::Segment(head) = next_at(file, at) {
        at += HEAD + head.capacity;
    }
    at as u64
}

#[derive(Default)]
pub(crate) struct Index {
    pub functions: Vec<String>,
    pub threads: BTreeMap<u32, Vec<Range<usize>>>,
    pub blobs: HashMap<Hash, Range<usize>>,
    pub late: HashMap<(u64, Flow), Payload>,
    /// The file stops inside a segment.
    pub truncated: bool,
    /// The notes that a trace has one of.
    single: Note,
}

impl Index {
    pub fn build(file: &[u8]) -> Result<Self, Error> {
        let mut index = Self::default();
        let mut at = PREAMBLE;
        loop {
            match next_at(file, at) {
                Next::Segment(head) => {
                    index.add(file, at, &head)?;
                    at += HEAD + head.capacity;
                }
                Next::End => return Ok(index),
                Next::Cut => return Ok(Self { truncated: true, ..index }),
                Next::Damaged => return Err(corrupt(at, "a segment's head fails its checksum")),
            }
        }
    }

    fn add(&mut self, file: &[u8], at: usize, head: &Head) -> Result<(), Error> {
        let body = at + HEAD..at + HEAD + head.len;
        let mut bytes = &file[body.clone()];
        let hash = bytes.first_chunk::<32>().filter(|_| head.kind == BLOB);
        if crc32fast::hash(hash.map_or(bytes, |hash| hash)) != head.checksum {
            return Err(corrupt(at, "a segment fails its checksum"));
        }
        match (head.kind, hash) {
            (CALLS, _) => self.threads.entry(head.thread).or_default().push(body),
            (_, Some(hash)) => _ = self.blobs.insert(*hash, body.start + hash.len()..body.end),
            (NOTES, _) => {
                while !bytes.is_empty() {
                    let place = body.end - bytes.len();
                    self.take(decode(&mut bytes).map_err(|what| corrupt(place, what))?);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn take(&mut self, note: Note) {
        self.functions.extend(note.function);
        self.late.extend(note.late.map(|(order, flow, payload)| ((order, flow), payload)));
        let single = &mut self.single;
        single.process = single.process.take().or(note.process);
        single.device = single.device.take().or(note.device);
        single.stopped = single.stopped.take().or(note.stopped);
        single.end = single.end.take().or(note.end);
        single.gone = note.gone.or(single.gone.take());
        single.roster = note.roster.or(single.roster.take());
    }
}

pub struct Trace {
    pub header: Header,
    pub version: u32,
    pub(crate) file: Mmap,
    pub(crate) index: Index,
}

impl Trace {
    /// A trace that was cut short opens, and gives the calls that it holds whole.
    pub fn open(path: &Path) -> Result<Self, Error> {
        // Looked at before it is opened, since opening a pipe would wait for a writer.
        let file = match path.metadata() {
            Ok(about) if !about.is_file() => return Err(Error::NotAFile),
            Ok(about) if about.len() == 0 => return Err(Error::Empty),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(Error::Missing),
            _ => File::open(path).and_then(|file| crate::mapping::read_only(&file)),
        };
        let file = file.map_err(Error::Unreadable)?;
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
        let index = Index::build(&file)?;
        Self::indexed(file, index)
    }

    pub(crate) fn indexed(file: Mmap, mut index: Index) -> Result<Self, Error> {
        let Note { process, device, stopped, end, gone, roster, .. } =
            std::mem::take(&mut index.single);
        let process = process.ok_or(Error::Headless)?;
        let roster = roster.filter(|roster| roster.members.len() > 1);
        let header = Header { process, device, stopped, end, gone, roster };
        Ok(Self { header, version: segment::word(&file, 2), file, index })
    }

    pub fn functions(&self) -> &[String] {
        &self.index.functions
    }

    /// All threads' calls, in the order in which a replay issues them.
    pub fn calls(&self) -> Calls<'_> {
        Calls::new(self)
    }

    /// Whether calls are, or may be, missing from the end.
    pub fn is_cut_short(&self) -> bool {
        let Header { end, gone, stopped, .. } = &self.header;
        end.is_none() && gone.is_none() || stopped.is_some() || self.index.truncated
    }

    /// What the run did that the trace does not hold, in words.
    pub fn missing(&self) -> Vec<String> {
        let cut = match &self.header.stopped {
            Some(why) => Some(format!("recording stopped while the program ran on: {why}")),
            None => {
                self.is_cut_short().then(|| "the trace is cut short, or still being written".into())
            }
        };
        let missed = self.header.end.as_ref().map(|end| &end.missed);
        let missed = missed.or(self.header.gone.as_ref().map(|gone| &gone.missed));
        cut.into_iter().chain(missed.into_iter().flatten().cloned()).collect()
    }

    pub fn file_size(&self) -> u64 {
        self.file.len() as u64
    }

    /// The bytes of payloads and code objects, each counted once.
    pub fn stored_bytes(&self) -> u64 {
        self.index.blobs.values().map(|blob| blob.len() as u64).sum()
    }

    fn checked_blob(&self, hash: &Hash, blob: &Range<usize>) -> Result<&[u8], Error> {
        let bytes = &self.file[blob.clone()];
        let intact = blake3::hash(bytes) == *hash;
        intact.then_some(bytes).ok_or_else(|| corrupt(blob.start, "a payload fails its hash"))
    }

    /// Checks every stored chunk against its hash, which `open` leaves to the first use.
    pub fn check_payloads(&self) -> Result<(), Error> {
        let mut blobs: Vec<_> = self.index.blobs.iter().collect();
        blobs.sort_by_key(|(_, blob)| blob.start);
        blobs.into_iter().try_for_each(|(hash, blob)| self.checked_blob(hash, blob).map(drop))
    }

    pub(crate) fn holds(&self, payload: &Payload) -> bool {
        payload.chunks.iter().zip((0..payload.len).step_by(CHUNK)).all(|(hash, offset)| {
            let len = (payload.len - offset).min(CHUNK as u64) as usize;
            self.index.blobs.get(hash).is_some_and(|blob| blob.len() == len)
        })
    }

    /// False if only its hashes were kept. Then [`Self::matches`] is all that can be asked of it.
    pub fn has_bytes(&self, payload: &Payload) -> bool {
        self.holds(payload)
    }

    /// Whether these are the payload's bytes from `offset` on. They must be whole chunks.
    pub fn matches(&self, payload: &Payload, offset: u64, bytes: &[u8]) -> Result<bool, Error> {
        let mut hashes = payload.chunks.iter().skip(offset as usize / CHUNK);
        Ok(bytes.chunks(CHUNK).all(|chunk| hashes.next() == Some(blake3::hash(chunk).as_bytes())))
    }

    /// A payload's bytes, [`CHUNK`] at a time, each checked against its hash. They are borrowed
    /// from the file unless it is packed.
    pub fn chunks<'a>(
        &'a self,
        payload: &'a Payload,
    ) -> impl Iterator<Item = Result<Cow<'a, [u8]>, Error>> + Send + 'a {
        payload.chunks.iter().map(|hash| {
            let missing = || corrupt(self.file.len(), "a payload is missing");
            self.checked_blob(hash, self.index.blobs.get(hash).ok_or_else(missing)?).map(Cow::from)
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
