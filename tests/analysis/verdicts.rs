//! Programs that are easy to misjudge, and what a user can do about a finding.

use serde_json::json;

use crate::harness::{Lab, TRACE, Target};

on!([main, rocm6]: correct_programs_pass, mistakes_are_named);
on!([main, rocm6, nvidia]: pointers_into_the_runtimes_memory_move);
on!([main]: a_run_that_crashed_or_hung_fails, suppressed_findings_are_counted);

const FIXTURE: &str = "bugs/verdicts";

fn correct_programs_pass(target: Target) {
    let mut lab = Lab::new(target);
    lab.set("HRR_SOFTGPU_DEVICES", "2");
    std::fs::copy(target.module(FIXTURE), lab.path("verdicts.module")).unwrap();
    for (part, guessed) in [
        ("reset_other_device", &[][..]),
        ("elapsed_time_as_poll", &[]),
        ("padding_like_a_pointer", &[]),
        ("tile_past_the_data", &[]),
        ("float_atomics", &["race?"]),
    ] {
        lab.capture(FIXTURE, &[part]);
        lab.replay(&[], 0);
        lab.replay(&["--stress"], 0);
        assert_eq!(Lab::findings(&lab.check(&[], 0)), guessed, "{part}");
        let report = lab.observe(0);
        assert_eq!(report["findings"], json!([]), "{part}");
    }
}

fn pointers_into_the_runtimes_memory_move(target: Target) {
    let lab = Lab::with(target, "special/runtime_pointers", &[]);
    let translated = lab.replay(&[], 0)["counts"]["pointers_translated"].take();
    // NVIDIA's driver may give any of the three its old address.
    if target != Target::Nvidia {
        // Each is read back, uploaded, and given as an argument.
        assert_eq!(translated, 9);
        assert_eq!(lab.observe(0)["findings"], json!([]));
    }
}

fn mistakes_are_named(target: Target) {
    for (part, kind, why) in [
        (
            "over_launch_bound",
            "failed_call",
            "192 threads is 64 over the kernel's launch bound of 128",
        ),
        ("event_recorded_during_wait", "race", ""),
        ("graph_keeps_freed_memory", "use_after_free", "a graph keeps addresses"),
        ("graph_source_changes", "changed_source?", "reads it at each launch"),
    ] {
        let report = Lab::with(target, FIXTURE, &[part]).observe((!kind.ends_with('?')).into());
        assert_eq!(Lab::findings(&report), [kind], "{part}");
        assert!(report["findings"][0]["why"].as_str().unwrap().contains(why), "{part}");
    }
}

fn a_run_that_crashed_or_hung_fails(target: Target) {
    let lab = Lab::new(target);
    lab.install(FIXTURE);
    for (part, timeout, exit) in [("crash", "--timeout=600", 134), ("hang", "--timeout=5", 124)] {
        let run = lab.hrr(&["capture", "--force", lab.gpu(), timeout, "./app", part]);
        let signal = std::os::unix::process::ExitStatusExt::signal(&run.status);
        assert_eq!(run.status.code().or(signal.map(|it| 128 + it)), Some(exit));
        assert_eq!(Lab::findings(&lab.check(&[], 1)), [part]);
    }
    let run = lab.hrr(&["capture", "--force", lab.gpu(), "./app", "crash_at_start"]);
    assert!(run.stderr.contains("recorded") && !run.stderr.contains("ROCm"));
}

fn suppressed_findings_are_counted(target: Target) {
    let lab = Lab::with(target, "bugs/misuse", &["kernels_overlap", "out_of_bounds"]);
    let check = |text: &[u8], exit| {
        std::fs::write(lab.path("known"), text).unwrap();
        lab.check(&["--strict", "--suppressions=known"], exit)
    };
    let report = check(b"race:set(\nrace:hipMemset\n", 1);
    assert_eq!(Lab::findings(&report), ["out_of_bounds"]);
    assert_eq!(
        report["suppressed"],
        json!([{"rule": "race:set(", "line": 1, "findings": 1}, {"rule": "race:hipMemset", "line": 2, "findings": 0}])
    );
    let as_windows_saves = "\u{feff}RACE:*\r\n\r\n*:hipmemset\r\n".encode_utf16();
    let report = check(&as_windows_saves.flat_map(u16::to_le_bytes).collect::<Vec<_>>(), 0);
    assert_eq!(report["findings"], json!([]));

    std::fs::write(lab.path("known"), "# ours\nraces:set").unwrap();
    lab.hrr(&["check", "--suppressions=known", TRACE])
        .exits(2)
        .says_only(&["known", "line 2", "`races`"]);
}
