//! The report of a set: the verdict on the whole comes first, then each member's own.

use hrr_playback::Settings;
use serde_json::json;
use std::path::PathBuf;

use crate::judging::{Report, Verdict};
use crate::output::{count, print_json, print_lines, say};
use crate::set::{Member, Set};
use crate::{COULD_NOT_RUN, report};

/// The error says why a member could not be replayed.
pub type Outcome = Result<(Settings, Report), String>;

/// A file that could not be read, and why.
pub type Unread = (PathBuf, String);

/// From the best to the worst: the exit status, the name, and the words for it.
const GRADES: [(u8, &str, &str); 8] = [
    (0, "verified", "verified"),
    (0, "within_tolerance", "within tolerance"),
    (3, "incomplete", "incomplete"),
    (3, "inexact", "inexact"),
    (1, "slower", "slower"),
    (1, "unstable", "unstable"),
    (1, "different", "different"),
    (COULD_NOT_RUN, "could_not_run", "could not run"),
];
const INCOMPLETE: usize = 2;

fn grade(outcome: &Outcome) -> usize {
    match outcome.as_ref().map(|(_, report)| report.verdict) {
        Ok(Verdict::Verified) => 0,
        Ok(Verdict::WithinTolerance) => 1,
        Ok(Verdict::Incomplete) => INCOMPLETE,
        Ok(Verdict::Inexact) => 3,
        Ok(Verdict::Slower) => 4,
        Ok(Verdict::Unstable) => 5,
        Ok(Verdict::Different) => 6,
        Err(_) => 7,
    }
}

pub fn status(outcome: &Outcome) -> u8 {
    GRADES[grade(outcome)].0
}

pub fn name(outcome: &Outcome) -> &'static str {
    GRADES[grade(outcome)].1
}

/// Returns the exit status.
pub fn print(
    set: &Set,
    outcomes: &[Outcome],
    unread: &[Unread],
    as_json: bool,
) -> anyhow::Result<u8> {
    if let (true, [member], [outcome]) = (set.is_single, &set.members[..], outcomes) {
        print_single(member, outcome, as_json)?;
        set.absent_text().inspect(|absent| say!("this is part of a set: {absent}"));
        return Ok(GRADES[grade(outcome)].0);
    }
    let floor = if set.absent.is_empty() { 0 } else { INCOMPLETE };
    let grades: Vec<_> =
        outcomes.iter().map(grade).chain(unread.iter().map(|_| GRADES.len() - 1)).collect();
    let (status, verdict, words) = GRADES[grades.iter().copied().fold(floor, usize::max)];
    let members = set.members.iter().zip(outcomes);
    if as_json {
        let mut members = members.map(fields).collect::<Result<Vec<_>, _>>()?;
        members.extend(unread.iter().map(|(path, why)| json!({"verdict": "could_not_run", "error": why, "path": path.to_string_lossy()})));
        print_json(&json!({"verdict": verdict, "absent": set.absent, "members": members}))?;
        return Ok(status);
    }
    let tally = GRADES.iter().enumerate().filter_map(|(at, (.., words))| {
        let number = grades.iter().filter(|grade| **grade == at).count();
        (number > 0).then(|| format!("{number} {words}"))
    });
    let (traces, tally) = (count(grades.len() as u64, "trace"), tally.collect::<Vec<_>>());
    let mut lines = vec![format!("{}: of {traces}, {}", words.to_uppercase(), tally.join(", "))];
    lines.extend(set.absent_text().map(|absent| format!("  missing    {absent}")));
    for (Member { path, trace }, outcome) in members {
        let own = match outcome {
            Ok((settings, report)) => report::lines(trace, path, settings, report)?,
            Err(why) => vec![format!("COULD NOT RUN: {why}")],
        };
        lines.extend([String::new(), format!("{}:", path.display())]);
        lines.extend(own.iter().map(|line| format!("  {line}").trim_end().to_owned()));
    }
    for (path, why) in unread {
        lines.extend([
            String::new(),
            format!("{}:", path.display()),
            format!("  COULD NOT RUN: {why}"),
        ]);
    }
    print_lines(lines)?;
    Ok(status)
}

fn print_single(member: &Member, outcome: &Outcome, as_json: bool) -> anyhow::Result<()> {
    let (settings, report) = outcome.as_ref().map_err(|why| anyhow::anyhow!("{why}"))?;
    Ok(match as_json {
        true => print_json(&report::json(&member.trace, report)?),
        false => print_lines(report::lines(&member.trace, &member.path, settings, report)?),
    }?)
}

fn fields((member, outcome): (&Member, &Outcome)) -> anyhow::Result<serde_json::Value> {
    let mut fields = match outcome {
        Ok((_, report)) => report::json(&member.trace, report)?,
        Err(why) => json!({"verdict": GRADES[grade(outcome)].1, "error": why}),
    };
    fields["path"] = member.path.to_string_lossy().into();
    Ok(fields)
}
