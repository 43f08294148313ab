//! Sums up the GPU times of a replay by kernel or graph.

use std::collections::HashMap;

use hrr_analysis::CallFormatter;
use hrr_format::Trace;
use hrr_playback::Timed;
use serde::Serialize;

use crate::error::Result;

#[derive(Serialize)]
pub struct KernelTime {
    pub name: String,
    pub launches: u64,
    /// How many of the launches were timed.
    pub timed: u64,
    pub total_seconds: f64,
    pub mean_seconds: Option<f64>,
}

/// One entry for each name, the longest first.
pub fn kernel_times(trace: &Trace, totals: &[Timed]) -> Result<Vec<KernelTime>> {
    let calls = CallFormatter::format_only(trace, totals.iter().map(|total| total.first_call))?;
    let mut sums = HashMap::<String, Timed>::new();
    for (total, call) in
        totals.iter().filter_map(|total| Some((total, calls.get(&total.first_call)?)))
    {
        let arg = |name| call.args.as_ref()?.get(name)?.as_str();
        let graph = arg("executable").map(|name| format!("graph {name}"));
        let name = graph.unwrap_or_else(|| arg("kernel").unwrap_or(&call.function).into());
        let sum = sums.entry(name).or_default();
        sum.launches += total.launches;
        sum.timed += total.timed;
        sum.seconds += total.seconds;
    }
    let rows = sums.into_iter().map(|(name, Timed { launches, timed, seconds, .. })| {
        let mean_seconds = (timed > 0).then(|| seconds / timed as f64);
        KernelTime { name, launches, timed, total_seconds: seconds, mean_seconds }
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by(|a, b| b.total_seconds.total_cmp(&a.total_seconds).then(a.name.cmp(&b.name)));
    Ok(rows)
}
