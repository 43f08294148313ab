//! The hidden commands, which the engine runs as children. Only these load a GPU runtime.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;

use clap::Args;
use hrr_engine::files;
use hrr_engine::process::{ProbeAnswer, open_folder, take_settings};
use hrr_engine::tasks::self_test::Test;
use hrr_playback::{Machine, find_runtimes};
use rustix::process::{Resource, Rlimit, Signal, set_parent_process_death_signal, setrlimit};

use crate::self_test;
use crate::terminal::print_json;

#[derive(Args)]
pub struct Pass {
    /// Where the settings and the journal are, under a tool
    #[arg(long)]
    folder: Option<PathBuf>,
    trace: PathBuf,
}

/// Without a folder, standard input is the pass's journal.
pub fn pass(args: &Pass) -> anyhow::Result<u8> {
    let (settings, journal) = match &args.folder {
        Some(folder) => open_folder(folder)?,
        None => {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            let journal = File::from(std::io::stdin().as_fd().try_clone_to_owned()?);
            (take_settings(&journal)?, journal)
        }
    };
    let trace = files::open(&args.trace)?;
    if settings.stop_after.is_some() {
        // The first pass's core dump is the one to keep.
        let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    }
    match hrr_playback::play(trace, settings, journal)? {}
}

#[derive(Args)]
pub struct Probe {
    runtime: PathBuf,
    software_gpu: Option<PathBuf>,
}

pub fn probe(args: &Probe) -> anyhow::Result<u8> {
    let api = find_runtimes(std::slice::from_ref(&args.runtime))?[0].api;
    let machine = Machine::probe(api, &args.runtime, args.software_gpu.as_deref());
    let answer: ProbeAnswer = machine.map_err(|error| error.to_string());
    print_json(&answer)?;
    Ok(0)
}

#[derive(Args)]
pub struct Program {
    #[arg(value_parser = test)]
    test: Test,
    runtime: PathBuf,
    architectures: Vec<String>,
}

fn test(name: &str) -> Result<Test, &'static str> {
    Test::ALL.into_iter().find(|it| it.name() == name).ok_or("there is no such test")
}

pub fn program(args: &Program) -> anyhow::Result<u8> {
    self_test::run(args.test, &args.runtime, &args.architectures).map(|()| 0)
}
