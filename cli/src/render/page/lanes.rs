//! The page's timeline: a lane for each stream, and a column for each piece of work.

use std::collections::{BTreeSet, VecDeque};
use std::fmt::Write;

use hrr_analysis::{Bar, Finding, Problem, Track};
use hrr_format::Trace;

use super::escape;
use crate::render::count;

/// A long run is drawn only so far around the calls that are to blame.
const AROUND: usize = 4;
const MOST_BARS: usize = 400;
/// The height is also in the style sheet.
const COLUMN: usize = 132;
const LANE: usize = 56;
const LETTERS: usize = 17;

/// Each bar with its place among all, how many there are, and the names of the tracks.
type Selection = (Vec<(usize, Bar)>, usize, std::collections::HashMap<Track, String>);

fn select(trace: &Trace, blamed: &BTreeSet<u64>) -> anyhow::Result<Selection> {
    let (mut first, mut near, mut recent, mut total, mut until) =
        (Vec::new(), Vec::new(), VecDeque::new(), 0, 0);
    let names = hrr_analysis::timeline(trace, |bar| {
        if ["call", "range"].contains(&bar.kind) {
            return;
        }
        first.extend((total < MOST_BARS).then(|| (total, bar.clone())));
        until = if blamed.contains(&bar.call) { total + AROUND + 1 } else { until };
        recent.push_back((total, bar));
        match total < until && near.len() < 2 * MOST_BARS {
            true => near.extend(recent.drain(..)),
            false => recent.drain(..recent.len().saturating_sub(AROUND)).for_each(drop),
        }
        total += 1;
    })?;
    Ok((if near.is_empty() { first } else { near }, total, names))
}

pub fn draw(
    trace: &Trace,
    findings: &[&Finding],
    differing: impl Iterator<Item = u64>,
) -> anyhow::Result<String> {
    let ends = findings.iter().flat_map(|it| it.other.iter().chain([&it.at]));
    let blamed: BTreeSet<_> = ends.map(|end| end.call).chain(differing).collect();
    let (bars, total, names) = select(trace, &blamed)?;
    if bars.is_empty() {
        return Ok("<p>The run queued no work.</p>".into());
    }
    let tracks = Vec::from_iter(BTreeSet::from_iter(bars.iter().map(|(_, bar)| bar.track)));
    let middle = |bar: &Bar| tracks.binary_search(&bar.track).unwrap_or(0) * LANE + LANE / 2 + 5;
    let (mut shapes, mut x, mut next, mut lefts) = (String::new(), 8, 0, Vec::new());
    for (nth, bar) in &bars {
        let y = middle(bar);
        if std::mem::replace(&mut next, nth + 1) != *nth {
            write!(shapes, r#"<text class="number" x="{x}" y="{}">⋯</text>"#, y + 4)?;
            x += 24;
        }
        let name = bar.label.trim_start_matches("hip").trim_start_matches("cu");
        let name = if bar.kind == "kernel" {
            bar.label.split('<').next().and_then(|it| it.rsplit("::").next()).unwrap_or(name)
        } else {
            name
        };
        let label = escape(&name.chars().take(LETTERS).collect::<String>());
        let class = if blamed.contains(&bar.call) { " blamed" } else { "" };
        write!(
            shapes,
            r#"<g data-call="{call}"><title>call {call}: {}</title><rect class="{}{class}" x="{x}" y="{}" width="{}" height="24" rx="4"/><text x="{}" y="{}">{label}</text><text class="number" x="{x}" y="{}">{call}</text></g>"#,
            escape(&bar.label),
            bar.kind,
            y - 12,
            COLUMN - 10,
            x + 4,
            y + 4,
            y - 17,
            call = bar.call,
        )?;
        lefts.push(x);
        x += COLUMN;
    }
    for (nth, race) in findings.iter().enumerate().filter(|(_, it)| it.kind == Problem::Race) {
        let place = |end: &hrr_analysis::Named| {
            let at =
                bars.iter().rposition(|(_, bar)| (bar.call, bar.node) == (end.call, end.node))?;
            Some((lefts[at] + COLUMN / 2, middle(&bars[at].1)))
        };
        let Some(((x1, y1), (x2, y2))) = race.other.as_ref().and_then(place).zip(place(&race.at))
        else {
            continue;
        };
        let (y1, y2) = if y1 < y2 { (y1 + 12, y2 - 12) } else { (y1 - 12, y2 + 12) };
        let (bend, class) = ((y1 + y2) / 2, if race.certain { "" } else { " possible" });
        let title = escape(&race.what);
        write!(
            shapes,
            r##"<a href="#finding{nth}"><path class="race{class}" d="M{x1} {y1} C{x1} {bend} {x2} {bend} {x2} {y2}"><title>{title}</title></path></a>"##
        )?;
    }
    let rules: String = (1..tracks.len())
        .map(|nth| format!(r#"<line x1="0" x2="100%" y1="{0}" y2="{0}"/>"#, nth * LANE))
        .collect();
    let items: String =
        tracks.iter().map(|track| format!("<li>{}</li>", escape(&names[track]))).collect();
    let part = if bars.len() < total {
        format!(
            " {} of {} are drawn; <code>hrr export --format perfetto</code> has all.",
            bars.len(),
            count(total as u64, "step")
        )
    } else {
        String::new()
    };
    Ok(format!(
        r#"<p>Work and waits in the order of their calls, not to the scale of time. A line joins the two calls of a race.{part}</p>
<div class="timeline"><ol>{items}</ol><div class="scrolls"><svg role="img" aria-label="timeline" width="{x}" height="{}">{rules}{shapes}</svg></div></div>"#,
        tracks.len() * LANE
    ))
}
