//! Markers, and captures of a part of a long run.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Stdio};

use serde_json::Value;

use crate::harness::{Lab, Output, TRACE, Target};

const JOB: &str = "special/long_job";

on!([main, nvidia]: a_step_from_the_middle_verifies_alone, launches_and_signals_choose_a_window, the_last_steps_before_a_crash_are_kept, a_window_has_arrays_and_the_memory_of_graphs);
on!([main]: the_payload_extension_ends_ranges);

/// The ranges that the launches of `learn` lie in.
fn steps(lab: &Lab) -> Vec<String> {
    let calls =
        lab.hrr(&["dump", "--json", TRACE, "--function=launch", "--kernel=learn"]).exits(0).json()
            ["calls"]
            .take();
    calls.as_array().unwrap().iter().map(|call| call["range"].as_str().unwrap().into()).collect()
}

fn the_payload_extension_ends_ranges(target: Target) {
    let lab = Lab::with(target, "special/payload_ranges", &[]);
    assert_eq!(steps(&lab), ["training > set-up", "training", "step"]);
}

fn numbered(steps: std::ops::RangeInclusive<u32>) -> Vec<String> {
    steps.map(|step| format!("training > step #{step} > update #{step}")).collect()
}

fn a_step_from_the_middle_verifies_alone(target: Target) {
    let lab = Lab::new(target);
    lab.install(JOB);
    let capture = |flags: &[&str]| {
        lab.hrr(&[&["capture", "--force", target.gpu()], flags, &["./app"]].concat()).exits(0)
    };
    let whole = capture(&[]).stdout;
    assert_eq!(steps(&lab)[1..], numbered(2..=50));
    lab.replay(&[], 0);
    for extra in ["--backtraces", "--checkpoints", "--digests-only", "--timeout=600"] {
        assert_eq!(
            capture(&["--range=step", "--nth=30", extra]).stdout,
            whole,
            "the program computes the same"
        );
        assert_eq!(steps(&lab), numbered(30..=30));
        assert!(lab.replay(&[], 0)["counts"]["bytes_read_back"].as_u64().unwrap() >= 512);
        lab.hrr(&["verify", TRACE]).exits(0);
    }
    assert_eq!(lab.info()["counts"]["allocations"], 3, "those of the other steps are gone");
    assert_eq!(lab.check(&[], 0)["findings"], Value::Array(Vec::new()));

    // The replay's bytes are right only because of the snapshot.
    lab.edit_payloads(|_, flow, bytes| {
        bytes[0] ^= u8::from(flow == Some(hrr_format::Flow::Upload) && bytes.len() == 4)
    });
    assert!(lab.replay_text(&[]).exits(1).stdout.contains("\n  in training > step #30"));

    capture(&["--range=upd*", "--nth=7..9"]);
    assert_eq!(steps(&lab), numbered(7..=9));
    lab.replay(&[], 0);
    let timeline = lab.hrr(&["export", "--format=perfetto", TRACE]).exits(0).json();
    let ranges: Vec<_> = timeline["traceEvents"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["cat"] == "range")
        .map(|it| &it["name"])
        .collect();
    assert_eq!(ranges[..3], ["update #7", "read", "step #7"]);

    assert!(capture(&["--range=step", "--nth=51"]).stderr.contains(
        "there is no trace: the program made no GPU call in its range \"step\" number 51"
    ));
    assert_eq!(steps(&lab), numbered(7..=9), "the older trace stays");
}

/// Lets the program run, and calls `at` before each step. The run stops there if `at` says so.
fn converse(
    lab: &Lab,
    flags: &[&str],
    more: &[&str],
    mut at: impl FnMut(u32, &mut Child) -> bool,
) -> Child {
    let mut command = lab.command(
        &[&["capture", "--force", lab.target.gpu()], flags, &["./app", "talk"], more].concat(),
    );
    let mut hrr = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    for line in BufReader::new(hrr.stdout.take().unwrap()).lines() {
        if let Some(step) = line.unwrap().strip_prefix("step ") {
            if !at(step.parse().unwrap(), &mut hrr) {
                break;
            }
            hrr.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
        }
    }
    hrr
}

fn launches_and_signals_choose_a_window(target: Target) {
    let lab = Lab::new(target);
    // One launch goes into the graph, and each step has three.
    lab.capture_with(&["--launches=62..67"], JOB, &[]);
    assert_eq!(steps(&lab), numbered(21..=22));
    assert_eq!(lab.info()["counts"]["launches"], 1 + 6);
    lab.replay(&[], 0);

    lab.install(JOB);
    let mut said = None;
    let signal = |step, hrr: &mut Child| {
        if [12, 15].contains(&step) {
            Output::of(lab.program("bash").args(["-c", &format!("kill -USR1 {}", hrr.id())]))
                .exits(0);
            let lines =
                said.get_or_insert_with(|| BufReader::new(hrr.stderr.take().unwrap()).lines());
            assert!(lines.next().unwrap().unwrap().contains(if step == 12 {
                "opens"
            } else {
                "closes"
            }));
            // Capture looks for signals only every 5 ms.
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        true
    };
    assert!(converse(&lab, &["--on-signal"], &[], signal).wait().unwrap().success());
    assert_eq!(steps(&lab), numbered(12..=14));
    lab.replay(&[], 0);
}

fn the_last_steps_before_a_crash_are_kept(target: Target) {
    let lab = Lab::new(target);
    lab.install(JOB);
    assert!(
        !lab.hrr(&["capture", target.gpu(), "--range=step", "--keep-last=3", "./app", "crash"])
            .status
            .success()
    );
    assert_eq!(steps(&lab), numbered(38..=40));
    let report = lab.replay(&[], 1);
    let [fault] = &report["differences"].as_array().unwrap()[..] else {
        panic!("the steps before it verify")
    };
    assert_eq!(fault["culprit"]["range"], numbered(40..=40)[0]);
    assert!(lab.replay_text(&[]).stdout.contains("\n  in training > step #40 > update #40\n"));
}

#[test]
fn older_steps_leave_the_disk_and_a_window_outlives_hrr() {
    let lab = Lab::new(Target::MAIN);
    lab.install(JOB);
    let mut hrr =
        converse(&lab, &["--range=step", "--keep-last=2"], &["heavy"], |step, _| step < 45);
    let about = lab.path(TRACE).metadata().unwrap();
    assert!(about.len() > 40 << 20 && about.blocks() * 512 < 20 << 20, "{about:?}");
    // This is how a batch system ends a job.
    Output::of(lab.program("bash").args([
        "-c",
        &format!("all=$(cat /proc/{0}/task/{0}/children); kill -9 {0}; kill -9 $all", hrr.id()),
    ]))
    .exits(0);
    hrr.wait().unwrap();
    while hrr_format::is_being_written(&lab.path(TRACE)) {
        std::thread::yield_now();
    }
    lab.replay_text(&[]).exits(2).says_only(&["hrr pack"]);
    lab.hrr(&["pack", TRACE, "-o", TRACE, "--force"]).exits(0);
    assert_eq!(steps(&lab), numbered(43..=44));
    assert_eq!(lab.replay(&[], 3)["differences"], Value::Array(Vec::new()));
}

#[test]
fn roctx_ranges_count_too() {
    let mut lab = Lab::new(Target::MAIN);
    let library =
        Target::System.link(&Target::System.compile("ways_in/roctx -fPIC", "-c"), &["-shared"]);
    std::fs::copy(library, lab.path("libroctx64.so.4")).unwrap();
    lab.set("LD_PRELOAD", lab.path("libroctx64.so.4").to_str().unwrap());
    lab.capture_with(&["--range=step", "--nth=49.."], &format!("{JOB} -fPIC"), &["roctx"]);
    assert_eq!(steps(&lab), numbered(49..=50));
    lab.replay(&[], 0);
}

#[test]
fn a_window_may_open_anywhere_in_any_program() {
    for fixture in [
        "families/virtual_memory",
        "families/pools",
        "families/graph_capture",
        "families/host_memory",
        "families/callbacks",
        "families/many_threads",
        "threads",
        "linked_list",
        "symbols",
        "pipeline",
        "families/textures",
    ] {
        let lab = Lab::with(Target::MAIN, fixture, &[]);
        let launches = lab.info()["counts"]["launches"].as_u64().unwrap();
        lab.capture_with(&[&format!("--launches={}..", launches.div_ceil(2))], fixture, &[]);
        assert!(lab.replay(&[], 0)["counts"]["readbacks"].as_u64().unwrap() > 0, "{fixture}");
    }
}

fn a_window_has_arrays_and_the_memory_of_graphs(target: Target) {
    for part in ["in_an_array", "in_a_graphs_memory"] {
        let lab = Lab::new(target);
        lab.capture_with(&["--launches=5.."], "special/lasting", &[part]);
        assert!(lab.replay(&[], 0)["counts"]["readbacks"].as_u64().unwrap() >= 2, "{part}");
        assert_eq!(lab.check(&[], 0)["findings"], Value::Array(Vec::new()));
    }
}

#[test]
fn a_large_window_is_cut_where_it_lies_and_has_only_live_blocks() {
    let lab = Lab::new(Target::MAIN);
    lab.capture_with(&["--launches=3.."], "special/lasting", &["in_a_large_pool"]);
    assert!(hrr_format::Trace::open(&lab.path(TRACE)).unwrap().is_cut());
    assert!((80 << 20..100 << 20).contains(&lab.path(TRACE).metadata().unwrap().len()));
    assert_eq!(lab.info()["counts"]["launches"], 1);
    lab.replay(&[], 0);
    lab.hrr(&["verify", TRACE]).exits(0);
    lab.hrr(&["pack", TRACE, "-o", TRACE, "--force"]).exits(0);
    lab.replay(&[], 0);
}
