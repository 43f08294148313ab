//! `hrr kernels`.

use std::path::PathBuf;

use hrr_engine::files::Output;
use hrr_engine::tasks::kernels::{Choice, list};

use crate::render::kernels::{json, lines};
use crate::render::messages;
use crate::terminal::{print_json, print_lines, say};

#[derive(clap::Args)]
pub struct Kernels {
    /// A file that `hrr capture` wrote
    trace: PathBuf,
    /// Show the kernel of this launch whole, with every argument
    #[arg(long, value_name = "CALL", value_parser = clap::value_parser!(u64).range(1..1 << 62))]
    call: Option<u64>,
    /// Show whole the kernels with this in their names
    #[arg(long, value_name = "TEXT", conflicts_with = "call")]
    kernel: Option<String>,
    /// Save the code object that those kernels are in
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace the output if it exists
    #[arg(long, requires = "output")]
    force: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Kernels) -> anyhow::Result<u8> {
    let found = list(&args.trace, Choice { call: args.call, name: args.kernel.as_deref() })?;
    if let Some(path) = &args.output {
        let size = found.save(Output::new(path, args.force))?;
        say(format!("saved a code object of {size} bytes in {}", path.display()));
    }
    let is_whole = args.call.is_some() || args.kernel.is_some();
    if args.json { print_json(&json(&found)) } else { print_lines(lines(&found, is_whole)) }?;
    let trace = &found.set.first().trace;
    // Damage comes first among what a trace lacks, and is reported as the command's error.
    messages::incomplete(&trace.missing()).skip(trace.is_damaged().into()).for_each(say);
    found.set.require_undamaged()?;
    Ok(0)
}
