//! The GPU times of a replay: summed up by kernel or graph, or for each piece of work.

use std::collections::HashMap;

use hrr_analysis::{CallFormatter, GpuTimes};
use hrr_format::Trace;
use hrr_playback::{Event, Settings, Timed};
use serde::Serialize;

use super::options::Target;
use crate::error::{Error, Result};
use crate::files::Member;
use crate::frontend::Frontend;
use crate::process::run_alone;

#[derive(Serialize)]
pub struct KernelTime {
    pub name: String,
    #[serde(skip)]
    pub short_name: String,
    pub launches: u64,
    /// How many of the launches were timed.
    pub timed: u64,
    pub total_seconds: f64,
    pub mean_seconds: Option<f64>,
}

/// One entry for each name, the longest first.
pub fn kernel_times(trace: &Trace, totals: &[Timed]) -> Result<Vec<KernelTime>> {
    let calls = CallFormatter::format_only(trace, totals.iter().map(|total| total.first_call))?;
    let mut sums = HashMap::<_, Timed>::new();
    for (total, call) in
        totals.iter().filter_map(|total| Some((total, calls.get(&total.first_call)?)))
    {
        let arg = |name| call.args.as_ref()?.get(name)?.as_str();
        let graph = arg("executable").map(|name| format!("graph {name}"));
        let name = graph.unwrap_or_else(|| arg("kernel").unwrap_or(&call.function).into());
        let short_name = call.launched.as_ref().map_or(&name, |it| &it.short_name).clone();
        let sum = sums.entry((name, short_name)).or_default();
        sum.launches += total.launches;
        sum.timed += total.timed;
        sum.seconds += total.seconds;
    }
    let rows =
        sums.into_iter().map(|((name, short_name), Timed { launches, timed, seconds, .. })| {
            let mean_seconds = (timed > 0).then(|| seconds / timed as f64);
            KernelTime { name, short_name, launches, timed, total_seconds: seconds, mean_seconds }
        });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by(|a, b| b.total_seconds.total_cmp(&a.total_seconds).then(a.name.cmp(&b.name)));
    Ok(rows)
}

/// Replays a trace to time each launch, copy and fill. The nodes of a graph run one at a time.
pub fn gpu_times(frontend: &dyn Frontend, member: &Member, target: &Target) -> Result<GpuTimes> {
    gpu_times_with(frontend, member, target.settings(frontend, &member.trace)?)
}

/// [`gpu_times`] for a pass with other settings than the plain ones.
pub(crate) fn gpu_times_with(
    frontend: &dyn Frontend,
    member: &Member,
    plain: Settings,
) -> Result<GpuTimes> {
    let stop_after = Some(u64::MAX);
    let nodes = hrr_analysis::graph_nodes(&member.trace, 1..=u64::MAX)?;
    let settings = Settings { timing: true, times_each: true, nodes, stop_after, ..plain };
    let pass = run_alone(frontend, member, settings)?;
    let totals = pass.events.iter().find_map(|event| match event {
        Event::Timed(totals) => Some(totals),
        _ => None,
    });
    let timed =
        totals.ok_or(Error::EndedBeforeTimes(pass.progress.call))?.iter().filter(|it| it.timed > 0);
    Ok(timed.map(|it| ((it.first_call, it.node), (it.seconds * 1e9) as u64)).collect())
}
