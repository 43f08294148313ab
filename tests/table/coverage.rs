//! `hrr coverage` accounts for every export, and what it calls issued is issued.

use std::collections::BTreeSet;

use hrr_api::{Api, Function};
use serde_json::Value;

use crate::capture::through_hsa::labs_with_traces;
use crate::harness::{Lab, Output, TRACE, Target, root};
use crate::replay::round_trips::verified;

/// A fixture belongs here if it makes a call that no other does.
const FIXTURES: &str = "contexts copies fills launches modules pipeline polling families/arrays
    families/callbacks families/cooperative families/device_services families/devices
    families/graph_capture families/graph_nodes families/graph_updates families/host_memory
    families/ipc families/managed_advice families/odds_and_ends families/pools
    families/texture_references families/textures families/variables families/virtual_memory
    families/wait_value";
const DRIVER_FIXTURES: &str =
    "symbols families/driver_calls families/older_driver_calls special/rare_driver_calls";
/// CUDA has a per-thread form of most calls, so these are built in that way too.
const PER_THREAD: &str = "copies fills families/arrays families/driver_calls families/graph_capture
    families/managed_advice families/older_driver_calls families/pools families/wait_value";

fn runs(target: Target, fixtures: &str, flag: &str) -> Vec<(Target, String)> {
    let built = fixtures.split_whitespace().map(|name| format!("{name} {flag}").trim().into());
    built.map(|fixture| (target, fixture)).collect()
}

fn common_runs(target: Target) -> Vec<(Target, String)> {
    let per_thread = runs(target, "families/per_thread_streams", target.per_thread_flag());
    [runs(target, FIXTURES, ""), per_thread].concat()
}

/// The calls with an effect that succeed in a fixture, whose replay must be verified.
fn issued_by(target: Target, fixture: &str) -> Vec<String> {
    let mut lab;
    // The first needs two devices, and the second makes a set. Other tests have verified the rest.
    if ["families/devices", "families/ipc"].contains(&fixture) || target == Target::Nvidia {
        lab = Lab::new(target);
        lab.set("HRR_SOFTGPU_DEVICES", "2");
        lab.capture(fixture, &[]);
        lab.replay(&[], 0);
    } else {
        lab = verified(target, fixture);
    }
    issued_in(&lab)
}

fn issued_in(lab: &Lab) -> Vec<String> {
    let dump = lab.hrr(&["dump", "--json", TRACE]).exits(0).json();
    let traces = dump["members"].as_array().map_or(std::slice::from_ref(&dump), Vec::as_slice);
    let calls = traces.iter().flat_map(|trace| trace["calls"].as_array().unwrap());
    let names = calls.filter(|call| call["status"] == 0).map(|it| it["function"].as_str().unwrap());
    let has_effect = |it: Function| {
        let is_export =
            Api::of_symbol(it.spec.name.as_bytes()).is_some() || !it.orders_by_signals();
        !it.is_query() && it.host_record_kind().is_none() && is_export
    };
    names.filter(|name| Function::named(name).is_some_and(has_effect)).map(String::from).collect()
}

fn is_rocm_5_2(library: &str) -> bool {
    std::fs::canonicalize(library).unwrap().to_str().unwrap().contains(".so.5.2.")
}

/// Writes the true list to `target/`, and compares the one that the binary carries.
fn the_list_is_true(platform: &str, runs: &[(Target, String)], recorded: &[Lab]) {
    let (mut issued, mut failed) =
        (BTreeSet::from_iter(recorded.iter().flat_map(issued_in)), Vec::new());
    for run @ (target, fixture) in runs {
        match std::panic::catch_unwind(|| issued_by(*target, fixture)) {
            Ok(names) => issued.extend(names),
            Err(_) => failed.push(run),
        }
    }
    let name = format!("issued-{platform}.txt");
    let lines: String = issued.iter().map(|name| format!("{name}\n")).collect();
    std::fs::write(root().join("target").join(&name), lines).unwrap();
    assert!(failed.is_empty(), "these did not round-trip: {failed:?}");

    let report = coverage(&[]).json();
    let calls = report["calls"].as_array().unwrap().iter();
    let listed: BTreeSet<_> = (calls
        .filter(|it| it["platform"] == platform && it["issued"] == true))
    .map(|call| call["name"].as_str().unwrap().to_owned())
    .collect();
    // These succeed on ROCm 5.2 alone, so a system with another release cannot bear them out.
    if platform == "amd" && !found(platform)["path"].as_str().is_some_and(is_rocm_5_2) {
        issued.extend(listed.iter().filter(|name| name.starts_with("hipMipmappedArray")).cloned());
    }
    let (missing, stale) = (&issued - &listed, &listed - &issued);
    assert!(
        issued == listed,
        "not listed: {missing:?}\nno longer issued: {stale:?}\n\
         to accept this: cp target/{name} engine/src/tasks/coverage/"
    );
}

on!([rocm7]: the_list_of_issued_calls_is_true, the_exports_of_rocm_7_are_accounted_for);

fn the_list_of_issued_calls_is_true(newest: Target) {
    let others = [
        runs(newest, "families/rocm7_calls", ""),
        runs(Target::LateRocm6, "families/batched_operations", ""),
        runs(Target::System, "families/arrays", ""), // for its mipmaps
    ];
    the_list_is_true(
        "amd",
        &[common_runs(Target::Rocm6), others.concat()].concat(),
        &labs_with_traces(newest),
    );
}

fn the_exports_of_rocm_7_are_accounted_for(target: Target) {
    for target in [target, Target::LateRocm6] {
        let runtime = format!("--runtime={}", target.runtime().unwrap().display());
        let report = Lab::new(target).hrr(&["coverage", "--json", &runtime]).exits(0).json();
        assert!(report["runtimes"][0]["exports"].as_u64().unwrap() > 400);
    }
    let report = Lab::new(target).hrr(&["coverage", "--json"]).exits(0).json();
    let hsa = report["runtimes"].as_array().unwrap().iter().find(|it| it["api"] == "HSA").unwrap();
    assert!(hsa["exports"].as_u64().unwrap() > 250);
}

#[test]
#[ignore = "needs an NVIDIA GPU: ./do nvidia"]
fn the_list_of_issued_driver_calls_is_true() {
    let target = Target::Nvidia;
    let per_thread = runs(target, PER_THREAD, target.per_thread_flag());
    let all = [common_runs(target), runs(target, DRIVER_FIXTURES, ""), per_thread];
    let all = all.concat();
    // nvcc is slow, so all are built at once.
    std::thread::scope(|scope| {
        for (_, fixture) in &all {
            scope.spawn(move || std::panic::catch_unwind(|| target.program(fixture)));
        }
    });
    the_list_is_true("nvidia", &all, &[]);
}

fn coverage(flags: &[&str]) -> Output {
    Lab::new(Target::System).hrr(&[&["coverage", "--json"], flags].concat())
}

/// The one runtime of a platform that is found by default.
fn found(platform: &str) -> Value {
    let report = coverage(&[]).json();
    let mut runtimes = report["runtimes"].as_array().unwrap().iter();
    runtimes.find(|runtime| runtime["platform"] == platform).unwrap().clone()
}

/// Nothing is unaccounted for, and binutils finds as many functions.
fn is_accounted_for(runtime: &Value) {
    assert_eq!(runtime["unaccounted"], Value::Array(Vec::new()), "{}", runtime["path"]);
    let mut nm = std::process::Command::new("nm");
    let symbols = Output::of(nm.args(["-D", "--defined-only", runtime["path"].as_str().unwrap()]));
    let functions =
        symbols.stdout.lines().filter(|line| line.contains(" T ") || line.contains(" W "));
    assert_eq!(runtime["exports"], functions.count());
}

#[test]
fn the_installed_runtimes_are_covered() {
    let [early, late] = [Target::EarlyRocm6, Target::Rocm6].map(|it| it.prefix().unwrap());
    let system = found("amd");
    let paths = [system["path"].as_str(), early.to_str(), late.to_str()];
    let report = coverage(&paths.map(|path| ["--runtime", path.unwrap()]).concat()).json();
    assert_eq!(report["runtimes"].as_array().unwrap().len(), 3);
    report["runtimes"].as_array().unwrap().iter().for_each(is_accounted_for);
    let share = |part, whole| {
        report["totals"][0][part].as_f64().unwrap() / report["totals"][0][whole].as_f64().unwrap()
    };
    assert!(share("issued", "exported") >= 0.80, "{}", report["totals"]);
}

#[test]
#[ignore = "needs an NVIDIA GPU: ./do nvidia"]
fn the_drivers_exports_are_accounted_for() {
    is_accounted_for(&found("nvidia"));
}

#[test]
fn an_unknown_export_is_named_and_the_library_is_not_loaded() {
    let mut lab = Lab::new(Target::System);
    let source = "void hipInit() {} void hipFromTheFuture() {} void hiprtcVersion() {}
        __attribute__((constructor)) static void loaded() { __builtin_trap(); }";
    std::fs::write(lab.path("runtime.c"), source).unwrap();
    Output::of(lab.tool("gcc").args(["-shared", "runtime.c", "-o", "libamdhip64.so.7"])).exits(0);
    let named = lab.hrr(&["coverage", "--runtime=libamdhip64.so.7"]).exits(1).stdout;
    for words in [
        "libamdhip64.so.7 exports 3 functions, 1 unaccounted for\n  not calls: 1 named hiprtc*",
        "  unaccounted for: hipFromTheFuture\n",
        "issued by a test  1 of 2 (50.0%)",
    ] {
        assert!(named.contains(words), "{words}");
    }
    for variable in ["LD_LIBRARY_PATH", "ROCM_PATH"] {
        lab.set("LD_LIBRARY_PATH", "");
        lab.set(variable, ".");
        assert!(lab.hrr(&["coverage"]).exits(1).stdout.contains("for: hipFromTheFuture"));
    }
}

#[test]
fn what_is_no_runtime_is_refused() {
    let lab = Lab::new(Target::System);
    std::fs::write(lab.path("text"), "hipInit").unwrap();
    Output::of(lab.tool("mkfifo").arg("pipe")).exits(0);
    for (path, cause) in [
        ("absent", "No such file"),
        (".", "no runtime is in it"),
        ("text", "not a shared library"),
        ("pipe", "not a regular file"),
        ("/bin/sh", "none of hipInit, cuInit, hsa_init"),
    ] {
        lab.hrr(&["coverage", "--runtime", path]).exits(2).says_only(&[
            path,
            cause,
            "give libamdhip64",
        ]);
    }
}
