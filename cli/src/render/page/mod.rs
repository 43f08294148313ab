//! The report as one self-contained HTML page, with no script.
//!
//! The markup is in the templates `page.html` and `timeline.html`, which escape every value that
//! they insert. Text that may come from a trace also goes through the `printable` filter.

#[cfg(test)]
mod tests;
mod timeline;

use std::path::Path;

use askama::Template;
use hrr_analysis::{CallRef, Finding};
use hrr_format::Trace;

use crate::terminal::Tone;
use timeline::{BAR_HEIGHT, COLUMN_WIDTH, GAP_WIDTH, LANE_HEIGHT, Timeline};

/// The most findings, and the most blamed calls, that the caller should put on a [`Page`].
pub const MOST_FINDINGS: usize = 40;
const MOST_EXCERPTS: usize = 10;

/// Everything that the page shows. Any of its text may come from the trace, and none of it is
/// escaped yet.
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

/// A finding of the check, with the text that describes it.
pub struct WordedFinding<'a> {
    pub finding: &'a Finding,
    pub heading: String,
    /// Each row's label and text.
    pub rows: Vec<(String, String)>,
}

/// One row of an [`Excerpt`]'s table. Each byte comes with whether the other side differs from it.
struct ByteRow {
    offset: u64,
    recorded: Vec<(u8, bool)>,
    replayed: Vec<(u8, bool)>,
}

impl Excerpt<'_> {
    fn rows(&self) -> impl Iterator<Item = ByteRow> {
        const WIDTH: usize = 16;
        let compare =
            |own: &[u8], other| own.iter().zip(other).map(|(a, b)| (*a, a != b)).collect();
        let rows = self.recorded.chunks(WIDTH).zip(self.replayed.chunks(WIDTH));
        rows.zip((self.offset..).step_by(WIDTH)).map(move |((recorded, replayed), offset)| {
            ByteRow {
                offset,
                recorded: compare(recorded, replayed),
                replayed: compare(replayed, recorded),
            }
        })
    }
}

/// The one or two calls that a finding is about, the earlier first.
fn calls_of(finding: &Finding) -> impl Iterator<Item = &CallRef> {
    finding.other.iter().chain([&finding.at])
}

mod filters {
    /// Spells out control characters and those that reorder text, which HTML escaping lets through.
    #[askama::filter_fn]
    pub fn printable(text: impl ToString, _: &dyn askama::Values) -> askama::Result<String> {
        Ok(crate::terminal::printable(&text.to_string()))
    }
}

#[derive(Template)]
#[template(path = "page.html")]
struct Html<'a> {
    page: &'a Page<'a>,
    timeline: Timeline<'a>,
}

pub fn html(page: &Page) -> anyhow::Result<String> {
    let findings = page.findings.iter().map(|worded| worded.finding);
    let in_findings = findings.clone().flat_map(calls_of).map(|named| named.call);
    let blamed = in_findings.chain(page.blamed.iter().copied()).collect();
    Ok(Html { page, timeline: Timeline::of(page.trace, findings, &blamed)? }.render()?)
}
