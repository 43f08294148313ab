//! The report as one HTML page that needs nothing else, and has no script.

mod lanes;

use std::fmt::Write as _;
use std::path::Path;

use hrr_analysis::Finding;
use hrr_format::Trace;

use crate::terminal::{Tone, printable};

/// The caller gives no more than so many findings, and so many blamed calls.
pub const MOST_FINDINGS: usize = 40;
const MOST_EXCERPTS: usize = 10;

/// All that the page shows. Any of its text may come from the trace, and none is escaped.
pub struct Page<'a> {
    pub path: &'a Path,
    pub trace: &'a Trace,
    pub headline: &'a str,
    pub tone: Tone,
    /// The replay's report as text. `None` if there was no replay.
    pub replay: Option<Vec<String>>,
    /// The calls to blame for the replay's differences.
    pub blamed: Vec<u64>,
    pub excerpts: Vec<Excerpt<'a>>,
    /// The check's summary as text.
    pub check: Vec<String>,
    pub findings: Vec<WordedFinding<'a>>,
    /// How many more findings the check has.
    pub more_findings: usize,
}

/// The bytes of a readback, around the first that differs.
pub struct Excerpt<'a> {
    pub call: u64,
    pub offset: u64,
    pub recorded: &'a [u8],
    pub replayed: &'a [u8],
}

pub struct WordedFinding<'a> {
    pub finding: &'a Finding,
    pub heading: String,
    /// Each row's label and text.
    pub rows: Vec<(String, String)>,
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

fn side_by_side(Excerpt { call, offset, recorded, replayed }: &Excerpt) -> String {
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

fn finding(nth: usize, WordedFinding { finding, heading, rows }: &WordedFinding) -> String {
    let rows: String = rows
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
    let (class, heading) = (if finding.certain { "bad" } else { "unsure" }, escape(heading));
    format!(
        r#"<article id="finding{nth}"><h3 class="{class}">{heading}</h3><dl>{rows}</dl>{stacks}</article>"#
    )
}

pub fn html(input: &Page) -> anyhow::Result<String> {
    let Page { path, trace, headline: words, .. } = *input;
    let (name, command) =
        (escape(&path.to_string_lossy()), escape(&trace.header.process.command.join(" ")));
    let device = trace.header.device.as_ref().map_or(String::new(), |it| {
        escape(&format!(" on {}, runtime {}", it.name, it.runtime_version))
    });
    let class = match input.tone {
        Tone::Good => "good",
        Tone::Unsure => "unsure",
        Tone::Bad => "bad",
    };
    let findings: Vec<_> = input.findings.iter().map(|it| it.finding).collect();
    let mut page = format!(
        r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>hrr: {name}</title><style>{}</style></head><body>
<h1 class="{class}">{words}</h1><p>{name}: <code>{command}</code>{device}</p>
<h2>Timeline</h2>{}
"#,
        include_str!("style.css"),
        lanes::draw(trace, &findings, input.blamed.iter().copied())?,
    );
    page += "<h2>Replay</h2>";
    match &input.replay {
        Some(lines) => page += &preformatted(lines),
        None => page += "<p>Not replayed, so no bytes were compared.</p>",
    }
    page.extend(input.excerpts.iter().take(MOST_EXCERPTS).map(side_by_side));
    write!(page, "\n<h2>Check</h2>{}", preformatted(&input.check))?;
    page.extend(input.findings.iter().enumerate().map(|(nth, it)| finding(nth, it) + "\n"));
    if input.more_findings > 0 {
        write!(page, "<p><code>hrr check --json</code> lists {} more.</p>", input.more_findings)?;
    }
    Ok(page + "</body></html>\n")
}
