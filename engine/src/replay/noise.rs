//! Measures how much each readback changes from replay to replay, for `--tolerance auto`.
//!
//! A few replays say little about one number: rounding makes noise come in jumps, so they may all
//! agree for some steps and then part. A readback that a loop repeats, such as each step's loss,
//! therefore takes the widest spread among its repeats, up to a few steps ahead. The first of them
//! has only its own, since no noise has built up yet, and that is where a small fault shows best.

use std::collections::{BTreeMap, HashMap};

use hrr_analysis::{Readback, Series, Typed};
use hrr_format::Trace;
use hrr_playback::Pass;
use serde::Serialize;

use super::numbers::{largest, type_of};
use super::tolerance::{Bounds, Limit};
use crate::error::{Error, Result};

/// How many times its spread a readback may lie from the recording.
pub const SPREAD_MULTIPLE: f64 = 4.0;
/// How many replays a spread is measured over, and how many at most if it is too narrow.
const LEAST_REPLAYS: usize = 5;
const MOST_REPLAYS: usize = 12;
/// How many later repeats of a readback count towards its spread.
const AHEAD: usize = 8;

/// How far apart the replays of a readback lie.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Spread {
    pub spread: f64,
    #[serde(rename = "spread_replays")]
    pub replays: usize,
}

/// One readback of floats that some replay did not give as recorded.
struct Noisy {
    typed: Typed,
    recorded: Vec<u8>,
    /// The size of its largest number.
    scale: f64,
}

#[derive(Default)]
pub struct Noise(pub HashMap<u64, (Limit, Spread)>);

/// The passes that measure the noise of one trace.
pub struct Samples<'a> {
    pub trace: &'a Trace,
    pub readbacks: &'a BTreeMap<u64, Readback>,
    /// The replays that are judged.
    pub judged: Vec<&'a Pass>,
    pub passes: Vec<&'a Pass>,
}

impl Samples<'_> {
    /// What each pass that got to a readback read there.
    fn values<'b>(&'b self, call: u64, recorded: &'b [u8]) -> Vec<&'b [u8]> {
        let has_passed = |pass: &Pass| pass.finished().is_some() && call <= pass.progress.last_call;
        let value = |pass: &&'b Pass| pass.bytes(call).or(has_passed(pass).then_some(recorded));
        self.passes.iter().filter_map(value).collect()
    }

    fn noisy(&self, call: u64, readback: &Readback) -> Result<Option<Noisy>> {
        let other = self.judged.iter().chain(&self.passes).find_map(|pass| pass.bytes(call));
        let Some(other) = other.filter(|_| self.trace.has_bytes(&readback.payload)) else {
            return Ok(None);
        };
        let recorded = self.trace.read(&readback.payload).map_err(Error::UnreadableReadback)?;
        let typed = type_of(readback.typed, None, [&recorded, other]);
        Ok(typed.filter(|it| it.element.is_float()).map(|typed| Noisy {
            typed,
            scale: largest(typed.element, &recorded),
            recorded,
        }))
    }

    /// The widest gap between two passes, in any one element.
    fn spread(&self, call: u64, Noisy { typed, recorded, .. }: &Noisy) -> Spread {
        let (values, width) = (self.values(call, recorded), typed.element.width());
        let gap = |at: usize| {
            let numbers = values.iter().map(|it| typed.element.number(&it[at..at + width]));
            let numbers = numbers.filter(|it| it.is_finite());
            numbers.clone().fold(f64::MIN, f64::max) - numbers.fold(f64::MAX, f64::min)
        };
        let spread = (0..recorded.len()).step_by(width).map(gap).filter(|it| it.is_finite());
        Spread { spread: spread.fold(0.0, f64::max), replays: values.len() }
    }

    /// Also gives the last call of a further pass, if one is needed.
    pub fn measure(&self) -> Result<(Noise, Option<u64>)> {
        let mut all = HashMap::<Series, Vec<(u64, Option<(Typed, f64, Spread)>)>>::new();
        for (&call, readback) in self.readbacks {
            let noisy = self.noisy(call, readback)?;
            let measured = noisy.map(|it| (it.typed, it.scale, self.spread(call, &it)));
            all.entry(readback.series).or_default().push((call, measured));
        }
        let (mut noise, mut firsts) = (Noise::default(), Vec::new());
        for series in all.values() {
            let share = |(_, it): &(_, Option<(_, f64, Spread)>)| {
                it.filter(|(_, scale, _)| *scale > 0.0)
                    .map_or(0.0, |(_, scale, it)| it.spread / scale)
            };
            let widest = series.iter().scan(0f64, |widest, it| {
                *widest = widest.max(share(it));
                Some(*widest)
            });
            let widest: Vec<_> = widest.collect();
            let first_noisy = widest.partition_point(|it| *it == 0.0);
            firsts.push(series[0].0);
            for (nth, (call, measured)) in series.iter().enumerate() {
                let Some((typed, scale, mut spread)) = *measured else { continue };
                if nth > 0 {
                    let last = (nth.max(first_noisy) + AHEAD).min(series.len() - 1);
                    spread.spread = spread.spread.max(widest[last] * scale);
                }
                let bounds = Bounds { absolute: SPREAD_MULTIPLE * spread.spread, relative: 0.0 };
                noise.0.insert(*call, (Limit { typed, bounds }, spread));
            }
        }
        let further = match self.first_outside(&noise)? {
            _ if noise.0.is_empty() => None,
            _ if self.passes.len() < LEAST_REPLAYS => Some(u64::MAX),
            _ if self.passes.len() >= MOST_REPLAYS => None,
            outside => outside.map(|call| if firsts.contains(&call) { call } else { u64::MAX }),
        };
        Ok((noise, further))
    }

    /// The first readback of floats that is farther from the recording than its limit allows.
    fn first_outside(&self, noise: &Noise) -> Result<Option<u64>> {
        for (call, readback) in self.readbacks {
            let Some((limit, _)) = noise.0.get(call) else { continue };
            let recorded = self.trace.read(&readback.payload).map_err(Error::UnreadableReadback)?;
            let mut replayed = self.judged.iter().filter_map(|pass| pass.bytes(*call));
            if !replayed.all(|it| limit.allows(&recorded, it)) {
                return Ok(Some(*call));
            }
        }
        Ok(None)
    }
}
