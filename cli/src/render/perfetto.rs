//! A timeline in the JSON form of the Trace Event Format, with an arrow for each race.

use std::collections::HashMap;
use std::io::Write;

use hrr_analysis::{Bar, FindingKind, GpuTimes, Track};
use hrr_format::Trace;
use serde_json::{Value, json};

use super::check::heading;
use crate::terminal::json_text;

/// The process id and thread id under which the viewer shows a track.
fn ids(track: Track) -> (u64, u64) {
    match track {
        Track::Markers(thread) => (3, 2 * u64::from(thread) + 1 + (1 << 20)),
        Track::Thread(thread) => (1, 2 * u64::from(thread) + 1),
        Track::Stream(_, queue) => (2, 2 * queue as u64 + 2),
    }
}

pub fn write(trace: &Trace, times: &GpuTimes, out: &mut impl Write) -> hrr_engine::Result<()> {
    let checked = hrr_analysis::check(trace, Default::default(), false)?;
    let races: Vec<_> = checked.findings.iter().filter(|it| it.kind == FindingKind::Race).collect();
    let ends = races.iter().flat_map(|race| race.other.iter().chain([&race.at]));
    let mut places: HashMap<_, _> = ends.map(|end| ((end.call, end.node), None)).collect();
    let (mut between, mut written) = ("{\"displayTimeUnit\":\"ns\",\"traceEvents\":[", Ok(()));
    let mut add = |event: Value| {
        if written.is_ok() {
            written = json_text(&event)
                .and_then(|text| write!(out, "{}\n{text}", std::mem::replace(&mut between, ",")));
        }
    };
    let streams = match times.is_empty() {
        true => "streams (their order; the times are not measured)",
        false => "streams (each length is from a replay; each start is the earliest possible)",
    };
    for (pid, name) in [(1, "host"), (2, streams), (3, "markers")] {
        add(json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}));
    }
    let names = hrr_analysis::timeline(
        trace,
        times,
        |Bar { call, node, track, label, site, kind, start_ns, duration_ns }| {
            let ((pid, tid), [ts, dur]) =
                (ids(track), [start_ns, duration_ns].map(|ns| ns as f64 / 1e3));
            places
                .get_mut(&(call, node))
                .into_iter()
                .for_each(|place| *place = Some((pid, tid, ts + dur / 2.0)));
            let mut args = json!({"call": call});
            node.inspect(|node| args["node"] = json!(node));
            site.inspect(|site| args["site"] = json!(**site));
            if matches!(track, Track::Stream(..)) && !times.is_empty() {
                args["measured"] = json!(times.contains_key(&(call, node)));
            }
            add(
                json!({"ph": "X", "name": label, "cat": kind.to_string(), "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}),
            );
        },
    )?;
    for (track, name) in std::collections::BTreeMap::from_iter(names) {
        add(
            json!({"ph": "M", "name": "thread_name", "pid": ids(track).0, "tid": ids(track).1, "args": {"name": name}}),
        );
    }
    for (id, race) in (1..).zip(races) {
        let mut ends: Vec<_> = race
            .other
            .iter()
            .chain([&race.at])
            .filter_map(|end| places[&(end.call, end.node)])
            .collect();
        // An arrow must go forwards in time.
        ends.sort_by(|a, b| a.2.total_cmp(&b.2));
        for ((pid, tid, ts), phase) in ends.into_iter().zip(["s", "f"]) {
            add(
                json!({"ph": phase, "bp": "e", "id": id, "name": heading(race).into_text(), "cat": "race", "pid": pid, "tid": tid, "ts": ts}),
            );
        }
    }
    written?;
    Ok(writeln!(out, "\n]}}")?)
}
