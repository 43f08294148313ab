//! Where two runs first differ.

use hrr_analysis::{CallDifference, DifferenceKind};
use hrr_api::Api;
use hrr_engine::tasks::diff::{Comparison, Verdict};
use hrr_format::Platform;
use serde_json::{Value, json};

use super::words::{count, row, tone, whereabouts};
use crate::terminal::Line;

/// What the two runs are called.
const SIDES: [&str; 2] = ["a", "b"];

fn missing(comparison: &Comparison) -> Vec<String> {
    let sides = SIDES.into_iter().zip(&comparison.missing);
    sides.flat_map(|(name, all)| all.iter().map(move |what| format!("{name}: {what}"))).collect()
}

pub fn json(comparison: &Comparison) -> Value {
    json!({
        "verdict": comparison.verdict(),
        "differences": comparison.diff.differences,
        "calls_aligned": comparison.diff.calls_aligned,
        "missing": missing(comparison),
    })
}

pub fn lines(comparison: &Comparison) -> Vec<Line> {
    let (diff, verdict) = (&comparison.diff, comparison.verdict());
    let word = match verdict {
        Verdict::Same => "SAME",
        Verdict::Incomplete => "INCOMPLETE",
        Verdict::Different => "DIFFERENT",
    };
    let rest = if diff.differences.is_empty() { ", with equal statuses and data" } else { "" };
    let summary = format!(": the runs have {} in common{rest}", count(diff.calls_aligned, "call"));
    let differences = diff.differences.iter().flat_map(|it| difference(comparison.platforms, it));
    differences
        .map(Line::from)
        .chain([Line::verdict(tone(verdict.grade()), word, summary)])
        .chain(missing(comparison).iter().map(|what| row("missing", what)))
        .collect()
}

fn difference(platforms: [Platform; 2], unlike: &CallDifference) -> Vec<String> {
    let what = match unlike.kind {
        _ if unlike.launches.is_some() => "OUTPUT of a launch",
        DifferenceKind::Call => "CALL",
        DifferenceKind::Status => "STATUS",
        DifferenceKind::Code => "CODE object",
        DifferenceKind::Upload => "UPLOAD",
        DifferenceKind::Readback => "READBACK",
        DifferenceKind::StructArgument => "STRUCT argument of a kernel (perhaps only its padding)",
    };
    let place = match (unlike.offset, &unlike.bytes) {
        (Some(offset), Some(_)) => format!(", from offset {offset}"),
        (Some(offset), None) => format!(", in the chunk from offset {offset}"),
        _ => String::new(),
    };
    let argument = unlike.argument.as_ref().map_or(String::new(), |it| format!(", in {it}"));
    let mut lines =
        vec![format!("the first {what} that differs{argument}{place} ({} in all)", unlike.count)];
    for (side, name) in SIDES.into_iter().enumerate() {
        let Some(call) =
            unlike.launches.as_ref().map(|it| &it[side]).or(unlike.calls[side].as_ref())
        else {
            lines.push(format!("  {name}  has no such call"));
            continue;
        };
        lines.push(format!("  {name}  call {}: {}", call.call, call.headline()));
        lines.extend(whereabouts(&call.site, &call.range).map(|text| format!("     {text}")));
        lines.extend(unlike.bytes.iter().map(|bytes| format!("     {}", bytes[side])));
        let value = unlike.argument.iter().zip(&unlike.values);
        lines.extend(value.map(|(name, values)| format!("     {name}: {}", values[side])));
        if unlike.kind == DifferenceKind::Status {
            let status = unlike.statuses[side].map(|it| Api::of(platforms[side]).status_name(it));
            lines.push(format!(
                "     {}",
                status.map_or("never returned".into(), |it| format!("returned {it}"))
            ));
        }
    }
    lines.push(String::new());
    lines
}
