//! Starts a program with the capture library preloaded, and waits for it.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

use hrr_api::Api;
use hrr_format::run::{
    self, ALL_CODE, BACKTRACES, CHECKPOINTS, DIGESTS_ONLY, EXTRAS_VARIABLE, FOLDER_VARIABLE,
    MAX_SIZE_VARIABLE, OUTPUT_CLAIM, OUTPUT_VARIABLE, RANKS_VARIABLE, RUN_VARIABLE, Rank, Ranks,
    SIGNALS, WINDOW_VARIABLE, Window,
};
use hrr_format::{Exit, Trace, is_being_written, set};

use super::destination::Destination;
use super::finish::finish_traces;
use super::job::Job;
use super::obstacles::{NotStarted, Obstacle};
use super::process_log::ProcessLog;
use super::window::cut_window;
use crate::error::{Error, Result};
use crate::files::{Output, private_folder};
use crate::frontend::{Event, Frontend, Library};
use crate::process::{self, CpuFallback, ForeignCode, Gpu};

const NVTX_TOOL: &str = "NVTX_INJECTION64_PATH";

/// The exit status that the `timeout` command gives for a program that it has killed.
const TIMED_OUT: i32 = 124;

/// What to run, and what to record of it.
#[derive(Clone, Default)]
pub struct Options {
    pub program: PathBuf,
    pub args: Vec<OsString>,
    pub gpu: Gpu,
    /// Keep only hashes of what copies read back.
    pub digests_only: bool,
    /// Keep each call's host stack.
    pub backtraces: bool,
    /// Hash what each launch may have written.
    pub checkpoints: bool,
    /// Also store the code objects that no call uses.
    pub all_code: bool,
    /// The size in bytes at which recording stops.
    pub max_size: Option<u64>,
    /// The seconds after which the program is killed.
    pub timeout: Option<u64>,
    /// The part of the run to record, if not all.
    pub window: Option<Window>,
    /// The ranks that keep more than their calls to NCCL or RCCL, if not all.
    pub ranks: Option<Ranks>,
}

pub enum Captured<'a> {
    Ran(Recording<'a>),
    NotStarted(NotStarted),
}

/// A run that has ended. Under a launcher such as `mpirun`, the last rank to finish may rename the
/// traces, but not before this is dropped.
pub struct Recording<'a> {
    pub exit: Exit,
    /// At least one trace, or the reason why there is none.
    pub traces: Result<Vec<PathBuf>, NoTrace>,
    /// Kernels that the software GPU could not run.
    pub foreign_code: Option<ForeignCode>,
    pub cpu_fallback: Option<CpuFallback>,
    _job: Option<Job<'a>>,
}

/// The likeliest reason why a run left no trace.
#[derive(Debug)]
pub enum NoTrace {
    /// There were traces, and they could not be finished.
    Unfinished(io::Error),
    /// A process could not be recorded. The text is the one that a trace would store.
    Missed(String),
    Obstacle(Obstacle),
    /// The program left this process running, as a daemon does. It may use the GPU later.
    LeftRunning {
        pid: u32,
    },
    /// The exit status is 126 or 127, which the dynamic loader and shells give if they cannot
    /// start a program.
    FailedToStart {
        on_software_gpu: bool,
    },
    WindowNeverOpened(Window),
    /// `--ranks` left the program out, and it called neither NCCL nor RCCL.
    NoCollective,
    NoGpuCall,
}

/// The value of `LD_PRELOAD` with which a program records itself.
pub fn preload(frontend: &dyn Frontend, gpu: Gpu) -> Result<OsString> {
    // Whatever is there already goes first: a sanitizer insists on it.
    let mut libraries: Vec<_> = std::env::var_os("LD_PRELOAD").into_iter().collect();
    libraries.push(frontend.library(Library::Capture)?.into());
    if gpu.is_software() {
        libraries.push(frontend.library(Library::SoftwareGpu)?.into());
    }
    Ok(libraries.join(":".as_ref()))
}

/// Runs a program, and records it into `output`, or into a set of that name if several of its
/// processes use the GPU. `stdout` becomes the program's standard output.
pub fn capture<'a>(
    frontend: &'a dyn Frontend,
    options: &Options,
    output: Output,
    stdout: Stdio,
) -> Result<Captured<'a>> {
    let mut job = Job::find(frontend, output)?;
    let mut command = command(frontend, options)?;
    let own =
        job.as_ref().map_or(output.path.into(), |job| set::member(output.path, &job.label(None)));
    let absolute = std::path::absolute(&own).map_err(Error::Unnamed)?;
    let folder = private_folder("hrr-").map_err(Error::NoTemporaryFolder)?;
    ProcessLog::create(folder.path()).map_err(Error::NoTemporaryFolder)?;
    let destination = Destination::claim(own, output.force)?;
    if destination.is_reserved {
        // The process that takes the ticket writes to the final name. Without one, its trace is
        // renamed afterwards.
        let _ = std::fs::write(folder.path().join(OUTPUT_CLAIM), "");
    }
    job.iter_mut().for_each(Job::join);
    let unique = blake3::hash(format!("{folder:?} {:?}", SystemTime::now()).as_bytes());
    let run = job.as_ref().map_or(unique.to_hex()[..16].into(), |job| job.run.clone());
    let started = command
        .env(OUTPUT_VARIABLE, absolute)
        .env(RUN_VARIABLE, run.clone() + if options.digests_only { DIGESTS_ONLY } else { "" })
        .env(FOLDER_VARIABLE, folder.path())
        .stdout(stdout)
        .spawn();
    let child = match started {
        Ok(child) => child,
        Err(error) => {
            if destination.is_reserved {
                std::fs::remove_file(&destination.path)?;
            }
            return Ok(Captured::NotStarted(NotStarted::new(&options.program, error)));
        }
    };
    let (exit, mut log) = wait(frontend, options, child, folder.path())?;

    // The caller must get the program's exit status, so nothing from here on is an error.
    // The folder is removed now, and only its name is kept.
    let folder = { folder }.path().to_owned();
    if job.is_none() {
        log.note_unseen_ranks();
    }
    let traces = match finish_traces(frontend, &destination, &run, &log, job.as_ref()) {
        Ok(traces) if traces.is_empty() => Err(why_no_trace(options, exit, &log, &folder)),
        Ok(traces) => Ok(traces),
        Err(error) => Err(NoTrace::Unfinished(error)),
    };
    let paths = traces.as_deref().unwrap_or_default();
    let is_uncut = |path: &Path| Trace::open(path).is_ok_and(|it| hrr_analysis::is_uncut(&it));
    for path in paths.iter().filter(|path| !is_being_written(path) && is_uncut(path)) {
        if let Err(error) = cut_window(path, path) {
            frontend.notify(Event::WindowNotCut(&error));
        }
    }
    let has_software_gpu = |trace: &Trace| Api::of_trace(trace).behaviour.runs_on_software_gpu;
    let mut opened = paths.iter().filter_map(|path| Trace::open(path).ok());
    let on_software_gpu = opened.find(has_software_gpu).filter(|_| options.gpu.is_software());
    let foreign_code = on_software_gpu.and_then(|trace| {
        options.gpu.notify_of_fallback(frontend);
        ForeignCode::find(&trace, &log.targets, exit)
    });
    let cpu_fallback = (log.fell_back_to_cpu)
        .map(|targets| CpuFallback { targets, on_software_gpu: options.gpu.is_software() });
    job.iter_mut().for_each(|job| job.has_trace = traces.is_ok());
    Ok(Captured::Ran(Recording { exit, traces, foreign_code, cpu_fallback, _job: job }))
}

/// The program, with the variables that load the capture library and say what to record.
fn command(frontend: &dyn Frontend, options: &Options) -> Result<Command> {
    let extras = [
        options.backtraces.then_some(BACKTRACES),
        options.checkpoints.then_some(CHECKPOINTS),
        options.all_code.then_some(ALL_CODE),
    ];
    let mut command = Command::new(&options.program);
    command
        .args(&options.args)
        .env("LD_PRELOAD", preload(frontend, options.gpu)?)
        .env(EXTRAS_VARIABLE, extras.into_iter().flatten().collect::<Vec<_>>().join(" "))
        .env_remove(WINDOW_VARIABLE)
        .envs(options.window.iter().map(|it| (WINDOW_VARIABLE, it.to_string())))
        .env_remove(RANKS_VARIABLE)
        .envs(options.ranks.iter().map(|it| (RANKS_VARIABLE, it.to_string())))
        .env_remove(MAX_SIZE_VARIABLE)
        .envs(options.max_size.map(|bytes| (MAX_SIZE_VARIABLE, bytes.to_string())));
    // NVTX takes one tool. If the user has named another, that one keeps the markers.
    if std::env::var_os(NVTX_TOOL).is_none() {
        command.env(NVTX_TOOL, frontend.library(Library::Capture)?);
    }
    Ok(command)
}

/// Waits for the program, and at the timeout kills it with its descendants.
fn wait(
    frontend: &dyn Frontend,
    options: &Options,
    mut child: Child,
    folder: &Path,
) -> io::Result<(Exit, ProcessLog)> {
    // The capture library reads the number of toggles from the length of this file.
    let mut toggles = 0;
    let mut toggle = || {
        toggles += 1;
        match std::fs::write(folder.join(SIGNALS), vec![0; toggles]) {
            Ok(()) => frontend.notify(Event::WindowToggled { nth: toggles }),
            Err(error) => frontend.notify(Event::WindowNotToggled(&error)),
        }
    };
    let toggle = (options.window == Some(Window::Signalled)).then_some(&mut toggle as _);
    let deadline = options.timeout.map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let has_ended = frontend.wait_for_program(&mut child, deadline, toggle)?.is_some();
    let pids = if has_ended { vec![child.id()] } else { process::kill_tree(child.id()) };
    let exit = process::exit_of(child.wait()?);
    let mut log =
        ProcessLog::read(folder, pids.into_iter().map(|pid| run::Event::Reaped { pid, exit }));
    log.timeout = options.timeout.filter(|_| !has_ended);
    let Some(seconds) = log.timeout else { return Ok((exit, log)) };
    frontend.notify(Event::TimedOut { program: &options.program, seconds });
    Ok((Exit::Code(TIMED_OUT), log))
}

fn why_no_trace(options: &Options, exit: Exit, log: &ProcessLog, folder: &Path) -> NoTrace {
    if let Some(what) = log.missed.first() {
        NoTrace::Missed(what.clone())
    } else if let Some(obstacle) = Obstacle::of(&options.program) {
        NoTrace::Obstacle(obstacle)
    } else if let Some(pid) = process::newest_with_variable(FOLDER_VARIABLE, folder.as_os_str()) {
        NoTrace::LeftRunning { pid }
    } else if matches!(exit, Exit::Code(126 | 127)) {
        NoTrace::FailedToStart { on_software_gpu: options.gpu.is_software() }
    } else if options
        .ranks
        .as_ref()
        .is_some_and(|it| !it.keeps(Rank::of_this_process().map(|it| it.number)))
    {
        NoTrace::NoCollective
    } else {
        options.window.clone().map_or(NoTrace::NoGpuCall, NoTrace::WindowNeverOpened)
    }
}
