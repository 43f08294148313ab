//! `hrr pack`: makes a trace small enough to send.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use hrr_analysis::Summary;
use hrr_api::{Function, Invocation, Kind, Object};
use hrr_format::{Error, Omissions, PackError, Payload, Trace, is_being_written, set};

use crate::args::Pack;
use crate::destination::{is_taken, rename};
use crate::output::{count, say};
use crate::set::{Member, Set};

pub fn command(args: &Pack) -> anyhow::Result<u8> {
    let set = Set::open(std::slice::from_ref(&args.trace))?;
    set.require_sound()?;
    let labels: HashMap<PathBuf, String> =
        set::members(&args.trace).into_iter().map(|(label, path)| (path, label)).collect();
    let output_of = |path: &PathBuf| {
        labels.get(path).map_or(args.output.clone(), |label| set::member(&args.output, label))
    };
    for Member { path, trace } in &set.members {
        is_taken(&output_of(path), args.force)?;
        if trace.is_packed() {
            bail!("{} is packed already; send it as it is", path.display());
        } else if is_being_written(path) {
            bail!("{} is still being written; pack it when its process has ended", path.display());
        }
    }
    for member in &set.members {
        pack(member, &output_of(&member.path), args.force)?;
    }
    set.absent_text().inspect(|absent| say!("incomplete: {absent}"));
    Ok(0)
}

/// The output appears whole or not at all.
fn pack(Member { path, trace }: &Member, output: &Path, force: bool) -> anyhow::Result<()> {
    let unwritable = |error| {
        anyhow::anyhow!("cannot write {}: {error}; give another name with -o", output.display())
    };
    let name = || path.display().to_string();
    let omissions = unused_code(trace).with_context(name)?;
    let draft = tempfile::NamedTempFile::new_in(set::folder_of(output)).map_err(unwritable)?;
    match hrr_format::pack(trace, &omissions, draft.as_file()) {
        Err(PackError::Trace(error)) => return Err(error).with_context(name),
        Err(PackError::Output(error)) => return Err(unwritable(error)),
        Ok(()) => {}
    }
    let packed = Trace::open(draft.path()).with_context(name)?;
    if !packed.is_cut_short() {
        let census = Summary::census(&packed).with_context(name)?;
        hrr_format::keep_census(draft.path(), census).map_err(unwritable)?;
    }
    draft.as_file().sync_all().map_err(unwritable)?;
    let size = count(draft.as_file().metadata()?.len(), "byte");
    rename(draft.path(), output, force).map_err(unwritable)?;
    say!(
        "packed {} into {} ({size}, from {})",
        path.display(),
        output.display(),
        trace.file_size()
    );
    if !omissions.payloads.is_empty() {
        let objects = count(omissions.payloads.len() as u64, "unused code object");
        say!("left out {objects}, in {}", count(omissions.calls.len() as u64, "call"));
    }
    Ok(())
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
