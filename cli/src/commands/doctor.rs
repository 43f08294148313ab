//! `hrr doctor`.

use std::path::PathBuf;

use clap::Args;
use hrr_engine::tasks::doctor::Survey;
use hrr_engine::tasks::self_test::SelfTest;

use super::flags::GpuChoice;
use crate::frontend::Cli;
use crate::render::doctor::{json, lines};
use crate::render::self_test::Report;
use crate::terminal::{print_json, print_lines};

#[derive(Args)]
pub struct Doctor {
    /// A library or a ROCm prefix to try; may be repeated [default: those that replay would find]
    #[arg(long, value_name = "PATH")]
    runtime: Vec<PathBuf>,
    /// Capture and replay built-in programs on an AMD GPU, and print a table for a bug report. One of them faults on purpose
    #[arg(long)]
    self_test: bool,
    /// The device for the self-test
    #[arg(long, default_value = "real", requires = "self_test")]
    gpu: GpuChoice,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(cli: &Cli, args: &Doctor) -> anyhow::Result<u8> {
    if args.self_test {
        let results = SelfTest::run(cli, &args.runtime, args.gpu.into())?;
        let report = Report::of(&results);
        if args.json { print_json(&report) } else { print_lines(report.lines()) }?;
        return Ok(results.has_failed().into());
    }
    let survey = Survey::of(cli, &args.runtime)?;
    if args.json { print_json(&json(&survey)) } else { print_lines(lines(&survey)) }?;
    Ok((!survey.is_ready()).into())
}
