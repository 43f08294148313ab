//! `hrr export`.

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use anyhow::anyhow;
use hrr_analysis::Refusal;
use hrr_format::Trace;

use crate::destination::write_whole;
use crate::output::say;
use crate::set::Set;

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
    /// Replace it if it exists
    #[arg(long)]
    force: bool,
}

fn write(trace: &Trace, format: Format, out: impl Write) -> anyhow::Result<()> {
    let mut out = BufWriter::new(out);
    match format {
        Format::Perfetto => crate::perfetto::write(trace, &mut out)?,
        Format::Cpp if trace.header.no_data => anyhow::bail!("the trace was packed with --no-data, so it has no kernels; ask for the whole one"),
        Format::Cpp => hrr_analysis::write_cpp(trace, &mut out).map_err(|refusal| match refusal {
            Refusal::At(call, why) => anyhow!("call {call} cannot be written as C++: {why}; `hrr reduce` or `hrr extract` may leave it out"),
            Refusal::Because(why) => anyhow!(why),
            Refusal::Trace(error) => error.into(),
            Refusal::Output(error) => error.into(),
        })?,
    }
    Ok(out.flush()?)
}

pub fn command(args: &Export) -> anyhow::Result<u8> {
    let set = Set::open_one(&args.trace)?;
    let trace = &set.members[0].trace;
    match &args.output {
        Some(path) => write_whole(path, args.force, |file| write(trace, args.format, file))?,
        None => write(trace, args.format, std::io::stdout().lock())?,
    }
    trace.missing().iter().for_each(|what| say!("incomplete: {what}"));
    Ok(0)
}
