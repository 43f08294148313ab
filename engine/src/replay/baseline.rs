//! Compares the times of a replay's kernels with those of an earlier replay.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::report::{Report, Slowdown};
use super::timing::kernel_times;
use crate::error::{BaselineProblem, Error, Result};
use crate::files::Member;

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
struct Times {
    path: Option<PathBuf>,
    timing: Option<Vec<Row>>,
    #[serde(default)]
    members: Vec<Times>,
}

impl Times {
    fn read(path: &Path) -> Result<Self, BaselineProblem> {
        let bytes = std::fs::read(path)?;
        // This follows a byte order mark. Windows PowerShell saves a command's output as UTF-16.
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let found: Self = serde_json::from_str(&text)?;
        match found.timing.is_some() || found.members.iter().any(|it| it.timing.is_some()) {
            true => Ok(found),
            false => Err(BaselineProblem::NoTimes),
        }
    }

    /// A suite may have moved, so its trace is the one whose path ends most like this one.
    fn rows_of(&self, path: &Path) -> Option<&[Row]> {
        let shared_tail = |it: &&Self| {
            it.path
                .iter()
                .flat_map(|own| own.iter().rev())
                .zip(path.iter().rev())
                .take_while(|(a, b)| a == b)
                .count()
        };
        let own = self.members.iter().filter(|it| shared_tail(it) > 0).max_by_key(shared_tail);
        own.unwrap_or(self).timing.as_deref()
    }
}

pub struct Baseline {
    times: Times,
    /// By how many percent a kernel may be slower.
    max_slowdown: f64,
}

impl Baseline {
    /// Reads the output of `hrr replay --timing --json`.
    pub fn read(path: &Path, max_slowdown: f64) -> Result<Self> {
        let times = Times::read(path)
            .map_err(|problem| Error::NotABaseline { path: path.into(), problem })?;
        Ok(Self { times, max_slowdown })
    }

    /// Adds to a report the kernels that are slower, and those that cannot be compared.
    pub(crate) fn compare(&self, member: &Member, report: &mut Report) -> Result<()> {
        let Some(totals) = &report.timing else { return Ok(()) };
        let before = self.times.rows_of(&member.path).ok_or(Error::NotInBaseline)?;
        let whole: f64 = before.iter().map(|row| row.total_seconds).sum();
        for row in kernel_times(&member.trace, totals)? {
            let old =
                before.iter().find(|old| old.name == row.name).and_then(|old| old.mean_seconds);
            match (row.mean_seconds, old) {
                (Some(mean_seconds), Some(baseline_seconds)) => {
                    let is_slower = mean_seconds
                        > baseline_seconds * (1.0 + self.max_slowdown / 100.0)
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
        Ok(())
    }
}
