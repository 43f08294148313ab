//! `hrr export`.

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use hrr_analysis::GpuTimes;
use hrr_engine::files::{Output, TraceSet};
use hrr_engine::replay::gpu_times;
use hrr_engine::tasks::export::write_cpp;
use hrr_format::Trace;

use super::flags::{Device, Machine};
use crate::frontend::Cli;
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
    /// Replay the trace, to give the timeline the GPU's times
    #[arg(long)]
    timing: bool,
    #[command(flatten)]
    device: Device,
    #[command(flatten)]
    machine: Machine,
}

fn write(
    trace: &Trace,
    format: Format,
    times: &GpuTimes,
    out: impl Write,
) -> hrr_engine::Result<()> {
    let mut out = BufWriter::new(out);
    match format {
        Format::Perfetto => perfetto::write(trace, times, &mut out)?,
        Format::Cpp => write_cpp(trace, &mut out)?,
    }
    Ok(out.flush()?)
}

pub fn run(cli: &Cli, args: &Export) -> anyhow::Result<u8> {
    if args.timing && matches!(args.format, Format::Cpp) {
        anyhow::bail!("a program has no times; give --timing with --format perfetto");
    }
    let set = TraceSet::open_one(&args.trace)?;
    let trace = &set.first().trace;
    let times = || match args.timing {
        true => gpu_times(cli, set.first(), &args.machine.target(args.device)),
        false => Ok(GpuTimes::new()),
    };
    match &args.output {
        Some(path) => Output::new(path, args.force)
            .write(|file| write(trace, args.format, &times()?, file))?,
        None => write(trace, args.format, &times()?, std::io::stdout().lock())?,
    }
    messages::incomplete(&trace.missing()).for_each(say);
    Ok(0)
}
