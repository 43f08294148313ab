//! Adds notes to a trace after its process has ended.
//!
//! Each function that adds a note fails with `WouldBlock` if the trace is still being written.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::model::{Call, CallTotals, End, Line, Note, Payload, SetMembership, UnobservedEnd};
use crate::read::Trace;
use crate::wire::cell::{Cell, ChunkHeader, MIN_FILE_SIZE};
use crate::wire::record::encode;
use crate::wire::segment::{HEADER, NOTES};
use crate::write::{Allocator, is_locked};

/// Whether a live process holds the trace's lock.
pub fn is_being_written(path: &Path) -> bool {
    File::options().write(true).open(path).is_ok_and(|file| is_locked(&file))
}

/// Ends a trace: records how its process ended, and makes every byte of the file checkable. Fails
/// with `WouldBlock` if the process is still writing the trace.
pub fn seal(path: &Path, end: End) -> io::Result<()> {
    add_note(path, Note { end: Some(end), ..Note::default() })
}

/// Like [`seal`], for a process whose exit status is not known.
pub fn seal_unobserved(path: &Path, gone: UnobservedEnd) -> io::Result<()> {
    add_note(path, Note { gone: Some(gone), ..Note::default() })
}

/// Stores the totals over a trace's calls.
pub fn add_call_totals(path: &Path, census: CallTotals) -> io::Result<()> {
    add_note(path, Note { census: Some(census), ..Note::default() })
}

/// Stores the source lines of the locations with these numbers.
pub fn add_source_lines(path: &Path, lines: Vec<(u32, Vec<Line>)>) -> io::Result<()> {
    add_note(path, Note { lines: Some(lines), ..Note::default() })
}

/// Records which set the trace belongs to.
pub fn add_membership(path: &Path, roster: SetMembership) -> io::Result<()> {
    add_note(path, Note { roster: Some(roster), ..Note::default() })
}

/// Takes calls out of a trace that is not sealed yet, without rewriting it. Their records and
/// payloads stay in the file, where nothing refers to them, and the other calls are renumbered.
pub fn cut(path: &Path, keeps: impl Fn(&Call) -> bool) -> io::Result<()> {
    let file = File::options().read(true).write(true).open(path)?;
    let trace = Trace::from_file(&file).map_err(io::Error::other)?;
    let (mut runs, mut cells) = (Vec::<(u64, u64)>::new(), Vec::new());
    for call in trace.calls() {
        let call = call.map_err(io::Error::other)?;
        if !keeps(&call) {
            match runs.last_mut().filter(|(first, count)| first + count == call.number) {
                Some((_, count)) => *count += 1,
                None => runs.push((call.number, 1)),
            }
            let numbers = call.payloads().into_iter().flat_map(Payload::cells);
            cells.extend(numbers.filter_map(|number| trace.index.cell_offset(number)));
        }
    }
    drop(trace);
    add_note(path, Note { cut: Some(runs), ..Note::default() })?;
    let dropped = Cell::Dropped.word().to_le_bytes();
    cells.into_iter().try_for_each(|at| file.write_all_at(&dropped, at as u64))
}

/// Hashes in place the chunks that the process left in the staging area, so that damage to them can
/// be detected.
fn hash_staged(trace: &Trace, file: &File) -> io::Result<()> {
    for (number, place, word) in trace.all_cells() {
        if let Some(Cell::Staged(at)) = Cell::parse(word)
            && let Ok(bytes) = trace.chunk(number)
        {
            file.write_all_at(&ChunkHeader::of(&bytes).bytes(), at)?;
            file.write_all_at(&Cell::Stored(at).word().to_le_bytes(), place as u64)?;
        }
    }
    Ok(())
}

fn add_note(path: &Path, note: Note) -> io::Result<()> {
    let file = File::options().read(true).write(true).open(path)?;
    if is_locked(&file) {
        return Err(io::ErrorKind::WouldBlock.into());
    }
    let trace = Trace::from_file(&file).map_err(io::Error::other)?;
    if let Some(why) = trace.why_cut_short().filter(|_| trace.index.truncated) {
        return Err(io::Error::other(why));
    }
    let mut record = Vec::new();
    if note.end.is_some() || note.gone.is_some() {
        hash_staged(&trace, &file)?;
        encode(&mut record, &Note { checksums: Some(trace.unused_checksums()), ..Note::default() });
    }
    encode(&mut record, &note);
    let (start, size_cell) = (trace.index.end(), trace.index.cell_offset(MIN_FILE_SIZE));
    drop(trace);
    // A process that died while adding a segment left zeros, which the new segment replaces.
    file.set_len(start as u64)?;
    let allocator = Allocator::new(path.into(), &file, start)?;
    let mut segment = allocator.add_for_records(&file, NOTES, 0, record.len())?;
    segment.append(&record);
    let end = Cell::Counter((start + HEADER + segment.capacity()) as u64);
    size_cell.map_or(Ok(()), |at| file.write_all_at(&end.word().to_le_bytes(), at as u64))
}
