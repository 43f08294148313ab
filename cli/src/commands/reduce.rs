//! `hrr reduce`.

use std::path::PathBuf;

use hrr_engine::files::Output;
use hrr_engine::tasks::reduce::reduce;

use super::flags::{Device, Replaying};
use crate::frontend::Cli;
use crate::render::results::{reduced_json, reduced_lines};
use crate::terminal::{print_json, print_lines};

#[derive(clap::Args)]
pub struct Reduce {
    /// A trace for which `hrr replay`, with the same flags, finds a difference
    trace: PathBuf,
    /// The smaller trace
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Replace the output if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    device: Device,
    #[command(flatten)]
    replaying: Replaying,
}

pub fn run(cli: &Cli, args: &Reduce) -> anyhow::Result<u8> {
    let options = args.replaying.options(args.device);
    if options.first_nan {
        anyhow::bail!(
            "a NaN is not reduced; give `hrr extract` the call that `hrr replay --first-nan` names"
        );
    }
    let reduced = reduce(cli, &args.trace, &options, Output::new(&args.output, args.force))?;
    match args.replaying.json {
        true => print_json(&reduced_json(&reduced)?)?,
        false => print_lines(reduced_lines(&reduced, &args.output)?)?,
    }
    Ok(0)
}
