//! `hrr pack`.

use std::path::PathBuf;

use clap::Args;
use hrr_engine::files::Output;
use hrr_engine::tasks::pack::pack;

use crate::render::messages;
use crate::terminal::say;

#[derive(Args)]
pub struct Pack {
    /// A trace that `hrr capture` wrote, or the name of a set of traces
    trace: PathBuf,
    /// The packed trace, or the name of the packed set
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Replace the output if it exists
    #[arg(long)]
    force: bool,
    /// Leave out payloads, code, stacks, the command line and paths. It can then be read, and not replayed
    #[arg(long)]
    no_data: bool,
}

pub fn run(args: &Pack) -> anyhow::Result<u8> {
    let absent =
        pack(&args.trace, Output::new(&args.output, args.force), args.no_data, |packed| {
            messages::packed(packed).into_iter().for_each(say)
        })?;
    messages::incomplete_set(&absent).into_iter().for_each(say);
    Ok(0)
}
