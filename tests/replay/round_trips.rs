//! Every fixture passes its own checks under capture, and replays byte-exact after its program is deleted.

use crate::harness::{Lab, Memo, TRACE, Target, root};

fn round_trip(target: Target, fixture: &str) {
    let lab = verified(target, fixture);
    if target == Target::MAIN {
        crate::analysis::check::finds_only_what_is_there(
            &lab.on_device(&["check", "--json", TRACE]).json(),
            fixture,
        );
    }
}

/// A folder with a fixture's trace, which has been put through [`verifies`] once in this run.
pub fn verified(target: Target, fixture: &str) -> Lab {
    static DONE: Memo<()> = Memo::new();
    let lab = Lab::with(target, fixture, &[]);
    let name = fixture.split(' ').next().unwrap().trim_start_matches("families/");
    DONE.get(format!("{target:?} {fixture}"), || verifies(&lab, name));
    lab
}

/// Checks that the replay accounts for every call, and compares every readback.
pub fn verifies(lab: &Lab, fixture: &str) {
    crate::analysis::check::finds_only_what_is_there(
        &lab.hrr(&["check", "--json", TRACE]).json(),
        fixture,
    );
    let recorded = lab.info()["counts"].take();
    assert!(recorded["bytes_read_back"].as_u64().unwrap() > 0);
    let report = lab.replay(&[], 0);
    let counts = &report["counts"];
    assert_eq!(counts["readbacks"], recorded["readbacks"]);
    assert_eq!(counts["bytes_read_back"], recorded["bytes_read_back"]);
    let kinds = ["calls_replayed", "queries_skipped", "calls_for_unused_code"];
    assert_eq!(
        kinds.map(|name| counts[name].as_u64().unwrap()).iter().sum::<u64>(),
        recorded["calls"]
    );
    assert_eq!(counts["bytes_never_written"] != 0, fixture == "padding");
    // The race has tests of its own.
    if fixture != "null_stream_race" {
        assert_eq!(lab.replay(&["--faithful"], 0)["counts"]["readbacks"], recorded["readbacks"]);
    }
}

macro_rules! fixtures {
    ($($name:ident)*) => {
        pub const FIXTURES: &[&str] = &[$(stringify!($name)),*];
        $(fn $name(target: Target) {
            round_trip(target, stringify!($name));
        })*
        on!([rocm7, rocm64, rocm6, system, nvidia]: $($name),*);
    };
}

fixtures! {
    arithmetic awaited_readbacks contexts copies failed_calls fills first_write fresh_zero late_payloads launches linked_list
    managed_copy_2d matrix_product modules null_stream_race padding pipeline polling reduction
    repeated_upload struct_of_pointers symbols threads vector_add
}

#[test]
fn no_fixture_is_forgotten() {
    let files = std::fs::read_dir(root().join("fixtures")).unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let mut names: Vec<_> =
        names.filter_map(|name| Some(name.strip_suffix(".hip")?.to_owned())).collect();
    names.sort();
    assert_eq!(names, FIXTURES);
}

fn per_thread_default_streams(target: Target) {
    let flag = target.per_thread_flag();
    for fixture in ["vector_add", "linked_list"] {
        let lab = Lab::with(target, &format!("{fixture} {flag}"), &[]);
        let is_per_thread = |name: &str| name.ends_with("_spt") || name.ends_with("_ptds");
        assert!(lab.calls().iter().any(|call| is_per_thread(call["function"].as_str().unwrap())));
        lab.replay(&[], 0);
    }
}

fn rare_driver_calls(target: Target) {
    round_trip(target, "special/rare_driver_calls");
}

on!([rocm7, rocm6, system, nvidia]: per_thread_default_streams);
on!([nvidia]: rare_driver_calls);

#[test]
fn unoptimised_kernels_run() {
    round_trip(Target::MAIN, &format!("arithmetic {}", Target::MAIN.unoptimised()));
}

#[test]
fn a_trace_keeps_the_meaning_of_structs_whose_layout_changed() {
    let mut lab = Lab::with(Target::System, "copies", &[]);
    lab.target = Target::Rocm6;
    assert!(lab.replay(&[], 0)["runtime_version"].as_str().unwrap().starts_with("6.3."));
}

#[test]
fn roundtrip_uses_the_runtime_that_the_program_loaded() {
    let lab = Lab::new(Target::EarlyRocm6);
    lab.install("vector_add");
    let output = lab.hrr(&["roundtrip", "--json", "--gpu=soft", "./app"]).exits(0);
    assert!(output.json()["runtime_version"].as_str().unwrap().starts_with("6.0."));
    assert_eq!(output.stderr, "ok\n");
    assert_eq!(std::fs::read_dir(lab.path("")).unwrap().count(), 1, "nothing is left behind");
}

#[test]
fn paths_may_have_spaces_and_dashes() {
    let mut lab = Lab::new(Target::System);
    lab.install("vector_add");
    std::fs::rename(lab.path("app"), lab.path("my app")).unwrap();
    std::fs::create_dir(lab.path("my files")).unwrap();
    lab.set("TMPDIR", lab.path("my files").to_str().unwrap());
    lab.set("XDG_CACHE_HOME", lab.path("my files").to_str().unwrap());
    lab.hrr(&["roundtrip", "--gpu=soft", "--output=-my trace", "./my app"]).exits(0);
    lab.hrr(&["replay", "--gpu=soft", "--", "-my trace"]).exits(0);
}
