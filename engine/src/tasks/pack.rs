//! `hrr pack`: makes a trace small enough to send.

use std::collections::HashMap;
use std::path::PathBuf;
use tempfile::NamedTempFile;

use anyhow::{Context, bail};
use hrr_analysis::Summary;
use hrr_api::LoadedCode;
use hrr_format::{Error, Omissions, PackError, Trace, is_being_written, set};

use crate::args::Pack;
use crate::destination::{is_taken, write_whole};
use crate::output::{count, say};
use crate::set::{Member, Set};

pub fn command(args: &Pack) -> anyhow::Result<u8> {
    let scratch = || {
        NamedTempFile::new_in(set::folder_of(&args.output)).with_context(|| {
            format!("cannot write {}; give another name with -o", args.output.display())
        })
    };
    let is_uncut = Trace::open(&args.trace).is_ok_and(|it| hrr_analysis::is_uncut(&it))
        && !is_being_written(&args.trace);
    let cut = is_uncut.then(scratch).transpose()?;
    cut.iter().try_for_each(|cut| crate::window::cut(&args.trace, cut.path(), true))?;
    let mut set = Set::open(&[cut.as_ref().map_or(args.trace.clone(), |it| it.path().into())])?;
    if args.trace.is_dir() && !set.is_single {
        bail!("{} has several traces; pack one at a time", args.trace.display());
    }
    set.require_sound()?;
    let labels: HashMap<PathBuf, String> =
        set::members(&args.trace).into_iter().map(|(label, path)| (path, label)).collect();
    let output_of = |path: &PathBuf| {
        labels.get(path).map_or(args.output.clone(), |label| set::member(&args.output, label))
    };
    for Member { path, trace } in &set.members {
        is_taken(&output_of(path), args.force)?;
        if trace.is_packed() && !args.no_data {
            bail!("{} is packed already; send it as it is", path.display());
        } else if is_being_written(path) {
            bail!("{} is still being written; pack it when its process has ended", path.display());
        }
    }
    for member in &mut set.members {
        let (output, size) = (output_of(&member.path), member.trace.file_size());
        let plain = args.no_data.then(scratch).transpose()?;
        if let Some(plain) = &plain {
            crate::exposure::write_without_data(&mut member.trace, plain.path())
                .context("the copy without data cannot be written")?;
            member.trace = crate::set::open(plain.path())?;
        }
        let name = if is_uncut { &args.trace } else { &member.path }.display();
        let omissions = write_whole(&output, args.force, |file| {
            fill(&member.trace, file).map_err(|error| {
                if error.is::<Error>() { error.context(name.to_string()) } else { error }
            })
        })?;
        say!(
            "packed {name} into {} ({}, from {size})",
            output.display(),
            count(output.metadata()?.len(), "byte")
        );
        if !omissions.payloads.is_empty() {
            let objects = count(omissions.payloads.len() as u64, "unused code object");
            say!("left out {objects}, in {}", count(omissions.calls.len() as u64, "call"));
        }
    }
    set.absent_text().inspect(|absent| say!("incomplete: {absent}"));
    Ok(0)
}

/// Packs a trace into an empty file.
pub fn fill(trace: &Trace, file: &NamedTempFile) -> anyhow::Result<Omissions> {
    let omissions = unused_code(trace)?;
    match hrr_format::pack(trace, &omissions, file.as_file()) {
        Err(PackError::Trace(error)) => return Err(error.into()),
        Err(PackError::Output(error)) => return Err(error.into()),
        Ok(()) => {}
    }
    let packed = Trace::open(file.path())?;
    if !packed.is_cut_short() {
        hrr_format::keep_census(file.path(), Summary::census(&packed)?)?;
    }
    file.as_file().sync_all()?;
    Ok(omissions)
}

/// The code objects that no call uses, and the calls that load them. One who asked for all the code
/// when capturing wants it sent too.
fn unused_code(trace: &Trace) -> Result<Omissions, Error> {
    let mut omissions = Omissions::default();
    let loaded = if trace.header.all_code { Vec::new() } else { hrr_api::loaded_code(trace)? };
    for LoadedCode { image, calls, .. } in loaded.into_iter().filter(|code| !code.is_used) {
        omissions.payloads.push(image);
        omissions.calls.extend(calls);
    }
    omissions.calls.sort_unstable();
    Ok(omissions)
}
