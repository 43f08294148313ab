//! `hrr verify`.

use hrr_engine::tasks::verify::verify;

use super::exit_code;
use super::flags::Inspect;
use crate::render::verify::{json, lines};
use crate::terminal::{print_json, print_lines};

pub fn run(args: &Inspect) -> anyhow::Result<u8> {
    let result = verify(&args.trace)?;
    if args.json { print_json(&json(&result)) } else { print_lines(lines(&result)) }?;
    Ok(exit_code(result.verdict.grade()))
}
