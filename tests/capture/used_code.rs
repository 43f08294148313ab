//! A trace stores the code objects that its run used, and no others unless it is asked to.

use serde_json::json;

use crate::harness::{Lab, Output, TRACE, Target};

on!([rocm7, rocm6, nvidia]: only_used_code_is_stored, all_code_keeps_everything, a_killed_run_has_the_code_that_it_used);
on!([main, nvidia]: a_forked_child_stores_what_it_uses, a_module_is_stored_when_a_kernel_is_taken_from_it);

/// The size of the table in the program's first code object.
const TABLE: u64 = 512 << 10;

fn program(target: Target) -> Lab {
    let (lab, fixture) = (Lab::new(target), "code_objects/two_units");
    let first = target.compile(&format!("{fixture} -DFIRST"), "-c");
    let first = first.to_str().unwrap();
    let program = match target {
        Target::Nvidia => target.program(&format!("{fixture} -Xlinker={first}")),
        _ => target.link(&target.compile(fixture, "-c"), &[first]),
    };
    Output::of(lab.tool("cp").arg(program).arg("app")).exits(0);
    lab
}

/// Captures a run, verifies it, and returns how many bytes its trace stores.
fn stored(lab: &Lab, args: &[&str]) -> u64 {
    lab.hrr(&[&["capture", "--force", lab.gpu()], args].concat());
    lab.verifies(1);
    lab.info()["counts"]["bytes_stored"].as_u64().unwrap()
}

fn only_used_code_is_stored(target: Target) {
    let lab = program(target);
    assert!(stored(&lab, &["./app", "first", "second"]) > TABLE);
    assert_eq!(lab.info()["counts"]["code_objects_not_stored"], 0);
    assert!(stored(&lab, &["./app", "second"]) < TABLE);
    // CUDA's runtime may never hand an unused code object to the driver.
    if target != Target::Nvidia {
        let counts = lab.info()["counts"].take();
        assert_eq!([&counts["code_objects"], &counts["code_objects_not_stored"]], [2, 1]);
        assert!(lab.replay_text(&[]).stdout.contains("for code that the run never used"));
    }
    lab.hrr(&["verify", TRACE]).exits(0);
    lab.run_exported(TRACE).exits(0);
    std::fs::rename(lab.path(TRACE), lab.path("plain.hrr")).unwrap();
    lab.hrr(&["pack", "plain.hrr", "-o", TRACE]).exits(0);
    lab.verifies(1);
    lab.hrr(&["diff", "plain.hrr", TRACE]).exits(0);
}

fn all_code_keeps_everything(target: Target) {
    let mut lab = program(target);
    lab.set("CUDA_MODULE_LOADING", "EAGER");
    let (used, calls) = (stored(&lab, &["./app", "second"]), lab.calls().len());
    std::fs::rename(lab.path(TRACE), lab.path("used.hrr")).unwrap();
    assert!(used < TABLE && stored(&lab, &["--all-code", "./app", "second"]) > TABLE);
    assert_eq!(lab.calls().len(), calls, "the calls keep their numbers");
    assert_eq!(lab.replay(&[], 0)["counts"]["calls_for_unused_code"], 0);
    // CUDA loads the two in an order that changes from run to run.
    if target != Target::Nvidia {
        lab.hrr(&["diff", "used.hrr", TRACE]).exits(0);
    }
    lab.hrr(&["pack", TRACE, "-o", TRACE, "--force"]).exits(0);
    assert_eq!(lab.calls().len(), calls);
}

/// `hrr capture` dies too, so nothing is added to the trace afterwards.
fn a_killed_run_has_the_code_that_it_used(target: Target) {
    let lab = program(target);
    lab.hrr(&["capture", lab.gpu(), "sh", "-c", "./app first kill; kill -9 $PPID"]);
    let report = lab.replay(&[], 3);
    assert_eq!((&report["counts"]["readbacks"], &report["left_out"]), (&json!(1), &json!([])));
}

fn a_forked_child_stores_what_it_uses(target: Target) {
    let lab = program(target);
    assert!(stored(&lab, &["./app", "fork", "first"]) > TABLE);
    assert!(stored(&lab, &["./app", "fork", "second"]) < TABLE);
}

fn a_module_is_stored_when_a_kernel_is_taken_from_it(target: Target) {
    let lab = Lab::with(target, "modules", &[]);
    assert_eq!(lab.code_object(), std::fs::read(target.module("modules/scale")).unwrap());
}

#[test]
fn diff_compares_used_code_beside_unused_code_of_the_same_size() {
    let lab = Lab::new(Target::MAIN);
    for value in ["1", "2"] {
        lab.compile_bare(
            &crate::replay::chips::kernel("k", &format!("*out = {value};")),
            "gfx90a",
            "k.o",
        );
        Output::of(lab.tool("ld.lld-19").args(["-shared", "k.o", "-o", value])).exits(0);
    }
    lab.capture("code_objects/careless", &["1", "1"]);
    std::fs::rename(lab.path(TRACE), lab.path("a.hrr")).unwrap();
    lab.capture("code_objects/careless", &["1", "2"]);
    let diff = lab.hrr(&["diff", "--json", "a.hrr", TRACE]).exits(1).json();
    assert_eq!(diff["differences"][0]["kind"], "code");
}
