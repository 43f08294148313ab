//! Runs the commands that the manual and `--help` show.

use std::fs;
use std::path::Path;

use crate::harness::{Lab, Output, TRACE, Target, root};

/// A folder with what the examples take for granted.
fn stage() -> Lab {
    let mut lab = Lab::with(Target::System, "bugs/steps", &[]);
    lab.edit_payloads(|_, flow, bytes| {
        bytes[1] ^= u8::from(flow == Some(hrr_format::Flow::Readback))
    });
    fs::rename(lab.path(TRACE), lab.path("failing.hrr")).unwrap();
    lab.capture("special/long_job", &[]);
    fs::rename(lab.path(TRACE), lab.path("other.hrr")).unwrap();
    lab.install("special/long_job");
    fs::create_dir(lab.path("traces")).unwrap();
    for name in ["a", "b", "c", "d"] {
        fs::copy(root().join("tests/golden/format-1.hrr"), lab.path(&format!("traces/{name}.hrr")))
            .unwrap();
    }
    std::os::unix::fs::symlink(root().join("target"), lab.path("target")).unwrap();
    let hrr = crate::harness::binary();
    lab.set(
        "PATH",
        format!(
            "{}:{}",
            Path::new(&hrr).parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        ),
    );
    for name in [
        "OMPI_ALLOW_RUN_AS_ROOT",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM",
        "OMPI_MCA_rmaps_base_oversubscribe",
        "SHARD",
        "SLURM_ARRAY_TASK_ID",
    ] {
        lab.set(name, "1");
    }
    lab.set("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"); // Open MPI 5
    lab
}

fn run(lab: &Lab, line: &str) -> Output {
    Output::of(lab.program("bash").args(["-c", line]))
}

/// So that no real time decides.
fn write_slow_baseline(lab: &Lab) {
    let mut times = lab.on_device(&["replay", "traces", "--timing", "--json"]).json();
    times["members"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|it| it["timing"][0]["mean_seconds"] = 1e3.into());
    fs::write(lab.path("times.json"), times.to_string()).unwrap();
}

#[test]
fn every_command_in_the_manual_runs() {
    let pages = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut ran = 0;
    for page in
        pages.chain([root().join("README.md")]).filter(|path| path.extension().unwrap() == "md")
    {
        let (text, mut lab) = (fs::read_to_string(&page).unwrap(), None);
        for (kind, block) in
            text.split("```").skip(1).step_by(2).map(|it| it.split_once('\n').unwrap())
        {
            let steps = block.lines().filter_map(|line| {
                if kind == "yaml" {
                    line.split_once("run: ").map(|(_, step)| step)
                } else {
                    Some(line)
                }
            });
            for line in steps.filter(|_| ["sh", "yaml"].contains(&kind)) {
                let command = line.split(" #").next().unwrap().trim();
                ran += 1;
                if ["./do ", "cargo ", "tar ", "sudo "]
                    .iter()
                    .any(|start| command.starts_with(start))
                {
                    assert!(
                        include_str!("../install.rs").contains(&format!("{command:?}")),
                        "install.rs lacks {command}"
                    );
                } else {
                    let lab = lab.get_or_insert_with(stage);
                    if command.contains("--baseline") {
                        write_slow_baseline(lab);
                    }
                    run(lab, &command.replace("--gpu real", "--gpu soft")).exits(0);
                }
            }
        }
    }
    assert!(ran > 30, "{ran}");
}

#[test]
fn the_readmes_transcript_is_real() {
    let (text, mut lab) =
        (fs::read_to_string(root().join("README.md")).unwrap(), Lab::new(Target::Rocm6));
    lab.install("null_stream_race");
    lab.set("ROCM_PATH", Target::Rocm6.prefix().unwrap().to_str().unwrap());
    let transcript = text.split("```console").nth(1).unwrap().split("```").next().unwrap();
    for (command, shown) in
        transcript.split("\n$ hrr ").skip(1).map(|it| it.split_once('\n').unwrap())
    {
        let Output { stdout, stderr, .. } = lab.hrr(&command.split(' ').collect::<Vec<_>>());
        let real = stdout + &stderr;
        let mut real = real.lines();
        for line in shown.lines().filter(|line| !line.is_empty()) {
            let is_it =
                |it: &str| line.strip_suffix('…').map_or(it == line, |start| it.starts_with(start));
            assert!(real.any(is_it), "`hrr {command}` does not print: {line}");
        }
    }
}

#[test]
fn every_command_has_examples_that_run() {
    let (mut lab, mut commands) = (stage(), 0);
    lab.set("ROCM_PATH", Target::Rocm6.prefix().unwrap().to_str().unwrap()); // for the self-test
    let help = lab.hrr(&["--help"]).exits(0).stdout;
    let listed = help
        .split("Commands:\n")
        .nth(1)
        .unwrap()
        .lines()
        .map_while(|line| line.split_whitespace().next());
    for name in listed.filter(|name| *name != "help") {
        let help = lab.hrr(&[name, "--help"]).exits(0).stdout;
        let examples: Vec<_> = help.split("Examples:\n").nth(1).unwrap().lines().collect();
        assert!(
            !examples.is_empty()
                && examples.iter().all(|line| line.starts_with(&format!("  hrr {name}")))
        );
        examples.iter().for_each(|line| _ = run(&lab, line).exits(0));
        commands += 1;
    }
    assert_eq!(commands, 18);
}
