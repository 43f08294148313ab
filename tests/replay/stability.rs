//! `--repeat`, `--tolerance` and `--timing`.

use hrr_format::Flow;
use serde_json::{Value, json};

use crate::harness::{Lab, Target};
use crate::replay::mechanisms::difference;

on!([main, nvidia]: a_clock_is_unstable, a_regression_is_told_from_a_clock, a_tolerance_is_bounded_and_shown);
on!([nvidia]: atomics_are_unstable_and_within_tolerance);
on!([main, nvidia]: kernels_and_graphs_are_timed);

/// Moves the first recorded float of `floats`, which is 1, by 8 steps: 2 to the power of -20.
fn nudge(lab: &Lab) {
    lab.edit_payloads(|_, flow, bytes| {
        if flow == Some(Flow::Readback) && bytes.len() == 256 {
            bytes[0] = 8;
        }
    });
}

fn a_clock_is_unstable(target: Target) {
    let lab = Lab::with(target, "special/unsteady", &["time_of_day", "floats"]);
    assert_eq!(lab.replay(&[], 1)["verdict"], "different");
    let report = lab.replay(&["--repeat=3"], 1);
    assert_eq!((&report["verdict"], &report["replays"]), (&json!("unstable"), &json!(3)));
    let [found] = &report["differences"].as_array().unwrap()[..] else { panic!("not one") };
    assert_eq!(found["call"], lab.last_call_with("read back 8 B"));
    assert_eq!((&found["outcomes"], &found["cause"]["kind"]), (&json!(3), &json!("unstable")));
}

fn a_regression_is_told_from_a_clock(target: Target) {
    let lab = Lab::with(target, "special/unsteady", &["time_of_day", "floats"]);
    nudge(&lab);
    let report = lab.replay(&["--repeat=2"], 1);
    assert_eq!(report["verdict"], "different");
    assert_eq!([0, 1].map(|at| report["differences"][at]["outcomes"].clone()), [2, 1]);
    let text = lab.replay_text(&["--repeat=2"]).exits(1).stdout;
    assert!(text.starts_with("MISMATCH") && text.contains("\nUNSTABLE at call"));
    assert!(text.contains("DIFFERENT: 1 difference, and 1 unstable readback"));
}

fn a_tolerance_is_bounded_and_shown(target: Target) {
    let lab = Lab::with(target, "special/unsteady", &["floats"]);
    assert_eq!(lab.replay(&["--tolerance=f32:1e-5", "--repeat=2"], 0)["verdict"], "verified");
    nudge(&lab);
    for flags in [&[][..], &["--tolerance=f32:abs=9e-7"]] {
        assert_eq!(difference(&lab, flags)["differing"], 1);
    }
    let report = lab.replay(&["--tolerance=f32:abs=1e-6"], 0);
    assert_eq!(report["verdict"], "within_tolerance");
    let (call, error) = (lab.last_call_with("read back"), 0.5f64.powi(20));
    let tolerated = json!([{"call": call, "size": 256, "elements": 1, "largest_error": error, "type": "f32", "type_from": "tolerance"}]);
    assert_eq!(report["within_tolerance"], tolerated);
    let text = lab.replay_text(&["--tolerance=f32:rel=1e-6"]).exits(0).stdout;
    assert!(text.starts_with("WITHIN TOLERANCE"));
    assert!(text.contains("0 bytes in 0 readbacks matched, and 1 readback came close"));
}

fn atomics_are_unstable_and_within_tolerance(target: Target) {
    let lab = Lab::with(target, "special/unsteady", &["atomics"]);
    assert_eq!(lab.replay(&["--repeat=3"], 1)["verdict"], "unstable");
    let report = lab.replay(&["--repeat=3", "--tolerance=f32:rel=1e-4"], 0);
    assert_eq!(report["verdict"], "within_tolerance");
    assert_eq!(lab.replay(&["--tolerance=auto"], 0)["verdict"], "within_tolerance");
}

#[test]
fn a_tolerance_needs_bounds_and_a_type_of_float() {
    let lab = crate::format::golden::golden();
    for bad in ["", "f32", "f32:", "i32:1", "f32:-1", "f32:nan", "f32:inf", "f32:abs=1,abs=2"] {
        let said = lab.replay_text(&[&format!("--tolerance={bad}")]).exits(2).stderr;
        assert!(said.contains("such as f32:1e-5"), "{bad}");
    }
    lab.replay_text(&["--repeat=0"]).exits(2);
}

/// A kernel that spins cannot end early, so a slow machine does not change the outcome.
fn kernels_and_graphs_are_timed(target: Target) {
    let lab = Lab::with(target, "special/timed", &[]);
    assert_eq!(lab.replay(&[], 0)["timing"], Value::Null);
    let report = lab.replay(&["--timing"], 0);
    let rows = report["timing"].as_array().unwrap();
    assert_eq!(rows.len(), 4);
    let expected = [
        ("spin", 3, 3, 0.019),
        ("graph", 2, 2, 0.009),
        ("brief", 1100, 1100, 0.0),
        ("beside", 2, 1, 0.0),
    ];
    for (name, launches, timed, least) in expected {
        let row = rows.iter().find(|row| row["name"].as_str().unwrap().contains(name)).unwrap();
        assert_eq!([&row["launches"], &row["timed"]], [launches, timed], "{name}");
        assert!(row["mean_seconds"].as_f64().unwrap() > least, "{name}");
    }
    assert!(lab.replay_text(&["--timing"]).exits(0).stdout.contains("(1 not timed)"));
}
