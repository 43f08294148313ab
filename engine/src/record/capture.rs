//! `hrr capture`: runs the program with the capture library preloaded, then ends its traces.

use crate::gpu::Gpu;
use crate::output::print_lines;
use crate::window;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use hrr_analysis::Summary;
use hrr_format::run::{
    ALL_CODE, BACKTRACES, CHECKPOINTS, DIGESTS_ONLY, EXTRAS_VARIABLE, Event, FOLDER_VARIABLE,
    MAX_SIZE_VARIABLE, OUTPUT_VARIABLE, RUN_VARIABLE, SIGNALS, TICKET, WINDOW_VARIABLE, Window,
};
use hrr_format::{Exit, Platform, Trace, set};

use crate::args::Capture;
use crate::destination::Destination;
use crate::gather::gather;
use crate::job::Job;
use crate::ledger::Ledger;
use crate::output::{count, ending, say};
use crate::program::why_not_recorded;
use crate::{carried, gpu, inspect, passes, signals};

const NVTX_TOOL: &str = "NVTX_INJECTION64_PATH";

/// As from `timeout`.
const TIMED_OUT: i32 = 124;

pub enum Captured {
    /// The program ran. If it left no trace, the reason has been said.
    Ran { exit: Exit, traces: Vec<PathBuf> },
    /// With the status that a shell would give.
    NotStarted(u8),
}

pub fn command(args: &Capture) -> anyhow::Result<u8> {
    let output = args.output.as_deref().unwrap_or(Path::new("trace.hrr"));
    let (captured, ()) = capture(args, output, Stdio::inherit(), |traces| {
        traces.iter().for_each(|path| summarise(path));
        if traces.len() > 1 {
            say!("`hrr replay {}` takes them all", output.display());
        }
    })?;
    match captured {
        Captured::Ran { exit: Exit::Signal(signal), .. } => signals::die_of(signal),
        Captured::Ran { exit: Exit::Code(code), .. } => Ok(code as u8),
        Captured::NotStarted(code) => Ok(code),
    }
}

fn summarise(path: &Path) {
    match Trace::open(path).and_then(|trace| Ok((Summary::of(&trace)?, trace))) {
        Ok((summary, trace)) => {
            let Summary { counts, not_replayable, missing, .. } = &summary;
            let (calls, size) = (count(counts.calls, "call"), count(counts.file_bytes, "byte"));
            say!("recorded {calls} in {} ({size})", path.display());
            for (function, calls) in not_replayable {
                say!("not replayable: {} to {function}", count(*calls, "call"));
            }
            missing.iter().for_each(|what| say!("incomplete: {what}"));
            inspect::last_calls(&trace, &summary)
                .iter()
                .for_each(|(label, text)| say!("{label}: {text}"));
            if summary.last_launch.is_some() && trace.header.stopped.is_none() {
                say!("`hrr replay {}` looks for the cause", path.display());
            }
        }
        Err(error) => say!("{}: {error}", path.display()),
    }
}

pub fn print_preload(gpu: Gpu) -> anyhow::Result<u8> {
    print_lines([preload(gpu)?.to_string_lossy().into()])?;
    Ok(0)
}

fn preload(gpu: Gpu) -> anyhow::Result<OsString> {
    // Whatever is there already goes first: a sanitizer insists on it.
    let mut libraries: Vec<_> = std::env::var_os("LD_PRELOAD").into_iter().collect();
    libraries.push(carried::CAPTURE.unpack()?.into());
    if gpu.is_software() {
        libraries.push(carried::SOFTWARE_GPU.unpack()?.into());
    }
    Ok(libraries.join(":".as_ref()))
}

/// `then` gets the traces, if any, before another rank's hrr may rename them.
pub fn capture<T>(
    args: &Capture,
    output: &Path,
    stdout: Stdio,
    then: impl FnOnce(&[PathBuf]) -> T,
) -> anyhow::Result<(Captured, T)> {
    let mut job = Job::find(output, args.force)?;
    let captured = run(args, output, stdout, job.as_mut());
    let traces = match &captured {
        Ok(Captured::Ran { traces, .. }) => &traces[..],
        _ => &[],
    };
    let (has_trace, result) = (!traces.is_empty(), then(traces));
    job.into_iter().for_each(|job| job.leave(has_trace));
    Ok((captured?, result))
}

fn run(
    args: &Capture,
    output: &Path,
    stdout: Stdio,
    mut job: Option<&mut Job>,
) -> anyhow::Result<Captured> {
    const NO_TEMPORARY: &str = "cannot make a temporary folder; set TMPDIR";
    let (program, preload) = (Path::new(&args.command[0]), preload(args.gpu)?);
    let own = job.as_ref().map_or(output.into(), |job| set::member(output, &job.label(None)));
    let absolute = std::path::absolute(&own).context("the trace needs a name; give one with -o")?;
    let folder = tempfile::Builder::new().prefix("hrr-").permissions(passes::private()).tempdir();
    let folder = folder.context(NO_TEMPORARY)?;
    Ledger::create(folder.path()).context(NO_TEMPORARY)?;
    let destination = Destination::claim(own, args.force)?;
    if destination.is_reserved {
        // Without it, the trace is only given its name later.
        let _ = std::fs::write(folder.path().join(TICKET), "");
    }
    job.iter_mut().for_each(|job| job.join());
    let unique = blake3::hash(format!("{folder:?} {:?}", SystemTime::now()).as_bytes());
    let id = job.as_ref().map_or(unique.to_hex()[..16].into(), |job| job.run.clone());
    let extras = [
        args.backtraces.then_some(BACKTRACES),
        args.checkpoints.then_some(CHECKPOINTS),
        args.all_code.then_some(ALL_CODE),
    ];
    let wanted = args.window.wanted();
    // Another tool that is there already keeps the markers.
    let markers =
        std::env::var_os(NVTX_TOOL).is_none().then(|| carried::CAPTURE.unpack()).transpose()?;
    let started = Command::new(program)
        .envs(markers.map(|library| (NVTX_TOOL, library)))
        .env_remove(WINDOW_VARIABLE)
        .envs(wanted.iter().map(|it| (WINDOW_VARIABLE, it.to_string())))
        .args(&args.command[1..])
        .env("LD_PRELOAD", preload)
        .env(OUTPUT_VARIABLE, absolute)
        .env(RUN_VARIABLE, id.clone() + if args.digests_only { DIGESTS_ONLY } else { "" })
        .env(FOLDER_VARIABLE, folder.path())
        .env(EXTRAS_VARIABLE, extras.into_iter().flatten().collect::<Vec<_>>().join(" "))
        .env_remove(MAX_SIZE_VARIABLE)
        .envs(args.max_size.map(|bytes| (MAX_SIZE_VARIABLE, bytes.to_string())))
        .stdout(stdout)
        .spawn();
    let mut child = match started {
        Ok(child) => child,
        Err(error) => {
            if destination.is_reserved {
                std::fs::remove_file(&destination.path)?;
            }
            return Ok(not_started(program, &error));
        }
    };
    let timeout = args.timeout.map(u64::from);
    let mut toggles = 0;
    let takes = |signal| {
        let is_ours = signal == libc::SIGUSR1 && wanted == Some(Window::Signalled);
        if is_ours {
            toggles += 1;
            match std::fs::write(folder.path().join(SIGNALS), vec![0; toggles]) {
                Ok(()) => say!(
                    "the window {}",
                    ["opens", "closes", "has closed already"][toggles.min(3) - 1]
                ),
                Err(error) => say!("the signal cannot be passed on: {error}"),
            }
        }
        is_ours
    };
    let status = signals::wait_forwarding(
        &mut child,
        takes,
        timeout.map(|it| Instant::now() + Duration::from_secs(it)),
    )?;
    let pids = if status.is_some() { vec![child.id()] } else { signals::kill_all_from(child.id()) };
    let mut exit = signals::exit_of(child.wait()?);
    let mut ledger =
        Ledger::read(folder.path(), pids.into_iter().map(|pid| Event::Reaped { pid, exit }));
    if let (None, Some(seconds)) = (status, timeout) {
        say!("{} was still running after {seconds} s, so it is killed", program.display());
        (ledger.timeout, exit) = (timeout, Exit::Code(TIMED_OUT));
    }
    // From here on, nothing may change the exit status.
    let folder = { folder }.path().to_owned();
    let unseen: Vec<_> = ledger.unseen_ranks().filter(|_| job.is_none()).collect();
    ledger.missed.extend(unseen);
    let traces = match gather(&destination, &id, &ledger, job.as_deref()) {
        Ok(traces) if traces.is_empty() => {
            let why = ledger.missed.first().cloned().or_else(|| why_not_recorded(program));
            let why = why.or_else(|| left_running(program, &folder, output));
            let why = why.or_else(|| failed_to_start(program, exit, args.gpu));
            let why = why.or(wanted.as_ref().map(window::why_never_open));
            let why = why.unwrap_or_else(|| ended_early(program, exit));
            say!("there is no trace: {why}");
            traces
        }
        Ok(traces) => traces,
        Err(error) => {
            say!("cannot finish {}: {error}; capture it again to another place", output.display());
            Vec::new()
        }
    };
    for path in traces.iter().filter(|path| wanted.is_some() && !hrr_format::is_being_written(path))
    {
        let _ = window::cut(path, path, true).inspect_err(|error| {
            say!("the window could not be cut out: {error:#}; `hrr pack` tries again")
        });
    }
    let is_amd = |trace: &Trace| trace.header.process.platform == Platform::Amd;
    let mut opened = traces.iter().filter_map(|path| Trace::open(path).ok());
    if let Some(trace) = opened.find(is_amd).filter(|_| args.gpu.is_software()) {
        args.gpu.announce_fallback();
        gpu::warn_of_other_architecture(&trace, &ledger.targets, exit != Exit::Code(0));
    }
    Ok(Captured::Ran { exit, traces })
}

/// A daemon's first process ends at once, and the one that stays may use the GPU later.
fn left_running(program: &Path, folder: &Path, output: &Path) -> Option<String> {
    let pid = signals::process_with_variable(FOLDER_VARIABLE, folder.as_os_str())?;
    Some(format!(
        "{} left process {pid} running, which has not used the GPU yet; if it or a child does, that writes {}",
        program.display(),
        set::member(output, "pid*").display()
    ))
}

/// The dynamic loader and shells exit with 127 or 126 if they cannot start a program.
fn failed_to_start(program: &Path, exit: Exit, gpu: Gpu) -> Option<String> {
    let hint = match gpu.is_software() {
        true => {
            "; if that names an hsa_ function, the software GPU lacks it, so upgrade hrr or use an older ROCm"
        }
        false => "",
    };
    matches!(exit, Exit::Code(126 | 127)).then(|| {
        format!(
            "{} {}, as when it or a program that it runs cannot start; see the message above{hint}",
            program.display(),
            ending(exit)
        )
    })
}

fn ended_early(program: &Path, exit: Exit) -> String {
    let what = match exit {
        Exit::Code(0) => "made no GPU call".into(),
        failure => format!("{} before any GPU call", ending(failure)),
    };
    format!(
        "{} {what}; hrr records programs that call libamdhip64 or libcuda through the dynamic loader",
        program.display()
    )
}

fn not_started(program: &Path, error: &std::io::Error) -> Captured {
    let bare_name = program.parent() == Some("".as_ref()) && program.is_file();
    let advice = match bare_name {
        true => format!("try ./{}", program.display()),
        false if error.kind() == ErrorKind::NotFound && program.is_file() => {
            "its interpreter is missing; check a script's first line, and that it has Unix line endings".into()
        }
        false => (why_not_recorded(program)
            .filter(|_| error.kind() != ErrorKind::PermissionDenied))
        .unwrap_or("check its path and mode".into()),
    };
    say!("cannot run {}: {error}; {advice}", program.display());
    Captured::NotStarted(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}
