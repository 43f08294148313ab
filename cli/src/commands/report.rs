//! `hrr report`.

use std::io::Write as _;
use std::path::PathBuf;

use hrr_analysis::Checked;

use crate::args::{Device, Playing};
use crate::check::{self, Verdict};
use crate::destination::write_whole;
use crate::output::{print_json, say};
use crate::render::page::{self, Excerpt, MOST_FINDINGS, WordedFinding};
use crate::set::{Member, Set};
use crate::terminal::Tone;
use crate::verdicts::{self, Outcome};
use crate::{COULD_NOT_RUN, replay, report};

#[derive(clap::Args)]
pub struct Page {
    /// A file that `hrr capture` wrote
    trace: PathBuf,
    /// The page to write
    #[arg(short, long, value_name = "FILE", default_value = "report.html")]
    output: PathBuf,
    /// Replace it if it exists
    #[arg(long)]
    force: bool,
    /// Only check the trace, which needs no GPU
    #[arg(long)]
    no_replay: bool,
    #[command(flatten)]
    device: Device,
    #[command(flatten)]
    playing: Playing,
}

/// The exit status, and the words for it.
fn verdict(checked: &Checked, outcome: Option<&Outcome>) -> (u8, &'static str) {
    match (outcome.map(verdicts::status), Verdict::of(checked, false)) {
        (Some(1), Verdict::Failed) => (1, "The replay differs, and the check finds errors"),
        (Some(1), _) => (1, "The replay differs"),
        (Some(0), Verdict::Failed) => (1, "The replay matches, but the check finds errors"),
        (_, Verdict::Failed) => (1, "The check finds errors"),
        (Some(COULD_NOT_RUN), _) => (COULD_NOT_RUN, "The replay could not run"),
        (Some(3), _) | (_, Verdict::Incomplete) => {
            (3, "Nothing is found wrong, but not all could be checked")
        }
        (Some(_), _) => (0, "The replay matches, and the check finds no error"),
        (None, _) => (0, "The check finds no error; there was no replay"),
    }
}

fn page(
    Member { path, trace }: &Member,
    checked: &Checked,
    outcome: Option<&Outcome>,
) -> anyhow::Result<String> {
    let (status, headline) = verdict(checked, outcome);
    let differences = || outcome.into_iter().flatten().flat_map(|(_, report)| &report.differences);
    let excerpts = differences().filter_map(|it| match &it.finding {
        crate::judging::Finding::Bytes { excerpt, .. } => Some(Excerpt {
            call: it.call,
            offset: excerpt.offset,
            recorded: &excerpt.recorded,
            replayed: &excerpt.replayed,
        }),
        _ => None,
    });
    let worded = |finding| WordedFinding {
        finding,
        heading: check::heading(finding),
        rows: check::rows(finding),
    };
    let blamed = differences()
        .take(MOST_FINDINGS)
        .map(|it| it.inquest.as_ref().and_then(|it| it.culprit).unwrap_or(it.call));
    page::html(&page::Page {
        path,
        trace,
        headline,
        tone: [Tone::Good, Tone::Bad, Tone::Unsure, Tone::Unsure][usize::from(status)],
        replay: match outcome {
            Some(Ok((settings, report))) => Some(report::lines(trace, path, settings, report)?),
            Some(Err(why)) => Some(vec![format!("COULD NOT RUN: {why}")]),
            None => None,
        },
        blamed: blamed.collect(),
        excerpts: excerpts.collect(),
        check: check::summary(checked, false),
        findings: checked.findings.iter().take(MOST_FINDINGS).map(worded).collect(),
        more_findings: checked.findings.len().saturating_sub(MOST_FINDINGS),
    })
}

pub fn command(args: &Page) -> anyhow::Result<u8> {
    let set = Set::open_one(&args.trace)?;
    let (status, words) = write_whole(&args.output, args.force, |mut file| {
        let checked = hrr_analysis::check(&set.members[0].trace, Default::default(), false)?;
        let play = || {
            replay::replay_one(&set, &args.playing, |it| {
                replay::settings(it, &args.playing, args.device)
            })
        };
        let outcome = (!args.no_replay).then(|| play().map_err(|error| format!("{error:#}")));
        if let Some(Err(why)) = &outcome {
            say!("{why}");
        }
        file.write_all(page(&set.members[0], &checked, outcome.as_ref())?.as_bytes())?;
        Ok(verdict(&checked, outcome.as_ref()))
    })?;
    match args.playing.json {
        true => print_json(
            &serde_json::json!({"summary": words, "page": args.output.to_string_lossy()}),
        )?,
        false => crate::output::print_lines([format!("{words}: see {}", args.output.display())])?,
    }
    Ok(status)
}
