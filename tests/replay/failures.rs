//! A run that faults, aborts or hangs: its replay names the work at fault, and the address.

use std::os::unix::process::ExitStatusExt;

use serde_json::{Value, json};

use crate::harness::{Lab, Output, TRACE, Target};

on!([rocm7, rocm6, nvidia]: case_b, case_c, a_guard_shows_a_silent_overrun, a_use_after_free_is_named,
    a_hang_is_reported_by_capture_and_replay, sound_programs_verify_under_guard);
on!([rocm7, rocm6]: a_refused_launch_is_not_a_fault);

fn capture(target: Target, fixture: &str, command: &[&str]) -> (Lab, Output) {
    let lab = Lab::new(target);
    lab.install(&format!("failures/{fixture}"));
    let output = lab.hrr(&[&["capture", target.gpu()], command].concat());
    (lab, output)
}

/// The only difference in a report.
#[track_caller]
fn failure(lab: &Lab, flags: &[&str]) -> Value {
    let mut report = lab.replay(flags, 1);
    assert_eq!(report["differences"].as_array().unwrap().len(), 1);
    report["differences"][0].take()
}

/// Hides addresses, the compiler's instructions, and the call in which a failure came to light,
/// which depends on timing. The tests for NVIDIA run where there is no source, so their reports are
/// only checked as JSON.
fn assert_snapshot(lab: &Lab, name: &str, text: &str) {
    let filters = vec![
        (r"0x[57][0-9a-f]{11}\b", "HOST"),
        (r"0x3[0-9a-f]{11}\b", "DEVICE"),
        (r"allocation of \d+ bytes at", "allocation of SIZE at"),
        (r"(?m)^  code .*\n( {12}.*\n)*", "  code      …\n"),
        (r"(?m)^  registers .*", "  registers …"),
        (r"HIP [0-9.]+", "HIP VERSION"),
        (r"`[^`]+` at code offset 0x\w+", "INSTRUCTION"),
        (r"(SIGABRT)( in call \d+(, \w+)?| in this call)?", "$1 …"),
    ];
    if [Target::Rocm6, Target::System].contains(&lab.target) {
        insta::with_settings!({ filters => filters }, { insta::assert_snapshot!(name, text) });
    }
}

fn case_b(target: Target) {
    let (lab, output) = capture(target, "device_heap", &["./app"]);
    let found = failure(&lab, &[]);
    assert_eq!(found["culprit"]["call"], lab.last_call_with("kernel: take("));
    assert_eq!((&found["under_way"], &found["same_as_recorded"]), (&json!(1), &json!(true)));
    if target == Target::Nvidia {
        assert_eq!((&found["status"], &lab.info()["fault"]["status"]), (&json!(710), &json!(710)));
    } else if target == Target::Rocm7 && output.status.code() == Some(1) {
        // With core dumps off, this runtime returns an error and does not abort.
        assert_eq!(lab.info()["fault"]["result"], "hipErrorLaunchFailure");
    } else {
        assert!(output.status.signal() == Some(libc::SIGABRT) && output.stderr.contains("0x1016"));
    }
    assert_snapshot(&lab, "case_b", &lab.replay_text(&[]).stdout);
}

fn case_c(target: Target) {
    let (lab, output) = capture(target, "host_pointer", &["./app"]);
    assert!(!output.status.success());
    let found = failure(&lab, &[]);
    assert_eq!(found["culprit"]["call"], lab.last_call_with("args: [buffer 3 + 24]"));
    assert_eq!(found["same_as_recorded"], true);
    let bad = if target == Target::Nvidia { &found["suspects"][0] } else { &found["address"] };
    let (pointer, upload) = (&bad["pointer"], lab.last_call_with("dst: buffer 3"));
    assert_eq!(
        (&bad["lies"]["kind"], &pointer["call"], &pointer["offset"]),
        (&json!("host"), &json!(upload), &json!(40))
    );
    assert_snapshot(&lab, "case_c", &lab.replay_text(&[]).stdout);
}

#[test]
fn case_e() {
    let (lab, script) = (
        Lab::new(Target::System),
        crate::harness::root().join("fixtures/failures/destroyed_stream.py"),
    );
    lab.bundle_runtime("libamdhip64.so.4");
    std::fs::copy(script, lab.path("app.py")).unwrap();
    let output =
        lab.hrr(&["capture", "--gpu=soft", "/usr/bin/python3", "app.py", "lib/libamdhip64.so.4"]);
    assert_eq!(output.status.signal(), Some(libc::SIGSEGV));
    let last = lab.calls().pop().unwrap();
    assert_eq!(
        (&last["thread"], &last["status"], &lab.info()["in_flight"][0]),
        (&json!(2), &Value::Null, &last)
    );
    let info = lab.hrr(&["info", TRACE]).exits(0).stdout;
    let shown = format!(
        "{}\n{}",
        &info[info.find("the program").unwrap()..],
        lab.replay_text(&[]).exits(1).stdout
    );
    let shown = shown.replace(last["args"]["src"].as_str().unwrap(), "HOST");
    assert_snapshot(
        &lab,
        "case_e",
        &shown.replace(last["args"]["stream"].as_str().unwrap(), "DESTROYED"),
    );
}

/// The runtime refuses such a launch with the status that it also gives for a fault.
fn a_refused_launch_is_not_a_fault(target: Target) {
    for words in [&[][..], &["after_another"], &["after_another", "give_up"]] {
        let (lab, output) = capture(target, "refused_launch", &[&["./app"], words].concat());
        let (said, text) = (output.exits(1).stderr, lab.replay_text(&[]).exits(0).stdout);
        assert!(!text.contains("the replay did not"));
        // With no later call, the trace cannot tell the two apart.
        if !words.contains(&"give_up") {
            assert!(text.contains("recorded   a run that exited with 1\n"));
            assert!(!said.contains("fault") && !said.contains("looks for the cause"));
            let info = lab.info();
            assert_eq!([&info["fault"], &info["last_launch"]], [&Value::Null; 2]);
            assert!(info["counts"]["failed_calls"].as_u64() > Some(0));
        }
    }
}

fn a_guard_shows_a_silent_overrun(target: Target) {
    let lab = Lab::with(target, "failures/bad_kernels", &["overrun"]);
    lab.replay(&[], 0);
    let found = failure(&lab, &["--guard"]);
    assert_eq!(
        (&found["culprit"]["call"], &found["same_as_recorded"]),
        (&json!(lab.last_call_with("LaunchKernel")), &json!(false))
    );
    if target == Target::Nvidia {
        assert_eq!(
            (&found["overrun"][0]["size"], &found["overrun"][1]),
            (&json!(4000), &Value::Null)
        );
    } else {
        let lies = &found["address"]["lies"];
        assert_eq!([&lies["size"], &lies["offset"]], [4000; 2]);
    }
    assert_snapshot(&lab, "overrun", &lab.replay_text(&["--guard"]).stdout);
}

fn sound_programs_verify_under_guard(target: Target) {
    for fixture in ["matrix_product", "struct_of_pointers", "copies"] {
        let counts = Lab::with(target, fixture, &[]).replay(&["--guard"], 0)["counts"].take();
        assert!(counts["allocations_guarded"].as_u64().unwrap() > 0);
    }
}

fn a_use_after_free_is_named(target: Target) {
    for (part, flags) in
        [("freed", &[][..]), ("freed", &["--faithful"]), ("freed_small", &["--guard"])]
    {
        let (lab, _) = capture(target, "bad_kernels", &["./app", part]);
        let found = failure(&lab, flags);
        let lies = &(if target == Target::Nvidia {
            &found["suspects"][0]
        } else {
            &found["address"]
        })["lies"];
        assert_eq!((&lies["allocation"], &lies["offset"]), (&json!("buffer 1"), &json!(20)));
        assert_eq!(lies["freed_by"], lab.last_call_with("Free"));
    }
}

fn a_hang_is_reported_by_capture_and_replay(target: Target) {
    let (lab, output) =
        capture(target, "bad_kernels", &["--timeout", "10", "sh", "-c", "./app endless; echo on"]);
    let output = output.exits(124);
    assert!(output.stdout.is_empty() && output.stderr.contains("never returned: call"));
    let info = lab.info();
    assert_eq!((&info["timeout"], &info["exit"]), (&json!(10), &json!({"signal": 9})));
    let found = failure(&lab, &["--timeout", "5"]);
    assert_eq!((&found["kind"], &found["call"]), (&json!("hang"), &info["never_returned"][0]));
    assert_eq!(
        (&found["culprit"]["call"], &found["same_as_recorded"]),
        (&json!(lab.last_call_with("await(")), &json!(true))
    );

    // A run that was killed from outside, and not by hrr's timeout, may only have been slow.
    lab.edit_header(|header| header.end.as_mut().unwrap().timeout = None);
    assert!(
        lab.replay_text(&[])
            .exits(3)
            .stdout
            .contains("never returned in the recording, nor within")
    );
}
