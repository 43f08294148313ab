//! `hrr capture`: runs the program with the capture library preloaded, then ends its trace.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, bail};
use hrr_analysis::Summary;
use hrr_format::{End, Error, Exit, MISSED_VARIABLE, OUTPUT_VARIABLE, Platform, Trace};

use crate::args::Capture;
use crate::output::{count, say};
use crate::{carried, gpu, signals};

pub enum Captured {
    /// The program ran. If it left no trace, the reason has been said.
    Ran { exit: Exit, has_trace: bool },
    /// With the status that a shell would give.
    NotStarted(u8),
}

pub fn command(args: &Capture) -> anyhow::Result<u8> {
    let output = args.output.as_deref().unwrap_or(Path::new("trace.hrr"));
    let captured = capture(args, output, Stdio::inherit())?;
    if let Captured::Ran { has_trace: true, .. } = captured {
        summarise(output);
    }
    match captured {
        Captured::Ran { exit: Exit::Signal(signal), .. } => signals::die_of(signal),
        Captured::Ran { exit: Exit::Code(code), .. } => Ok(code as u8),
        Captured::NotStarted(code) => Ok(code),
    }
}

fn summarise(path: &Path) {
    match Trace::open(path).and_then(|trace| Summary::of(&trace)) {
        Ok(Summary { counts, not_replayable, missing, .. }) => {
            let (calls, size) = (count(counts.calls, "call"), count(counts.file_bytes, "byte"));
            say!("recorded {calls} in {} ({size})", path.display());
            for (function, calls) in not_replayable {
                say!("not replayable: {} to {function}", count(calls, "call"));
            }
            missing.iter().for_each(|what| say!("incomplete: {what}"));
        }
        Err(error) => say!("{}: {error}", path.display()),
    }
}

/// Creates the file to record into. An older trace stays until there is a new one to replace it.
fn create(output: &Path, force: bool) -> anyhow::Result<PathBuf> {
    let mut path =
        std::path::absolute(output).context("the trace needs a name; give one with -o")?;
    match path.symlink_metadata() {
        Ok(about) if !about.is_file() => {
            bail!("{} is not a regular file; give another name with -o", output.display())
        }
        Ok(_) if !force => bail!(
            "{} exists; give another name with -o, or replace it with --force",
            output.display()
        ),
        Ok(_) => path.as_mut_os_string().push(format!(".{}.new", std::process::id())),
        Err(_) => {}
    }
    // A trace holds the program's data and kernels.
    match File::options().write(true).create_new(true).mode(0o600).open(&path) {
        Ok(_) => Ok(path),
        Err(error) => {
            bail!("cannot create {}: {error}; give another name with -o", output.display())
        }
    }
}

fn preload(args: &Capture) -> anyhow::Result<OsString> {
    // Whatever is there already goes first: a sanitizer insists on it.
    let mut libraries: Vec<_> = std::env::var_os("LD_PRELOAD").into_iter().collect();
    libraries.push(carried::CAPTURE.unpack()?.into());
    if args.gpu.is_software() {
        libraries.push(carried::SOFTWARE_GPU.unpack()?.into());
    }
    Ok(libraries.join(":".as_ref()))
}

pub fn capture(args: &Capture, output: &Path, stdout: Stdio) -> anyhow::Result<Captured> {
    let (program, preload) = (Path::new(&args.command[0]), preload(args)?);
    let missed =
        tempfile::NamedTempFile::new().context("cannot make a temporary file; set TMPDIR")?;
    let path = create(output, args.force)?;
    let started = Command::new(program)
        .args(&args.command[1..])
        .env("LD_PRELOAD", preload)
        .env(OUTPUT_VARIABLE, &path)
        .env(MISSED_VARIABLE, missed.path())
        .stdout(stdout)
        .spawn();
    let exit = match started {
        Ok(mut child) => signals::exit_of(signals::wait_forwarding(&mut child)?),
        Err(error) => {
            std::fs::remove_file(&path)?;
            let bare_name = program.parent() == Some("".as_ref()) && program.is_file();
            let advice = if bare_name {
                format!("try ./{}", program.display())
            } else {
                "check its path and mode".into()
            };
            say!("cannot run {}: {error}; {advice}", program.display());
            return Ok(Captured::NotStarted(if error.kind() == ErrorKind::NotFound {
                127
            } else {
                126
            }));
        }
    };
    // From here on, nothing may change the exit status.
    let missed = std::fs::read_to_string(missed.path()).unwrap_or_default();
    let end = End { exit, missed: missed.lines().map(String::from).collect() };
    let has_trace = finish(args, &path, output, end).unwrap_or_else(|error| {
        say!("cannot finish {}: {error}; capture it again to another place", path.display());
        false
    });
    Ok(Captured::Ran { exit, has_trace })
}

/// Returns whether there is a trace.
fn finish(args: &Capture, path: &Path, output: &Path, end: End) -> io::Result<bool> {
    let no_call = || {
        let program = args.command[0].display();
        format!(
            "{program} made no GPU call; hrr records programs that call libamdhip64 or libcuda through the dynamic loader"
        )
    };
    let kept = match Trace::open(path) {
        Ok(trace) if uses_gpu(&trace) => {
            if args.gpu.is_software() && trace.header.process.platform == Platform::Amd {
                args.gpu.announce_fallback();
                gpu::warn_of_other_architecture(&trace);
            }
            Ok(())
        }
        Ok(_) | Err(Error::Empty) => Err(end.missed.first().cloned().unwrap_or_else(no_call)),
        Err(Error::Foreign | Error::Headless) => Err(end.missed.join("; ")),
        Err(error) => return Err(io::Error::other(error)),
    };
    if let Err(why) = kept {
        say!("there is no trace: {why}");
        return std::fs::remove_file(path).map(|()| false);
    }
    match hrr_format::seal(path, end) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => {
            say!(
                "the program left a process running, which is still being recorded in {}",
                path.display()
            );
            return Ok(false);
        }
        Err(error) => say!("cannot mark the end of the trace: {error}"),
        Ok(()) => {}
    }
    std::fs::rename(path, output).map(|()| true)
}

fn uses_gpu(trace: &Trace) -> bool {
    trace.header.stopped.is_some()
        || !trace.functions().iter().all(|name| hrr_api::is_registration(name))
}
