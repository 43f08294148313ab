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
#[command(group = clap::ArgGroup::new("replays").args(["gpu", "confirm"]).multiple(true))]
pub struct Check {
    /// A trace that `hrr capture` wrote, or the name of a set of traces
    trace: PathBuf,
    /// With soft, replay on the software GPU to see exactly what kernels touch. With real, --confirm uses only a real GPU
    #[arg(long, value_parser = ["soft", "real"], requires_if("real", "confirm"))]
    gpu: Option<String>,
    /// Replay each possible race in both orders, and make it certain if the results differ
    #[arg(long)]
    confirm: bool,
    /// With --gpu soft or --confirm, the runtime to replay on: a library, or a ROCm prefix
    #[arg(long, value_name = "PATH", requires = "replays")]
    runtime: Option<PathBuf>,
    /// With --gpu soft or --confirm, fall back to guessing what kernels touch if one call takes this long
    #[arg(long, value_name = "SECONDS", requires = "replays", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// Also fail on possible findings, such as those that rest on a guess about a kernel
    #[arg(long)]
    strict: bool,
    /// Report each allocation that is never freed as an error
    #[arg(long)]
    leaks: bool,
    /// Only count the findings that match a line of this file, such as race:my_kernel
    #[arg(long, value_name = "FILE")]
    suppressions: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(cli: &Cli, args: &Check) -> anyhow::Result<u8> {
    let gpu = match args.gpu.as_deref() {
        Some("soft") => Gpu::Soft,
        Some(_) => Gpu::Real,
        None => Gpu::Auto,
    };
    let target = Target {
        gpu,
        runtime: args.runtime.clone(),
        any_gpu: false,
        timeout: args.timeout.map(u64::from),
    };
    let observe_on = (gpu == Gpu::Soft).then(|| target.clone());
    let confirm_on = args.confirm.then_some(target);
    let checks = check(
        cli,
        &args.trace,
        &Options {
            observe_on,
            confirm_on,
            strict: args.strict,
            leaks: args.leaks,
            suppressions: args.suppressions.clone(),
        },
    )?;
    if args.json { print_json(&json(&checks)) } else { print_lines(lines(&checks)) }?;
    Ok(exit_code(checks.verdict.grade()))
}
