//! `hrr coverage`.

use std::path::PathBuf;

use clap::Args;
use hrr_engine::tasks::coverage;

use crate::render::coverage::lines;
use crate::terminal::{print_json, print_lines};

#[derive(Args)]
pub struct Coverage {
    /// A library or a ROCm prefix to read; may be repeated [default: those that replay would find]
    #[arg(long, value_name = "PATH")]
    runtime: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Coverage) -> anyhow::Result<u8> {
    let libraries = hrr_playback::find_runtimes(&args.runtime)?;
    let coverage = coverage::Coverage::of(&libraries);
    if args.json { print_json(&coverage) } else { print_lines(lines(&coverage)) }?;
    Ok((!coverage.is_complete()).into())
}
