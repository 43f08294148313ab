//! `hrr capture`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use clap::Args;
use hrr_engine::files::Output;
use hrr_engine::record::{self, Captured, Options};
use hrr_format::Exit;
use hrr_format::run::{Ranks, Window};

use super::flags::{self, GpuChoice};
use crate::frontend::Cli;
use crate::render;
use crate::terminal::{die_of, say};

#[derive(Args)]
pub struct Capture {
    /// Where to write the trace; several processes get trace.rank0.hrr and the like [default: trace.hrr; roundtrip keeps one only if it fails]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Replace the trace, or the set of traces, if it exists
    #[arg(long)]
    force: bool,
    /// Keep only hashes of what copies read back: a replay then detects a difference, but cannot show the bytes
    #[arg(long)]
    digests_only: bool,
    /// Keep each call's host stack, Python frames included, and the blocks of PyTorch's allocator
    #[arg(long)]
    backtraces: bool,
    /// Hash what each launch may have written, so that a replay names the first wrong one
    #[arg(long)]
    checkpoints: bool,
    /// Also store the code objects that no call uses, for a bug in loading them
    #[arg(long)]
    all_code: bool,
    /// Keep everything only on these ranks, such as 0,17 or 0-7 or none; the others keep their calls to NCCL or RCCL
    #[arg(long, value_name = "LIST", value_parser = ranks)]
    ranks: Option<Ranks>,
    /// Stop recording at this size, such as 500M or 20G, and let the program run on
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_size: Option<u64>,
    /// Kill the program after this long, and report the calls that were in progress
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    pub timeout: Option<u32>,
    /// Which GPU AMD's runtime uses
    #[arg(long, default_value = "auto")]
    pub gpu: GpuChoice,
    #[command(flatten)]
    window: WindowFlags,
    /// The program and its arguments
    #[arg(
        required = true,
        trailing_var_arg = true,
        help_heading = "Arguments",
        value_name = "PROGRAM"
    )]
    command: Vec<OsString>,
}

#[derive(Args)]
#[command(next_help_heading = "A window of a long run")]
struct WindowFlags {
    /// Record only these launches, such as 9000..9100, and what follows each
    #[arg(long, value_name = "RANGE", value_parser = numbers, group = "window")]
    launches: Option<RangeInclusive<u64>>,
    /// Record only a range of ROCTX or NVTX with this name, which may end in *
    #[arg(long, value_name = "NAME", group = "window")]
    range: Option<String>,
    /// Which of those ranges, such as 5000 or 5000..5002 [default: 1]
    #[arg(long, value_name = "RANGE", value_parser = numbers, requires = "range")]
    nth: Option<RangeInclusive<u64>>,
    /// Keep only the last N of those ranges, however the run ends
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), requires = "range", conflicts_with_all = ["nth", "max_size"])]
    keep_last: Option<u32>,
    /// Record from when hrr gets SIGUSR1 until it gets another
    #[arg(long, group = "window")]
    on_signal: bool,
}

fn numbers(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    flags::calls(text).or(Err("give a number from 1, such as 41, or a range such as 41..60"))
}

fn ranks(text: &str) -> Result<Ranks, &'static str> {
    Ranks::parse(text).ok_or("give ranks from 0, such as 0,17 or 0-7, or none")
}

impl WindowFlags {
    fn window(&self) -> Option<Window> {
        let (first, last) = self.nth.clone().map_or((1, 1), RangeInclusive::into_inner);
        let ranges = self.range.clone().map(|name| match self.keep_last {
            Some(count) => Window::Last(count.into(), name),
            None => Window::Ranges(first, last, name),
        });
        let launches = self.launches.clone().map(|it| Window::Launches(*it.start(), *it.end()));
        ranges.or(launches).or(self.on_signal.then_some(Window::Signalled))
    }
}

/// Reads a number of bytes, with K, M, G or T for powers of 1024.
fn size(text: &str) -> Result<u64, &'static str> {
    let text = text.trim().to_ascii_uppercase();
    let text = text.trim_end_matches('B').trim_end_matches('I');
    let power =
        text.chars().last().and_then(|unit| "KMGT".find(unit)).map_or(0, |at| at as i32 + 1);
    let number: Option<f64> = text[..text.len() - usize::from(power > 0)].trim_end().parse().ok();
    let bytes =
        number.filter(|it| it.is_finite()).map(|number| (number * 1024f64.powi(power)) as u64);
    bytes
        .filter(|bytes| *bytes >= 64 << 10)
        .ok_or("give a size of at least 64K, such as 500M or 20G")
}

impl Capture {
    /// Records the program into `output`, and says what went wrong, if anything did.
    pub fn record<'a>(
        &self,
        cli: &'a Cli,
        output: &Path,
        stdout: Stdio,
    ) -> anyhow::Result<Captured<'a>> {
        let options = Options {
            program: self.command[0].clone().into(),
            args: self.command[1..].into(),
            gpu: self.gpu.into(),
            digests_only: self.digests_only,
            backtraces: self.backtraces,
            checkpoints: self.checkpoints,
            all_code: self.all_code,
            max_size: self.max_size,
            timeout: self.timeout.map(u64::from),
            window: self.window.window(),
            ranks: self.ranks.clone(),
        };
        let captured = record::capture(cli, &options, Output::new(output, self.force), stdout)?;
        let problems = match &captured {
            Captured::Ran(recording) => {
                render::capture::problems(recording, &options.program, output)
            }
            Captured::NotStarted(why) => vec![render::capture::not_started(&options.program, why)],
        };
        problems.into_iter().for_each(say);
        Ok(captured)
    }
}

/// Exits as the program did, or as a shell does for a program that it cannot start.
pub fn run(cli: &Cli, args: &Capture) -> anyhow::Result<u8> {
    let output = args.output.as_deref().unwrap_or(Path::new("trace.hrr"));
    let recording = match args.record(cli, output, Stdio::inherit())? {
        Captured::Ran(recording) => recording,
        Captured::NotStarted(why) if why.error.kind() == ErrorKind::NotFound => return Ok(127),
        Captured::NotStarted(_) => return Ok(126),
    };
    let traces = recording.traces.as_deref().unwrap_or_default();
    render::capture::summaries(traces, args.ranks.as_ref()).into_iter().for_each(say);
    if traces.len() > 1 {
        say(render::capture::several_traces(output));
    }
    // Dying of a signal runs no destructor, and the recording must leave its job.
    let exit = recording.exit;
    drop(recording);
    match exit {
        Exit::Signal(signal) => die_of(signal),
        Exit::Code(code) => Ok(code as u8),
    }
}
