//! `hrr roundtrip`.

use std::io;
use std::process::Stdio;

use hrr_engine::files::TraceSet;
use hrr_engine::record::{Captured, Recording};
use hrr_engine::replay::{Options, replay};
use hrr_engine::{Error, Grade};

use super::capture::Capture;
use super::exit_code;
use super::flags::{Device, Replaying};
use super::replay::print_results;
use crate::frontend::Cli;
use crate::render::messages;
use crate::terminal::say;

#[derive(clap::Args)]
pub struct Roundtrip {
    #[command(flatten)]
    replaying: Replaying,
    #[command(flatten)]
    capture: Capture,
}

pub fn run(cli: &Cli, args: &Roundtrip) -> anyhow::Result<u8> {
    let folder = tempfile::Builder::new().prefix("hrr-roundtrip-").tempdir();
    let folder = folder.map_err(Error::NoTemporaryFolder)?;
    let path = args.capture.output.clone().unwrap_or_else(|| folder.path().join("trace.hrr"));
    // To a replay, a bare `-` means standard input.
    let path = if path.as_os_str() == "-" { "./-".into() } else { path };
    // With --json, standard output holds nothing else.
    let stdout = if args.replaying.json { io::stderr().into() } else { Stdio::inherit() };
    let captured = args.capture.record(cli, &path, stdout)?;
    let Captured::Ran(Recording { traces: Ok(traces), .. }) = &captured else {
        return Ok(exit_code(Grade::CouldNotRun));
    };
    let device = Device { gpu: args.capture.gpu, timeout: args.capture.timeout };
    let options = Options { use_recorded_runtime: true, ..args.replaying.options(device) };
    let results = TraceSet::find(traces).and_then(|set| replay(cli, set, &options));
    let result = results.map_err(Into::into).and_then(|it| print_results(it, args.replaying.json));
    drop(captured);
    if args.capture.output.is_none() && !matches!(result, Ok(0)) {
        say(messages::trace_kept(&folder.keep().join("trace.hrr")));
    }
    result
}
