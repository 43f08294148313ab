//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::gpu::Gpu;
pub use crate::playing::{Machine, Playing};

/// Record a GPU program once, replay it anywhere.
#[derive(Parser)]
#[command(name = "hrr", version)]
pub struct Hrr {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a program, and record its GPU calls. Exits as the program did.
    Capture(Capture),
    /// Issue a trace's calls again, and compare every readback and status.
    Replay(Replay),
    /// Capture a program, then replay its trace on the runtime that it loaded.
    Roundtrip(Roundtrip),
    /// Say where a trace came from, and what it holds.
    Info(Inspect),
    /// Print a trace, one call a line, or save a buffer as it is after some call.
    Dump(crate::dump::Dump),
    /// Find races and misuse of memory, even in a run that passed. Needs no GPU.
    Check(crate::check::Check),
    /// Show where two runs first differ, whatever their addresses. Needs no GPU.
    Diff(crate::diff::Diff),
    /// Cut one launch, or a range of calls, into a trace of its own.
    Extract(crate::extract::Extract),
    /// Shrink a trace whose replay fails, for as long as it fails in the same way.
    Reduce(crate::reduce::Reduce),
    /// Write a trace as a C++ program, or as a timeline for Perfetto. Needs no GPU.
    Export(crate::export::Export),
    /// Replay and check a trace, and write one HTML page about it.
    Report(crate::commands::report::Page),
    /// Check every byte of a trace against its checksums. Needs no GPU.
    Verify(Inspect),
    /// Compress a trace for sending. Every command takes the result as it is.
    Pack(Pack),
    /// List the calls that hrr knows, and any export of a runtime that it does not.
    Coverage(Coverage),
    /// Show the runtimes, devices and permissions that hrr finds here.
    Doctor(Doctor),
    /// Print a value for LD_PRELOAD, with which a program records itself into $HIP_HRR_CAPTURE_OUTPUT.
    Preload {
        /// The device for AMD's runtime
        #[arg(long, default_value = "auto")]
        gpu: Gpu,
    },
    /// Print a script with which a shell completes hrr's commands and flags.
    Completions { shell: clap_complete::Shell },
    /// Print the man page.
    Man,
    /// Starts a runtime for `hrr doctor`.
    #[command(name = "internal-probe", hide = true)]
    Probe(Probe),
    /// A program of `hrr doctor --self-test`.
    #[command(name = "internal-program", hide = true)]
    Program(Program),
    /// One pass of a replay, which hrr runs as its own child.
    #[command(name = "internal-pass", hide = true)]
    Pass(Pass),
}

#[derive(Args)]
pub struct Capture {
    /// Where to write the trace; several processes get trace.rank0.hrr and the like [default: trace.hrr; roundtrip keeps one only if it fails]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Replace the trace, or the set of traces, if it exists
    #[arg(long)]
    pub force: bool,
    /// Keep only hashes of what copies read back: a replay then sees that they differ, and not how
    #[arg(long)]
    pub digests_only: bool,
    /// Keep each call's host stack, Python frames included, and the blocks of PyTorch's allocator
    #[arg(long)]
    pub backtraces: bool,
    /// Hash what each launch may have written, so that a replay names the first wrong one
    #[arg(long)]
    pub checkpoints: bool,
    /// Also store the code objects that no call uses, for a bug in loading them
    #[arg(long)]
    pub all_code: bool,
    /// Stop recording at this size, such as 500M or 20G, and let the program run on
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub max_size: Option<u64>,
    /// Kill the program after this long, and say where it stood
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    pub timeout: Option<u32>,
    /// The device for AMD's runtime
    #[arg(long, default_value = "auto")]
    pub gpu: Gpu,
    #[command(flatten)]
    pub window: crate::window::Flags,
    /// The program and its arguments
    #[arg(
        required = true,
        trailing_var_arg = true,
        help_heading = "Arguments",
        value_name = "PROGRAM"
    )]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Replay {
    /// Files that `hrr capture` wrote, names that it was given for several, or folders of traces
    #[arg(required = true, value_name = "TRACE")]
    pub traces: Vec<PathBuf>,
    #[command(flatten)]
    pub device: Device,
    #[command(flatten)]
    pub playing: Playing,
    #[command(flatten)]
    pub suite: crate::suite::Flags,
}

#[derive(Args, Clone, Copy)]
pub struct Device {
    /// Report a hang, and look for its cause, if one call takes this long
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    pub timeout: Option<u32>,
    /// The device for AMD's runtime
    #[arg(long, default_value = "auto")]
    pub gpu: Gpu,
}

#[derive(Args)]
pub struct Roundtrip {
    #[command(flatten)]
    pub playing: Playing,
    #[command(flatten)]
    pub capture: Capture,
}

#[derive(Args)]
pub struct Inspect {
    /// A file that `hrr capture` wrote, or the name that it was given for several
    pub trace: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Pack {
    /// A file that `hrr capture` wrote, or the name that it was given for several
    pub trace: PathBuf,
    /// The packed trace, or the name of the packed set
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    /// Replace it if it exists
    #[arg(long)]
    pub force: bool,
    /// Leave out payloads, code, stacks, the command line and paths. It can then be read, and not replayed
    #[arg(long)]
    pub no_data: bool,
}

#[derive(Args)]
pub struct Coverage {
    /// A library or a ROCm prefix to read; may be repeated [default: those that replay would find]
    #[arg(long, value_name = "PATH")]
    pub runtime: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Pass {
    pub trace: PathBuf,
}

#[derive(Args)]
pub struct Doctor {
    /// A library or a ROCm prefix to try; may be repeated [default: those that replay would find]
    #[arg(long, value_name = "PATH")]
    pub runtime: Vec<PathBuf>,
    /// Capture and replay built-in programs on an AMD GPU, and print a table for a bug report. One of them faults on purpose
    #[arg(long)]
    pub self_test: bool,
    /// The device for the self-test
    #[arg(long, default_value = "real", requires = "self_test")]
    pub gpu: Gpu,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Program {
    pub test: crate::self_test::Test,
    pub runtime: PathBuf,
    pub architectures: Vec<String>,
}

#[derive(Args)]
pub struct Probe {
    pub runtime: PathBuf,
    pub software_gpu: Option<PathBuf>,
}

/// A number of bytes, with K, M, G or T for powers of 1024.
fn size(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().to_ascii_uppercase();
    let text = text.trim_end_matches('B').trim_end_matches('I');
    let power =
        text.chars().last().and_then(|unit| "KMGT".find(unit)).map_or(0, |at| at as i32 + 1);
    let number: Option<f64> = text[..text.len() - usize::from(power > 0)].trim_end().parse().ok();
    let bytes =
        number.filter(|it| it.is_finite()).map(|number| (number * 1024f64.powi(power)) as u64);
    bytes
        .filter(|bytes| *bytes >= 64 << 10)
        .ok_or("give a size of at least 64K, such as 500M or 20G")
}

/// `41`, or `41..60` with both ends included. Either end may be left out.
pub fn calls(text: &str) -> Result<std::ops::RangeInclusive<u64>, &'static str> {
    let (first, last) = text.split_once("..").or(text.split_once('-')).unwrap_or((text, text));
    let end = |text: &str, open| {
        if text.trim().is_empty() { Some(open) } else { text.trim().parse().ok() }
    };
    let range = end(first, 1)
        .zip(end(last.trim_start_matches('='), u64::MAX))
        .filter(|_| !text.trim().is_empty());
    let range =
        range.filter(|(first, last)| (1..=*last).contains(first)).map(|(first, last)| first..=last);
    range.ok_or("give a number from `hrr dump`, such as 41, or a range such as 41..60")
}
