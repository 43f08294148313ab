//! Lays out the page's timeline: a lane for each thread or stream, and a column for each piece of
//! work. `timeline.html` draws it. All lengths are in CSS pixels.

use std::collections::{BTreeSet, HashMap, VecDeque};

use hrr_analysis::{Bar, BarKind, CallRef, Finding, FindingKind, Track};
use hrr_api::Api;
use hrr_format::{Error, Trace};

use crate::render::count;

/// How many bars are drawn on each side of a blamed call.
const CONTEXT: usize = 4;
/// How many bars are drawn if no call is blamed. Twice as many may be drawn around blamed calls.
const MOST_BARS: usize = 400;
const LABEL_CHARS: usize = 17;

pub const COLUMN_WIDTH: usize = 132;
/// The width of the mark that stands for bars that are not drawn.
pub const GAP_WIDTH: usize = 24;
/// `style.css` gives the lanes' names the same height.
pub const LANE_HEIGHT: usize = 56;
pub const BAR_HEIGHT: usize = 24;

pub struct Timeline<'a> {
    /// The names of the lanes, from the top.
    pub lanes: Vec<String>,
    pub steps: Vec<Step>,
    /// How many steps the whole run has, drawn or not.
    pub total: usize,
    pub races: Vec<RaceLine<'a>>,
    pub width: usize,
}

/// A bar that is drawn.
pub struct Step {
    pub bar: Bar,
    /// The bar's left edge.
    pub x: usize,
    /// The bar's vertical middle.
    pub y: usize,
    pub is_blamed: bool,
    /// The bars just before this one are not drawn.
    pub follows_gap: bool,
}

/// The line that joins the two calls of a race.
pub struct RaceLine<'a> {
    pub finding: &'a Finding,
    /// The finding's position on the page, which the line links to.
    pub number: usize,
    pub from: (usize, usize),
    pub to: (usize, usize),
}

/// The bars that are worth drawing.
struct Selection {
    /// Each bar with its position among all the bars of the run.
    bars: Vec<(usize, Bar)>,
    total: usize,
    track_names: HashMap<Track, String>,
}

/// Selects the bars around the blamed calls or, if none of those has a bar, the first of the run.
fn select(trace: &Trace, blamed: &BTreeSet<u64>) -> Result<Selection, Error> {
    let (mut first, mut near, mut recent) = (Vec::new(), Vec::new(), VecDeque::new());
    let (mut total, mut until) = (0, 0);
    let track_names = hrr_analysis::timeline(trace, &Default::default(), |bar| {
        if matches!(bar.kind, BarKind::Call | BarKind::Range) {
            return;
        }
        first.extend((total < MOST_BARS).then(|| (total, bar.clone())));
        until = if blamed.contains(&bar.call) { total + CONTEXT + 1 } else { until };
        recent.push_back((total, bar));
        match total < until && near.len() < 2 * MOST_BARS {
            true => near.extend(recent.drain(..)),
            false => recent.drain(..recent.len().saturating_sub(CONTEXT)).for_each(drop),
        }
        total += 1;
    })?;
    Ok(Selection { bars: if near.is_empty() { first } else { near }, total, track_names })
}

impl<'a> Timeline<'a> {
    /// `findings` are in the page's order. The bars of the `blamed` calls are highlighted.
    pub fn of(
        trace: &Trace,
        findings: impl Iterator<Item = &'a Finding>,
        blamed: &BTreeSet<u64>,
    ) -> Result<Self, Error> {
        let Selection { bars, total, track_names } = select(trace, blamed)?;
        let tracks = Vec::from_iter(BTreeSet::from_iter(bars.iter().map(|(_, bar)| bar.track)));
        let (mut steps, mut x, mut next) = (Vec::new(), 8, 0);
        for (position, bar) in bars {
            let follows_gap = std::mem::replace(&mut next, position + 1) != position;
            x += if follows_gap { GAP_WIDTH } else { 0 };
            let lane = tracks.binary_search(&bar.track).unwrap_or(0);
            let y = lane * LANE_HEIGHT + LANE_HEIGHT / 2 + 5;
            steps.push(Step { x, y, is_blamed: blamed.contains(&bar.call), follows_gap, bar });
            x += COLUMN_WIDTH;
        }
        let races = findings
            .enumerate()
            .filter(|(_, finding)| finding.kind == FindingKind::Race)
            .filter_map(|(number, finding)| RaceLine::of(finding, number, &steps))
            .collect();
        let lanes = tracks.iter().map(|track| track_names[track].clone()).collect();
        Ok(Self { lanes, steps, total, races, width: x })
    }

    pub fn total_in_words(&self) -> String {
        count(self.total as u64, "step")
    }
}

impl Step {
    /// The text that fits in the bar: a kernel without its namespaces and template arguments, or a
    /// call without its API's prefix.
    pub fn short_label(&self) -> String {
        let label = self.bar.label.as_str();
        let name = if self.bar.kind == BarKind::Kernel {
            label.split('<').next().and_then(|path| path.rsplit("::").next()).unwrap_or(label)
        } else {
            Api::without_prefix(label)
        };
        name.chars().take(LABEL_CHARS).collect()
    }
}

impl<'a> RaceLine<'a> {
    /// Returns `None` unless both calls of the race are drawn.
    fn of(finding: &'a Finding, number: usize, steps: &[Step]) -> Option<Self> {
        let centre = |named: &CallRef| {
            let is_it = |step: &&Step| (step.bar.call, step.bar.node) == (named.call, named.node);
            steps.iter().rfind(is_it).map(|step| (step.x + COLUMN_WIDTH / 2, step.y))
        };
        let ((x1, y1), (x2, y2)) = (centre(finding.other.as_ref()?)?, centre(&finding.at)?);
        // The line joins the edges of the two bars that face each other.
        let half = BAR_HEIGHT / 2;
        let (y1, y2) = if y1 < y2 { (y1 + half, y2 - half) } else { (y1 - half, y2 + half) };
        Some(Self { finding, number, from: (x1, y1), to: (x2, y2) })
    }
}
