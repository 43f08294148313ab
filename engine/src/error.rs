//! Every reason why a task cannot run. Each message gives the cause, and then the next step.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use hrr_format::Exit;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The text of each error is complete: it includes that of the error which caused it.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Format(#[from] hrr_format::Error),
    /// One error that stopped several traces.
    #[error(transparent)]
    Shared(#[from] Arc<Error>),
    /// An error of the frontend's own, such as a library that it cannot provide.
    #[error(transparent)]
    Frontend(Box<dyn std::error::Error + Send + Sync>),
    #[error("cannot make a temporary file; set TMPDIR: {0}")]
    NoTemporaryFile(io::Error),
    #[error("cannot make a temporary folder; set TMPDIR: {0}")]
    NoTemporaryFolder(io::Error),

    // Kernels, and replays under a tool.
    #[error("call {0} runs no kernel; `hrr dump --function launch` lists the launches")]
    NotALaunch(u64),
    #[error("no kernel that is launched has {0:?} in its name; `hrr kernels` lists them")]
    NoLaunchedKernel(String),
    #[error(
        "the trace has no code for that kernel; save it from a trace that was recorded with its data"
    )]
    NoCodeToSave,
    #[error("those kernels are in several code objects; choose one with --call or --kernel")]
    SeveralCodeObjects,
    #[error("that memory could not be read at call {call}: {why}")]
    LaunchMemoryUnread { call: u64, why: String },
    #[error("the changed launch did not run to its end, so it has no output; its report says why")]
    ChangedLaunchUnread,
    #[error(
        "this kernel runs inside a graph, and cannot be replayed alone; extract call {0}, which launches the graph, and replay that"
    )]
    LaunchInGraph(u64),
    #[error("call {0} has no grid and block that hrr can change; replay it in its recorded shape")]
    LaunchWithoutShape(u64),
    #[error("--under takes one process at a time; name one trace that needs no other to replay")]
    ToolWithPeers,
    #[error("`{command}` {} before the replay had started; it must run the program and the arguments that follow it", describe_exit(*.exit))]
    ToolDidNotReplay { command: String, exit: Exit },
    #[error("`{command}` {} with the replay in call {call}, so there is no verdict; `hrr replay` without --under gives one", describe_exit(*.exit))]
    ToolEndedReplay { command: String, exit: Exit, call: u64 },

    // Finding and opening traces.
    #[error("{path}: {error}")]
    Trace { path: PathBuf, error: hrr_format::Error },
    #[error("{0}: is a terminal; pipe a trace into hrr, or name a file")]
    StreamIsTerminal(PathBuf),
    #[error(
        "{0}: is not a regular file, and no bytes came from it; check the command that is to send the trace"
    )]
    StreamIsEmpty(PathBuf),
    #[error(
        "{path}: cannot be copied to a temporary file: {error}; set TMPDIR to a folder with room"
    )]
    StreamNotCopied { path: PathBuf, error: io::Error },
    #[error("cannot read the folder {path}: {error}")]
    UnreadableFolder { path: PathBuf, error: io::Error },
    #[error("{0} is a folder with no .hrr file in it; name a trace")]
    NoTraceInFolder(PathBuf),
    #[error("{0} and {1} are from different runs; name the files that you mean")]
    DifferentRuns(PathBuf, PathBuf),
    #[error(
        "{0} is a window whose capture has not ended; once it has, `hrr pack {0} -o FILE` cuts the window out"
    )]
    UncutWindow(PathBuf),
    #[error("{name} is a set of traces; name one of them, such as {first}")]
    SeveralTraces { name: PathBuf, first: PathBuf },
    #[error("the trace ends at call {last}; `hrr dump` shows the numbers")]
    NoSuchCall { last: u64 },

    // Writing files. `flag` is the flag that named the file.
    #[error("{path} is not a regular file; give another name with {flag}")]
    NotRegularFile { path: PathBuf, flag: &'static str },
    #[error("{path} exists; give another name with {flag}, or replace it with --force")]
    Exists { path: PathBuf, flag: &'static str },
    #[error("cannot write {path}: {error}; give another name with {flag}")]
    Unwritable { path: PathBuf, error: io::Error, flag: &'static str },

    // Recording.
    #[error("the trace needs a name; give one with -o: {0}")]
    Unnamed(io::Error),
    #[error("cannot create {path}: {error}; give another name with -o")]
    Uncreatable { path: PathBuf, error: io::Error },
    #[error("the window never opened; capture it again")]
    WindowNeverOpened,

    // Finding and starting runtimes.
    #[error(transparent)]
    NotARuntime(#[from] hrr_playback::FindError),
    #[error("it did not start in a minute; check its driver")]
    ProbeHung,
    #[error("its process {} as it started; reinstall it", describe_exit(*.0))]
    ProbeDied(Exit),
    /// A child process gave this reason why it cannot use the runtime or the machine.
    #[error("{0}")]
    Refused(String),
    /// `exit` is `None` if the process hung.
    #[error("the runtime did not start: its process {}{}; try another with --runtime",
        .exit.map_or("ran out of time".into(), describe_exit),
        .said.as_ref().map_or(String::new(), |it| format!(", after it said: {it}")))]
    RuntimeDidNotStart { exit: Option<Exit>, said: Option<String> },

    // Replaying.
    #[error("cannot start a process to replay in: {0}")]
    PassNotStarted(io::Error),
    /// A pass could not be watched, or its journal not be read.
    #[error(transparent)]
    PassLost(io::Error),
    /// Holds the pass's last words, unless they went straight to standard error.
    #[error("the replay could not go on{}",
        .0.as_ref().map_or("; its process exited with 2, after any message above".into(), |it| format!(": {it}")))]
    PassGaveUp(Option<String>),
    #[error("the trace {0}")]
    UnreadableReadback(hrr_format::Error),
    #[error(
        "the trace was packed with --no-data, so it can be read and checked, and not replayed; ask for the full trace"
    )]
    NoDataToReplay,
    #[error("the trace is from NVIDIA's platform, and the software GPU is AMD's; use --gpu real")]
    NoSoftwareGpu,
    #[error("--stress takes one process at a time, and these share memory; replay them without it")]
    StressWithPeers,

    // Checking.
    #[error("cannot use the suppressions in {path}: {problem}")]
    BadSuppressions { path: PathBuf, problem: SuppressionProblem },

    // Replacing a kernel.
    #[error("--replace-kernel {0} names no file; give NAME=FILE")]
    ReplacementWithoutFile(String),
    #[error("cannot read {0}; check the path")]
    ReplacementUnreadable(PathBuf),
    #[error("{0} is cut short; build it again")]
    ReplacementCutShort(PathBuf),
    #[error(
        "{file} has no kernel {kernel}; give it the same name and parameters, and build it with hipcc --genco"
    )]
    ReplacementLacksKernel { file: PathBuf, kernel: String },
    #[error(
        "the arguments of {kernel} have {recorded:?} bytes, and in {file} {given:?}; give it the same parameters"
    )]
    ReplacementArguments { file: PathBuf, kernel: String, recorded: Vec<usize>, given: Vec<usize> },
    #[error("the trace has no kernel {0}; `hrr dump --function Launch` shows those that ran")]
    NoSuchKernel(String),
    #[error("several kernels match {name}; give one symbol, such as {first} or {second}")]
    AmbiguousKernel { name: String, first: String, second: String },

    // Suites.
    #[error("shard {nth}/{count} has no trace, as there are only {traces}; use fewer shards")]
    EmptyShard { nth: usize, count: usize, traces: usize },
    #[error("{path} is not a baseline: {problem}; make one with `hrr replay --timing --json`")]
    NotABaseline { path: PathBuf, problem: BaselineProblem },
    #[error(
        "the baseline has no times for this trace; make it again with `hrr replay --timing --json`"
    )]
    NotInBaseline,
    #[error("call {0} has a difference that is not a repeatable change of bytes; fix that first")]
    UpdateUnsteady(u64),
    #[error("it is one of a set; capture the set again")]
    UpdateMemberOfSet,
    #[error("it came from standard input or a pipe; name its file")]
    UpdateStream,
    #[error("it is damaged; capture it again")]
    UpdateDamaged,
    #[error("the next replay differed again; `--repeat` tells what is unstable")]
    UpdateDidNotHold,

    // Extracting calls, and saving a buffer.
    #[error(
        "there is no launch, copy or wait among those calls; `hrr dump --function Launch` shows the launches"
    )]
    NothingToExtract,
    #[error("the replay ended in call {0}, before those calls; `hrr replay` says why")]
    EndedBeforeCalls(u64),
    #[error("there is no {name} at call {call}; `hrr dump` shows the names")]
    NoSuchBuffer { name: String, call: u64 },
    #[error("call {call} freed {buffer}; give an earlier call")]
    BufferFreed { buffer: String, call: u64 },
    #[error("the trace does not tell the type of {0}; give one with --dtype")]
    UnknownType(String),
    #[error("{buffer} has {size} bytes, and the shape needs more; give a smaller one")]
    ShapeTooLarge { buffer: String, size: u64 },
    #[error("the replay did not get to {buffer} at call {call}; `hrr replay` says why")]
    BufferNotReached { buffer: String, call: u64 },

    // Reducing.
    #[error(
        "the replay finds no difference, so there is nothing to keep; a race may need --stress"
    )]
    NothingToReduce,
    #[error(
        "only hashes differ, which do not show whether it fails in the same way; use `hrr extract` on that launch"
    )]
    OnlyHashesDiffer,
    #[error("it did not fail in the same way again; a race may need --stress")]
    FailureNotRepeated,
    #[error("cannot write a smaller trace: {0}")]
    CandidateUnwritable(io::Error),

    // Packing and exporting.
    #[error("{0} has several traces; pack one at a time")]
    PackFolder(PathBuf),
    #[error("{0} is packed already; send it as it is")]
    AlreadyPacked(PathBuf),
    #[error("{0} is still being written; pack it when its process has ended")]
    StillBeingWritten(PathBuf),
    #[error("cannot write {path}; give another name with -o: {error}")]
    NoScratchFile { path: PathBuf, error: io::Error },
    #[error("the copy without data cannot be written: {0}")]
    NoDataCopyUnwritable(io::Error),
    #[error("the trace was packed with --no-data, so it has no kernels; ask for the full trace")]
    NoDataToExport,
    #[error(
        "call {call} cannot be written as C++: {why}; `hrr reduce` or `hrr extract` may leave it out"
    )]
    CallNotExportable { call: u64, why: &'static str },
    #[error("the replay ended in call {0}, so there are no times; `hrr replay` says why")]
    EndedBeforeTimes(u64),
    #[error("{0}")]
    NotExportable(&'static str),

    // The self-test.
    #[error(
        "the self-test needs AMD's HIP runtime (libamdhip64); install it, or name one with --runtime"
    )]
    SelfTestWithoutRuntime,
    #[error("the self-test takes one runtime at a time; give --runtime once")]
    SelfTestWithSeveralRuntimes,
    #[error("the self-test needs an AMD GPU: {0}")]
    SelfTestWithoutGpu(Box<Error>),
    #[error(
        "the self-test needs ROCm 6.1 or later, and this is HIP {0}; name another with --runtime"
    )]
    SelfTestOnOldRuntime(String),
    #[error("cannot start a test: {0}")]
    SelfTestNotStarted(io::Error),
}

/// Why a file is not the output of `hrr replay --timing --json`.
#[derive(Debug, thiserror::Error)]
pub enum BaselineProblem {
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error(transparent)]
    Malformed(#[from] serde_json::Error),
    #[error("it has no times")]
    NoTimes,
}

/// What is wrong with a file of suppressions.
#[derive(Debug, thiserror::Error)]
pub enum SuppressionProblem {
    #[error("{0}; check the path")]
    Unreadable(#[from] io::Error),
    #[error("line {0} is not KIND:PATTERN; write a rule such as race:my_kernel, or race:* for all")]
    NoPattern(usize),
    #[error("line {0}: {1}")]
    UnknownKind(usize, String),
}

/// How a process ended, as words that follow its name: "exited with 1", "died of SIGABRT".
pub fn describe_exit(exit: Exit) -> String {
    let signal = match exit {
        Exit::Code(code) => return format!("exited with {code}"),
        Exit::Signal(signal) => signal,
    };
    let name = match signal {
        libc::SIGHUP => "SIGHUP",
        libc::SIGINT => "SIGINT",
        libc::SIGILL => "SIGILL",
        libc::SIGABRT => "SIGABRT",
        libc::SIGBUS => "SIGBUS",
        libc::SIGFPE => "SIGFPE",
        libc::SIGKILL => "SIGKILL",
        libc::SIGSEGV => "SIGSEGV",
        libc::SIGTERM => "SIGTERM",
        _ => return format!("died of signal {signal}"),
    };
    format!("died of {name}")
}
