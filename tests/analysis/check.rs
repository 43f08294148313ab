//! `hrr check` finds what is wrong in runs that passed, and nothing in the others.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Lab, Output, TRACE, Target, root, rounds};

on!([main, nvidia]: case_d, case_c, mistakes_of_the_host, blocks_are_followed, findings_have_lines);
on!([main]: kernels_are_observed);
on!([main]: it_agrees_with_the_orders_that_happen);

/// Asserts that `hrr check` finds nothing in a fixture of the other tests, except the mistakes that
/// a few of them make on purpose.
#[track_caller]
pub fn finds_only_what_is_there(report: &Value, fixture: &str) {
    let meant: &[&str] = match fixture {
        "null_stream_race" => &["race"],
        "failed_calls" => &["failed_call", "failed_call?", "out_of_bounds"],
        "managed_copy_2d" => &["failed_call"], // on a runtime with the bug of case A
        // This fixture's kernels add to one counter atomically, which their arguments do not show.
        "many_threads" => &["race?"],
        // The host writes one part of a buffer while kernels read others.
        "sparse_host_memory" => &["pinned_reuse?"],
        "padding" | "fresh_zero" => &["never_written", "never_written?"],
        _ => &[],
    };
    // The fixtures for families of calls also make calls that a runtime refuses.
    let is_family = !crate::replay::round_trips::FIXTURES.contains(&fixture);
    let mut found = Lab::findings(report)
        .into_iter()
        .filter(|kind| !(is_family && kind.starts_with("failed_call")));
    assert!(found.all(|kind| meant.contains(&&*kind)), "{fixture}: {:#}", report["findings"]);
}

fn case_d(target: Target) {
    for (variant, first) in [("3d", "Memcpy3D"), ("2d", "Memcpy2DUnaligned"), ("memset", "Memset")]
    {
        let lab = Lab::with(target, "null_stream_race", &[variant]);
        let report = lab.check(&[], 1);
        let race = &report["findings"][0];
        assert!(Lab::findings(&report).iter().all(|kind| kind == "race"));
        let (second, length) =
            if variant == "memset" { ("WriteValue32", 4) } else { ("Async", 512) };
        assert_eq!(
            (&race["other"]["call"], &race["bytes"]["length"]),
            (&json!(lab.last_call_with(first)), &json!(length))
        );
        assert!(race["at"]["function"].as_str().unwrap().contains(second));
        assert!(race["fix"].as_str().unwrap().contains("StreamSynchronize on the null stream"));

        let report =
            Lab::with(target, "null_stream_race", &[variant, "repaired"]).check(&["--strict"], 0);
        assert_eq!((&report["findings"], &report["verdict"]), (&json!([]), &json!("clean")));
    }
}

#[test]
fn the_words_for_case_d() {
    let lab = Lab::with(Target::MAIN, "null_stream_race", &[]);
    insta::assert_snapshot!("case_d", lab.hrr(&["check", TRACE]).exits(1).stdout);
}

fn case_c(target: Target) {
    let lab = Lab::new(target);
    lab.install("failures/host_pointer");
    lab.hrr(&["capture", target.gpu(), "./app"]);
    let pointer = |report: Value| {
        let found = report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["kind"] == "host_pointer")
            .unwrap();
        assert!(found["other"]["function"].as_str().unwrap().contains("Memcpy"));
        assert!(found["why"].as_str().unwrap().contains("uploaded the pointer, from offset"));
        found["certain"].clone()
    };
    assert_eq!(pointer(lab.check(&["--strict"], 1)), false);
    if target != Target::Nvidia {
        assert_eq!(pointer(lab.observe(1)), true);
    }
}

fn misuse(target: Target, part: &str) -> Lab {
    Lab::with(target, "bugs/misuse", &[part])
}

fn mistakes_of_the_host(target: Target) {
    for (part, kind, function) in [
        ("never_written", "never_written", "Memcpy"),
        ("use_after_free", "use_after_free", "Memset"),
        ("out_of_bounds", "out_of_bounds", "Memset"),
        ("pinned_too_early", "pinned_reuse", "Async"),
        ("host_pointer", "host_pointer?", "LaunchKernel"),
        ("graph_branches", "race?", "GraphLaunch"),
    ] {
        let lab = misuse(target, part);
        let report = lab.check(&[], i32::from(!kind.ends_with('?')));
        assert_eq!(Lab::findings(&report), [kind]);
        assert_eq!(report["findings"][0]["at"]["call"], lab.last_call_with(function));
        lab.check(&["--strict"], 1);
    }
    // CUDA's runtime refuses that call without asking the driver.
    if target != Target::Nvidia {
        assert_eq!(Lab::findings(&misuse(target, "failed_call").check(&[], 1)), ["failed_call"]);
    }
    assert_eq!(
        Lab::findings(&Lab::with(target, "special/lucky_reuse", &[]).check(&[], 1)),
        ["pinned_reuse"]
    );

    let lab = misuse(target, "leak");
    let leaks = json!({"allocations": 1, "bytes": 256, "streams": 0, "events": 0});
    assert_eq!(lab.check(&[], 0)["leaks"], leaks);
    let report = lab.check(&["--leaks"], 1);
    assert_eq!(
        (Lab::findings(&report), &report["findings"][0]["bytes"]["allocation"]),
        (vec!["leak".into()], &json!("buffer 1"))
    );
}

fn kernels_are_observed(target: Target) {
    for (part, guessed, observed, bytes) in [
        ("kernels_overlap", &["race?"][..], &["race"][..], [64, 64]),
        ("kernels_apart", &["race?"], &[], [0, 0]),
        ("graph_branches", &["race?"], &["race"], [0, 256]),
        // It only copies them.
        ("kernel_reads_never_written", &[], &[], [0, 0]),
        ("kernel_overrun", &[], &["out_of_bounds"], [256, 1]),
        ("host_pointer", &["host_pointer?"], &[], [0, 0]),
    ] {
        let lab = misuse(target, part);
        assert_eq!(Lab::findings(&lab.check(&[], 0)), guessed, "{part}");
        let report = lab.observe(observed.iter().any(|it| !it.ends_with('?')).into());
        assert_eq!(Lab::findings(&report), observed, "{part}");
        assert_eq!(
            ["offset", "length"]
                .map(|name| report["findings"][0]["bytes"][name].as_u64().unwrap_or(0)),
            bytes
        );
        assert_eq!(report["launches_guessed"], 0);
    }
}

fn blocks_are_followed(target: Target) {
    let lab = misuse(target, "blocks");
    let report = lab.check(&[], 1);
    assert_eq!(Lab::findings(&report), ["use_after_free", "out_of_bounds", "never_written"]);
    let names =
        [0, 1, 2].map(|nth| report["findings"][nth]["bytes"]["allocation"].as_str().unwrap());
    assert_eq!(names, [2, 1, 3].map(|block| format!("block {block} in buffer 1")));
    lab.replay(&[], 0);
    lab.install("bugs/misuse");
    if target == Target::Nvidia {
        Output::of(lab.program(lab.path("app")).arg("blocks")).exits(0);
    } else {
        Output::of(
            lab.program(lab.path("app")).arg("blocks").env("LD_PRELOAD", lab.software_gpu()),
        )
        .exits(0);
    }
}

/// `path:line` of the one line that has this text.
pub fn line_of(path: &str, text: &str) -> String {
    let source = std::fs::read_to_string(root().join(path)).unwrap();
    let line = source.lines().position(|line| line.contains(text)).unwrap() + 1;
    format!("{}:{line} ", path.rsplit('/').next().unwrap())
}

/// Whether a text names the line of a file that has these words.
pub fn has_line(text: &serde_json::Value, path: &str, words: &str) -> bool {
    text.as_str().unwrap().replace(')', " ").contains(&line_of(path, words))
}

fn findings_have_lines(target: Target) {
    let lab = Lab::new(target);
    lab.capture_with(&["--backtraces"], "bugs/misuse -g", &["kernels_overlap", "out_of_bounds"]);
    let findings = lab.check(&[], 1)["findings"].take();
    for (end, text) in [
        (&findings[0]["at"], "values + 1, 0, bytes"),
        (&findings[1]["other"], "first>>>"),
        (&findings[1]["at"], "second>>>"),
    ] {
        let wanted = line_of("fixtures/bugs/misuse.hip", text);
        assert!(end["site"].as_str().unwrap().contains(&wanted), "{wanted} {end:#}");
        assert!(end["stack"].to_string().contains("in main"));
    }
    lab.hrr(&["verify", TRACE]).exits(0);
    lab.hrr(&["pack", TRACE, "-o", "packed.hrr"]).exits(0);
    assert!(lab.hrr(&["dump", "packed.hrr"]).stdout.contains("misuse.hip:"));
}

/// `HRR_TEST_PYTHONS` may name more interpreters.
#[test]
fn python_frames_are_kept() {
    let lab = Lab::new(Target::System);
    std::fs::copy(root().join("fixtures/ways_in/from_python.py"), lab.path("übung.py")).unwrap();
    std::fs::copy(Target::System.module("modules/scale"), lab.path("scale.module")).unwrap();
    let more = std::env::var("HRR_TEST_PYTHONS").unwrap_or_default();
    for python in more.split_whitespace().chain(["python3"]) {
        let version = Output::of(Command::new(python).arg("--version")).stdout;
        lab.hrr(&[
            "capture",
            "--force",
            "--gpu=soft",
            "--backtraces",
            python,
            "übung.py",
            "libamdhip64.so",
        ])
        .exits(0);
        let launch = lab
            .calls()
            .into_iter()
            .find(|call| call["function"] == "hipModuleLaunchKernel")
            .unwrap();
        let line = line_of("fixtures/ways_in/from_python.py", "runtime[name]")
            .replace("from_python", "übung");
        assert!(
            launch["site"].as_str().unwrap().ends_with(&format!("{line}in call")),
            "{version}{launch}"
        );
    }
}

/// A random program, in the notation of `fixtures/bugs/stream_programs.hip`.
fn program(random: &mut fastrand::Rng) -> String {
    let mut steps = String::new();
    for _ in 0..5 {
        let letters = (0..random.usize(..4))
            .map(|_| random.choice(*b"rrrwwwwsed").unwrap() as char)
            .collect::<Vec<_>>();
        for letter in letters.into_iter().chain(['f']) {
            steps += &format!("{letter}{}{}", random.u8(..4), random.u8(..2));
        }
    }
    steps
}

/// Two fills that the check calls ordered never run out of order. Two that it reports as a race do,
/// both when the program itself delays the first and when `--stress` does.
fn it_agrees_with_the_orders_that_happen(target: Target) {
    for seed in 0..rounds(1) {
        let mut random = fastrand::Rng::with_seed(seed as u64);
        let programs: Vec<_> = (0..16).map(|_| program(&mut random)).collect();
        let lab = Lab::new(target);
        lab.install("bugs/stream_programs");
        let overtaken = |milliseconds: u32, programs: &[String]| -> BTreeSet<u64> {
            let mut command = lab.command(&[
                "capture",
                "--force",
                target.gpu(),
                "./app",
                &milliseconds.to_string(),
            ]);
            Output::of(command.args(programs))
                .exits(0)
                .stdout
                .lines()
                .filter_map(|line| line.parse().ok())
                .collect()
        };
        let in_recording = overtaken(0, &programs);
        let report = lab.check(&[], 1);
        let sizes = report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["bytes"]["size"].as_u64().unwrap());
        let reported: BTreeSet<_> = sizes.collect();
        assert!(
            (20..140).contains(&reported.len()),
            "of 160 pairs, many must be ordered and many not"
        );

        let stressed = lab.replay(&["--stress"], 1);
        let sizes = stressed["differences"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["source"]["size"].as_u64().unwrap());
        assert!(sizes.chain(in_recording).all(|cell| reported.contains(&cell)));

        // On a busy machine a short delay may be over too soon.
        let mut happened = BTreeSet::new();
        for milliseconds in [20, 100, 500] {
            let is_open = |nth: usize| {
                milliseconds == 20
                    || reported.difference(&happened).any(|cell| *cell as usize / 64 == nth)
            };
            let open = programs
                .iter()
                .enumerate()
                .map(|(nth, steps)| if is_open(nth) { steps.clone() } else { String::new() });
            happened.extend(overtaken(milliseconds, &open.collect::<Vec<_>>()));
        }
        assert_eq!(happened, reported, "seed {seed}: {programs:?}");
    }
}

#[test]
fn what_cannot_be_checked_is_counted() {
    let report = Lab::with(Target::MAIN, "families/wait_value", &[]).check(&[], 3);
    assert!(
        report["unchecked"]
            .as_object()
            .unwrap()
            .keys()
            .any(|why| why.contains("waiting for a value"))
    );
    assert_eq!(report["verdict"], "incomplete");
}
