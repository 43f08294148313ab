//! The `hrr` command: arguments, processes and output.

mod args;
mod baseline;
mod capture;
mod carried;
mod check;
mod commands;
mod coverage;
mod destination;
mod diff;
mod doctor;
mod dump;
mod explain;
mod export;
mod exposure;
mod extract;
mod failure;
mod gather;
mod gpu;
mod inexact;
mod inspect;
mod job;
mod judging;
mod junit;
mod ledger;
mod lines;
mod manual;
mod npy;
mod output;
mod pack;
mod passes;
mod perfetto;
mod playing;
mod program;
mod progress;
mod reduce;
mod render;
mod replace;
mod replay;
mod report;
mod rewrite;
mod self_test;
mod set;
mod signals;
mod suite;
mod terminal;
mod timing;
mod update;
mod verdicts;
mod verify;
mod window;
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
