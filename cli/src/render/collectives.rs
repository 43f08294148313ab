//! What a check found between the ranks of a set.

use hrr_analysis::{CollectiveReport, RankFinding, RankFindingKind};

use super::words::{count, row, whereabouts};
use crate::terminal::{Line, Tone};

fn heading(finding: &RankFinding) -> Line {
    let kind = match finding.kind {
        RankFindingKind::Skipped => "SKIPPED COLLECTIVE",
        RankFindingKind::Extra => "EXTRA COLLECTIVE",
        RankFindingKind::Function => "OTHER COLLECTIVE",
        RankFindingKind::Size => "OTHER SIZE",
        RankFindingKind::Type => "OTHER TYPE",
        RankFindingKind::Operation => "OTHER OPERATION",
        RankFindingKind::Root => "OTHER ROOT",
        RankFindingKind::Waiting => "WAIT FOR A RANK",
        RankFindingKind::Order => "DEADLOCK",
    };
    let what = format!(": {}", finding.what);
    match finding.certain {
        true => Line::verdict(Tone::Bad, kind, what),
        false => Line::verdict(Tone::Unsure, &format!("POSSIBLE {kind}"), what),
    }
}

pub fn findings(report: &CollectiveReport) -> Vec<Line> {
    let mut lines = Vec::new();
    for finding in &report.findings {
        lines.push(heading(finding));
        for side in &finding.sides {
            lines.push(row(&side.title(), side.at.headline()));
            lines.extend(whereabouts(&side.at.site, &side.at.range).map(|it| row("", it)));
            lines.push(row("", format!("call {} of {}", side.at.call, side.path)));
        }
        lines.extend(finding.why.iter().map(|why| row("why", why)));
        lines.push(Line::default());
    }
    lines
}

/// What was lined up, and what could not be.
pub fn summary(report: &CollectiveReport) -> Vec<Line> {
    let found = match report.findings.len() as u64 + report.unlisted {
        0 => "the ranks here agree".into(),
        findings => format!("{} between ranks", count(findings, "finding")),
    };
    let (operations, communicators) =
        (count(report.operations, "operation"), count(report.communicators, "communicator"));
    let first = Line::from(format!("{found}, in {operations} on {communicators}"));
    [first].into_iter().chain(report.missing.iter().map(|it| row("missing", it))).collect()
}
