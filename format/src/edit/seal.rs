//! What is added to a trace once its process is gone.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crate::model::notes::Note;
use crate::wire::cell::{Cell, ChunkHead, REACH};
use crate::wire::record::encode;
use crate::wire::segment::{HEAD, NOTES};
use crate::write::allocator::Tail;
use crate::{Census, End, Gone, Roster, Trace};

/// Takes the file's lock if it is free. Some cluster file systems have no locks.
pub(crate) fn is_in_use(file: &File) -> bool {
    matches!(file.try_lock(), Err(TryLockError::WouldBlock))
}

pub fn is_being_written(path: &Path) -> bool {
    File::options().write(true).open(path).is_ok_and(|file| is_in_use(&file))
}

/// Ends a trace. Fails with `WouldBlock` if its process is still writing it.
pub fn seal(path: &Path, end: End) -> io::Result<()> {
    add(path, Note { end: Some(end), ..Note::default() })
}

/// As [`seal`], without an exit status.
pub fn seal_unseen(path: &Path, gone: Gone) -> io::Result<()> {
    add(path, Note { gone: Some(gone), ..Note::default() })
}

/// Fails as [`seal`] does.
pub fn keep_census(path: &Path, census: Census) -> io::Result<()> {
    add(path, Note { census: Some(census), ..Note::default() })
}

/// Gives source lines to locations, by their numbers. Fails as [`seal`] does.
pub fn name_lines(path: &Path, lines: Vec<(u32, Vec<crate::Line>)>) -> io::Result<()> {
    add(path, Note { lines: Some(lines), ..Note::default() })
}

/// Names the other traces of the run. Fails as [`seal`] does.
pub fn enrol(path: &Path, roster: Roster) -> io::Result<()> {
    add(path, Note { roster: Some(roster), ..Note::default() })
}

/// Hashes, where they lie, the chunks that a process left staged, so that damage to them shows.
fn hash_staged(trace: &Trace, file: &File) -> io::Result<()> {
    for (number, place, word) in trace.all_cells() {
        if let Some(Cell::Staged(at)) = Cell::parse(word)
            && let Ok(bytes) = trace.chunk(number)
        {
            file.write_all_at(&ChunkHead::of(&bytes).bytes(), at)?;
            file.write_all_at(&Cell::Stored(at).word().to_le_bytes(), place as u64)?;
        }
    }
    Ok(())
}

fn add(path: &Path, note: Note) -> io::Result<()> {
    let file = File::options().read(true).write(true).open(path)?;
    if is_in_use(&file) {
        return Err(io::ErrorKind::WouldBlock.into());
    }
    let trace = Trace::of(&file).map_err(io::Error::other)?;
    if let Some(why) = trace.why_cut_short().filter(|_| trace.index.truncated) {
        return Err(io::Error::other(why));
    }
    let mut record = Vec::new();
    if note.end.is_some() || note.gone.is_some() {
        hash_staged(&trace, &file)?;
        encode(&mut record, &Note { checksums: Some(trace.leftovers()), ..Note::default() });
    }
    encode(&mut record, &note);
    let (start, reach) = (trace.index.end(), trace.place_of(REACH));
    drop(trace);
    // A process that died while adding a segment left zeros, which the new segment replaces.
    file.set_len(start as u64)?;
    let mut segment = Tail::new(path.into(), &file, start)?.start(&file, NOTES, 0, record.len())?;
    segment.append(&record);
    let end = Cell::Tally((start + HEAD + segment.capacity()) as u64);
    reach.map_or(Ok(()), |at| file.write_all_at(&end.word().to_le_bytes(), at as u64))
}
