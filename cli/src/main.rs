//! The `hrr` command: arguments, processes and output.

mod args;
mod capture;
mod carried;
mod check;
mod coverage;
mod destination;
mod diff;
mod doctor;
mod dump;
mod explain;
mod export;
mod extract;
mod failure;
mod gather;
mod gpu;
mod inexact;
mod inspect;
mod job;
mod ledger;
mod lines;
mod npy;
mod output;
mod pack;
mod page;
mod passes;
mod perfetto;
mod playing;
mod program;
mod progress;
mod reduce;
mod replace;
mod replay;
mod report;
mod runtimes;
mod set;
mod signals;
mod timing;
mod verdicts;
mod verify;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::Parser;

use args::Command;
use output::say;

const COULD_NOT_RUN: u8 = 2;

fn main() -> ExitCode {
    if let Some(level) = std::env::var("RUST_LOG").ok().and_then(|level| level.parse().ok()) {
        let level: tracing_subscriber::filter::LevelFilter = level;
        tracing_subscriber::fmt().with_max_level(level).with_writer(std::io::stderr).init();
    }
    let result = match args::Hrr::parse().command {
        Command::Capture(args) => capture::command(&args),
        Command::Replay(args) => replay::command(&args),
        Command::Roundtrip(args) => replay::roundtrip(&args),
        Command::Info(args) => inspect::info(&args),
        Command::Dump(args) => dump::command(&args),
        Command::Check(args) => check::command(&args),
        Command::Diff(args) => diff::command(&args),
        Command::Extract(args) => extract::command(&args),
        Command::Reduce(args) => reduce::command(&args),
        Command::Export(args) => export::command(&args),
        Command::Report(args) => page::command(&args),
        Command::Verify(args) => verify::command(&args),
        Command::Doctor(args) => doctor::command(&args),
        Command::Probe(args) => doctor::probe(&args),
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
