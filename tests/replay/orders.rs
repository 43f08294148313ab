//! Replays in other orders than the recorded one: `--stress`, and `hrr check --confirm`.

use serde_json::Value;

use crate::harness::{Lab, TRACE, Target};

on!([main, rocm6]: housekeeping_releases_no_held_work);
on!([main]: real_races_are_confirmed, guesses_and_noise_are_not_confirmed);

const FIXTURE: &str = "bugs/unordered";

fn housekeeping_releases_no_held_work(target: Target) {
    let report = Lab::with(target, FIXTURE, &["prefetch_without_wait"]).replay(&["--stress"], 1);
    assert_eq!(report["stress"]["round"], 0);
    assert_eq!(report["counts"]["work_reordered"], 1);
    let found = &report["differences"][0];
    assert!(found["recorded"].as_str().unwrap().starts_with("07 00 00 00"));
    assert!(found["replayed"].as_str().unwrap().starts_with("00 00 00 00"));

    Lab::with(target, FIXTURE, &["prefetch_with_wait"]).replay(&["--stress"], 0);
    // A launch is issued under the settings that it was made with.
    Lab::with(target, FIXTURE, &["changed_setting"]).replay(&["--stress"], 0);
}

fn races(report: &Value) -> Vec<&Value> {
    report["findings"].as_array().unwrap().iter().filter(|it| it["kind"] == "race").collect()
}

/// Checks a part that has one possible race with `--confirm`, and returns that race's `why`.
#[track_caller]
fn confirmed(lab: &Lab, part: &str, is_real: bool) -> String {
    lab.capture(FIXTURE, &[part]);
    let guessed = lab.hrr(&["check", "--json", TRACE]).json();
    assert_eq!(races(&guessed).iter().map(|it| &it["certain"]).collect::<Vec<_>>(), [false]);
    let report =
        lab.on_device(&["check", "--confirm", "--json", TRACE]).exits(is_real.into()).json();
    let [race] = races(&report)[..] else { panic!("{report:#}") };
    assert_eq!(race["certain"], is_real);
    race["why"].as_str().unwrap().into()
}

fn real_gpu(target: Target) -> Lab {
    let mut lab = Lab::new(target);
    lab.pose_as_a_real_gpu();
    lab
}

fn real_races_are_confirmed(target: Target) {
    let lab = real_gpu(target);
    for (part, proof) in [
        ("prefetch_without_wait", "the results change when call"),
        ("early_readback", "the results change when call"),
        ("early_refill", "writes the same values again"),
    ] {
        assert!(confirmed(&lab, part, true).contains(proof), "{part}");
    }
}

fn guesses_and_noise_are_not_confirmed(target: Target) {
    let lab = real_gpu(target);
    for (part, reason) in [
        ("two_halves", "both orders gave the same results"),
        ("noisy_halves", "the results change from run to run"),
        ("changed_setting", "replay cannot delay call"),
    ] {
        assert!(
            confirmed(&lab, part, false).contains(&format!("not confirmed: {reason}")),
            "{part}"
        );
    }
}
