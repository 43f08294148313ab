//! Makes a trace small enough to send.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use hrr_analysis::Summary;
use hrr_api::LoadedCode;
use hrr_format::{Omissions, PackError, Trace, is_being_written, set};
use tempfile::NamedTempFile;

use super::exposure::write_without_data;
use crate::error::{Error, Result};
use crate::files::{self, Member, Output, TraceSet};
use crate::record::cut_window;

/// One trace that has been packed.
pub struct Packed<'a> {
    pub source: &'a Path,
    pub source_bytes: u64,
    pub output: &'a Path,
    pub output_bytes: u64,
    /// The unused code objects that were left out, and the calls that load them.
    pub omissions: Omissions,
}

/// Packs a trace, or each member of a set, and calls `done` after each. Returns the labels of the
/// run's traces that were not there to be packed.
pub fn pack(
    name: &Path,
    output: Output,
    no_data: bool,
    mut done: impl FnMut(Packed),
) -> Result<Vec<String>> {
    let scratch = || {
        NamedTempFile::new_in(set::folder_of(output.path))
            .map_err(|error| Error::NoScratchFile { path: output.path.into(), error })
    };
    let received = Member::receive(name)?;
    let file = &received.as_ref().map_or(name.into(), Member::file);
    let is_uncut =
        Trace::open(file).is_ok_and(|it| hrr_analysis::is_uncut(&it)) && !is_being_written(file);
    let cut = is_uncut.then(scratch).transpose()?;
    cut.iter().try_for_each(|cut| cut_window(file, cut.path()))?;
    let mut set = match (&cut, received) {
        (Some(cut), _) => TraceSet::find(&[cut.path()])?,
        (None, Some(member)) => TraceSet::of(vec![member]),
        (None, None) => TraceSet::find(&[name])?,
    };
    set.check_all()?;
    if name.is_dir() && !set.is_single {
        return Err(Error::PackFolder(name.into()));
    }
    set.require_undamaged()?;
    let labels: HashMap<PathBuf, String> =
        set::members(name).into_iter().map(|(label, path)| (path, label)).collect();
    let output_of = |path: &PathBuf| {
        labels.get(path).map_or(output.path.into(), |label| set::member(output.path, label))
    };
    for member @ Member { path, trace, .. } in &set.members {
        Output { path: &output_of(path), ..output }.is_taken()?;
        if trace.is_packed() && !no_data {
            return Err(Error::AlreadyPacked(path.clone()));
        } else if is_being_written(&member.file()) {
            return Err(Error::StillBeingWritten(path.clone()));
        }
    }
    for member in &mut set.members {
        let (path, source_bytes) = (&output_of(&member.path), member.trace.file_size());
        let plain = no_data.then(scratch).transpose()?;
        if let Some(plain) = &plain {
            write_without_data(&mut member.trace, plain.path())
                .map_err(Error::NoDataCopyUnwritable)?;
            member.trace = files::open(plain.path())?;
        }
        let source = if is_uncut { name } else { &member.path };
        let omissions = Output { path, ..output }.write(|file| {
            pack_into(&member.trace, file).map_err(|error| match error {
                Error::Format(error) => Error::Trace { path: source.into(), error },
                other => other,
            })
        })?;
        done(Packed {
            source,
            source_bytes,
            output: path,
            output_bytes: path.metadata()?.len(),
            omissions,
        });
    }
    Ok(set.absent)
}

/// Packs a trace into an empty file.
pub(super) fn pack_into(trace: &Trace, file: &NamedTempFile) -> Result<Omissions> {
    let omissions = unused_code(trace)?;
    match hrr_format::pack(trace, &omissions, file.as_file()) {
        Err(PackError::Trace(error)) => return Err(error.into()),
        Err(PackError::Output(error)) => return Err(error.into()),
        Ok(()) => {}
    }
    let packed = Trace::open(file.path())?;
    if !packed.is_cut_short() {
        hrr_format::add_call_totals(file.path(), Summary::census(&packed)?)?;
    }
    file.as_file().sync_all()?;
    Ok(omissions)
}

/// The code objects that no call uses, and the calls that load them. A trace that was captured with
/// `--all-code` keeps them all.
fn unused_code(trace: &Trace) -> Result<Omissions> {
    let mut omissions = Omissions::default();
    let loaded = if trace.header.all_code { Vec::new() } else { hrr_api::loaded_code(trace)? };
    for LoadedCode { image, calls, .. } in loaded.into_iter().filter(|code| !code.is_used) {
        omissions.payloads.push(image);
        omissions.calls.extend(calls);
    }
    omissions.calls.sort_unstable();
    Ok(omissions)
}
