//! What users expect of any command, and what a trace exposes.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use serde_json::json;

use crate::format::golden::golden;
use crate::harness::{Lab, Output, TRACE, Target};

#[test]
fn a_copy_without_data_exposes_only_the_calls() {
    let lab = Lab::new(Target::Rocm6);
    lab.capture_with(&["--backtraces"], "null_stream_race -g", &["3d", "hunter2"]);
    assert_eq!(
        lab.info()["exposes"],
        json!(["code", "uploads", "readbacks", "command_line", "host", "stacks", "calls"])
    );
    assert!(
        lab.hrr(&["info", TRACE])
            .stdout
            .contains("exposes         the kernels' code; the data uploaded;")
    );
    let (findings, calls) = (Lab::findings(&lab.check(&[], 1)), lab.calls().len());
    lab.hrr(&["pack", "--no-data", TRACE, "-o", TRACE, "--force"]).exits(0);

    assert_eq!(lab.info()["exposes"], json!(["calls"]));
    assert_eq!((Lab::findings(&lab.check(&[], 1)), lab.calls().len()), (findings, calls));
    lab.hrr(&["verify", TRACE]).exits(0);
    lab.hrr(&["export", "--format=perfetto", TRACE]).exits(0);
    lab.hrr(&["report", "--no-replay", TRACE]).exits(1);
    lab.replay_text(&[]).exits(2).says_only(&["--no-data"]);
    lab.hrr(&["export", "--format=cpp", TRACE]).exits(2).says_only(&["--no-data"]);
    // Notes are not compressed.
    let bytes = String::from_utf8_lossy(&fs::read(lab.path(TRACE)).unwrap()).into_owned();
    ["hunter2", "/rocm/", "null_stream_race", "./app"]
        .iter()
        .for_each(|secret| assert!(!bytes.contains(secret), "{secret}"));

    for fixture in ["copies", "families/host_memory", "families/variables", "families/callbacks"] {
        lab.capture(fixture, &[]);
        lab.hrr(&["pack", "--no-data", TRACE, "-o", TRACE, "--force"]).exits(0);
        let trace = hrr_format::Trace::open(&lab.path(TRACE)).unwrap();
        fn is_blank(trace: &hrr_format::Trace, value: &hrr_format::Value, has_data: bool) -> bool {
            match value {
                hrr_format::Value::Payload(it) => {
                    trace.read(it).unwrap().iter().all(|byte| *byte == 0)
                }
                hrr_format::Value::Bytes(bytes) => !has_data || bytes.iter().all(|byte| *byte == 0),
                hrr_format::Value::List(items) => {
                    items.iter().all(|it| is_blank(trace, it, has_data))
                }
                _ => true,
            }
        }
        for call in trace.calls().map(Result::unwrap) {
            let payloads = call
                .data()
                .iter()
                .filter_map(|it| it.payload.clone().map(hrr_format::Value::Payload));
            let has_data = trace.functions()[call.function].starts_with("host");
            assert!(
                call.args.iter().cloned().chain(payloads).all(|it| is_blank(&trace, &it, has_data)),
                "{fixture}"
            );
        }
        assert!(
            lab.hrr(&["check", "--json", TRACE]).json()["missing"][0]
                .as_str()
                .unwrap()
                .contains("--no-data")
        );
    }
}

#[test]
fn the_library_records_with_no_hrr_capture() {
    let lab = Lab::new(Target::System);
    lab.install("vector_add");
    let libraries = lab.hrr(&["preload", "--gpu=soft"]).exits(0).stdout;
    let run = |folder: &str| {
        Output::of(
            lab.program("sh")
                .args(["-c", "./app"])
                .env("LD_PRELOAD", libraries.trim())
                .env("HIP_HRR_CAPTURE_OUTPUT", folder),
        )
        .exits(0)
    };
    assert_eq!(run(TRACE).stderr, "");
    assert_eq!(lab.info()["counts"]["launches"], 1);
    assert_eq!(lab.replay(&[], 0)["members"][0]["counts"]["bytes_read_back"], 4000);
    run(TRACE);
    assert_eq!(lab.replay(&[], 0)["members"].as_array().unwrap().len(), 2);
    assert!(run("app/below").stderr.contains("cannot write a trace in"));
    assert_eq!(run(" ").stderr, "");
    assert!(!lab.path(" ").exists());
}

#[test]
fn colour_is_for_terminals_that_want_it() {
    let lab = golden();
    let on_terminal = |variables: &[(&str, &str)]| {
        let hrr = crate::harness::binary();
        let mut python = lab.tool("python3");
        python
            .args(["-c", "import pty, sys; pty.spawn(sys.argv[1:])"])
            .arg(hrr)
            .args(["verify", TRACE]);
        Output::of(
            python
                .env_remove("NO_COLOR")
                .env_remove("CLICOLOR")
                .env("TERM", "xterm")
                .envs(variables.iter().copied()),
        )
        .stdout
    };
    assert!(on_terminal(&[]).starts_with("\u{1b}[1m\u{1b}[32mINTACT\u{1b}[0m: "));
    assert!(on_terminal(&[("NO_COLOR", "1")]).starts_with("INTACT: "));
    assert!(lab.hrr(&["verify", TRACE]).stdout.starts_with("INTACT: "));
}

#[test]
fn a_closed_pipe_ends_every_command_quietly() {
    let lab = golden();
    for line in [
        "info",
        "info --json",
        "dump",
        "dump --json",
        "check",
        "verify",
        "replay --gpu=soft",
        "export --format=cpp",
        "export --format=perfetto",
        "man",
        "completions zsh",
        "coverage",
        "preload",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        // Another test's child may hold it for a moment, between its fork and its exec.
        drop(reader);
        while std::io::Write::write_all(&mut &writer, b" ").is_ok() {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        let takes_trace = !["man", "completions zsh", "coverage", "preload"].contains(&line);
        let args: Vec<_> = line.split(' ').chain(takes_trace.then_some(TRACE)).collect();
        let output = Output::of(lab.command(&args).stdout(Stdio::from(writer)));
        assert_eq!(
            (output.status.signal(), output.stderr.as_str()),
            (Some(libc::SIGPIPE), ""),
            "{line}"
        );
    }
}

#[test]
fn logs_follow_rust_log() {
    let lab = golden();
    let logged = |wanted| {
        Output::of(lab.command(&["replay", "--gpu=soft", TRACE]).env("RUST_LOG", wanted))
            .exits(0)
            .stderr
    };
    assert!(
        logged("debug").contains("hipLaunchKernel")
            && logged("warn,hrr_playback=debug").contains("hipLaunchKernel")
    );
    assert_eq!(logged("another_crate=debug"), "");
    assert!(logged("hrr=loud").contains("ignoring RUST_LOG"));
}

#[test]
fn paths_may_have_spaces() {
    let mut lab = Lab::new(Target::System);
    fs::create_dir(lab.path("my files")).unwrap();
    lab.install("vector_add");
    fs::rename(lab.path("app"), lab.path("my files/my app")).unwrap();
    for variable in ["TMPDIR", "XDG_CACHE_HOME"] {
        lab.set(variable, lab.path("my files").to_str().unwrap());
    }
    lab.hrr(&["roundtrip", "--gpu=soft", "-o", "my files/a run.hrr", "my files/my app"]).exits(0);
    lab.hrr(&["pack", "my files/a run.hrr", "-o", "my files/a copy.hrr"]).exits(0);
    lab.hrr(&["replay", "--gpu=soft", "my files"]).exits(0);
}

#[test]
fn the_man_page_and_the_completions_are_sound() {
    let lab = Lab::new(Target::System);
    fs::write(lab.path("hrr.1"), lab.hrr(&["man"]).exits(0).stdout).unwrap();
    Output::of(lab.tool("mandoc").args(["-Tlint", "-Werror", "hrr.1"])).exits(0);
    let page = Output::of(lab.tool("mandoc").args(["-Thtml", "hrr.1"])).stdout;
    assert!(
        page.contains("HRR_REPLAY") && page.contains("--keep-last") && !page.contains("INTERNAL")
    );
    fs::write(lab.path("hrr.bash"), lab.hrr(&["completions", "bash"]).exits(0).stdout).unwrap();
    let script = "source hrr.bash; COMP_WORDS=(hrr replay --ju); COMP_CWORD=2; _hrr hrr --ju replay; echo $COMPREPLY";
    assert_eq!(Output::of(lab.program("bash").args(["-c", script])).exits(0).stdout, "--junit\n");
}
