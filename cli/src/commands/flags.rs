//! The flags that say how to replay.

use std::path::PathBuf;

use clap::Args;

use crate::judging::Tolerance;

/// A byte, or no fill.
#[derive(Clone, Copy)]
pub struct Fill(pub Option<u8>);

fn fill(text: &str) -> Result<Fill, &'static str> {
    match crate::judging::parse_byte(text) {
        None if !text.eq_ignore_ascii_case("none") => Err("give one byte, such as 0xA5, or `none`"),
        byte => Ok(Fill(byte)),
    }
}

#[derive(Args, Clone, Default)]
pub struct Machine {
    /// Replay even if this machine's GPUs are of another architecture, too few or too small
    #[arg(long)]
    pub any_gpu: bool,
    /// The runtime to replay on: a library, or a ROCm prefix
    #[arg(long, value_name = "PATH")]
    pub runtime: Option<PathBuf>,
}

#[derive(Args, Clone)]
pub struct Playing {
    /// Replay as the program ran: no fill, no drains, and its own allocator calls
    #[arg(long)]
    pub faithful: bool,
    /// What new allocations start out holding [default: 0, or none with --faithful]
    #[arg(long, value_name = "BYTE|none", value_parser = fill)]
    pub fill: Option<Fill>,
    /// Do not finish the null stream's work before work on a non-blocking stream
    #[arg(long)]
    pub no_drain: bool,
    /// Replay this many times, to tell unstable readbacks from those that always differ alike
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub repeat: u16,
    /// Let floating-point results be this far off, as in f32:1e-5 or f16:abs=1e-4,rel=1e-2
    #[arg(long, value_name = "TYPE:BOUNDS")]
    pub tolerance: Option<Tolerance>,
    /// Measure the GPU time of each kernel and graph
    #[arg(long)]
    pub timing: bool,
    /// Put unmapped pages after each device allocation, so that an overrun faults
    #[arg(long)]
    pub guard: bool,
    /// Hold streams back, to force the orders that the program allows but may not expect
    #[arg(long, value_name = "SEED", num_args = 0..=1, require_equals = true, default_missing_value = "0", conflicts_with = "timing")]
    pub stress: Option<u64>,
    /// Of the stress, if not all are to be tried.
    #[arg(skip)]
    pub last_round: Option<u64>,
    /// Take a kernel from this code object, in which it has the same signature; may be repeated
    #[arg(long, value_name = "NAME=FILE")]
    pub replace_kernel: Vec<String>,
    #[command(flatten)]
    pub machine: Machine,
    /// How long a process may wait for a peer [default: 20, plus ten times its longest call]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    pub peer_timeout: Option<u64>,
    /// Print the report as JSON
    #[arg(long)]
    pub json: bool,
}
