//! `hrr check`.

use std::path::PathBuf;

use hrr_engine::process::Gpu;
use hrr_engine::replay::Target;
use hrr_engine::tasks::check::{Options, check};

use super::exit_code;
use crate::frontend::Cli;
use crate::render::check::{json, lines};
use crate::terminal::{print_json, print_lines};

#[derive(clap::Args)]
pub struct Check {
    /// A trace that `hrr capture` wrote, or the name of a set of traces
    trace: PathBuf,
    /// Replay the trace on the software GPU, to see exactly what its kernels touch
    #[arg(long, value_parser = ["soft"])]
    gpu: Option<String>,
    /// With --gpu soft, the runtime to replay on: a library, or a ROCm prefix
    #[arg(long, value_name = "PATH", requires = "gpu")]
    runtime: Option<PathBuf>,
    /// With --gpu soft, fall back to guessing what kernels touch if one call takes this long
    #[arg(long, value_name = "SECONDS", requires = "gpu", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// Also fail on possible findings, such as those that rest on a guess about a kernel
    #[arg(long)]
    strict: bool,
    /// Report each allocation that is never freed as an error
    #[arg(long)]
    leaks: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(cli: &Cli, args: &Check) -> anyhow::Result<u8> {
    let observe_on = args.gpu.is_some().then(|| Target {
        gpu: Gpu::Soft,
        runtime: args.runtime.clone(),
        any_gpu: false,
        timeout: args.timeout.map(u64::from),
    });
    let checks =
        check(cli, &args.trace, &Options { observe_on, strict: args.strict, leaks: args.leaks })?;
    if args.json { print_json(&json(&checks)) } else { print_lines(lines(&checks)) }?;
    Ok(exit_code(checks.verdict.grade()))
}
