//! `hrr diff`.

use std::path::PathBuf;

use hrr_engine::tasks::diff::Comparison;

use super::exit_code;
use crate::render::diff::{json, lines};
use crate::terminal::{print_json, print_lines};

#[derive(clap::Args)]
pub struct Diff {
    /// The trace of one run
    a: PathBuf,
    /// The trace of another run
    b: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Diff) -> anyhow::Result<u8> {
    let comparison = Comparison::of(&args.a, &args.b)?;
    if args.json { print_json(&json(&comparison)) } else { print_lines(lines(&comparison)) }?;
    Ok(exit_code(comparison.verdict().grade()))
}
