//! `hrr diff`.

use std::path::PathBuf;

use hrr_analysis::{Aspect, Unlike};
use hrr_api::status_name;
use hrr_format::Trace;
use serde_json::json;

use crate::output::{count, print_json, print_lines};
use crate::set::Set;

#[derive(clap::Args)]
pub struct Diff {
    /// The trace of one run
    a: PathBuf,
    /// That of another
    b: PathBuf,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn lines(traces: [&Trace; 2], unlike: &Unlike) -> Vec<String> {
    let what = match unlike.kind {
        _ if unlike.launches.is_some() => "OUTPUT of a launch",
        Aspect::Call => "CALL",
        Aspect::Status => "STATUS",
        Aspect::Code => "CODE object",
        Aspect::Upload => "UPLOAD",
        Aspect::Readback => "READBACK",
        Aspect::StructArgument => "STRUCT among a kernel's arguments, perhaps only in its padding,",
    };
    let place = match (unlike.offset, &unlike.bytes) {
        (Some(offset), Some(_)) => format!(", from offset {offset}"),
        (Some(offset), None) => format!(", in the chunk from offset {offset}"),
        _ => String::new(),
    };
    let mut lines = vec![format!("the first {what} that differs{place} ({} in all)", unlike.count)];
    for (side, name) in ["a", "b"].into_iter().enumerate() {
        let Some(call) =
            unlike.launches.as_ref().map(|it| &it[side]).or(unlike.calls[side].as_ref())
        else {
            lines.push(format!("  {name}  has no such call"));
            continue;
        };
        lines.push(format!("  {name}  call {}: {}", call.call, call.text));
        lines.extend(
            crate::output::whereabouts(&call.site, &call.range).map(|text| format!("     {text}")),
        );
        lines.extend(unlike.bytes.iter().map(|bytes| format!("     {}", bytes[side])));
        if unlike.kind == Aspect::Status {
            let status = unlike.statuses[side]
                .map(|it| status_name(traces[side].header.process.platform, it));
            lines.push(format!(
                "     {}",
                status.map_or("never returned".into(), |it| format!("returned {it}"))
            ));
        }
    }
    lines.push(String::new());
    lines
}

pub fn command(args: &Diff) -> anyhow::Result<u8> {
    let sets = [Set::open_one(&args.a)?, Set::open_one(&args.b)?];
    let traces = sets.each_ref().map(|set| &set.members[0].trace);
    let diff = hrr_analysis::diff(traces)?;
    let missing: Vec<_> = ["a", "b"]
        .into_iter()
        .zip(traces)
        .flat_map(|(name, it)| it.missing().into_iter().map(move |what| format!("{name}: {what}")))
        .collect();
    let (status, verdict) = match () {
        _ if diff.differences.iter().any(|it| it.kind != Aspect::StructArgument) => {
            (1, "different")
        }
        _ if !diff.differences.is_empty() || !missing.is_empty() => (3, "incomplete"),
        _ => (0, "same"),
    };
    if args.json {
        print_json(
            &json!({"verdict": verdict, "differences": diff.differences, "calls_aligned": diff.calls_aligned, "missing": missing}),
        )?;
    } else {
        let rest = if diff.differences.is_empty() { ", with equal statuses and data" } else { "" };
        let summary = format!(
            "{}: the runs have {} in common{rest}",
            verdict.to_uppercase(),
            count(diff.calls_aligned, "call")
        );
        let missing = missing.iter().map(|what| format!("  missing    {what}"));
        print_lines(
            diff.differences
                .iter()
                .flat_map(|it| lines(traces, it))
                .chain([summary])
                .chain(missing),
        )?;
    }
    Ok(status)
}
