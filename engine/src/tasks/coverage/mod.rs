//! Compares hrr's table of calls with the functions that runtimes export.

use std::collections::{BTreeMap, BTreeSet};

use hrr_api::{Api, Effect, Function, NOT_CALLS, exports};
use hrr_format::Platform;
use hrr_playback::RuntimeFile;
use serde::Serialize;

/// The calls that succeed in a fixture which replays verified. `tests/table/coverage.rs` keeps them
/// true.
const ISSUED: [&str; 2] = [include_str!("issued-amd.txt"), include_str!("issued-nvidia.txt")];

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    Replayed,
    Query,
    NotReplayable,
    Unaccounted,
}

#[derive(Serialize)]
pub struct Call<'a> {
    pub name: &'a str,
    pub platform: Platform,
    pub api: &'static str,
    pub class: Class,
    pub reason: Option<&'static str>,
    /// Whether one of the runtimes exports it. `None` if none of its API was read.
    pub exported: Option<bool>,
    /// Whether a test issues it.
    pub issued: bool,
}

#[derive(Serialize)]
pub struct Runtime<'a> {
    pub path: String,
    pub platform: Platform,
    pub api: &'static str,
    pub exports: usize,
    /// The names that each of [`NOT_CALLS`] accounts for.
    pub not_calls: BTreeMap<&'static str, Vec<&'a str>>,
    pub unaccounted: Vec<&'a str>,
}

#[derive(Serialize)]
pub struct Totals {
    pub platform: Platform,
    pub api: &'static str,
    pub queries: usize,
    pub with_effect: usize,
    pub replayed: usize,
    /// How many of the calls with an effect are exported. All of them, if no runtime of the
    /// API was read.
    pub exported: usize,
    /// How many of the exported calls a test issues.
    pub issued: usize,
}

#[derive(Serialize)]
pub struct Coverage<'a> {
    pub calls: Vec<Call<'a>>,
    pub runtimes: Vec<Runtime<'a>>,
    /// For each platform, those of its main API.
    pub totals: Vec<Totals>,
    /// Those of the APIs that the main ones run on.
    pub totals_beneath: Vec<Totals>,
}

impl<'a> Coverage<'a> {
    pub fn of(libraries: &'a [RuntimeFile]) -> Self {
        let runtimes = libraries.iter().map(Runtime::of).collect();
        let (calls, totals, totals_beneath) = Default::default();
        let mut coverage = Self { calls, runtimes, totals, totals_beneath };
        for api in Api::ALL {
            let calls = calls_of(api, libraries);
            let totals =
                if api.is_main() { &mut coverage.totals } else { &mut coverage.totals_beneath };
            totals.push(Totals::of(api, &calls));
            coverage.calls.extend(calls);
        }
        coverage
    }

    /// Whether the table accounts for every export.
    pub fn is_complete(&self) -> bool {
        self.runtimes.iter().all(|runtime| runtime.unaccounted.is_empty())
    }
}

fn rule_for(name: &str) -> Option<&'static str> {
    NOT_CALLS.iter().map(|(start, _)| *start).find(|start| name.starts_with(start))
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
        let RuntimeFile { path, api, functions } = library;
        let path = path.display().to_string();
        Self {
            path,
            platform: api.platform,
            api: api.words.api,
            exports: functions.len(),
            not_calls,
            unaccounted,
        }
    }
}

fn calls_of<'a>(api: &'static Api, libraries: &'a [RuntimeFile]) -> Vec<Call<'a>> {
    let own: Vec<_> = libraries.iter().filter(|library| library.api == api).collect();
    let exported: BTreeSet<_> =
        own.iter().flat_map(|it| &it.functions).map(String::as_str).collect();
    let issued: BTreeSet<_> = ISSUED.into_iter().flat_map(str::lines).collect();
    let mut names: BTreeSet<&str> = exports();
    names.retain(|name| Api::of_symbol(name.as_bytes()) == Some(api));
    names.extend(exported.iter().filter(|name| rule_for(name).is_none()));
    let calls = names.into_iter().map(|name| {
        let (class, reason) = match Function::named(name).map(|function| function.spec.effects) {
            None => (Class::Unaccounted, None),
            Some([Effect::Query, ..]) => (Class::Query, None),
            Some(effects) => match effects.iter().find_map(refusal) {
                None => (Class::Replayed, None),
                reason => (Class::NotReplayable, reason),
            },
        };
        let exported = (!own.is_empty()).then(|| exported.contains(name));
        Call {
            name,
            platform: api.platform,
            api: api.words.api,
            class,
            reason,
            exported,
            issued: issued.contains(name),
        }
    });
    calls.collect()
}

impl Totals {
    fn of(api: &'static Api, calls: &[Call]) -> Self {
        let with_effect = calls.iter().filter(|call| call.class != Class::Query);
        let exported = with_effect.clone().filter(|call| call.exported != Some(false));
        Self {
            platform: api.platform,
            api: api.words.api,
            queries: calls.len() - with_effect.clone().count(),
            with_effect: with_effect.clone().count(),
            replayed: with_effect.filter(|call| call.class == Class::Replayed).count(),
            issued: exported.clone().filter(|call| call.issued).count(),
            exported: exported.count(),
        }
    }
}
