//! One file for each command: its flags in, and its exit code out.
//!
//! The doc comments on commands and flags are the text of `--help`.

mod capture;
mod check;
mod coverage;
mod diff;
mod doctor;
mod dump;
mod export;
mod extract;
mod flags;
mod info;
mod internal;
mod kernels;
mod manual;
mod pack;
mod preload;
mod reduce;
mod replay;
mod report;
mod roundtrip;
mod verify;

use std::io;

use clap::{FromArgMatches, Parser, Subcommand};
use hrr_engine::{Error, Grade};

use crate::frontend::Cli;
use crate::terminal::{die_of, say};

/// Record a GPU program once, replay it anywhere.
#[derive(Parser)]
#[command(name = "hrr", version)]
struct Hrr {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program, and record its GPU calls. Exits as the program did.
    Capture(capture::Capture),
    /// Issue a trace's calls again, and compare every readback and status.
    Replay(replay::Replay),
    /// Capture a program, then replay its trace on the runtime that it loaded.
    Roundtrip(roundtrip::Roundtrip),
    /// Say where a trace came from, and what it holds.
    Info(flags::Inspect),
    /// Print a trace, one call a line, or save a buffer as it is after some call.
    Dump(dump::Dump),
    /// List the kernels that a trace launches, show a launch whole, or save a code object.
    Kernels(kernels::Kernels),
    /// Find races and misuse of memory, even in a run that passed. Needs no GPU.
    Check(check::Check),
    /// Show where two runs first differ, whatever their addresses. Needs no GPU.
    Diff(diff::Diff),
    /// Copy one launch, or a range of calls, into a trace of its own.
    Extract(extract::Extract),
    /// Shrink a trace whose replay fails, for as long as it fails in the same way.
    Reduce(reduce::Reduce),
    /// Write a trace as a C++ program, or as a timeline for Perfetto. Needs no GPU.
    Export(export::Export),
    /// Replay and check a trace, and write one HTML page about it.
    Report(report::Report),
    /// Check every byte of a trace against its checksums. Needs no GPU.
    Verify(flags::Inspect),
    /// Compress a trace for sending. Every command takes the result as it is.
    Pack(pack::Pack),
    /// List the calls that hrr knows, and any export of a runtime that it does not.
    Coverage(coverage::Coverage),
    /// Show the runtimes, devices and permissions that hrr finds here.
    Doctor(doctor::Doctor),
    /// Print a value for LD_PRELOAD, with which a program records itself into $HIP_HRR_CAPTURE_OUTPUT.
    Preload(preload::Preload),
    /// Print a script with which a shell completes hrr's commands and flags.
    Completions { shell: clap_complete::Shell },
    /// Print the man page.
    Man,
    /// Starts a runtime for `hrr doctor`.
    #[command(name = "internal-probe", hide = true)]
    Probe(internal::Probe),
    /// A program of `hrr doctor --self-test`.
    #[command(name = "internal-program", hide = true)]
    Program(internal::Program),
    /// One pass of a replay, which hrr runs as its own child.
    #[command(name = "internal-pass", hide = true)]
    Pass(internal::Pass),
}

/// Runs the command that the arguments name, and returns its exit code.
pub fn run() -> u8 {
    let args = Hrr::from_arg_matches(&manual::command().get_matches())
        .unwrap_or_else(|error| error.exit());
    let cli = &Cli::default();
    let result = match args.command {
        Command::Capture(args) => capture::run(cli, &args),
        Command::Replay(args) => replay::run(cli, &args),
        Command::Roundtrip(args) => roundtrip::run(cli, &args),
        Command::Info(args) => info::run(&args),
        Command::Dump(args) => dump::run(cli, &args),
        Command::Kernels(args) => kernels::run(&args),
        Command::Check(args) => check::run(cli, &args),
        Command::Diff(args) => diff::run(&args),
        Command::Extract(args) => extract::run(cli, &args),
        Command::Reduce(args) => reduce::run(cli, &args),
        Command::Export(args) => export::run(cli, &args),
        Command::Report(args) => report::run(cli, &args),
        Command::Verify(args) => verify::run(&args),
        Command::Pack(args) => pack::run(&args),
        Command::Coverage(args) => coverage::run(&args),
        Command::Doctor(args) => doctor::run(cli, &args),
        Command::Preload(args) => preload::run(cli, &args),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man => manual::man(),
        Command::Probe(args) => internal::probe(&args),
        Command::Program(args) => internal::program(&args),
        Command::Pass(args) => internal::pass(&args),
    };
    result.unwrap_or_else(|error| {
        // A reader that has gone needs no message. It must not get exit 0, which means "verified".
        if is_closed_pipe(&error) {
            die_of(libc::SIGPIPE);
        }
        say(format!("{error:#}"));
        exit_code(Grade::CouldNotRun)
    })
}

fn exit_code(grade: Grade) -> u8 {
    match grade {
        Grade::Passed => 0,
        Grade::Failed => 1,
        Grade::CouldNotRun => 2,
        Grade::Incomplete => 3,
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let cause = match error.downcast_ref() {
        Some(Error::Io(error)) => Some(error),
        _ => error.downcast_ref::<io::Error>(),
    };
    cause.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
