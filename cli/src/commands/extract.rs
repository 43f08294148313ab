//! `hrr extract`.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use hrr_engine::Grade;
use hrr_engine::files::Output;
use hrr_engine::tasks::extract::extract;

use super::exit_code;
use super::flags::{self, Device, Machine};
use crate::frontend::Cli;
use crate::render::messages;
use crate::terminal::say;

#[derive(clap::Args)]
pub struct Extract {
    /// A file that `hrr capture` wrote
    trace: PathBuf,
    /// The number of a launch in `hrr dump`, or a range of calls such as 41..60
    #[arg(long, value_name = "RANGE", value_parser = flags::calls)]
    calls: RangeInclusive<u64>,
    /// The new trace
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Replace the output if it exists
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    device: Device,
    #[command(flatten)]
    machine: Machine,
}

pub fn run(cli: &Cli, args: &Extract) -> anyhow::Result<u8> {
    let (target, output) =
        (args.machine.target(args.device), Output::new(&args.output, args.force));
    let new = extract(cli, &args.trace, args.calls.clone(), &target, output)?;
    messages::extracted(&new).for_each(say);
    if new.has_faulted {
        return Ok(0);
    }
    let difference = new.first_difference(cli)?;
    say(messages::replayed_alone(&new, difference));
    Ok(exit_code(difference.map_or(Grade::Passed, |_| Grade::Incomplete)))
}
