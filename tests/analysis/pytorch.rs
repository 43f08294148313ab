//! The check, backtraces, checkpoints and `extract` on an unchanged PyTorch program.

use hrr_format::{Trace, TraceBuilder};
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
fn training_is_clean_and_its_checkpoints_verify() {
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

#[test]
#[ignore = "needs an NVIDIA GPU and PyTorch: ./do nvidia"]
fn a_layer_that_was_scaled_by_one_percent_is_not_taken_for_noise() {
    const LAYER: u64 = 1408 * 512 * 4;
    let (lab, script) = (Lab::new(Target::Nvidia), root().join("bench/programs/llama_training.py"));
    lab.hrr(&["capture", "-o", "whole.hrr", "python3", script.to_str().unwrap(), "0"]).exits(0);
    let (trace, mut is_scaled) = (Trace::open(&lab.path("whole.hrr")).unwrap(), false);
    std::fs::write(lab.path(TRACE), []).unwrap();
    TraceBuilder::write(&trace, &lab.path(TRACE), |builder| {
        trace.calls().map(Result::unwrap).try_for_each(|mut call| {
            let data = call.outcome.iter_mut().flat_map(|it| &mut it.data);
            match data.filter_map(|it| it.payload.as_mut()).find(|it| it.size() == LAYER) {
                Some(payload) if !std::mem::replace(&mut is_scaled, true) => {
                    let mut bytes = trace.read(payload).unwrap();
                    for weight in bytes.as_chunks_mut().0 {
                        *weight = (f32::from_le_bytes(*weight) * 1.01).to_le_bytes();
                    }
                    *payload = builder.writer.store(&bytes)?;
                    builder.add(&trace.functions()[call.function], &call).map(drop)
                }
                _ => builder.copy(call).map(drop),
            }
        })
    })
    .unwrap();
    TraceBuilder::seal(&lab.path(TRACE), trace.header.end.clone()).unwrap();
    assert!(is_scaled);
    let first = lab.replay(&["--tolerance=auto"], 1)["differences"][0].take();
    assert_eq!([&first["cause"]["kind"], &first["range"]], ["repeatable", "step"], "{first:#}");
}
