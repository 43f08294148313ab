//! Runs of several processes.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::harness::{Lab, Output, TRACE, Target};

on!([main, nvidia]: each_child_of_a_script_has_a_trace, a_fork_inherits_the_kernels, exec_begins_a_new_trace);
on!([main]: forks_among_threads_do_not_deadlock);
// These link against the system's MPI.
on!([rocm6]: ranks_under_a_captured_mpirun, ranks_that_each_run_hrr);

const MPIRUN: &str = "mpirun --allow-run-as-root --oversubscribe --host localhost:4";
/// Open MPI's options, as environment variables. Versions 4 and 5 both take these, and each ignores
/// the ones that it does not know.
const MPI_SETTINGS: [(&str, &str); 4] = [
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "^tcp,openib,ofi,uct"),
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
];

fn family(target: Target) -> Lab {
    let lab = Lab::new(target);
    lab.install("processes/family");
    lab
}

fn job(target: Target) -> Lab {
    let lab = Lab::new(target);
    let program = target.link(&target.compile("processes/ranks", "-c"), &["-lmpi"]);
    std::fs::copy(program, lab.path("app")).unwrap();
    lab
}

/// Runs a line in the shell, in which `$CAPTURE` and `$MPIRUN` are commands.
pub fn shell_command(lab: &Lab, line: &str) -> Command {
    let hrr = crate::harness::binary().display().to_string();
    let mut command = lab.program("sh");
    command.envs(MPI_SETTINGS);
    command.env("CAPTURE", format!("{hrr} capture {}", lab.target.gpu()));
    command.env("MPIRUN", MPIRUN).args(["-c", line]);
    command
}

pub fn shell(lab: &Lab, line: &str) -> Output {
    Output::of(&mut shell_command(lab, line))
}

/// The files and folders that are named like a trace, hidden ones too.
fn files(lab: &Lab) -> Vec<String> {
    let names = lab.path("").read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
    names.retain(|name| name.contains("trace"));
    names.sort();
    names
}

#[track_caller]
fn has_members(lab: &Lab, labels: &[&str]) {
    let names: Vec<_> = labels.iter().map(|label| format!("trace.{label}.hrr")).collect();
    assert_eq!(files(lab), names);
}

/// One field of each member of a set.
fn each(set: &Value, pointer: &str) -> Value {
    let members = set["members"].as_array().unwrap().iter();
    members.map(|member| member.pointer(pointer).cloned().unwrap_or_default()).collect()
}

fn replay(lab: &Lab, args: &[&str]) -> Output {
    let runtime = lab.target.prefix().map(|prefix| format!("--runtime={}", prefix.display()));
    Output::of(lab.command(&["replay", lab.target.gpu()]).args(runtime).args(args))
}

const READ_BACK: &str = "/counts/bytes_read_back";

fn each_child_of_a_script_has_a_trace(target: Target) {
    let lab = family(target);
    shell(&lab, "$CAPTURE sh -c '(sleep 1; exec ./app 1) & ./app 2; wait; ./app 3; exit 9'")
        .exits(9);
    has_members(&lab, &["process1", "process2", "process3"]);
    for name in files(&lab) {
        assert_eq!(lab.path(&name).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    let report = lab.replay(&[], 0);
    assert_eq!((&report["verdict"], &report["absent"]), (&json!("verified"), &json!([])));
    assert_eq!(each(&report, READ_BACK), json!([4, 8, 12]), "in the order of their forks");
    assert_eq!(each(&report, "/recorded_exit/code"), json!([0, 0, 0]));
}

fn a_fork_inherits_the_kernels(target: Target) {
    let lab = Lab::with(target, "processes/family", &["fork"]);
    let report = lab.replay(&[], 0);
    assert_eq!(each(&report, READ_BACK), json!([4, 8, 12, 16]));
    let exits = json!([{"code": 0}, {"code": 7}, {"code": 7}, {"signal": 9}]);
    assert_eq!(each(&report, "/recorded_exit"), exits);
}

fn exec_begins_a_new_trace(target: Target) {
    let lab = Lab::with(target, "processes/family", &["exec"]);
    let (report, pids) = (lab.replay(&[], 0), each(&lab.info(), "/process/pid"));
    assert_eq!(each(&report, READ_BACK), json!([4, 8]));
    assert_eq!(each(&report, "/recorded_exit"), json!([null, {"code": 0}]));
    assert_eq!(pids[0], pids[1]);
    assert!(lab.hrr(&["info", "trace.process1.hrr"]).exits(0).stdout.contains("called exec"));
}

fn forks_among_threads_do_not_deadlock(target: Target) {
    let info = Lab::with(target, "processes/family", &["threads"]).info();
    assert_eq!(each(&info, "/exit/code"), json!(vec![0; 21]));
    assert_eq!(each(&info, "/missing"), json!(vec![json!([]); 21]));
}

#[test]
fn one_process_that_uses_the_gpu_gives_the_one_file() {
    for word in ["delegate", "helper"] {
        let lab = Lab::with(Target::MAIN, "processes/family", &[word]);
        assert_eq!(files(&lab), [TRACE]);
        assert_eq!(lab.replay(&[], 0)["counts"]["bytes_read_back"], 4);
    }
}

#[test]
fn an_exit_status_that_nobody_saw_is_not_invented() {
    let report = Lab::with(Target::MAIN, "processes/family", &["system"]).replay(&[], 0);
    assert_eq!(each(&report, "/recorded_exit"), json!([{"code": 0}, null]));
}

#[test]
fn a_process_that_outlives_hrr_ends_its_own_trace() {
    // When hrr ends, the first process has yet to begin its trace, and the second's is renamed.
    let started = "./app 3; exec 3<&0; ./app daemon busy 2 <&3 >said & \
        until [ -s said ]; do sleep 0.1; done";
    for (script, bytes) in [("./app 3; ./app daemon 2", [12, 8]), (started, [12, 12])] {
        let lab = family(Target::MAIN);
        let mut command = lab.command(&["capture", "--gpu=soft", "sh", "-c", script]);
        command.stdout(Stdio::null());
        let mut hrr = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (input, mut said) = (hrr.stdin.take(), hrr.stderr.take().unwrap());
        assert!(hrr.wait().unwrap().success());
        drop(input);
        said.read_to_end(&mut Vec::new()).unwrap();
        assert_eq!(each(&lab.replay(&[], 0), READ_BACK), json!(bytes));
    }
}

#[test]
fn the_traces_of_a_killed_hrr_replay_by_their_one_name() {
    let lab = family(Target::MAIN);
    let mut command =
        lab.command(&["capture", "--gpu=soft", "sh", "-c", "./app 1; ./app 2; read x"]);
    let mut hrr = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(hrr.stdout.take().unwrap()).lines();
    assert_eq!(lines.nth(1).unwrap().unwrap(), "ok");
    hrr.kill().unwrap();
    hrr.wait().unwrap();
    assert_eq!(each(&lab.replay(&[], 3), READ_BACK), json!([4, 8]));
}

#[test]
fn a_set_is_replaced_only_on_request_and_whole() {
    let lab = family(Target::MAIN);
    shell(&lab, "$CAPTURE sh -c './app; ./app; ./app'").exits(0);
    shell(&lab, "$CAPTURE ./app").exits(2).says_only(&["trace.process1.hrr exists", "--force"]);
    shell(&lab, "$CAPTURE --force true").exits(0);
    has_members(&lab, &["process1", "process2", "process3"]);
    shell(&lab, "$CAPTURE --force ./app exec").exits(0);
    has_members(&lab, &["process1", "process2"]);
    shell(&lab, "$CAPTURE --force ./app").exits(0);
    assert_eq!(files(&lab), [TRACE]);
    // Neither of these was ever a member.
    shell(&lab, "cp trace.hrr trace.rank7.hrr; echo notes >trace.rank8.hrr").exits(0);
    shell(&lab, "$CAPTURE --force ./app exec").exits(0);
    has_members(&lab, &["process1", "process2", "rank7", "rank8"]);
    assert_eq!(each(&lab.info(), READ_BACK), json!([4, 8]));
    shell(&lab, "$CAPTURE -o other.hrr ./app exec; mv other.process2.hrr trace.process2.hrr")
        .exits(0);
    lab.replay_text(&[]).exits(2).says_only(&["trace.process2.hrr", "different runs"]);
}

#[test]
fn a_part_of_a_set_says_so_and_the_worst_verdict_counts() {
    let lab = family(Target::MAIN);
    shell(&lab, "$CAPTURE sh -c './app 1; ./app 2; ./app 3'").exits(0);
    let alone = replay(&lab, &["--json", "trace.process2.hrr"]).exits(0);
    assert_eq!(alone.json()["counts"]["bytes_read_back"], 8);
    assert!(alone.stderr.contains("part of a set") && alone.stderr.contains("process1, process3"));

    let info = lab.hrr(&["info", TRACE]).exits(0).stdout;
    assert!(info.starts_with("a set of 3 traces") && info.contains("./app 3"));
    let dump = lab.hrr(&["dump", "--json", TRACE]).exits(0).json();
    assert_eq!(each(&dump, "/calls/0/call"), json!([1, 1, 1]));
    assert!(lab.hrr(&["dump", TRACE]).exits(0).stdout.contains("\n\ntrace.process3.hrr:\n"));

    std::fs::rename(lab.path("trace.process2.hrr"), lab.path(TRACE)).unwrap();
    lab.edit_payloads(|_, flow, bytes| {
        bytes[0] ^= u8::from(flow == Some(hrr_format::Flow::Readback))
    });
    std::fs::rename(lab.path(TRACE), lab.path("wrong.hrr")).unwrap();
    let report = lab.replay(&[], 3);
    assert_eq!(report["absent"], json!(["process2"]));
    assert_eq!(each(&report, "/verdict"), json!(["verified", "verified"]));
    let text = replay(&lab, &[TRACE, "wrong.hrr"]).exits(1).stdout;
    assert!(text.starts_with("DIFFERENT: of 3 traces, 2 verified, 1 different\n"));
    assert!(text.contains("wrong.hrr:\n  MISMATCH at call"));
    let report =
        lab.hrr(&["replay", TRACE, "--gpu=soft", "--runtime=/absent", "--json"]).exits(2).json();
    assert!(report["members"][1]["error"].as_str().unwrap().contains("/absent"));
}

#[test]
fn roundtrip_takes_the_set() {
    let lab = family(Target::MAIN);
    let report = lab.hrr(&["roundtrip", "--gpu=soft", "--json", "./app", "exec"]).exits(0).json();
    assert_eq!(each(&report, READ_BACK), json!([4, 8]));
}

#[test]
fn a_replay_has_as_many_software_gpus_as_the_recording() {
    let lab = Lab::new(Target::MAIN);
    lab.install("special/unruly");
    shell(&lab, "HRR_SOFTGPU_DEVICES=2 $CAPTURE ./app second").exits(0);
    lab.replay(&[], 0);
}

fn ranks_under_a_captured_mpirun(target: Target) {
    let lab = job(target);
    shell(&lab, "$CAPTURE $MPIRUN -n 3 ./app").exits(0);
    has_members(&lab, &["rank0", "rank1", "rank2"]);
    let report = lab.replay(&[], 0);
    assert_eq!(each(&report, READ_BACK), json!([28, 32, 36]));
    assert_eq!(each(&report, "/recorded_exit/code"), json!([0, 0, 0]));
}

fn ranks_that_each_run_hrr(target: Target) {
    let lab = job(target);
    shell(&lab, "$MPIRUN -n 3 $CAPTURE ./app").exits(0);
    has_members(&lab, &["rank0", "rank1", "rank2"]);
    assert_eq!(each(&lab.replay(&[], 0), READ_BACK), json!([28, 32, 36]));
    std::fs::remove_file(lab.path("trace.rank1.hrr")).unwrap();
    assert_eq!(lab.replay(&[], 3)["absent"], json!(["rank1"]));
}

#[test]
fn ranks_that_each_run_hrr_replace_a_set_whole() {
    let lab = job(Target::Rocm6);
    shell(&lab, "$MPIRUN -n 4 $CAPTURE ./app").exits(0);
    assert!(shell(&lab, "$MPIRUN -n 2 $CAPTURE ./app").exits(2).stderr.contains("--force"));
    has_members(&lab, &["rank0", "rank1", "rank2", "rank3"]);
    shell(&lab, "$MPIRUN -n 3 $CAPTURE --force ./app one_idle").exits(0);
    has_members(&lab, &["rank0", "rank2"]);
    assert_eq!(each(&lab.replay(&[], 0), READ_BACK), json!([28, 36]));
    shell(&lab, "$MPIRUN -n 2 $CAPTURE --force ./app one_busy").exits(0);
    assert_eq!(files(&lab), [TRACE]);
    assert_eq!(lab.replay(&[], 0)["counts"]["bytes_read_back"], 20);
}

#[test]
fn a_job_that_aborts_keeps_its_traces() {
    let lab = job(Target::Rocm6);
    assert!(!shell(&lab, "$CAPTURE $MPIRUN -n 2 ./app abort").status.success());
    assert_eq!(lab.info()["members"][1]["exit"], json!({"signal": 6}));
    assert!(!shell(&lab, "$MPIRUN -n 2 $CAPTURE --force ./app abort").status.success());
    assert_eq!(lab.info()["members"][1]["exit"], json!({"signal": 6}));
}

/// Only their variables are here, and not the launchers themselves.
#[test]
fn the_ranks_of_other_launchers() {
    let lab = family(Target::MAIN);
    for launcher in [
        "PMI_SIZE=2 PMI_RANK",
        "PMIX_NAMESPACE=job PMIX_RANK",
        "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID",
        "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=0 TORCHELASTIC_RUN_ID=none WORLD_SIZE=2 RANK",
    ] {
        shell(
            &lab,
            &format!("$CAPTURE --force sh -c '{launcher}=1 ./app 2; {launcher}=0 ./app 1'"),
        )
        .exits(0);
        has_members(&lab, &["rank0", "rank1"]);
        assert_eq!(each(&lab.info(), READ_BACK), json!([4, 8]));
    }
    shell(&lab, "$CAPTURE --force env PMI_SIZE=2 PMI_RANK=0 ./app").exits(0);
    assert!(lab.replay(&[], 3)["missing"][0].as_str().unwrap().contains("only 1 of 2 ranks"));
    // A batch script has the launcher's variables, but is not a rank.
    shell(&lab, "SLURM_NTASKS=2 SLURM_PROCID=0 $CAPTURE --force ./app").exits(0);
    assert_eq!(files(&lab), [TRACE]);
    // Ranks that do not overlap, one of which has two processes.
    let line = "export PMI_SIZE=3; PMI_RANK=1 $CAPTURE --force true; \
        PMI_RANK=2 $CAPTURE --force ./app exec; PMI_RANK=0 $CAPTURE --force ./app";
    shell(&lab, line).exits(0);
    has_members(&lab, &["rank0", "rank2.process1", "rank2.process2"]);
    assert_eq!(lab.info()["absent"], json!([]));
}

on!([main, nvidia]: shared_memory_keeps_its_order, a_peer_outside_the_set_is_named, a_kernel_that_waits_for_an_absent_peer_is_ended);
// ROCm 5.7 to 6.3 never tell the other process that an event was recorded.
on!([rocm7, nvidia]: a_shared_event_orders_the_work);
// On NVIDIA a GPU fault gives a status, and does not kill the process.
on!([main]: a_death_strands_the_peer);

const EXPORTER: &str = "trace.process1.hrr";
const IMPORTER: &str = "trace.process2.hrr";

#[track_caller]
fn left_out_for(report: &Value, words: &str) {
    let mut gaps = report["left_out"].as_array().unwrap().iter();
    assert!(gaps.any(|gap| gap["reason"].as_str().unwrap().contains(words)));
    assert_eq!((&report["verdict"], &report["differences"]), (&json!("incomplete"), &json!([])));
}

fn shared_memory_keeps_its_order(target: Target) {
    let lab = Lab::with(target, "processes/sharing", &[]);
    assert_eq!(each(&lab.replay(&[], 0), "/counts/readbacks"), json!([21, 20]));
    // Only further passes of both processes can show that these bytes were never written.
    let report = lab.replay(&["--fill=0xA5"], 0);
    assert_eq!(each(&report, "/counts/bytes_never_written"), json!([20 * 256, 0]));
}

fn a_shared_event_orders_the_work(target: Target) {
    let lab = Lab::with(target, "processes/sharing", &["event"]);
    assert_eq!(each(&lab.replay(&[], 0), "/counts/readbacks"), json!([21, 20]));
}

#[test]
fn a_difference_that_a_peer_wrote_is_one() {
    let report = Lab::with(Target::MAIN, "processes/sharing", &["time"]).replay(&[], 1);
    assert_eq!(each(&report, "/verdict"), json!(["different", "verified"]));
    assert_eq!(report["members"][0]["differences"].as_array().unwrap().len(), 1);
}

fn a_peer_outside_the_set_is_named(target: Target) {
    let lab = Lab::with(target, "processes/sharing", &[]);
    let [exporter, importer] =
        [EXPORTER, IMPORTER].map(|member| replay(&lab, &["--json", member]).exits(3).json());
    left_out_for(&exporter, "may depend on a peer outside the set");
    assert_eq!(exporter["counts"]["bytes_read_back"], 0, "none of them counts as matched");
    left_out_for(&importer, "whose trace is not being replayed");
}

fn a_kernel_that_waits_for_an_absent_peer_is_ended(target: Target) {
    let lab = Lab::with(target, "processes/sharing", &["flag"]);
    lab.replay(&[], 0);
    let alone = replay(&lab, &["--json", "--peer-timeout=3", EXPORTER]).exits(3).json();
    left_out_for(&alone, "still waiting after 3 s, probably for a peer outside the set");
}

/// The exporter waits for its turn in one case, and inside a kernel in the other.
fn a_death_strands_the_peer(target: Target) {
    for words in [&["fragile"][..], &["fragile", "flag"]] {
        let lab = Lab::with(target, "processes/sharing", words);
        let report = lab.replay(&["--fill=0xA5", "--peer-timeout=10"], 1);
        assert_eq!(report["members"][1]["verdict"], "different");
        left_out_for(&report["members"][0], &format!("{IMPORTER}, whose replay ended early"));
    }
}
