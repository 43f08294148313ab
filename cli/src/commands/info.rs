//! `hrr info`.

use hrr_engine::tasks::info::open_for_summary;

use super::flags::Inspect;
use crate::render::info::{json, lines};
use crate::terminal::{print_json, print_lines};

pub fn run(args: &Inspect) -> anyhow::Result<u8> {
    let set = open_for_summary(&args.trace)?;
    if args.json { print_json(&json(&set)?) } else { print_lines(lines(&set)?) }?;
    set.require_undamaged()?;
    Ok(0)
}
