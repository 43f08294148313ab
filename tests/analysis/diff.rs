//! `hrr diff` sees through addresses, and finds the first difference.

use serde_json::{Value, json};

use crate::harness::{Lab, TRACE, Target};

on!([main, nvidia]: two_runs_are_alike, the_first_difference_is_found);

/// Compares the trace that was kept as `a.hrr` with the new one.
#[track_caller]
fn diff(lab: &Lab, exit: i32) -> Value {
    lab.hrr(&["diff", "--json", "a.hrr", TRACE]).exits(exit).json()["differences"].take()
}

fn keep(lab: &Lab) {
    std::fs::rename(lab.path(TRACE), lab.path("a.hrr")).unwrap();
}

fn two_runs_are_alike(target: Target) {
    // CUDA loads a kernel on whichever thread is the first to need it.
    let threads = (target != Target::Nvidia).then_some("threads");
    for fixture in ["linked_list", "polling", "bugs/steps"].into_iter().chain(threads) {
        let lab = Lab::with(target, fixture, &[]);
        keep(&lab);
        lab.capture(fixture, &[]);
        assert_eq!(diff(&lab, 0), json!([]));
    }
}

#[test]
fn addresses_do_not_matter() {
    let lab = Lab::with(Target::MAIN, "bugs/steps", &[]);
    let first = lab.hrr(&["dump", TRACE]).stdout;
    keep(&lab);
    lab.capture_with(&["--digests-only"], "bugs/steps", &[]);
    let host = |dump: &str| dump.split("src: 0x").nth(1).unwrap()[..12].to_owned();
    assert_ne!(host(&first), host(&lab.hrr(&["dump", TRACE]).stdout));
    assert!(lab.hrr(&["diff", "a.hrr", TRACE]).exits(0).stdout.starts_with("SAME"));
}

fn the_first_difference_is_found(target: Target) {
    let lab = Lab::new(target);
    lab.capture_with(&["--checkpoints"], "bugs/steps", &[]);
    keep(&lab);
    let kinds = |found: &Value| {
        found.as_array().unwrap().iter().map(|it| it["kind"].clone()).collect::<Vec<_>>()
    };

    lab.capture("bugs/steps", &["input"]);
    let found = diff(&lab, 1);
    assert_eq!(
        (kinds(&found), &found[0]["offset"]),
        (vec![json!("upload"), json!("readback")], &json!(12))
    );
    assert_eq!([0, 1].map(|side| &found[0]["bytes"][side].as_str().unwrap()[..2]), ["03", "04"]);

    lab.capture("bugs/steps", &["extra"]);
    let found = diff(&lab, 1);
    assert_eq!((kinds(&found), &found[0]["calls"][0]), (vec![json!("call")], &Value::Null));
    let (first, count) =
        (found[0]["calls"][1]["call"].as_u64().unwrap(), found[0]["count"].as_u64().unwrap());
    assert_eq!(first + count - 1, lab.last_call_with("Synchronize"));

    lab.capture_with(&["--checkpoints"], "bugs/steps -DWRONG", &[]);
    let found = diff(&lab, 1);
    assert_eq!(kinds(&found), ["code", "readback"]);
    assert_eq!(found[1]["launches"][1]["call"], lab.last_call_with("Kernel(kernel: increase"));
}

/// Two adjacent integers of the result look like a pointer to the host's heap.
#[test]
fn a_number_is_not_hidden_for_looking_like_a_pointer() {
    let lab = Lab::with(Target::MAIN, "bugs/steps", &[]);
    std::fs::copy(lab.path(TRACE), lab.path("a.hrr")).unwrap();
    let call = lab.last_call_with("read back");
    lab.edit_payloads(|number, _, bytes| {
        if number == call {
            bytes[4 * 148] ^= 1
        }
    });
    assert_eq!(diff(&lab, 1)[0]["offset"], 4 * 148);
}
