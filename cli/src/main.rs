//! The `hrr` command: arguments, processes and output.

mod args;
#[path = "../../engine/src/replay/baseline.rs"]
mod baseline;
#[path = "../../engine/src/record/capture.rs"]
mod capture;
#[path = "frontend/libraries.rs"]
mod carried;
#[path = "render/check.rs"]
mod check;
mod commands;
#[path = "../../engine/src/tasks/coverage/mod.rs"]
mod coverage;
#[path = "../../engine/src/record/destination.rs"]
mod destination;
#[path = "render/diff.rs"]
mod diff;
#[path = "../../engine/src/tasks/doctor.rs"]
mod doctor;
#[path = "render/dump.rs"]
mod dump;
#[path = "../../engine/src/replay/explain.rs"]
mod explain;
#[path = "commands/export.rs"]
mod export;
#[path = "../../engine/src/tasks/exposure.rs"]
mod exposure;
#[path = "../../engine/src/tasks/extract.rs"]
mod extract;
#[path = "../../engine/src/replay/failure.rs"]
mod failure;
#[path = "../../engine/src/record/finish.rs"]
mod gather;
#[path = "../../engine/src/process/gpu.rs"]
mod gpu;
#[path = "../../engine/src/replay/inexact.rs"]
mod inexact;
#[path = "render/info.rs"]
mod inspect;
#[path = "../../engine/src/record/job.rs"]
mod job;
mod judging;
#[path = "render/junit.rs"]
mod junit;
#[path = "../../engine/src/record/process_log.rs"]
mod ledger;
#[path = "../../engine/src/record/symbols.rs"]
mod lines;
#[path = "commands/manual.rs"]
mod manual;
#[path = "../../engine/src/tasks/npy.rs"]
mod npy;
#[path = "terminal/output.rs"]
mod output;
#[path = "../../engine/src/tasks/pack.rs"]
mod pack;
#[path = "../../engine/src/process/passes.rs"]
mod passes;
#[path = "render/perfetto.rs"]
mod perfetto;
#[path = "commands/flags.rs"]
mod playing;
#[path = "../../engine/src/record/obstacles.rs"]
mod program;
#[path = "terminal/progress.rs"]
mod progress;
#[path = "../../engine/src/tasks/reduce.rs"]
mod reduce;
mod render;
#[path = "../../engine/src/replay/replace.rs"]
mod replace;
#[path = "../../engine/src/replay/run.rs"]
mod replay;
#[path = "render/replay.rs"]
mod report;
#[path = "../../engine/src/files/rewrite.rs"]
mod rewrite;
#[path = "../../engine/src/tasks/self_test.rs"]
mod self_test;
#[path = "../../engine/src/files/set.rs"]
mod set;
#[path = "terminal/signals.rs"]
mod signals;
#[path = "../../engine/src/tasks/suite.rs"]
mod suite;
mod terminal;
#[path = "../../engine/src/replay/timing.rs"]
mod timing;
#[path = "../../engine/src/tasks/update.rs"]
mod update;
#[path = "render/results.rs"]
mod verdicts;
#[path = "../../engine/src/tasks/verify.rs"]
mod verify;
#[path = "../../engine/src/record/window.rs"]
mod window;
#[path = "../../engine/src/replay/xnack.rs"]
mod xnack;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::FromArgMatches;
use tracing_subscriber::prelude::*;

use args::Command;
use output::say;

const COULD_NOT_RUN: u8 = 2;

fn main() -> ExitCode {
    if let Ok(wanted) = std::env::var("RUST_LOG") {
        match wanted.parse::<tracing_subscriber::filter::Targets>() {
            Ok(targets) => tracing_subscriber::registry()
                .with(tracing_subscriber::fmt::layer().with_writer(std::io::stderr))
                .with(targets)
                .init(),
            Err(_) => say!(
                "ignoring RUST_LOG={wanted:?}: give a level such as debug, or hrr_playback=debug"
            ),
        }
    }
    let args = args::Hrr::from_arg_matches(&manual::command().get_matches())
        .unwrap_or_else(|error| error.exit());
    let result = match args.command {
        Command::Preload { gpu } => capture::print_preload(gpu),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man => manual::man(),
        Command::Capture(args) => capture::command(&args),
        Command::Replay(args) => suite::command(&args),
        Command::Roundtrip(args) => replay::roundtrip(&args),
        Command::Info(args) => inspect::info(&args),
        Command::Dump(args) => dump::command(&args),
        Command::Check(args) => check::command(&args),
        Command::Diff(args) => diff::command(&args),
        Command::Extract(args) => extract::command(&args),
        Command::Reduce(args) => reduce::command(&args),
        Command::Export(args) => export::command(&args),
        Command::Report(args) => commands::report::command(&args),
        Command::Verify(args) => verify::command(&args),
        Command::Doctor(args) if args.self_test => self_test::command(&args),
        Command::Doctor(args) => doctor::command(&args),
        Command::Probe(args) => doctor::probe(&args),
        Command::Program(args) => self_test::program(&args),
        Command::Pack(args) => pack::command(&args),
        Command::Coverage(args) => coverage::command(&args),
        Command::Pass(args) => passes::pass(&args),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        // A reader that has gone needs no message. It must not get exit 0, which means "verified".
        if error
            .downcast_ref::<std::io::Error>()
            .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
        {
            signals::die_of(libc::SIGPIPE);
        }
        say!("{error:#}");
        COULD_NOT_RUN
    }))
}
