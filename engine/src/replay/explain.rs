//! Adds to each difference of a replay what the trace says about it.

use std::collections::BTreeMap;

use hrr_analysis::{CallFormatter, CallRef, FindingKind, LastWriter, Launched, Place};
use hrr_format::Trace;
use serde::Serialize;

use super::failure::Failure;
use super::report::{Cause, Difference};
use crate::error::Result;

/// A difference, with its call in words and the history of its bytes.
#[derive(Serialize)]
pub struct Explained<'a> {
    #[serde(flatten)]
    pub difference: &'a Difference,
    pub function: String,
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub site: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launched: Option<Launched>,
    /// Where the first differing byte was read from.
    pub source: Option<Place>,
    /// The call that last wrote that byte.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub writer: Option<LastWriter>,
    /// For a checkpoint, the launch whose output it hashes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch: Option<CallRef>,
    /// Where the order is the cause, the race that is nearest to it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub race: Option<hrr_analysis::Finding>,
    #[serde(flatten)]
    pub failure: Option<Failure>,
}

impl Explained<'_> {
    /// The call as a line of a report.
    pub fn headline(&self) -> &str {
        self.launched.as_ref().map_or(&self.text, |it| &it.headline)
    }
}

/// `differences` are in the order of their calls.
pub fn explain<'a>(trace: &Trace, differences: &'a [Difference]) -> Result<Vec<Explained<'a>>> {
    let (mut formatter, mut explained) = (CallFormatter::new(trace), Vec::new());
    let mut calls = trace.calls();
    for group in differences.chunk_by(|a, b| a.call == b.call) {
        let mut found = None;
        while let Some(call) = calls.next().transpose()? {
            if call.number >= group[0].call {
                found = Some((formatter.format(&call), call));
                break;
            }
            formatter.skip(&call);
        }
        for difference in group {
            explained.push(Explained {
                difference,
                site: found.as_ref().and_then(|(formatted, _)| formatted.site.clone()),
                range: found.as_ref().and_then(|(formatted, _)| formatted.range.clone()),
                launched: found.as_ref().and_then(|(formatted, _)| formatted.launched.clone()),
                writer: None,
                launch: None,
                race: None,
                failure: difference
                    .diagnosis
                    .as_ref()
                    .map(|it| Failure::of(trace, difference, it))
                    .transpose()?,
                function: found
                    .as_ref()
                    .map_or(String::new(), |(formatted, _)| formatted.function.clone()),
                text: found.as_ref().map_or(String::new(), |(formatted, _)| formatted.text()),
                source: found
                    .as_ref()
                    .zip(difference.finding.readback())
                    .and_then(|((_, call), (offset, _))| formatter.source(call, offset)),
            });
        }
    }
    add_history(trace, &mut explained)?;
    Ok(explained)
}

/// Gives each readback its last writer, and its launch or race if it has one.
fn add_history(trace: &Trace, all: &mut [Explained]) -> Result<()> {
    let offsets: BTreeMap<_, _> = all
        .iter()
        .filter_map(|it| Some((it.difference.call, it.difference.finding.readback()?.0)))
        .collect();
    let (mut writers, launches) = (
        hrr_analysis::last_writers(trace, &offsets)?,
        hrr_analysis::checkpointed_launches(trace, offsets.into_keys())?,
    );
    let is_of_order =
        |it: &Explained| matches!(it.difference.finding.readback(), Some((_, Cause::Order)));
    let checked = all
        .iter()
        .any(is_of_order)
        .then(|| hrr_analysis::check(trace, Default::default(), false))
        .transpose()?;
    for explained in all.iter_mut().filter(|it| it.difference.finding.readback().is_some()) {
        let call = explained.difference.call;
        (explained.writer, explained.launch) =
            (writers.remove(&call), launches.get(&call).cloned());
        let races = checked
            .iter()
            .flat_map(|it| &it.findings)
            .filter(|it| it.kind == FindingKind::Race && is_of_order(explained));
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
    Ok(CallRef::fill_in(trace, all.iter_mut().flat_map(|it| &mut it.launch))?)
}
