//! A stored trace of each format version must open without loss, and replay, in every later hrr.

use crate::harness::{Lab, TRACE, Target, root};

/// A folder with the golden trace of format 1, which is `fixtures/vector_add.hip` on ROCm 5.2.3.
pub fn golden() -> Lab {
    let lab = Lab::new(Target::System);
    std::fs::copy(root().join("tests/golden/format-1.hrr"), lab.path(TRACE)).unwrap();
    lab
}

#[test]
fn the_current_format_has_a_golden_trace() {
    assert!(root().join(format!("tests/golden/format-{}.hrr", hrr_format::VERSION)).is_file());
}

#[test]
fn format_1() {
    let lab = golden();
    let [info, json, dump] = [&["info"][..], &["info", "--json"], &["dump"]]
        .map(|command| lab.hrr(&[command, &[TRACE]].concat()).exits(0).stdout);
    insta::assert_snapshot!([info, json, dump].join("\n"));
    assert_eq!(lab.replay(&[], 0)["counts"]["bytes_read_back"], 4000);
}

/// The trace is `fixtures/code_objects/two_units.hip` on ROCm 7.2.4. The program leaves one of its
/// code objects unused.
#[test]
fn format_2() {
    let lab = Lab::new(Target::System);
    std::fs::copy(root().join("tests/golden/format-2.hrr"), lab.path(TRACE)).unwrap();
    let [info, json, dump] = [&["info"][..], &["info", "--json"], &["dump"]]
        .map(|command| lab.hrr(&[command, &[TRACE]].concat()).exits(0).stdout);
    insta::assert_snapshot!([info, json, dump].join("\n"));
    lab.verifies(1);
}

/// The trace is the second step of `fixtures/special/long_job.hip` on ROCm 5.2.3, with checkpoints.
/// The file still holds calls from outside that window, and a `cut` note has readers skip them.
#[test]
fn format_2_with_a_cut() {
    let lab = Lab::new(Target::System);
    std::fs::copy(root().join("tests/golden/format-2-cut.hrr"), lab.path(TRACE)).unwrap();
    insta::assert_snapshot!(lab.hrr(&["dump", TRACE]).exits(0).stdout);
    assert_eq!(lab.replay(&[], 0)["counts"]["bytes_read_back"], 768);
}

/// The trace is the part `mapper` of `fixtures/through_hsa/openmp.c`, built with LLVM 21, and packed.
#[test]
fn format_2_with_hsas_calls() {
    let lab = Lab::new(Target::System);
    std::fs::copy(root().join("tests/golden/openmp-gfx90a.hrr"), lab.path(TRACE)).unwrap();
    assert!(lab.hrr(&["dump", TRACE]).exits(0).stdout.contains("target region of mapper at line"));
    assert_eq!(lab.replay(&[], 0)["counts"]["bytes_read_back"], 4020);
}

/// A trace recorded before a call was added to the API table lacks that call's arguments.
#[test]
fn a_call_from_before_its_entry_is_left_out() {
    let lab = golden();
    lab.edit_calls(|name, call| call.args.retain(|_| name != "hipFree"));
    let report = lab.replay(&[], 3);
    assert_eq!(
        (&report["left_out"][0]["function"], &report["left_out"][0]["count"]),
        (&"hipFree".into(), &3.into())
    );
}
