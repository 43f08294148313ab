//! The check, backtraces, checkpoints and `extract` on an unchanged PyTorch program.

use serde_json::Value;

use crate::analysis::check::line_of;
use crate::harness::{Lab, TRACE, Target, root};

const SCRIPT: &str = "bench/programs/side_stream.py";

fn train(flags: &[&str], args: &[&str]) -> Lab {
    let (lab, script) = (Lab::new(Target::Nvidia), root().join(SCRIPT));
    lab.hrr(&[&["capture"], flags, &["python3", script.to_str().unwrap()], args].concat()).exits(0);
    lab
}

/// The races on tensors. Others are left out, since cuDNN clears a buffer of its own on another
/// stream and never waits for that.
fn races(report: &Value) -> Vec<&Value> {
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| {
            it["kind"] == "race" && it["bytes"]["allocation"].as_str().unwrap().starts_with("block")
        })
        .collect()
}

#[test]
#[ignore = "needs an NVIDIA GPU and PyTorch: ./do nvidia"]
fn sound_training_has_no_error_and_a_kernel_of_it_verifies_alone() {
    let lab = train(&["--backtraces"], &[]);
    assert!(lab.last_call_with("hostAllocatesTensor") > 0);
    assert_eq!(races(&lab.check(&[], 0)), [] as [&Value; 0]);
    let launches =
        lab.hrr(&["dump", "--json", TRACE, "--function=Launch", "--kernel=fprop"]).json()["calls"]
            .take();
    let launch = launches.as_array().unwrap().last().unwrap()["call"].to_string();
    lab.hrr(&["extract", TRACE, "--calls", &launch, "-o", "one.hrr"]).exits(0);
    std::fs::rename(lab.path("one.hrr"), lab.path(TRACE)).unwrap();
    assert_eq!(lab.info()["counts"]["launches"], 1);
    assert!(lab.replay(&[], 0)["counts"]["bytes_read_back"].as_u64().unwrap() > 100_000);
}

#[test]
#[ignore = "needs an NVIDIA GPU and PyTorch: ./do nvidia"]
fn a_missing_wait_stream_is_reported_with_its_lines() {
    let lab = train(&["--backtraces"], &["racy"]);
    let report = lab.check(&["--strict"], 1);
    let race = races(&report)[0];
    for (end, text) in [("other", "The side stream writes"), ("at", "The default stream reads")] {
        assert!(race[end]["site"].as_str().unwrap().contains(&line_of(SCRIPT, text)), "{race:#}");
    }
    assert!(race["fix"].as_str().unwrap().contains("wait_stream"));
    assert_eq!(lab.replay(&["--stress"], 1)["differences"][0]["cause"]["kind"], "order");
}

#[test]
#[ignore = "needs an NVIDIA GPU and PyTorch: ./do nvidia"]
fn training_needs_no_blocks_to_be_clean_and_its_checkpoints_verify() {
    train(&[], &[]).check(&[], 0);
    assert!(
        train(&["--checkpoints"], &[]).replay(&[], 0)["counts"]["checkpoints"].as_u64().unwrap()
            > 1000
    );
}

#[test]
#[ignore = "needs an NVIDIA GPU and PyTorch: ./do nvidia"]
fn a_step_from_the_middle_of_training_verifies_alone() {
    let lab = train(&["--range=step", "--nth=20"], &["long"]);
    let counts = lab.info()["counts"].take();
    assert!((300..1500).contains(&counts["launches"].as_u64().unwrap()), "{counts}");
    assert!(lab.last_call_with("step #20") > 0);
    // The loss, and the last layer's weights after the step.
    assert!(lab.replay(&[], 0)["counts"]["bytes_read_back"].as_u64().unwrap() > 8_000_000);
}
