//! One difference of a replay, with what the trace says of it.

use std::collections::BTreeMap;

use hrr_analysis::{CallFormatter, Named, Place, Problem, Writer};
use hrr_api::status_name;
use hrr_format::{Platform, Trace};
use serde::Serialize;

use crate::failure::Failure;
use crate::judging::{Cause, Difference, Finding};

#[derive(Serialize)]
pub struct Explained<'a> {
    #[serde(flatten)]
    pub difference: &'a Difference,
    pub function: String,
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    site: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    range: Option<String>,
    /// Where the first differing byte was read from.
    source: Option<Place>,
    /// The call that last wrote that byte.
    #[serde(skip_serializing_if = "Option::is_none")]
    writer: Option<Writer>,
    /// For a checkpoint, the launch that it is of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch: Option<Named>,
    /// Where the order is the cause, the race that is nearest to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    race: Option<hrr_analysis::Finding>,
    #[serde(flatten)]
    pub failure: Option<Failure>,
}

impl Explained<'_> {
    fn readback(&self) -> Option<(u64, Cause)> {
        match self.difference.finding {
            Finding::Bytes { first_offset, cause, .. }
            | Finding::Digest { first_offset, cause, .. } => Some((first_offset, cause)),
            _ => None,
        }
    }

    /// Whether `hrr check` has more to say.
    pub fn is_for_check(&self) -> bool {
        matches!(
            self.readback(),
            Some((_, Cause::Order | Cause::Race { .. } | Cause::ComputedFromUnwritten))
        )
    }
}

fn add_history(trace: &Trace, all: &mut [Explained]) -> anyhow::Result<()> {
    let offsets: BTreeMap<_, _> =
        all.iter().filter_map(|it| Some((it.difference.call, it.readback()?.0))).collect();
    let (mut writers, launches) = (
        hrr_analysis::last_writers(trace, &offsets)?,
        hrr_analysis::checked_launches(trace, offsets.into_keys())?,
    );
    let is_of_order = |it: &Explained| matches!(it.readback(), Some((_, Cause::Order)));
    let checked = all
        .iter()
        .any(is_of_order)
        .then(|| hrr_analysis::check(trace, Default::default(), false))
        .transpose()?;
    for explained in all.iter_mut().filter(|it| it.readback().is_some()) {
        let call = explained.difference.call;
        (explained.writer, explained.launch) =
            (writers.remove(&call), launches.get(&call).copied().map(Named::call));
        let races = checked
            .iter()
            .flat_map(|it| &it.findings)
            .filter(|it| it.kind == Problem::Race && is_of_order(explained));
        let races = races
            .filter_map(|it| Some((it, [it.other.as_ref()?.call, it.at.call])))
            .filter(|(_, calls)| calls[0] <= call);
        let nearest = races.min_by_key(|(race, calls)| {
            let has_writer =
                explained.writer.as_ref().is_some_and(|it| calls.contains(&it.by.call));
            let is_elsewhere = race.bytes.as_ref().map(|it| it.buffer.made_by)
                != explained.source.as_ref().map(|it| it.made_by);
            (!calls.contains(&call), !has_writer, is_elsewhere, calls[1].abs_diff(call))
        });
        explained.race = nearest.map(|(race, _)| race.clone());
    }
    Ok(Named::tell(trace, all.iter_mut().flat_map(|it| &mut it.launch))?)
}

pub fn explain<'a>(
    trace: &Trace,
    differences: &'a [Difference],
) -> anyhow::Result<Vec<Explained<'a>>> {
    let (mut narrator, mut explained) = (CallFormatter::new(trace), Vec::new());
    let mut calls = trace.calls();
    for group in differences.chunk_by(|a, b| a.call == b.call) {
        let mut found = None;
        while let Some(call) = calls.next().transpose()? {
            if call.number >= group[0].call {
                found = Some((narrator.tell(&call), call));
                break;
            }
            narrator.skip(&call);
        }
        for difference in group {
            explained.push(Explained {
                difference,
                site: found.as_ref().and_then(|(told, _)| told.site.clone()),
                range: found.as_ref().and_then(|(told, _)| told.range.clone()),
                writer: None,
                launch: None,
                race: None,
                failure: difference
                    .inquest
                    .as_ref()
                    .map(|it| Failure::of(trace, difference, it))
                    .transpose()?,
                function: found.as_ref().map_or(String::new(), |(told, _)| told.function.clone()),
                text: found.as_ref().map_or(String::new(), |(told, _)| told.text()),
                source: match (&found, &difference.finding) {
                    (
                        Some((_, call)),
                        Finding::Bytes { first_offset, .. } | Finding::Digest { first_offset, .. },
                    ) => narrator.source(call, *first_offset),
                    _ => None,
                },
            });
        }
    }
    add_history(trace, &mut explained)?;
    Ok(explained)
}

pub fn describe(explained: &Explained, platform: Platform, replays: usize) -> Vec<String> {
    let at = match &explained.launch {
        Some(launch) => format!("after call {}: {}", launch.call, launch.text),
        None => format!("at call {}: {}", explained.difference.call, explained.text),
    };
    let (site, range) = explained
        .launch
        .as_ref()
        .map_or((&explained.site, &explained.range), |it| (&it.site, &it.range));
    let site = crate::output::whereabouts(site, range).map(|text| format!("  {text}"));
    let writer = explained.writer.iter().filter(|_| explained.launch.is_none()).map(
        |Writer { by, certain }| {
            let (guess, site) = (
                if *certain { "" } else { " (a guess from its arguments)" },
                by.site.as_ref().map_or(String::new(), |it| format!(", at {it}")),
            );
            format!("  last written by {}{guess}: {}{site}", by.title(), by.text)
        },
    );
    let source = explained.source.as_ref().map(|Place { allocation, size, made_by, offset }| {
        format!("  that is offset {offset} of {allocation} ({size} B, from call {made_by})")
    });
    let readback = |what: String, detail: Vec<String>, cause: Cause| {
        let label = match cause {
            Cause::Inexact { .. } => "INEXACT",
            _ if explained.difference.is_unstable() => "UNSTABLE",
            _ => "MISMATCH",
        };
        let repeated = explained.difference.outcomes.map(|outcomes| match outcomes {
            1 => "  the replays agree with each other".into(),
            _ => format!("  {replays} replays gave {outcomes} different results"),
        });
        let cause = match cause {
            Cause::Unstable if explained.difference.is_unstable() => {
                "floating-point atomics, a clock or a race; --tolerance allows for the first".into()
            }
            Cause::Inexact { .. } => format!(
                "{} ({}); --tolerance allows for that",
                why(cause),
                explained.difference.instructions.join(", ")
            ),
            Cause::Order if explained.race.is_some() => {
                let race = explained.race.iter().map(|race| &race.what);
                race.fold(why(cause), |cause, what| {
                    format!("{cause}; {}", what.replace(" them", " the same bytes"))
                })
            }
            _ => why(cause),
        };
        let head = [format!("{label} {at}")]
            .into_iter()
            .chain(site.clone())
            .chain([what])
            .chain(source)
            .chain(detail)
            .chain(writer);
        head.chain(repeated).chain([format!("  cause: {cause}")]).collect()
    };
    match &explained.difference.finding {
        &Finding::Status { recorded, replayed } => {
            let [recorded, replayed] =
                [recorded, replayed].map(|status| status_name(platform, status));
            [format!("MISMATCH {at}")].into_iter().chain(site.clone()).chain([format!("  returned {replayed}, recorded {recorded}")]).collect()
        }
        Finding::Death { .. } | Finding::Fault { .. } | Finding::Hang { .. } => unreachable!("it has an inquest"),
Finding::Bytes { size, differing, first_offset, recorded, replayed, cause, .. } => readback(
            format!("  {differing} of {size} bytes differ, from offset {first_offset}"),
            vec![format!("  recorded  {recorded}"), format!("  replayed  {replayed}")],
            *cause,
        ),
        Finding::Digest { size, first_offset, cause } if explained.launch.is_some() => readback(
format!("  it is the first launch whose output differs: the hash of {size} bytes, in the chunk from offset {first_offset}"), Vec::new(), *cause),
Finding::Digest { size, first_offset, cause } => readback(
            format!("  the hash of its {size} bytes differs, in the chunk from offset {first_offset}"),
            vec![ "  a hash cannot tell which bytes differ, or by how much, or allow for moved pointers".into(),
                "  capture without --digests-only to see them".into(),
            ],
            *cause,
        ),
    }
}

fn why(cause: Cause) -> String {
    match cause {
        Cause::AfterLeftOut { left_out_call } => {
            return format!("perhaps hrr's own: call {left_out_call}, before it, could not be replayed whole");
        }
        Cause::ComputedFromUnwritten => {
            "computed from memory that was never written: another fill changes it"
        }
        Cause::NotWritten => "the replay never wrote these bytes, but the recorded run did",
        Cause::Race { null_stream_call, unordered_call } => {
            return format!(
                "a race: it is right once the null stream is drained, \
                 and call {null_stream_call} there is not ordered before call {unordered_call}"
            );
        }
        Cause::Order => "a race: it changes with the order of the streams",
Cause::Unstable => "an unstable kernel (atomics, a clock), or a race that the trace does not show: it changes from replay to replay",
        Cause::Inexact { launch } => { return format!("perhaps no fault: call {launch} fed these bytes, and ran what silicon approximates or orders in its own way"); }
        Cause::Repeatable => "a true difference: neither the fill nor the order changes it",
        Cause::Unknown => "not known: further replays failed before this call",
    }
    .into()
}
