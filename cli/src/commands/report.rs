//! `hrr report`.

use std::io::Write;
use std::path::PathBuf;

use hrr_engine::Error;
use hrr_engine::files::{Output, TraceSet};
use hrr_engine::tasks::review::Review;
use serde_json::json;

use super::exit_code;
use super::flags::{Device, Replaying};
use crate::frontend::Cli;
use crate::render::review::{headline, html};
use crate::terminal::{print_json, print_lines, say};

#[derive(clap::Args)]
pub struct Report {
    /// A file that `hrr capture` wrote
    trace: PathBuf,
    /// The page to write
    #[arg(short, long, value_name = "FILE", default_value = "report.html")]
    output: PathBuf,
    /// Replace the output if it exists
    #[arg(long)]
    force: bool,
    /// Only check the trace, which needs no GPU
    #[arg(long)]
    no_replay: bool,
    #[command(flatten)]
    device: Device,
    #[command(flatten)]
    replaying: Replaying,
}

pub fn run(cli: &Cli, args: &Report) -> anyhow::Result<u8> {
    let set = TraceSet::open_one(&args.trace)?;
    let options = (!args.no_replay).then(|| args.replaying.options(args.device));
    let review = Output::new(&args.output, args.force).write(|mut file| {
        let review = Review::of(cli, &set, options.as_ref())?;
        if let Some(Err(error)) = &review.replay {
            say(error.to_string());
        }
        let page = html(set.first(), &review).map_err(|error| Error::Frontend(error.into()))?;
        file.write_all(page.as_bytes())?;
        Ok(review)
    })?;
    let (headline, page) = (headline(&review), args.output.to_string_lossy());
    match args.replaying.json {
        true => print_json(&json!({"summary": headline, "page": page}))?,
        false => print_lines([format!("{headline}: see {page}")])?,
    }
    Ok(exit_code(review.grade()))
}
