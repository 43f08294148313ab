//! A replay says why bytes differ, forces races to show, and names the first wrong launch.

use serde_json::{Value, json};

use crate::harness::{Lab, Target, rounds};

on!([main, nvidia]: stress_shows_case_d, stress_leaves_sound_programs_alone, a_race_of_kernels_is_told_from_an_unstable_one,
    checkpoints_name_the_first_wrong_launch);

fn first(report: &Value) -> &Value {
    &report["differences"][0]
}

fn stress_shows_case_d(target: Target) {
    for (variant, racer) in [("3d", "Memcpy3D"), ("2d", "Memcpy2DUnaligned"), ("memset", "Memset")]
    {
        // On ROCm 5 the racing call happens to wait, but the program must not count on that.
        let lab = Lab::with(target, "null_stream_race", &[variant]);
        for seed in 0..if variant == "3d" { rounds(2) } else { 1 } {
            let report = lab.replay(&[&format!("--stress={seed}")], 1);
            let found = first(&report);
            assert!(found["replayed"].as_str().unwrap().starts_with("a5 a5 a5 a5"));
            assert_eq!(
                (&found["cause"]["kind"], &found["race"]["other"]["call"]),
                (&json!("order"), &json!(lab.last_call_with(racer)))
            );
            assert_eq!(report["stress"], json!({"seed": seed, "round": 0}));
        }
    }
}

fn stress_leaves_sound_programs_alone(target: Target) {
    for (fixture, args) in [
        ("null_stream_race", &["repaired"][..]),
        ("pipeline", &[]),
        ("threads", &[]),
        ("families/graph_capture", &[]),
    ] {
        let report = Lab::with(target, fixture, args).replay(&["--stress"], 0);
        assert_eq!(report["stress"]["round"], 4);
    }
}

fn a_race_of_kernels_is_told_from_an_unstable_one(target: Target) {
    let lab = Lab::with(target, "bugs/misuse", &["kernels_overlap"]);
    let report = lab.replay(&["--stress"], 1);
    assert_eq!(
        (&first(&report)["cause"]["kind"], &first(&report)["first_offset"]),
        (&json!("order"), &json!(64))
    );
    assert!(
        lab.replay_text(&["--stress"])
            .stdout
            .contains("cause: a race: the result changes with the order of the streams; call")
    );

    let lab = Lab::with(target, "special/unsteady", &["time_of_day"]);
    let report = lab.replay(&[], 1);
    assert_eq!(first(&report)["cause"]["kind"], "unstable");
    assert_eq!(
        (&first(&report)["writer"]["call"], &first(&report)["writer"]["certain"]),
        (&json!(lab.last_call_with("LaunchKernel")), &json!(false))
    );
}

#[test]
fn a_true_difference_names_its_writer() {
    let lab = Lab::with(Target::MAIN, "special/unsteady", &["half_written"]);
    lab.edit_payloads(|_, flow, bytes| bytes[7] ^= u8::from(flow.is_some()));
    let report = lab.replay(&[], 1);
    assert_eq!(first(&report)["cause"]["kind"], "repeatable");
    assert_eq!(
        (&first(&report)["writer"]["call"], &first(&report)["writer"]["certain"]),
        (&json!(lab.last_call_with("Memset")), &json!(true))
    );
}

fn replacing(target: Target, flags: &str) -> String {
    format!(
        "--replace-kernel=increase={}",
        target.module(format!("bugs/steps {flags}").trim_end()).display()
    )
}

fn checkpoints_name_the_first_wrong_launch(target: Target) {
    let lab = Lab::new(target);
    lab.capture_with(&["--checkpoints"], "bugs/steps", &[]);
    assert_eq!(lab.replay(&[], 0)["counts"]["checkpoints"].as_u64().unwrap(), 6);
    assert_eq!(lab.replay(&[&replacing(target, "")], 0)["replaced"], json!(["_Z8increasePiPKi"]));

    let wrong = replacing(target, "-DWRONG");
    let report = lab.replay(&[&wrong], 1);
    assert_eq!(first(&report)["launch"]["call"], lab.last_call_with("Kernel(kernel: increase"));
    assert_eq!(first(&report)["source"]["allocation"], "buffer 3");
    let last = report["differences"].as_array().unwrap().last().unwrap();
    assert_eq!((&last["first_offset"], &last["differing"]), (&json!(20), &json!(1)));
    assert_eq!(
        lab.replay_text(&[&wrong]).stdout.matches("the first launch whose output differs").count(),
        1
    );
    lab.replay_text(&[&replacing(target, "-DOTHER")]).exits(2).says_only(&["_Z8increasePiPKi"]);
}

#[test]
fn a_fixed_kernel_is_tried_on_the_recorded_data() {
    let lab = Lab::with(Target::MAIN, "bugs/steps -DWRONG", &[]);
    assert_eq!(first(&lab.replay(&[&replacing(Target::MAIN, "")], 1))["first_offset"], 20);
    std::fs::write(lab.path("text"), "not code").unwrap();
    for (given, words) in [
        ("increase", "NAME=FILE"),
        ("increase=missing", "cannot read"),
        ("other=text", "no kernel other"),
        ("increase=text", "has no kernel"),
    ] {
        lab.replay_text(&["--replace-kernel", given]).exits(2).says_only(&[words]);
    }
}

#[test]
fn checkpoints_hide_no_race() {
    let lab = Lab::new(Target::MAIN);
    lab.install("null_stream_race");
    assert!(
        lab.hrr(&["capture", "--gpu=soft", "--checkpoints", "--backtraces", "./app", "unlucky"])
            .exits(1)
            .stderr
            .contains("expected host[i]")
    );
}
