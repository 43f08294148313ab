//! The flags that several commands share.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::Args;
use hrr_engine::process::Gpu;
use hrr_engine::replay::{Fill, Options, Target, Tolerance};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum GpuChoice {
    /// A real GPU if there is one, and otherwise the software GPU
    Auto,
    /// Only a real GPU
    Real,
    /// hrr's software GPU
    Soft,
}

impl From<GpuChoice> for Gpu {
    fn from(choice: GpuChoice) -> Self {
        match choice {
            GpuChoice::Auto => Self::Auto,
            GpuChoice::Real => Self::Real,
            GpuChoice::Soft => Self::Soft,
        }
    }
}

#[derive(Args)]
pub struct Inspect {
    /// A trace that `hrr capture` wrote, or the name of a set of traces
    pub trace: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args, Clone, Copy)]
pub struct Device {
    /// Report a hang, and look for its cause, if one call takes this long
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    pub timeout: Option<u32>,
    /// Which GPU AMD's runtime uses
    #[arg(long, default_value = "auto")]
    pub gpu: GpuChoice,
}

#[derive(Args)]
pub struct Machine {
    /// Replay even if this machine's GPUs are of another architecture, too few or too small
    #[arg(long)]
    any_gpu: bool,
    /// The runtime to replay on: a library, or a ROCm prefix
    #[arg(long, value_name = "PATH")]
    runtime: Option<PathBuf>,
}

impl Machine {
    pub fn target(&self, Device { timeout, gpu }: Device) -> Target {
        Target {
            gpu: gpu.into(),
            runtime: self.runtime.clone(),
            any_gpu: self.any_gpu,
            timeout: timeout.map(u64::from),
        }
    }
}

#[derive(Args)]
pub struct Replaying {
    /// Replay as the program ran: do not fill new memory or add null-stream waits, and use the recorded allocator calls
    #[arg(long)]
    faithful: bool,
    /// The byte that new allocations and tensors are filled with [default: 0 for allocations, or none with --faithful]
    #[arg(long, value_name = "BYTE|none", value_parser = fill)]
    fill: Option<Fill>,
    /// Do not finish the null stream's work before work on a non-blocking stream
    #[arg(long)]
    no_drain: bool,
    /// Replay this many times, to tell unstable readbacks from those that always differ in the same way
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u16).range(1..=1000))]
    repeat: u16,
    /// Let floating-point results be this far off, as in 1e-5 or f16:abs=1e-4,rel=1e-2; auto measures their noise
    #[arg(long, value_name = "auto|[TYPE:]BOUNDS")]
    tolerance: Option<Tolerance>,
    /// Name the launch that made the first NaN or infinity which was read back
    #[arg(long, conflicts_with = "stress")]
    first_nan: bool,
    /// Measure the GPU time of each kernel and graph
    #[arg(long)]
    timing: bool,
    /// Put unmapped pages after each device allocation and tensor, so that an overrun faults
    #[arg(long)]
    guard: bool,
    /// Delay streams, to force orders of work that the program allows but may not expect
    #[arg(long, value_name = "SEED", num_args = 0..=1, require_equals = true, default_missing_value = "0", conflicts_with = "timing")]
    stress: Option<u64>,
    /// Take a kernel from this code object, in which it has the same signature; may be repeated
    #[arg(long, value_name = "NAME=FILE")]
    replace_kernel: Vec<String>,
    #[command(flatten)]
    machine: Machine,
    /// How long a process may wait for a peer [default: 20, plus ten times its longest call]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    peer_timeout: Option<u64>,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
}

impl Replaying {
    pub fn options(&self, device: Device) -> Options {
        Options {
            target: self.machine.target(device),
            faithful: self.faithful,
            fill: self.fill,
            no_drain: self.no_drain,
            repeat: self.repeat.into(),
            tolerance: self.tolerance,
            first_nan: self.first_nan,
            timing: self.timing,
            guard: self.guard,
            stress: self.stress,
            replace_kernel: self.replace_kernel.clone(),
            peer_timeout: self.peer_timeout,
            ..Options::default()
        }
    }
}

fn fill(text: &str) -> Result<Fill, &'static str> {
    Fill::parse(text).ok_or("give one byte, such as 0xA5, or `none`")
}

/// Reads `41`, or `41..60` with both ends included. Either end may be left out.
pub fn calls(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let (first, last) = text.split_once("..").or(text.split_once('-')).unwrap_or((text, text));
    let end = |text: &str, open| {
        if text.trim().is_empty() { Some(open) } else { text.trim().parse().ok() }
    };
    let range = end(first, 1)
        .zip(end(last.trim_start_matches('='), u64::MAX))
        .filter(|_| !text.trim().is_empty());
    let range =
        range.filter(|(first, last)| (1..=*last).contains(first)).map(|(first, last)| first..=last);
    range.ok_or("give a number from `hrr dump`, such as 41, or a range such as 41..60")
}
