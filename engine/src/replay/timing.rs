//! The table of `--timing`.

use std::collections::HashMap;

use hrr_analysis::CallFormatter;
use hrr_format::Trace;
use hrr_playback::Timed;
use serde::Serialize;

#[derive(Serialize)]
pub struct Row {
    pub name: String,
    launches: u64,
    /// The launches that the times are of.
    pub timed: u64,
    total_seconds: f64,
    pub mean_seconds: Option<f64>,
}

/// One for each name, the longest first.
pub fn rows(trace: &Trace, totals: &[Timed]) -> anyhow::Result<Vec<Row>> {
    let told = CallFormatter::tell_only(trace, totals.iter().map(|total| total.first_call))?;
    let mut sums = HashMap::<String, Timed>::new();
    for (total, told) in
        totals.iter().filter_map(|total| Some((total, told.get(&total.first_call)?)))
    {
        let arg = |name| told.args.as_ref()?.get(name)?.as_str();
        let graph = arg("executable").map(|name| format!("graph {name}"));
        let name = graph.unwrap_or_else(|| arg("kernel").unwrap_or(&told.function).into());
        let sum = sums.entry(name).or_default();
        sum.launches += total.launches;
        sum.timed += total.timed;
        sum.seconds += total.seconds;
    }
    let rows = sums.into_iter().map(|(name, Timed { launches, timed, seconds, .. })| {
        let mean_seconds = (timed > 0).then(|| seconds / timed as f64);
        Row { name, launches, timed, total_seconds: seconds, mean_seconds }
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by(|a, b| b.total_seconds.total_cmp(&a.total_seconds).then(a.name.cmp(&b.name)));
    Ok(rows)
}

pub fn lines(rows: &[Row]) -> Vec<String> {
    let line = |cells: [&str; 4]| {
        format!("{:>12} {:>12} {:>9}  {}", cells[0], cells[1], cells[2], cells[3])
    };
    let body = rows.iter().map(|row| {
        let total = format!("{:.3}", row.total_seconds * 1e3);
        let mean = row.mean_seconds.map_or("-".into(), |mean| format!("{:.1}", mean * 1e6));
        let name = match row.launches - row.timed {
            0 => row.name.clone(),
            untimed => format!("{} ({untimed} not timed)", row.name),
        };
        line([&total, &mean, &row.launches.to_string(), &name])
    });
    [String::new(), line(["total ms", "mean us", "launches", "on the GPU"])]
        .into_iter()
        .chain(body)
        .collect()
}
