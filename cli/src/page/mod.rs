//! `hrr report`: one HTML page that needs nothing else, and has no script.

mod lanes;

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::PathBuf;

use hrr_analysis::{Checked, Finding};

use crate::args::{Device, Playing};
use crate::check::{self, Verdict};
use crate::destination::write_whole;
use crate::judging::{Excerpt, Report};
use crate::output::{print_json, printable, say};
use crate::set::{Member, Set};
use crate::verdicts::{self, Outcome};
use crate::{COULD_NOT_RUN, replay, report};

const MOST_FINDINGS: usize = 40;
const MOST_EXCERPTS: usize = 10;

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

fn escape(text: &str) -> String {
    printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

fn preformatted(lines: &[String]) -> String {
    format!("<pre>{}</pre>", lines.iter().map(|line| escape(line)).collect::<Vec<_>>().join("\n"))
}

fn side_by_side(call: u64, Excerpt { offset, recorded, replayed }: &Excerpt) -> String {
    let cell = |own: &[u8], other: &[u8]| {
        let bytes = own.iter().zip(other).map(|(a, b)| {
            if a == b { format!("{a:02x}") } else { format!("<mark>{a:02x}</mark>") }
        });
        bytes.collect::<Vec<_>>().join(" ")
    };
    let rows = recorded.chunks(16).zip(replayed.chunks(16)).zip((*offset..).step_by(16));
    let rows: String = rows
        .map(|((a, b), offset)| {
            format!("<tr><th>{offset}</th><td>{}</td><td>{}</td></tr>", cell(a, b), cell(b, a))
        })
        .collect();
    format!(
        r#"<article><h3>The bytes of call {call}</h3><div class="scrolls"><table class="bytes"><tr><th>offset</th><th>recorded</th><th>replayed</th></tr>{rows}</table></div></article>"#
    )
}

fn finding(nth: usize, finding: &Finding) -> String {
    let rows: String = check::rows(finding)
        .iter()
        .map(|(label, text)| format!("<dt>{label}</dt><dd>{}</dd>", escape(text)))
        .collect();
    let ends = finding.other.iter().chain([&finding.at]).filter(|end| !end.stack.is_empty());
    let stacks: String = ends
        .map(|end| {
            format!(
                "<details><summary>the stack of call {}</summary>{}</details>",
                end.call,
                preformatted(&end.stack)
            )
        })
        .collect();
    let (class, heading) =
        (if finding.certain { "bad" } else { "unsure" }, escape(&check::heading(finding)));
    format!(
        r#"<article id="finding{nth}"><h3 class="{class}">{heading}</h3><dl>{rows}</dl>{stacks}</article>"#
    )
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
    let (status, words) = verdict(checked, outcome);
    let (name, command) =
        (escape(&path.to_string_lossy()), escape(&trace.header.process.command.join(" ")));
    let device = trace.header.device.as_ref().map_or(String::new(), |it| {
        escape(&format!(" on {}, runtime {}", it.name, it.runtime_version))
    });
    let class = ["good", "bad", "unsure", "unsure"][usize::from(status)];
    let replayed: Option<&Report> =
        outcome.and_then(|it| it.as_ref().ok()).map(|(_, report)| report);
    let differences = || replayed.into_iter().flat_map(|report| &report.differences);
    let findings: Vec<_> = checked.findings.iter().take(MOST_FINDINGS).collect();
    let blamed = differences()
        .take(MOST_FINDINGS)
        .map(|it| it.inquest.as_ref().and_then(|it| it.culprit).unwrap_or(it.call));
    let mut page = format!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>hrr: {name}</title><style>{}</style></head><body>
<h1 class="{class}">{words}</h1><p>{name}: <code>{command}</code>{device}</p>
<h2>Timeline</h2>{}
"#,
        include_str!("style.css"),
        lanes::draw(trace, &findings, blamed)?,
    );
    page += "<h2>Replay</h2>";
    match outcome {
        Some(Ok((settings, report))) => {
            page += &preformatted(&report::lines(trace, path, settings, report)?)
        }
        Some(Err(why)) => page += &preformatted(&[format!("COULD NOT RUN: {why}")]),
        None => page += "<p>Not replayed, so no bytes were compared.</p>",
    }
    let excerpts = differences().filter_map(|it| match &it.finding {
        crate::judging::Finding::Bytes { excerpt, .. } => Some(side_by_side(it.call, excerpt)),
        _ => None,
    });
    page.extend(excerpts.take(MOST_EXCERPTS));
    write!(page, "\n<h2>Check</h2>{}", preformatted(&check::summary(checked, false)))?;
    page.extend(findings.iter().enumerate().map(|(nth, it)| finding(nth, it) + "\n"));
    if checked.findings.len() > findings.len() {
        write!(
            page,
            "<p><code>hrr check --json</code> lists {} more.</p>",
            checked.findings.len() - findings.len()
        )?;
    }
    Ok(page + "</body></html>\n")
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
