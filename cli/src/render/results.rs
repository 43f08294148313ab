//! The report on the replays of a set, or on a reduction. The verdict on the whole comes first.

use std::collections::BTreeMap;
use std::path::Path;

use hrr_engine::files::Member;
use hrr_engine::replay::{Replayed, Results, Unread, Verdict};
use hrr_engine::tasks::reduce::Reduced;
use hrr_engine::{Error, Result};
use serde_json::{Value, json};

use super::replay::{self, verdict_line, words};
use super::words::{absent, calls_only, count, row, under_path};
use crate::terminal::{Line, Tone};

fn could_not_run(error: &Error) -> Value {
    json!({"verdict": Verdict::CouldNotRun.name(), "error": error.to_string()})
}

pub fn json(results: &Results) -> Result<Value> {
    let mut members = Vec::new();
    let mut add = |path: &Path, mut fields: Value| {
        fields["path"] = path.to_string_lossy().into();
        members.push(fields);
    };
    for (Member { path, trace, .. }, outcome) in results.set.members.iter().zip(&results.outcomes) {
        match outcome {
            Ok(replayed) => add(path, replay::json(trace, &replayed.report)?),
            Err(error) => add(path, could_not_run(error)),
        }
    }
    results.unread.iter().for_each(|Unread { path, error }| add(path, could_not_run(error)));
    Ok(
        json!({"verdict": results.verdict().name(), "absent": results.set.absent, "members": members}),
    )
}

pub fn lines(results: &Results) -> Result<Vec<Line>> {
    let mut tally = BTreeMap::<Verdict, u64>::new();
    results.verdicts().for_each(|verdict| *tally.entry(verdict).or_default() += 1);
    let traces = count(tally.values().sum(), "trace");
    let tally: Vec<_> =
        tally.iter().map(|(verdict, number)| format!("{number} {}", words(*verdict))).collect();
    let mut lines =
        vec![verdict_line(results.verdict(), format!("of {traces}, {}", tally.join(", ")))];
    lines.extend(absent(&results.set.absent).map(|absent| row("missing", absent)));
    let mut played: Vec<_> = results.set.members.iter().zip(&results.outcomes).collect();
    played.retain(|(member, _)| hrr_analysis::left_out_by_ranks(&member.trace).is_none());
    lines.extend(calls_only(results.outcomes.len() - played.len()).map(|it| row("missing", it)));
    for (member, outcome) in played {
        lines.push(Line::default());
        lines.extend(under_path(&member.path, outcome_lines(member, outcome)?));
    }
    for Unread { path, error } in &results.unread {
        lines.push(Line::default());
        lines.extend(under_path(path, vec![verdict_line(Verdict::CouldNotRun, error)]));
    }
    Ok(lines)
}

/// One member's report, or why it could not be replayed.
pub(super) fn outcome_lines(member: &Member, outcome: &Result<Replayed>) -> Result<Vec<Line>> {
    match outcome {
        Ok(replayed) => replay::lines(&member.trace, &member.path, replayed),
        Err(error) => Ok(vec![verdict_line(Verdict::CouldNotRun, error)]),
    }
}

pub fn reduced_json(
    Reduced { calls_before, calls, tries, trace, replayed }: &Reduced,
) -> Result<Value> {
    let replay = replay::json(trace, &replayed.report)?;
    Ok(json!({"calls_before": calls_before, "calls": calls, "tries": tries, "replay": replay}))
}

pub fn reduced_lines(reduced: &Reduced, path: &Path) -> Result<Vec<Line>> {
    let (before, tries) =
        (count(reduced.calls_before, "call"), count(reduced.tries as u64, "replay"));
    let summary =
        format!(": from {before} to {}, in {}, after {tries}", reduced.calls, path.display());
    let mut lines = vec![Line::verdict(Tone::Good, "REDUCED", summary), Line::default()];
    lines.extend(replay::lines(&reduced.trace, path, &reduced.replayed)?);
    Ok(lines)
}
