//! Capture is not seen by the program, and survives what the program does.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::harness::{Lab, Output, TRACE, Target};

on!([rocm7, rocm6, system, nvidia]: statuses_and_last_errors_are_unchanged);
on!([main, nvidia]: a_killed_run_keeps_its_calls);
on!([main, nvidia]: a_race_is_not_hidden);
on!([rocm7, rocm6, system]: looked_up_functions_are_recorded);

fn unruly(target: Target, word: &str) -> (Lab, Output) {
    let lab = Lab::new(target);
    lab.install("special/unruly");
    let output = lab.hrr(&["capture", target.gpu(), "--", "./app", word]);
    (lab, output)
}

fn statuses_and_last_errors_are_unchanged(target: Target) {
    for fixture in ["failed_calls", "special/last_error"] {
        let lab = Lab::new(target);
        lab.install(fixture);
        let plain = Output::of(lab.program("./app").env("LD_PRELOAD", lab.software_gpu())).exits(0);
        assert!(plain.stdout.lines().count() > 10);
        assert_eq!(lab.hrr(&["capture", target.gpu(), "./app"]).exits(0).stdout, plain.stdout);
    }
}

fn a_race_is_not_hidden(target: Target) {
    let lab = Lab::new(target);
    lab.install("null_stream_race");
    let output = lab.hrr(&["capture", target.gpu(), "./app", "unlucky"]).exits(1);
    assert!(output.stderr.contains("expected host[i] == fresh"));
}

fn looked_up_functions_are_recorded(target: Target) {
    let lab = Lab::with(target, "special/looked_up", &[]);
    assert_eq!(lab.replay(&[], 0)["counts"]["calls_replayed"], 3);
}

fn a_killed_run_keeps_its_calls(target: Target) {
    let (lab, output) = unruly(target, "kill");
    assert_eq!(output.status.signal(), Some(libc::SIGKILL));
    let report = lab.replay(&[], 0);
    assert_eq!(
        (&report["recorded_exit"], &report["counts"]["readbacks"]),
        (&json!({"signal": 9}), &json!(1))
    );
}

#[test]
fn an_instruction_that_the_software_gpu_lacks_is_named() {
    for target in [Target::MAIN, Target::System] {
        let lab = Lab::new(target);
        lab.install("special/scalar_store");
        let output = lab.hrr(&["capture", "--gpu=soft", "./app"]);
        assert_eq!(output.status.signal(), Some(libc::SIGABRT));
        assert!(output.stderr.contains("instruction not implemented: `s_store_dword"));
    }
}

#[test]
fn the_exit_status_passes_through_and_the_trace_is_private() {
    let mut lab = Lab::new(Target::System);
    lab.set("PRIVATE_TOKEN", "hunter2");
    lab.set("GPU_MAX_HW_QUEUES", "3");
    lab.install("special/unruly");
    lab.hrr(&["capture", "--gpu=soft", "./app", "fail", "--force", "two words"]).exits(42);
    let info = lab.info();
    assert_eq!(info["process"]["command"], json!(["./app", "fail", "--force", "two words"]));
    assert_eq!(
        (&info["exit"], &info["process"]["settings"]["GPU_MAX_HW_QUEUES"]),
        (&json!({"code": 42}), &json!("3"))
    );
    assert_eq!(lab.path(TRACE).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!String::from_utf8_lossy(&std::fs::read(lab.path(TRACE)).unwrap()).contains("hunter2"));
}

#[test]
fn a_signal_to_hrr_reaches_the_program() {
    let lab = Lab::new(Target::System);
    lab.install("special/unruly");
    let mut hrr = lab
        .command(&["capture", "--gpu=soft", "./app", "wait"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(hrr.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    assert_eq!(lab.replay(&[], 3)["counts"]["readbacks"], 1, "a live trace can be read");
    kill_process(Pid::from_child(&hrr), Signal::TERM).unwrap();
    assert_eq!(hrr.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert_eq!(lab.info()["exit"], json!({"signal": 15}));
}

#[test]
fn closed_descriptors_and_another_folder_do_no_harm() {
    assert_eq!(
        Lab::with(Target::MAIN, "special/unruly", &["wander"]).replay(&[], 0)["counts"]["readbacks"],
        2
    );
}

#[test]
fn a_fork_in_a_thread_and_signal_handlers_do_no_harm() {
    Lab::with(Target::MAIN, "special/unruly", &["fork", "handlers"]).replay(&[], 0);
}

#[test]
fn when_the_trace_cannot_grow_the_program_runs_on() {
    for (args, why) in [
        (&["./app", "limit"][..], "file too large"),
        (&["./app", "full"], "No space left on device (os error 28)"),
        (&["./app", "broken"], "Input/output error (os error 5)"),
        (&["--max-size", "1.5MiB", "./app"], "the trace reached --max-size"),
    ] {
        let (lab, why) = (
            Lab::new(Target::System),
            format!("recording stopped while the program ran on: {why}"),
        );
        lab.install("special/unruly");
        let output = lab.hrr(&[&["capture", "--gpu=soft"], args].concat()).exits(0);
        assert!(
            output.stdout == "ok\n"
                && output.stderr.contains(&why)
                && !output.stderr.contains("never returned")
        );
        assert!(lab.path(TRACE).metadata().unwrap().len() <= 3 << 19);
        assert!(lab.hrr(&["verify", TRACE]).exits(3).stdout.contains(&why));
        let report = lab.replay(&[], 3);
        assert_eq!(
            (&report["missing"], &report["counts"]["readbacks"]),
            (&json!([why]), &json!(1))
        );
    }
}

#[test]
fn a_program_that_takes_no_library_is_told_why() {
    let lab = Lab::new(Target::System);
    std::fs::write(lab.path("app.c"), "int main() { return 4; }").unwrap();
    let make = "gcc -static app.c -o static && gcc app.c -o arm && cp arm setuid \
        && printf '\\267' | dd of=arm bs=1 seek=18 conv=notrunc \
        && echo \"#!$PWD/static\" > script && chmod +x script";
    Output::of(lab.program("sh").args(["-c", make])).exits(0);
    lab.hrr(&["capture", "./static"]).exits(4).says_only(&["./static is linked statically"]);
    lab.hrr(&["capture", "./script"]).exits(4).says_only(&["static is linked statically"]);
    lab.hrr(&["capture", "./arm"]).exits(126).says_only(&["built for Aarch64", "x86-64"]);
    // Only root can give a file away, and others have the system's.
    let is_ours = std::os::unix::fs::chown(lab.path("setuid"), Some(65534), None).is_ok();
    std::fs::set_permissions(lab.path("setuid"), PermissionsExt::from_mode(0o4755)).unwrap();
    let output = lab.hrr(&["capture", if is_ours { "./setuid" } else { "su" }, "--version"]);
    assert!(output.stderr.contains("is setuid, so the loader keeps hrr's library out"));
}

#[test]
fn a_program_under_valgrind_is_recorded() {
    let lab = Lab::new(Target::System);
    let source = "int hipSetDevice(int); int main() { hipSetDevice(0); return 0; }";
    std::fs::write(lab.path("app.c"), source).unwrap();
    Output::of(lab.tool("gcc").args(["app.c", "-lamdhip64", "-o", "app"])).exits(0);
    lab.hrr(&["capture", "--gpu=soft", "valgrind", "-q", "--tool=none", "./app"]).exits(0);
    assert_eq!(lab.info()["counts"]["calls"], 1);
}
