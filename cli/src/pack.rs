//! `hrr pack`: makes a trace small enough to send.

use std::collections::HashMap;
use std::path::PathBuf;
use tempfile::NamedTempFile;

use anyhow::{Context, bail};
use hrr_analysis::Summary;
use hrr_api::{Function, Invocation, Kind, Object};
use hrr_format::{Error, Omissions, PackError, Payload, Trace, is_being_written, set};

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

/// A code object, and the calls that only load it, list what is in it, and unload it.
struct Code {
    image: Payload,
    calls: Vec<u64>,
    is_used: bool,
}

/// Any other call that names a code object, or a kernel or variable of it, is a use.
fn unused_code(trace: &Trace) -> Result<Omissions, Error> {
    let (functions, mut code) = (Function::all_of(trace), Vec::<Code>::new());
    // Several code objects may register one kernel. A handle stays here when it is destroyed.
    let mut owners = HashMap::<(Object, u64), Vec<usize>>::new();
    for call in trace.calls() {
        let call = call?;
        let Some(function) = functions[call.function] else { continue };
        let invocation = Invocation::of(function, &call);
        if let Some(image) = invocation.image().cloned().filter(|_| call.succeeded()) {
            // The handle is an output, or else what the call returned.
            let Some(module) = call.outputs().last() else { continue };
            owners.insert((Object::Module, module.number()), vec![code.len()]);
            code.push(Code { image, calls: vec![call.number], is_used: false });
            continue;
        }
        let registers = ["__hipRegisterFunction", "__hipRegisterVar"].contains(&function.spec.name);
        let unloads = matches!(invocation.destroyed(), Some((Object::Module, _)));
        if call.succeeded() && (registers || unloads) {
            let module = (Object::Module, invocation.number(0));
            let Some(&[owner]) = owners.get(&module).map(Vec::as_slice) else { continue };
            code[owner].calls.push(call.number);
            invocation.inputs(|part| {
                if let Kind::Token(object) = part.kind {
                    owners.entry((object, part.value.number())).or_default().push(owner);
                }
            });
            continue;
        }
        invocation.inputs(|part| {
            let owners = part.handle().and_then(|handle| owners.get(&handle));
            owners.into_iter().flatten().for_each(|owner| code[*owner].is_used = true);
        });
    }
    let mut omissions = Omissions::default();
    for Code { image, calls, .. } in code.into_iter().filter(|code| !code.is_used) {
        omissions.payloads.push(image);
        omissions.calls.extend(calls);
    }
    omissions.calls.sort_unstable();
    Ok(omissions)
}
