//! A trace may come from standard input or a pipe.

use crate::format::golden::golden;
use crate::harness::{Lab, Output, TRACE, binary};

/// Runs a line of Bash in which `$0` is hrr.
fn shell(lab: &Lab, line: &str) -> Output {
    Output::of(lab.program("bash").args(["-c", line]).arg(binary()))
}

#[test]
fn every_command_reads_a_pipe_as_it_reads_the_file() {
    let lab = golden();
    let launch = lab.last_call_with("LaunchKernel");
    for command in [
        "info",
        "dump",
        "check",
        "check --gpu=soft",
        "replay --gpu=soft",
        "diff trace.hrr",
        "export --format=cpp",
        "report --gpu=soft --force",
        "pack -o packed.hrr --force",
        &format!("extract --gpu=soft --calls={launch} -o one.hrr --force"),
        &format!("dump --gpu=soft --save=3 --at={launch} -o sum.npy --force"),
    ] {
        let piped = shell(&lab, &format!("cat {TRACE} | $0 {command} -")).exits(0).stdout;
        assert_eq!(piped, shell(&lab, &format!("$0 {command} {TRACE}")).exits(0).stdout);
    }
    assert!(shell(&lab, "cat packed.hrr | $0 verify -").exits(0).stdout.starts_with("INTACT: -"));
}

#[test]
fn a_stream_may_have_any_of_its_names() {
    let lab = golden();
    for line in [
        "$0 replay --gpu=soft - <trace.hrr",
        "$0 replay --gpu=soft /dev/stdin <trace.hrr",
        "gzip -c trace.hrr | zcat | $0 replay --gpu=soft /dev/stdin",
        "$0 replay --gpu=soft <(sleep 2; cat trace.hrr)",
        "mkfifo pipe; exec 3<>pipe 4>pipe 5<pipe 3<&-; cat trace.hrr >&4 & exec 4>&-; $0 replay --gpu=soft pipe",
    ] {
        assert!(shell(&lab, line).exits(0).stdout.contains("4000 bytes in 1 readback matched"));
    }
    let both = shell(&lab, "$0 replay --gpu=soft <(cat trace.hrr) <(cat trace.hrr)");
    assert!(both.exits(0).stdout.starts_with("VERIFIED: of 2 traces"));
}

#[test]
fn a_stream_that_differs_is_reduced_and_not_updated() {
    let lab = golden();
    let call = lab.last_call_with("read back");
    lab.edit_payloads(|number, _, bytes| bytes[0] ^= u8::from(number == call));
    let updating = shell(&lab, "$0 replay --gpu=soft --update - <trace.hrr").exits(1);
    assert!(updating.stderr.contains("is not updated: it came from standard input"));
    shell(&lab, "cat trace.hrr | $0 reduce --gpu=soft - -o small.hrr").exits(0);
    lab.on_device(&["replay", "small.hrr"]).exits(1);
}

#[test]
fn a_stream_with_no_trace_in_it() {
    let lab = golden();
    shell(&lab, "true | $0 info -").exits(2).says_only(&["no bytes came"]);
    shell(&lab, "$0 info - </dev/zero").exits(2).says_only(&["not an hrr trace"]);
    shell(&lab, "TMPDIR=absent $0 info - <trace.hrr").exits(2).says_only(&["set TMPDIR"]);
    let on_terminal = "python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])' $0 info -";
    assert!(shell(&lab, on_terminal).stdout.contains("is a terminal"));
}
