//! Whether each file of a set passes its checksums.

use hrr_engine::tasks::verify::{Integrity, Verdict, Verification};
use serde_json::{Value, json};

use super::words::{absent, count, tone};
use crate::terminal::Line;

/// How many damaged places the text shows.
const SHOWN: usize = 8;

pub fn json(Verification { set, members, verdict }: &Verification) -> Value {
    match set.is_single {
        true => json!(members[0]),
        false => json!({"verdict": verdict, "absent": set.absent, "members": members}),
    }
}

pub fn lines(Verification { set, members, .. }: &Verification) -> Vec<Line> {
    let absent = absent(&set.absent).filter(|_| set.is_incomplete());
    members
        .iter()
        .flat_map(file_lines)
        .chain(absent.map(|it| verdict_line(Verdict::Incomplete, it)))
        .collect()
}

fn verdict_line(verdict: Verdict, text: String) -> Line {
    let word = match verdict {
        Verdict::Intact => "INTACT",
        Verdict::Incomplete => "INCOMPLETE",
        Verdict::Damaged => "DAMAGED",
    };
    Line::verdict(tone(verdict.grade()), word, format!(": {text}"))
}

fn file_lines(file: &Integrity) -> Vec<Line> {
    let calls = count(file.usable_calls, "call");
    let summary = match file.verdict {
        Verdict::Intact => {
            format!("{calls}, and all {} pass their checks", count(file.file_bytes, "byte"))
        }
        Verdict::Incomplete => format!("no damage in its {calls}"),
        Verdict::Damaged if file.malformed.is_some() => "it cannot be replayed".into(),
        Verdict::Damaged => format!("{calls} can still be used"),
    };
    let mut rows = Vec::new();
    rows.extend(
        file.damage.iter().take(SHOWN).map(|it| format!("  at byte {}: {}", it.at, it.what)),
    );
    rows.extend((file.damage.len() > SHOWN).then(|| "  and more, which --json lists".into()));
    rows.extend(file.malformed.iter().map(|it| format!("  at call {}: {}", it.call, it.what)));
    rows.extend(file.missing.iter().map(|why| format!("  {why}")));
    rows.extend(
        (file.verdict == Verdict::Damaged).then(|| "  next: copy or capture it again".into()),
    );
    let heading = verdict_line(file.verdict, format!("{}: {summary}", file.path));
    [heading].into_iter().chain(rows.into_iter().map(Line::from)).collect()
}
