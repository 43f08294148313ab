//! `hrr coverage`: the table of calls, held against the exports of runtimes.

use std::collections::{BTreeMap, BTreeSet};

use hrr_api::{Effect, Function, exports, platform_of};
use hrr_format::Platform;
use hrr_playback::{RuntimeFile, find_runtimes};
use serde::Serialize;

use crate::args::Coverage;
use crate::output::{count, print_json, print_lines};

/// The calls that succeed in a fixture which replays verified. `tests/table/coverage.rs` keeps them true.
const ISSUED: [&str; 2] = [include_str!("issued-amd.txt"), include_str!("issued-nvidia.txt")];

/// Exports that are no calls to a runtime, by how their names begin.
const RULES: [(&str, &str); 6] = [
    ("hiprtc", "the compiler, whose output is recorded when it is loaded"),
    ("amd_dbgapi_", "for the debugger"),
    ("cudbg", "for the debugger"),
    ("__gnu_", "the compiler's own helpers"),
    ("_init", "for the dynamic linker"),
    ("_fini", "for the dynamic linker"),
];

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Class {
    Replayed,
    Query,
    NotReplayable,
    Unaccounted,
}

#[derive(Serialize)]
struct Call<'a> {
    name: &'a str,
    platform: Platform,
    class: Class,
    reason: Option<&'static str>,
    /// By one of the runtimes. `None` if none of its platform was read.
    exported: Option<bool>,
    issued: bool,
}

#[derive(Serialize)]
struct Runtime<'a> {
    path: String,
    platform: Platform,
    exports: usize,
    /// The names that each of [`RULES`] accounts for.
    not_calls: BTreeMap<&'static str, Vec<&'a str>>,
    unaccounted: Vec<&'a str>,
}

#[derive(Serialize)]
struct Totals {
    platform: Platform,
    queries: usize,
    with_effect: usize,
    replayed: usize,
    /// Of those with an effect. All of them, if no runtime of the platform was read.
    exported: usize,
    /// Of those exported.
    issued: usize,
}

#[derive(Serialize)]
struct Report<'a> {
    calls: Vec<Call<'a>>,
    runtimes: Vec<Runtime<'a>>,
    totals: Vec<Totals>,
}

fn rule_for(name: &str) -> Option<&'static str> {
    RULES.iter().map(|(start, _)| *start).find(|start| name.starts_with(start))
}

fn refusal(effect: &Effect) -> Option<&'static str> {
    if let Effect::NotReplayable(why) = effect { Some(why) } else { None }
}

impl<'a> Runtime<'a> {
    fn of(library: &'a RuntimeFile) -> Self {
        let (mut not_calls, mut unaccounted) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for name in library.functions.iter().map(String::as_str) {
            match rule_for(name) {
                Some(rule) => not_calls.entry(rule).or_default().push(name),
                None => unaccounted.extend(Function::named(name).is_none().then_some(name)),
            }
        }
        let RuntimeFile { path, platform, functions } = library;
        let path = path.display().to_string();
        Self { path, platform: *platform, exports: functions.len(), not_calls, unaccounted }
    }
}

fn calls_of(platform: Platform, libraries: &[RuntimeFile]) -> Vec<Call<'_>> {
    let own: Vec<_> = libraries.iter().filter(|library| library.platform == platform).collect();
    let exported: BTreeSet<_> =
        own.iter().flat_map(|it| &it.functions).map(String::as_str).collect();
    let issued: BTreeSet<_> = ISSUED.into_iter().flat_map(str::lines).collect();
    let mut names: BTreeSet<&str> = exports();
    names.retain(|name| platform_of(name.as_bytes()) == Some(platform));
    names.extend(exported.iter().filter(|name| rule_for(name).is_none()));
    let calls = names.into_iter().map(|name| {
        let (class, reason) = match Function::named(name).map(|function| function.spec.effects) {
            None => (Class::Unaccounted, None),
            Some([Effect::Query]) => (Class::Query, None),
            Some(effects) => match effects.iter().find_map(refusal) {
                None => (Class::Replayed, None),
                reason => (Class::NotReplayable, reason),
            },
        };
        let exported = (!own.is_empty()).then(|| exported.contains(name));
        Call { name, platform, class, reason, exported, issued: issued.contains(name) }
    });
    calls.collect()
}

impl Totals {
    fn of(platform: Platform, calls: &[Call]) -> Self {
        let with_effect = calls.iter().filter(|call| call.class != Class::Query);
        let exported = with_effect.clone().filter(|call| call.exported != Some(false));
        Self {
            platform,
            queries: calls.len() - with_effect.clone().count(),
            with_effect: with_effect.clone().count(),
            replayed: with_effect.filter(|call| call.class == Class::Replayed).count(),
            issued: exported.clone().filter(|call| call.issued).count(),
            exported: exported.count(),
        }
    }
}

fn label(platform: Platform) -> &'static str {
    if platform == Platform::Amd { "amd" } else { "nvidia" }
}

/// Rounded down, so that a share never seems to reach a mark that it misses.
fn share(part: usize, whole: usize) -> String {
    let tenths = part * 1000 / whole.max(1);
    format!("{part} of {whole} ({}.{}%)", tenths / 10, tenths % 10)
}

fn lines(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for call in &report.calls {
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
    for runtime in &report.runtimes {
        let exports = count(runtime.exports as u64, "function");
        let unaccounted = runtime.unaccounted.len();
        lines.push(String::new());
        lines.push(format!("{} exports {exports}, {unaccounted} unaccounted for", runtime.path));
        lines.extend(RULES.iter().filter_map(|(start, why)| {
            Some(format!(
                "  not calls: {} named {start}*, {why}",
                runtime.not_calls.get(start)?.len()
            ))
        }));
        lines.extend(runtime.unaccounted.iter().map(|name| format!("  unaccounted for: {name}")));
    }
    for totals in &report.totals {
        let among = match report.runtimes.iter().any(|runtime| runtime.platform == totals.platform)
        {
            true => "with an effect that these runtimes export",
            false => "with an effect; no runtime was read",
        };
        lines.extend([
            String::new(),
            format!("{}: {}", label(totals.platform), count(totals.queries as u64, "query")),
            format!(
                "  replayed          {} with an effect",
                share(totals.replayed, totals.with_effect)
            ),
            format!("  issued by a test  {} {among}", share(totals.issued, totals.exported)),
        ]);
        let mut refused = BTreeMap::<_, usize>::new();
        let own = report.calls.iter().filter(|call| call.platform == totals.platform);
        own.filter_map(|call| call.reason).for_each(|why| *refused.entry(why).or_default() += 1);
        lines.extend(
            refused.iter().map(|(why, calls)| format!("  not replayable    {calls}: {why}")),
        );
    }
    lines
}

pub fn command(args: &Coverage) -> anyhow::Result<u8> {
    let libraries = find_runtimes(&args.runtime)?;
    let runtimes = libraries.iter().map(Runtime::of).collect();
    let mut report = Report { calls: Vec::new(), runtimes, totals: Vec::new() };
    for platform in [Platform::Amd, Platform::Nvidia] {
        let calls = calls_of(platform, &libraries);
        report.totals.push(Totals::of(platform, &calls));
        report.calls.extend(calls);
    }
    if args.json { print_json(&report) } else { print_lines(lines(&report)) }?;
    Ok(report.runtimes.iter().any(|runtime| !runtime.unaccounted.is_empty()).into())
}
