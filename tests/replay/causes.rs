//! A replay says why bytes differ, forces races to show, and names the first wrong launch.

use hrr_format::{Call, Trace, TraceBuilder};
use serde_json::{Value, json};

use crate::harness::{Lab, TRACE, Target, rounds};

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

/// Changes a recorded byte of the last readback, so that every replay differs in the same way.
fn spoil_last_readback(lab: &Lab) {
    let last = lab.last_call_with("read back");
    lab.edit_payloads(|call, _, bytes| bytes[1] ^= u8::from(call == last));
}

/// The last difference, whose cause must be unknown, and the text of the report.
#[track_caller]
fn doubted(lab: &Lab, flags: &[&str]) -> (Value, String) {
    let found = lab.replay(flags, 1)["differences"].as_array_mut().unwrap().pop().unwrap();
    assert_eq!(found["cause"], json!({"kind": "unknown"}));
    let text = lab.replay_text(flags).stdout;
    assert!(text.contains("not known: the bytes are the same") && !text.contains("true diff"));
    (found, text)
}

#[test]
fn a_race_upstream_leaves_the_cause_unknown() {
    let lab = Lab::with(Target::MAIN, "special/doubts", &["race", "result"]);
    spoil_last_readback(&lab);
    let (found, text) = doubted(&lab, &[]);
    let racer = lab.last_call_with("Memset") - 1;
    assert_eq!(found["doubts"], json!([{"kind": "finding", "call": racer}]));
    assert_eq!(found["tried"], json!(["other_fill", "serial", "other_order"]));
    assert!(text.contains("perhaps a race") && text.contains("next       hrr check"));
    assert_eq!(lab.replay(&["--update"], 0)["updated"], 1);
}

#[test]
fn a_host_store_under_running_work_leaves_the_cause_unknown() {
    let lab = Lab::with(Target::MAIN, "special/doubts", &["early_store", "result"]);
    spoil_last_readback(&lab);
    let (found, text) = doubted(&lab, &[]);
    assert_eq!(found["doubts"][0]["kind"], "finding");
    assert!(text.contains("perhaps a store by the host under running work"));
}

#[test]
fn a_race_downstream_casts_no_doubt() {
    let lab = Lab::with(Target::MAIN, "special/doubts", &["result", "late_race"]);
    spoil_last_readback(&lab);
    assert_eq!(first(&lab.replay(&[], 1))["cause"]["kind"], "repeatable");
}

#[test]
fn noise_upstream_leaves_the_cause_unknown() {
    let lab = Lab::with(Target::MAIN, "special/unsteady", &["time_of_day", "floats"]);
    spoil_last_readback(&lab);
    let clock = lab.last_call_with("read back 8 B");
    let doubts = json!([{"kind": "unstable_readback", "call": clock}]);
    assert_eq!(doubted(&lab, &[]).0["doubts"], doubts);
}

#[test]
fn moved_pointers_leave_the_cause_unknown() {
    let lab = Lab::with(Target::MAIN, "vector_add", &[]);
    spoil_last_readback(&lab);
    assert_eq!(first(&lab.replay(&[], 1))["tried"], json!(["other_fill"]));
    let (found, text) = doubted(&lab, &["--faithful"]);
    assert_eq!(found["doubts"], json!([{"kind": "moved_pointers", "words": 3}]));
    assert!(text.contains("hrr translated 3 pointers"));
}

#[test]
fn threads_that_share_a_stream_at_once_leave_the_cause_unknown() {
    let lab = Lab::with(Target::MAIN, "vector_add", &[]);
    spoil_last_readback(&lab);
    let (upload, launch) = (lab.last_call_with("uploaded"), lab.last_call_with("LaunchKernel"));
    let source = Trace::open(&lab.path(TRACE)).unwrap();
    // Another thread makes the launch. Calls start every 1000 ns, and the upload takes this long.
    let write = |upload_ns| {
        let path = lab.path("threads.hrr");
        std::fs::write(&path, []).unwrap();
        let copy = |builder: &mut TraceBuilder| {
            source.calls().map(Result::unwrap).try_for_each(|call| {
                let thread = if call.number == launch { 2 } else { 1 };
                let duration_ns = if call.number == upload { upload_ns } else { 10 };
                builder.copy(Call { thread, start_ns: call.number * 1000, duration_ns, ..call })?;
                Ok(())
            })
        };
        TraceBuilder::write(&source, &path, copy).unwrap();
        // A child that another test has just forked may hold the file's lock until its `exec`.
        while let Err(error) = TraceBuilder::seal(&path, None) {
            assert_eq!(error.kind(), std::io::ErrorKind::WouldBlock);
        }
        std::fs::rename(path, lab.path(TRACE)).unwrap();
    };
    write(10);
    assert_eq!(first(&lab.replay(&[], 1))["cause"]["kind"], "repeatable");
    write((launch - upload) * 1000 + 500);
    let doubts = json!([{"kind": "shared_stream", "call": upload, "other_call": launch}]);
    assert_eq!(doubted(&lab, &[]).0["doubts"], doubts);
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
