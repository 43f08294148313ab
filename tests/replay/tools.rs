//! Replays under a debugger, a sanitizer or a profiler.

use serde_json::json;

use crate::harness::{Lab, TRACE, Target};

on!([main, system, rocm6, nvidia]: a_tool_runs_the_replay_and_sees_it_exit);

fn a_tool_runs_the_replay_and_sees_it_exit(target: Target) {
    let mut lab = Lab::with(target, "vector_add", &[]);
    // The loader tells of each library's destructors, with which a profiler writes its results.
    let tool = "LD_DEBUG=files LD_DEBUG_OUTPUT=seen";
    let report = lab.replay(&["--under", tool], 0);
    assert_eq!(report["under"], json!({"command": tool, "status": 0}));
    let files = std::fs::read_dir(lab.path("")).unwrap().map(|it| it.unwrap().path());
    let mut seen = files.filter(|it| it.file_stem().is_some_and(|it| it == "seen"));
    assert!(seen.any(|it| std::fs::read_to_string(it).unwrap().contains("calling fini")));

    // A sanitizer may say by its status that it has found something.
    lab.set("WRAPPER", "\"$@\"; echo found; exit 9");
    let report = lab.replay(&["--under", "sh -c \"$WRAPPER\" sh"], 1);
    assert_eq!([&report["verdict"], &report["under"]["status"]], [&json!("verified"), &json!(9)]);
}

#[test]
fn a_debugger_can_stop_in_a_call_and_run_twice() {
    let lab = Lab::with(Target::Rocm6, "vector_add", &[]);
    let gdb = "gdb -nx -batch -ex 'set breakpoint pending on' -ex 'break hipLaunchKernel' -ex run";
    let left = lab.replay_text(&["--under", gdb]).exits(2).stderr;
    let launch = lab.last_call_with("hipLaunchKernel(");
    assert!(left.contains(&format!("with the replay in call {launch}, so there is no verdict")));
    lab.replay(&["--under", &format!("{gdb} -ex delete -ex run")], 0);
}

#[test]
fn a_tool_can_be_given_only_some_calls() {
    let lab = Lab::with(Target::MAIN, "bugs/steps", &[]);
    let launch = lab.last_call_with("Kernel(kernel: increase").to_string();
    let (whole, part) =
        (lab.replay(&[], 0), lab.replay(&["--under=nice", "--timing", "--calls", &launch], 0));
    assert!(part["counts"]["calls_replayed"].as_u64() < whole["counts"]["calls_replayed"].as_u64());
    assert_eq!(part["timing"].as_array().unwrap().len(), 1);
    assert_eq!(part["timing"][0]["name"], "increase(int*, int const*)");
}

#[test]
fn a_fault_under_a_tool_is_explained_and_a_tool_that_runs_nothing_is_named() {
    let lab = Lab::new(Target::MAIN);
    lab.install("failures/host_pointer");
    assert!(!lab.hrr(&["capture", "--gpu=soft", "./app"]).status.success());
    assert_eq!(
        lab.replay(&["--under=nice"], 1)["differences"][0]["address"]["lies"]["kind"],
        "host"
    );
    let said = lab.on_device(&["replay", TRACE, "--under=no-such-tool"]).exits(2).stderr;
    assert!(
        said.contains("`no-such-tool` exited with 127 before the replay had started"),
        "{said}"
    );
}

#[test]
#[ignore = "needs an NVIDIA GPU: ./do nvidia"]
fn compute_sanitizer_finds_planted_bugs_in_a_replay() {
    let cases = [
        ("bugs/inside_kernels", "waves_race", "racecheck", 1),
        ("bugs/inside_kernels", "groups_race", "racecheck", 0),
        ("bugs/inside_kernels", "past_block", "memcheck", 0),
        ("bugs/unwritten_values", "last_byte", "initcheck", 1),
    ];
    for (fixture, part, tool, status) in cases {
        let lab = Lab::with(Target::Nvidia, fixture, &[part]);
        let command = format!("compute-sanitizer --tool {tool} --error-exitcode 1");
        let report = lab.replay(&["--faithful", "--under", &command], status);
        assert_eq!(report["under"]["status"], status, "{part}");
    }
}
