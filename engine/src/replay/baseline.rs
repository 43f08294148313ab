//! `--baseline`: holds the times of a replay's kernels against those of an earlier one.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use serde::Deserialize;

use crate::judging::{Report, Slowdown, Verdict};
use crate::set::Member;
use crate::timing;

/// A kernel that adds less than this share to the whole trace's time is within the noise.
const LEAST_SHARE: f64 = 0.01;

#[derive(Deserialize)]
struct Row {
    name: String,
    mean_seconds: Option<f64>,
    total_seconds: f64,
}

/// The parts of `hrr replay --json` that count, for one trace or for several.
#[derive(Deserialize)]
pub struct Baseline {
    path: Option<PathBuf>,
    timing: Option<Vec<Row>>,
    #[serde(default)]
    members: Vec<Baseline>,
}

impl Baseline {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let unfit = |why: &dyn std::fmt::Display| {
            anyhow!(
                "{} is no baseline: {why}; make one with `hrr replay --timing --json`",
                path.display()
            )
        };
        let bytes = std::fs::read(path).map_err(|error| unfit(&error))?;
        let found: Self =
            serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
                .map_err(|error| unfit(&error))?;
        match found.timing.is_some() || found.members.iter().any(|it| it.timing.is_some()) {
            true => Ok(found),
            false => Err(unfit(&"it has no times")),
        }
    }

    /// A suite may have moved, so its trace is the one whose path ends most like this one.
    fn rows_of(&self, path: &Path) -> Option<&[Row]> {
        let likeness = |it: &&Self| {
            it.path
                .iter()
                .flat_map(|own| own.iter().rev())
                .zip(path.iter().rev())
                .take_while(|(a, b)| a == b)
                .count()
        };
        let own = self.members.iter().filter(|it| likeness(it) > 0).max_by_key(likeness);
        own.unwrap_or(self).timing.as_deref()
    }

    pub fn judge(&self, member: &Member, report: &mut Report, percent: f64) -> anyhow::Result<()> {
        let Some(totals) = &report.timing else { return Ok(()) };
        let before = self.rows_of(&member.path).context("the baseline has no times for this trace; make it again with `hrr replay --timing --json`")?;
        let whole: f64 = before.iter().map(|row| row.total_seconds).sum();
        for row in timing::rows(&member.trace, totals)? {
            let old =
                before.iter().find(|old| old.name == row.name).and_then(|old| old.mean_seconds);
            match (row.mean_seconds, old) {
                (Some(mean_seconds), Some(baseline_seconds)) => {
                    let is_slower = mean_seconds > baseline_seconds * (1.0 + percent / 100.0)
                        && (mean_seconds - baseline_seconds) * row.timed as f64
                            > whole * LEAST_SHARE;
                    report.slower.extend(is_slower.then_some(Slowdown {
                        name: row.name,
                        mean_seconds,
                        baseline_seconds,
                    }));
                }
                (None, None) => {}
                _ => report.missing.push(format!(
                    "only one of this replay and the baseline has a time for {}",
                    row.name
                )),
            }
        }
        report.verdict = match report.verdict {
            Verdict::Different | Verdict::Unstable => report.verdict,
            _ if !report.slower.is_empty() => Verdict::Slower,
            Verdict::Verified | Verdict::WithinTolerance if !report.missing.is_empty() => {
                Verdict::Incomplete
            }
            other => other,
        };
        Ok(())
    }
}
