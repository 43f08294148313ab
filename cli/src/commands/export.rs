//! `hrr export`.

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use hrr_engine::files::{Output, TraceSet};
use hrr_engine::tasks::export::write_cpp;
use hrr_format::Trace;

use crate::render::{messages, perfetto};
use crate::terminal::say;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A program that makes the same calls, and compares what they read back
    Cpp,
    /// A timeline for ui.perfetto.dev or chrome://tracing
    Perfetto,
}

#[derive(clap::Args)]
pub struct Export {
    /// A file that `hrr capture` wrote
    trace: PathBuf,
    #[arg(long)]
    format: Format,
    /// The file to write [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Replace the output if it exists
    #[arg(long)]
    force: bool,
}

fn write(trace: &Trace, format: Format, out: impl Write) -> hrr_engine::Result<()> {
    let mut out = BufWriter::new(out);
    match format {
        Format::Perfetto => perfetto::write(trace, &mut out)?,
        Format::Cpp => write_cpp(trace, &mut out)?,
    }
    Ok(out.flush()?)
}

pub fn run(args: &Export) -> anyhow::Result<u8> {
    let set = TraceSet::open_one(&args.trace)?;
    let trace = &set.first().trace;
    match &args.output {
        Some(path) => {
            Output::new(path, args.force).write(|file| write(trace, args.format, file))?
        }
        None => write(trace, args.format, std::io::stdout().lock())?,
    }
    messages::incomplete(&trace.missing()).for_each(say);
    Ok(0)
}
