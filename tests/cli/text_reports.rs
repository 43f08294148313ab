//! What people read.

use std::os::unix::process::ExitStatusExt;

use crate::format::golden::golden;
use crate::harness::{Lab, Output, TRACE, Target};

/// Hides what changes from run to run: times, host addresses and the compiler's output.
fn assert_snapshot(name: &str, text: &str) {
    let filters = vec![
        (r" +\d+\.\d{6}s", ""),
        (r"0x[57][0-9a-f]{11}\b", "HOST"),
        (r"code object of \d+", "code object of N"),
    ];
    insta::with_settings!({ filters => filters }, { insta::assert_snapshot!(name, text) });
}

#[test]
fn case_d() {
    let lab = Lab::with(Target::Rocm6, "null_stream_race", &[]);
    let shown = [lab.hrr(&["dump", TRACE]), lab.replay_text(&[]), lab.replay_text(&["--no-drain"])];
    assert_snapshot("case_d", &shown.map(|output| output.stdout).join("\n"));
}

#[test]
fn an_incomplete_replay() {
    let lab = Lab::with(Target::Rocm6, "special/beyond", &[]);
    assert_snapshot("incomplete", &lab.replay_text(&[]).exits(3).stdout);
}

#[test]
fn padding() {
    let lab = Lab::with(Target::Rocm6, "padding", &[]);
    assert_snapshot("padding", &lab.replay_text(&["--faithful"]).exits(0).stdout);
}

#[test]
fn a_closed_pipe_is_quiet_and_is_not_success() {
    let (_, writer) = std::io::pipe().unwrap();
    let lab = golden();
    let output = Output::of(lab.command(&["dump", TRACE]).stdout(writer));
    assert_eq!((output.status.signal(), output.stderr.as_str()), (Some(libc::SIGPIPE), ""));
}
