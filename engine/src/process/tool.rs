//! Runs a pass under a debugger, a sanitizer or a profiler.
//!
//! The tool keeps the terminal, so the pass finds its settings and its journal in a folder. It may be
//! started more than once, as by a debugger's `run`, and the last start counts.

use std::fs::File;
use std::io;
use std::path::Path;
use std::process::Command;

use hrr_format::Exit;
use hrr_playback::{Event, Pass, Settings};

use super::gpu::environment;
use super::tree::exit_of;
use crate::error::{Error, Result};
use crate::files::{Member, private_folder};
use crate::frontend::Frontend;

const SETTINGS: &str = "settings";
const JOURNAL: &str = "journal";

/// For the child: reads its settings from the folder, and empties the journal there.
pub fn open_folder(folder: &Path) -> io::Result<(Settings, File)> {
    let settings = serde_json::from_slice(&std::fs::read(folder.join(SETTINGS))?)?;
    let journal = File::options().read(true).write(true).truncate(true).open(folder.join(JOURNAL));
    Ok((settings, journal?))
}

/// A script that runs the user's command on its own arguments. GDB and the debuggers that are made
/// of it would take those for a core file, without `--args`.
fn script(command: &str) -> String {
    let is_gdb =
        command.split_whitespace().any(|word| word.ends_with("gdb") && !word.starts_with('-'));
    let more = if is_gdb && !command.contains("--args") { " --args" } else { "" };
    format!("exec env {}{more} \"$@\"", command.trim())
}

pub fn run(
    frontend: &dyn Frontend,
    member: &Member,
    settings: &Settings,
    command: &str,
) -> Result<Pass> {
    let folder = private_folder("hrr-under-").map_err(Error::NoTemporaryFolder)?;
    let journal = File::create_new(folder.path().join(JOURNAL)).map_err(Error::NoTemporaryFile)?;
    let text = serde_json::to_vec(settings).map_err(io::Error::from)?;
    std::fs::write(folder.path().join(SETTINGS), text).map_err(Error::NoTemporaryFile)?;
    // In the tool, a path through /proc/self would mean the tool.
    let [hrr, trace] =
        [frontend.hrr().into(), member.file()].map(|path| match path.strip_prefix("/proc/self") {
            Ok(rest) => Path::new("/proc").join(std::process::id().to_string()).join(rest),
            Err(_) => path.clone(),
        });
    let mut tool = Command::new("/bin/sh")
        .args(["-c", &script(command), "hrr"])
        .arg(hrr.canonicalize().unwrap_or(hrr))
        .args(["internal-pass", "--folder"])
        .args([folder.path(), Path::new("--"), trace.as_path()])
        .envs(environment(&member.trace, settings.any_gpu))
        .stdout(io::stderr())
        .spawn()
        .map_err(Error::PassNotStarted)?;
    let status = frontend.wait_for_program(&mut tool, None, None)?;
    let exit = exit_of(status.expect("there is no deadline"));
    let (pass, command) = (Pass::read(&journal, exit, None, String::new())?, command.into());
    // A tool that takes the pass's place dies as it does. Any other has its own exit status.
    let is_crash = matches!(exit, Exit::Signal(libc::SIGABRT | libc::SIGSEGV | libc::SIGBUS));
    let has_ended =
        |it: &Event| matches!(it, Event::Finished(..) | Event::Fault(_) | Event::Refused(_));
    match pass.events.iter().any(has_ended) {
        false if pass.events.is_empty() => Err(Error::ToolDidNotReplay { command, exit }),
        false if !is_crash => {
            Err(Error::ToolEndedReplay { command, exit, call: pass.progress.call })
        }
        _ => Ok(pass),
    }
}
