//! Words a trace's check and replay for the HTML page.

use hrr_engine::Grade;
use hrr_engine::files::Member;
use hrr_engine::replay::Finding;
use hrr_engine::tasks::review::Review;

use super::page::{self, Excerpt, MOST_FINDINGS, Page, WordedFinding};
use super::words::tone;
use super::{check, results};
use crate::terminal::{Line, Tone};

/// Both results in one sentence.
pub fn headline(review: &Review) -> &'static str {
    use Grade::*;
    match (review.replay_grade(), review.check_verdict().grade()) {
        (Some(Failed), Failed) => "The replay differs, and the check finds errors",
        (Some(Failed), _) => "The replay differs",
        (Some(Passed), Failed) => "The replay matches, but the check finds errors",
        (_, Failed) => "The check finds errors",
        (Some(CouldNotRun), _) => "The replay could not run",
        (Some(Incomplete), _) | (_, Incomplete) => {
            "Nothing was found wrong, but not everything could be checked"
        }
        (Some(Passed), _) => "The replay matches, and the check finds no error",
        (None, _) => "The check finds no error; there was no replay",
    }
}

pub fn html(member: &Member, review: &Review) -> anyhow::Result<String> {
    let texts = |lines: Vec<Line>| lines.into_iter().map(Line::into_text).collect();
    let replay = review.replay.as_ref().map(|outcome| results::outcome_lines(member, outcome));
    let differences = || review.replay.iter().flatten().flat_map(|it| &it.report.differences);
    let excerpts = differences().filter_map(|it| match &it.finding {
        Finding::Bytes { excerpt, .. } => Some(Excerpt {
            call: it.call,
            offset: excerpt.offset,
            recorded: &excerpt.recorded,
            replayed: &excerpt.replayed,
        }),
        _ => None,
    });
    let worded = |finding| WordedFinding {
        finding,
        heading: check::heading(finding).into_text(),
        rows: check::rows(finding),
    };
    let findings = &review.checked.findings;
    let page = Page {
        path: &member.path,
        trace: &member.trace,
        headline: headline(review),
        tone: if review.grade() == Grade::CouldNotRun {
            Tone::Unsure
        } else {
            tone(review.grade())
        },
        replay: replay.transpose()?.map(texts),
        blamed: differences().take(MOST_FINDINGS).map(|it| it.culprit()).collect(),
        excerpts: excerpts.collect(),
        check: texts(check::summary(&review.checked, review.check_verdict())),
        findings: findings.iter().take(MOST_FINDINGS).map(worded).collect(),
        more_findings: findings.len().saturating_sub(MOST_FINDINGS),
    };
    page::html(&page)
}
