//! One status or readback that a replay did not give as it was recorded.

use hrr_analysis::{FindingKind, LastWriter, Place, TypeSource};
use hrr_api::Api;
use hrr_engine::replay::{
    Cause, Doubt, Experiment, Explained, Finding, Numbers, SPREAD_MULTIPLE, Spread,
};

use super::failure::what_happened;
use super::words::{count, type_words, whereabouts};
use crate::terminal::{Line, Tone};

/// `replays` is how many replays there were. A death, a fault or a hang is for [`super::failure`].
pub fn lines(explained: &Explained, api: &Api, replays: usize) -> Vec<Line> {
    let difference = explained.difference;
    let (at, site, range) = match &explained.launch {
        Some(launch) => (
            format!(" after {}: {}", launch.title(), launch.headline()),
            &launch.site,
            &launch.range,
        ),
        None => (
            format!(" at call {}: {}", difference.call, explained.headline()),
            &explained.site,
            &explained.range,
        ),
    };
    let mut rows: Vec<_> = whereabouts(site, range).collect();
    let source = explained.source.as_ref().map(|Place { allocation, size, made_by, offset }| {
        format!("that is offset {offset} of {allocation} ({size} B, from call {made_by})")
    });
    match &difference.finding {
        &Finding::Status { recorded, replayed } => {
            let [recorded, replayed] = [recorded, replayed].map(|status| api.status_name(status));
            rows.push(format!("returned {replayed}, recorded {recorded}"));
        }
        Finding::Bytes {
            size,
            differing,
            first_offset,
            recorded,
            replayed,
            numbers,
            spread,
            ..
        } => {
            rows.push(format!("{differing} of {size} bytes differ, from offset {first_offset}"));
            rows.extend(source);
            if numbers.as_ref().is_none_or(|it| it.typed.source == TypeSource::Guess) {
                rows.extend([format!("recorded  {recorded}"), format!("replayed  {replayed}")]);
            }
            rows.extend(numbers.iter().flat_map(|it| as_numbers(it, *spread)));
        }
        Finding::Diverged { then_call, then } => {
            rows.push("this readback differed, and the replay went on with the calls that the program made for the recorded value".into());
            rows.push(format!("then {} in call {then_call}", what_happened(api, then)));
            rows.push(
                "that may follow from the difference alone, so it is not put down to the program"
                    .into(),
            );
        }
        Finding::Digest { size, first_offset, .. } if explained.launch.is_some() => {
            rows.push(format!("this is the first launch whose output differs: the hash of {size} bytes, in the chunk from offset {first_offset}"));
            rows.extend(source);
        }
        Finding::Digest { size, first_offset, .. }
            if hrr_api::Function::named(&explained.function).is_some_and(|it| it.is_exchange()) =>
        {
            rows.push(format!("this rank sends other data: the hash of {size} bytes differs, in the chunk from offset {first_offset}"));
            rows.extend(source);
        }
        Finding::Digest { size, first_offset, .. } => {
            rows.push(format!(
                "the hash of its {size} bytes differs, in the chunk from offset {first_offset}"
            ));
            rows.extend(source);
            rows.push("a hash cannot tell which bytes differ, or by how much, or allow for moved pointers".into());
            rows.push("capture without --digests-only to see them".into());
        }
        Finding::Death { .. } | Finding::Fault { .. } | Finding::Hang { .. } => {
            unreachable!("a failure has a diagnosis")
        }
    }
    let cause = difference.finding.readback().map(|(_, cause)| cause);
    if let Some(cause) = cause {
        rows.extend(explained.writer.as_ref().filter(|_| explained.launch.is_none()).map(writer));
        rows.extend(difference.outcomes.map(|outcomes| match outcomes {
            1 => "the replays agree with each other".into(),
            _ => format!("{replays} replays gave {outcomes} different results"),
        }));
        rows.push(format!("cause: {}", why(explained, cause)));
        rows.extend(difference.doubts.iter().map(|it| format!("  perhaps {}", doubt(*it))));
    }
    let heading = match cause {
        Some(Cause::Inexact { .. }) => Line::verdict(Tone::Unsure, "INEXACT", at),
        _ if matches!(difference.finding, Finding::Diverged { .. }) => {
            Line::verdict(Tone::Bad, "DIVERGED", at)
        }
        _ if difference.is_unstable() => Line::verdict(Tone::Bad, "UNSTABLE", at),
        _ => Line::verdict(Tone::Bad, "MISMATCH", at),
    };
    [heading].into_iter().chain(rows.iter().map(|row| format!("  {row}").into())).collect()
}

fn as_numbers(numbers: &Numbers, spread: Option<Spread>) -> Vec<String> {
    let Numbers { typed, elements, differing, first_index, recorded, replayed, .. } = numbers;
    let width = recorded.iter().chain(replayed).map(String::len).max().unwrap_or(0);
    let row = |label: &str, all: &[String]| {
        all.iter().fold(label.to_string(), |row, number| format!("{row}  {number:>width$}"))
    };
    let error =
        numbers.largest_error.map_or(String::new(), |error| match typed.element.is_float() {
            true => format!(", by up to {error:.1e}"),
            false => format!(", by up to {error}"),
        });
    let summary = format!(
        "as {}, {differing} of {elements} elements differ{error}, from index {first_index}",
        type_words(*typed)
    );
    let spread = spread.map(|Spread { spread, replays }| {
        format!(
            "that is over {SPREAD_MULTIPLE} times the spread of {}, which is {spread:.1e}",
            count(replays as u64, "replay")
        )
    });
    [summary, row("recorded", recorded), row("replayed", replayed)]
        .into_iter()
        .chain(spread)
        .collect()
}

fn writer(LastWriter { by, certain }: &LastWriter) -> String {
    let guess = if *certain { "" } else { " (a guess from its arguments)" };
    let site = by.site.as_ref().map_or(String::new(), |it| format!(", at {it}"));
    format!("last written by {}{guess}: {}{site}", by.title(), by.headline())
}

fn why(explained: &Explained, cause: Cause) -> String {
    match cause {
        Cause::AfterLeftOut { left_out_call } => format!(
            "possibly caused by hrr: the earlier call {left_out_call} was not fully replayed"
        ),
        Cause::ComputedFromUnwritten => {
            "computed from memory that was never written: the result changes with --fill".into()
        }
        Cause::NotWritten => "the replay never wrote these bytes, but the recorded run did".into(),
        Cause::Race { null_stream_call, unordered_call } => format!(
            "a race: the bytes match once the null stream is drained, \
                 and call {null_stream_call} there is not ordered before call {unordered_call}"
        ),
        Cause::Order => {
            let race = explained.race.as_ref().and_then(|it| it.race.as_ref());
            let race =
                race.map_or(String::new(), |it| format!("; {}", it.describe("the same bytes")));
            format!("a race: the result changes with the order of the streams{race}")
        }
        Cause::Unstable if explained.difference.is_unstable() => {
            "floating-point atomics, a clock or a race; --tolerance auto allows for the atomics"
                .into()
        }
        Cause::Unstable => String::from(
            "an unstable kernel (atomics, a clock), or a race that the trace does not show: \
             the result changes from replay to replay",
        ),
        Cause::Inexact { launch } => format!(
            "possibly harmless: these bytes depend on call {launch}, which ran instructions that a real GPU approximates or \
             orders in its own way ({}); --tolerance allows for that",
            explained.difference.instructions.join(", ")
        ),
        Cause::Repeatable => {
            format!("a true difference: {}, and hrr finds no race before it", tried(explained))
        }
        Cause::Unknown if explained.difference.doubts.is_empty() => {
            "not known: further replays failed before this call".into()
        }
        Cause::Unknown => format!("not known: {}", tried(explained)),
    }
}

fn tried(explained: &Explained) -> String {
    let all = explained.difference.tried.iter().map(|it| match it {
        Experiment::OtherFill => "with another fill of new memory",
        Experiment::Serial => "with one operation at a time",
        Experiment::OtherOrder => "with the streams in another order",
    });
    let same = match explained.difference.finding {
        Finding::Bytes { spread: Some(it), .. } if it.spread > 0.0 => {
            "the numbers are the same, but for their noise,"
        }
        _ => "the bytes are the same",
    };
    format!("{same} in a replay {}", all.collect::<Vec<_>>().join(", and "))
}

/// Words to follow "perhaps".
fn doubt(doubt: Doubt) -> String {
    match doubt {
        Doubt::Finding { call, kind } => {
            let what = match kind {
                FindingKind::Race => "a race",
                FindingKind::PinnedReuse => "a store by the host under running work",
                _ => "a misuse of memory",
            };
            format!("{what}, which `hrr check` finds at call {call}")
        }
        Doubt::SharedStream { call, other_call } => format!(
            "the order of threads that share a stream: calls {call} and {other_call} were made at the same time"
        ),
        Doubt::UnstableReadback { call } => {
            format!("an unstable kernel: the readback in call {call} changes from replay to replay")
        }
        Doubt::MovedPointers { words } => format!(
            "memory that is not at its recorded address: hrr translated {} by a heuristic",
            count(words, "pointer")
        ),
        Doubt::Collective { call } => format!(
            "a kernel that adds in no fixed order: from call {call} on, the recorded run shared the GPU with collectives"
        ),
        Doubt::NotRecorded => "GPU work of the run that is not in the trace".into(),
    }
}
