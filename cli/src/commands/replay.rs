//! `hrr replay`.

use std::io;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use clap::Args;
use hrr_engine::files::{Member, Output, private_folder};
use hrr_engine::replay::{Baseline, Options, Results};
use hrr_engine::tasks::extract::extract;
use hrr_engine::tasks::suite::{Shard, Suite};
use hrr_engine::{Error, Grade};
use tempfile::TempDir;

use super::exit_code;
use super::flags::{self, Device, Replaying};
use crate::frontend::Cli;
use crate::render::{self, junit};
use crate::terminal::{print_json, print_lines, say};

#[derive(Args)]
pub struct Replay {
    /// Traces that `hrr capture` wrote, names of sets of traces, or folders of traces
    #[arg(required = true, value_name = "TRACE")]
    traces: Vec<PathBuf>,
    #[command(flatten)]
    device: Device,
    #[command(flatten)]
    replaying: Replaying,
    #[command(flatten)]
    suite: SuiteFlags,
    #[command(flatten)]
    tool: ToolFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Other tools")]
struct ToolFlags {
    /// Run the replaying process under a debugger, a sanitizer or a profiler, as in 'rocgdb'
    #[arg(long, value_name = "COMMAND", value_parser = command, conflicts_with_all = ["stress", "first_nan", "guard", "update", "baseline", "timeout"])]
    under: Option<String>,
    /// Give that tool only this launch, or a range of calls such as 41..60
    #[arg(long, value_name = "RANGE", value_parser = flags::calls, requires = "under", conflicts_with = "shard")]
    calls: Option<RangeInclusive<u64>>,
}

fn command(text: &str) -> Result<String, &'static str> {
    Some(text.trim().into())
        .filter(|it: &String| !it.is_empty())
        .ok_or("give a command, such as 'rocgdb'")
}

#[derive(Args)]
#[command(next_help_heading = "Suites")]
struct SuiteFlags {
    /// Also write the results as JUnit XML, over any older file
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Replay only the Kth of N parts, counted from 1
    #[arg(long, value_name = "K/N", value_parser = shard)]
    shard: Option<Shard>,
    /// Rewrite the trace so that it expects the replayed bytes, where they differ repeatably
    #[arg(long, conflicts_with_all = ["stress", "tolerance", "replace_kernel", "faithful", "first_nan"])]
    update: bool,
    /// Fail if a kernel is slower than in this output of --timing --json
    #[arg(long, value_name = "FILE", conflicts_with = "stress")]
    baseline: Option<PathBuf>,
    /// How much slower than the baseline a kernel may be
    #[arg(long, value_name = "PERCENT", default_value = "10", value_parser = percent, requires = "baseline")]
    max_slowdown: f64,
}

fn shard(text: &str) -> Result<Shard, &'static str> {
    let parts = text
        .split_once('/')
        .and_then(|(nth, count)| nth.trim().parse().ok().zip(count.trim().parse().ok()));
    parts
        .filter(|(nth, count)| (1..=*count).contains(nth))
        .map(|(nth, count)| Shard { nth, count })
        .ok_or("give a part and the number of parts, from 1/4 to 4/4 for example")
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number.filter(|it: &f64| it.is_finite() && *it >= 0.0).ok_or("give a percentage, such as 10")
}

pub fn run(cli: &Cli, args: &Replay) -> anyhow::Result<u8> {
    let flags = &args.suite;
    let baseline =
        flags.baseline.as_ref().map(|path| Baseline::read(path, flags.max_slowdown)).transpose()?;
    let junit = flags.junit.as_deref().map(prepare_junit).transpose()?;
    let options = Options { under: args.tool.under.clone(), ..args.replaying.options(args.device) };
    let part = args
        .tool
        .calls
        .clone()
        .map(|calls| cut_out(cli, &args.traces, calls, &options))
        .transpose()?;
    let names = part.as_ref().map_or(&args.traces[..], |(_, path)| std::slice::from_ref(path));
    let suite = Suite { names, shard: flags.shard, update: flags.update, baseline };
    let results = suite.run(cli, &options);
    match (junit, &results) {
        (Some(output), Ok(results)) => write_junit(output, junit::of_results(results)?)?,
        (Some(output), Err(error)) => {
            _ = write_junit(output, junit::of_error(&args.traces[0], error))
        }
        (None, _) => {}
    }
    print_results(results?, args.replaying.json)
}

/// Extracts some calls into a temporary trace, so that a tool sees nothing else.
fn cut_out(
    cli: &Cli,
    traces: &[PathBuf],
    calls: RangeInclusive<u64>,
    options: &Options,
) -> anyhow::Result<(TempDir, PathBuf)> {
    let [trace] = traces else {
        anyhow::bail!("--calls takes one trace; give the others their own commands")
    };
    let folder = private_folder("hrr-calls-").map_err(Error::NoTemporaryFolder)?;
    let path = folder.path().join("calls.hrr");
    extract(cli, trace, calls, &options.target, Output::new(&path, false))?;
    say(
        "those calls are replayed alone, as `hrr extract` cuts them out, so the report numbers them anew",
    );
    Ok((folder, path))
}

/// Fails before a long replay if its results could not be written. Also removes older results, so
/// that they cannot pass for this run's.
fn prepare_junit(path: &Path) -> anyhow::Result<Output<'_>> {
    if hrr_format::Trace::open(path).is_ok() {
        anyhow::bail!("{} is a trace; give --junit the name of a new file", path.display());
    }
    let output = Output { path, force: true, flag: "--junit" };
    output.write(|_| Ok(()))?;
    std::fs::remove_file(path)?;
    Ok(output)
}

fn write_junit(output: Output, report: quick_junit::Report) -> hrr_engine::Result<()> {
    output.write(|file| Ok(report.serialize(file).map_err(io::Error::other)?))
}

/// Returns the exit code. For a single trace, a replay that could not run is the command's error.
pub fn print_results(mut results: Results, as_json: bool) -> anyhow::Result<u8> {
    let tools = results.outcomes.iter().flatten().filter_map(|it| it.report.under.as_ref());
    let grade = match results.verdict().grade() {
        Grade::Passed | Grade::Incomplete if tools.clone().any(|it| it.status != 0) => {
            Grade::Failed
        }
        grade => grade,
    };
    let code = exit_code(grade);
    if results.set.is_single {
        let (Member { path, trace, .. }, replayed) =
            (results.set.first(), results.outcomes.remove(0)?);
        match as_json {
            true => print_json(&render::replay::json(trace, &replayed.report)?)?,
            false => print_lines(render::replay::lines(trace, path, &replayed)?)?,
        }
        render::messages::part_of_set(&results.set.absent).into_iter().for_each(say);
    } else if as_json {
        print_json(&render::results::json(&results)?)?;
    } else {
        print_lines(render::results::lines(&results)?)?;
    }
    Ok(code)
}
