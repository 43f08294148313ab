//! An open trace: its mapping, its header, and whether it is complete.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use memmap2::Mmap;

use super::call_segments::CallSegments;
use super::index::Index;
use crate::model::{CallTotals, Damage, Error, Header, Stacks, VERSION, corrupt};
use crate::wire::cell::{Cell, MIN_FILE_SIZE};
use crate::wire::mapping;
use crate::wire::segment::{self, PREAMBLE, u32_at};

/// How many bytes are read before the mapped pages are dropped from resident memory again.
const MAX_RESIDENT: usize = 48 << 20;

/// The chunks that fail their checks.
pub(super) struct BadChunks {
    pub damage: Vec<Damage>,
    /// The words of the cells that lead to them.
    pub words: HashSet<u64>,
    /// The number of the cell at which checking gave up. Cells from there on count as bad.
    pub unchecked: u64,
}

/// A trace file that is open for reading. Its writer may still be running.
pub struct Trace {
    pub header: Header,
    pub version: u32,
    pub(crate) map: Mmap,
    pub(crate) index: Index,
    /// Roughly how many bytes were read since the mapped pages were last dropped.
    resident: AtomicUsize,
    /// Set when calls are first asked for.
    call_segments: OnceLock<io::Result<CallSegments>>,
    /// Set by [`Self::examine`].
    pub(super) bad_chunks: OnceLock<BadChunks>,
}

impl Trace {
    /// Opens a trace. One that is truncated or damaged opens too, and gives the calls that it holds
    /// in full.
    pub fn open(path: &Path) -> Result<Self, Error> {
        // The file's type is checked first, because opening a pipe would wait for a writer.
        let file = match path.metadata() {
            Ok(about) if !about.is_file() => return Err(Error::NotAFile),
            Ok(about) if about.len() == 0 => return Err(Error::Empty),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(Error::Missing),
            _ => File::open(path).map_err(Error::Unreadable)?,
        };
        Self::from_file(&file)
    }

    pub(crate) fn from_file(source: &File) -> Result<Self, Error> {
        let file = mapping::read_only(source).map_err(Error::Unreadable)?;
        super::check_start(&file)?;
        let preamble = file.first_chunk::<PREAMBLE>().ok_or(Error::TruncatedHeader)?;
        let version = u32_at(preamble, 2);
        if *preamble != segment::preamble(version) {
            return Err(corrupt(0, "the preamble fails its checksum"));
        } else if version > VERSION {
            return Err(Error::TooNew(version));
        }
        let index = Index::build(&file, Some(source))?;
        Self::indexed(file, index)
    }

    /// Opens the mapping of a trace that a live process is appending to. A segment's header can
    /// look damaged if it is read while it changes, so indexing is retried.
    pub(crate) fn from_live_mapping(map: Mmap) -> io::Result<Self> {
        let try_index = |_| Index::build(&map, None).ok().filter(|index| index.damage.is_none());
        let index = (0..100).find_map(try_index);
        let index = index.ok_or_else(|| io::Error::other("the parent's trace cannot be read"))?;
        Self::indexed(map, index).map_err(io::Error::other)
    }

    fn indexed(map: Mmap, mut index: Index) -> Result<Self, Error> {
        let (header, version) = (index.take_header()?, u32_at(&map, 2));
        let (resident, call_segments, bad_chunks) = Default::default();
        let mut trace = Self { header, version, map, index, resident, call_segments, bad_chunks };
        if let Some(Cell::Counter(min_size)) = trace.cell(MIN_FILE_SIZE) {
            trace.index.truncated |= trace.file_size() < min_size;
        }
        Ok(trace)
    }

    /// Returns `None` if the cell is missing, unused or damaged.
    pub(super) fn cell(&self, number: u64) -> Option<Cell> {
        Cell::parse(mapping::load_cell(&self.map, self.index.cell_offset(number)?))
    }

    /// Accounts for bytes read through the mappings, and drops their pages at intervals, so that
    /// resident memory does not grow with the trace.
    pub(crate) fn count_read(&self, bytes: usize) {
        if self.resident.fetch_add(bytes, Relaxed) > MAX_RESIDENT {
            self.resident.store(0, Relaxed);
            self.expanded().into_iter().chain([&self.map]).for_each(mapping::release);
        }
    }

    /// Checks the segments of calls, the first time that it is called.
    pub(crate) fn check_call_segments(&self) -> Result<(), Error> {
        let check = || CallSegments::check(&self.map, &self.index, |len| self.count_read(len));
        let checked = self.call_segments.get_or_init(check);
        checked.as_ref().map(drop).map_err(|error| Error::NoRoom(error.to_string()))
    }

    /// Returns `None` until [`Self::check_call_segments`] has succeeded.
    pub(super) fn call_segments(&self) -> Option<&CallSegments> {
        self.call_segments.get()?.as_ref().ok()
    }

    fn expanded(&self) -> Option<&Mmap> {
        self.call_segments()?.expanded.as_ref()
    }

    /// The bytes that the ranges in [`Index::threads`] refer to.
    pub(super) fn record_bytes(&self) -> &[u8] {
        self.expanded().unwrap_or(&self.map)
    }

    fn damaged_call_segments(&self) -> &[Damage] {
        self.call_segments().map_or(&[], |checked| &checked.damage)
    }

    fn all_damage(&self) -> impl Iterator<Item = &Damage> {
        let chunks = self.bad_chunks.get().into_iter().flat_map(|bad| &bad.damage);
        self.index.damage.iter().chain(self.damaged_call_segments()).chain(chunks)
    }

    /// The damage that has been found so far, in file order.
    pub fn damage(&self) -> Vec<Damage> {
        let mut all: Vec<_> = self.all_damage().cloned().collect();
        all.sort_by_key(|damage| damage.at);
        all
    }

    pub fn is_damaged(&self) -> bool {
        self.all_damage().next().is_some()
    }

    pub fn is_packed(&self) -> bool {
        self.index.packed.is_some()
    }

    /// Whether the calls outside a window have been [cut](crate::cut) from the trace.
    pub fn is_cut(&self) -> bool {
        self.index.cut.is_some()
    }

    /// The runs of calls that were cut, and those of the rest that `hrr pack` omitted: (first
    /// number, count).
    pub(super) fn omitted(&self) -> [&[(u64, u64)]; 2] {
        [&self.index.cut, &self.index.packed].map(|runs| runs.as_deref().unwrap_or(&[]))
    }

    /// The names of the called functions, by number.
    pub fn functions(&self) -> &[String] {
        &self.index.functions
    }

    pub fn stacks(&self) -> &Stacks {
        &self.index.stacks
    }

    /// The stored totals over the calls. Returns `None` if there are none or they may be out of
    /// date: the trace is cut short, or another version of hrr, with another API table, counted
    /// them.
    pub fn census(&self) -> Option<&CallTotals> {
        let is_ours = self.header.process.hrr_version == env!("CARGO_PKG_VERSION");
        self.index.census.as_ref().filter(|_| is_ours && !self.is_cut_short())
    }

    /// Whether calls are, or may be, missing from the end.
    pub fn is_cut_short(&self) -> bool {
        self.has_no_end() || self.is_damaged()
    }

    /// Whether the trace was never sealed, stopped recording early, or is truncated.
    pub(super) fn has_no_end(&self) -> bool {
        let Header { end, gone, stopped, .. } = &self.header;
        end.is_none() && gone.is_none() || stopped.is_some() || self.index.truncated
    }

    /// Whether whole segments of some thread's calls may be missing.
    pub(super) fn has_lost_records(&self) -> bool {
        self.index.truncated || !self.damaged_call_segments().is_empty()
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

    /// The run's GPU work that is in no trace, in words.
    pub fn missed(&self) -> &[String] {
        let missed = self.header.end.as_ref().map(|end| &end.missed);
        missed.or(self.header.gone.as_ref().map(|gone| &gone.missed)).map_or(&[], |it| it)
    }

    /// What the run did that the trace does not hold, in words.
    pub fn missing(&self) -> Vec<String> {
        let cut = self.why_cut_short();
        let data = self
            .header
            .no_data
            .then(|| "its data and code were left out, by `hrr pack --no-data`".into());
        cut.into_iter().chain(data).chain(self.missed().iter().cloned()).collect()
    }

    pub fn file_size(&self) -> u64 {
        self.map.len() as u64
    }
}
