//! The table of calls, held against the exports of runtimes.

use std::collections::BTreeMap;

use hrr_api::{Api, NOT_CALLS};
use hrr_engine::tasks::coverage::{Class, Coverage};
use hrr_format::Platform;

use super::words::count;

fn label(platform: Platform) -> &'static str {
    Api::of(platform).words.label
}

/// Rounded down, so that a share never seems to reach a mark that it misses.
fn share(part: usize, whole: usize) -> String {
    let tenths = part * 1000 / whole.max(1);
    format!("{part} of {whole} ({}.{}%)", tenths / 10, tenths % 10)
}

pub fn lines(coverage: &Coverage) -> Vec<String> {
    let mut lines = Vec::new();
    for call in &coverage.calls {
        let class = match call.class {
            Class::Replayed if call.issued => "replayed, and issued by a test".into(),
            Class::Replayed => "replayed, but issued by no test".into(),
            Class::Query => "query".into(),
            Class::NotReplayable => format!("not replayable: {}", call.reason.unwrap_or_default()),
            Class::Unaccounted => "unaccounted for".into(),
        };
        let absent = if call.exported == Some(false) { " (not exported here)" } else { "" };
        lines.push(format!("{:6}  {:52}  {class}{absent}", label(call.platform), call.name));
    }
    for runtime in &coverage.runtimes {
        let exports = count(runtime.exports as u64, "function");
        let unaccounted = runtime.unaccounted.len();
        lines.push(String::new());
        lines.push(format!("{} exports {exports}, {unaccounted} unaccounted for", runtime.path));
        lines.extend(NOT_CALLS.iter().filter_map(|(start, why)| {
            Some(format!(
                "  not calls: {} named {start}*, {why}",
                runtime.not_calls.get(start)?.len()
            ))
        }));
        lines.extend(runtime.unaccounted.iter().map(|name| format!("  unaccounted for: {name}")));
    }
    for totals in coverage.totals.iter().chain(&coverage.totals_beneath) {
        let among = match coverage.runtimes.iter().any(|runtime| runtime.api == totals.api) {
            true => "with an effect that these runtimes export",
            false => "with an effect; no runtime was read",
        };
        lines.extend([
            String::new(),
            format!(
                "{} ({}): {}",
                label(totals.platform),
                totals.api,
                count(totals.queries as u64, "query")
            ),
            format!(
                "  replayed          {} with an effect",
                share(totals.replayed, totals.with_effect)
            ),
            format!("  issued by a test  {} {among}", share(totals.issued, totals.exported)),
        ]);
        let mut refused = BTreeMap::<_, usize>::new();
        let own = coverage.calls.iter().filter(|call| call.api == totals.api);
        own.filter_map(|call| call.reason).for_each(|why| *refused.entry(why).or_default() += 1);
        lines.extend(
            refused.iter().map(|(why, calls)| format!("  not replayable    {calls}: {why}")),
        );
    }
    lines
}
