//! Which of a run's bytes a trace keeps, the totals that it stores, and packing.

use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;

use hrr_analysis::Summary;
use hrr_format::{Flow, Trace};

use crate::format::golden::golden;
use crate::harness::{Lab, TRACE, Target};

on!([main, nvidia]: a_killed_run_keeps_every_batch, packed_traces_replay);

const BATCHES: u64 = 16;
const BATCH: u64 = 4_800_000;

/// `hrr capture` is killed too, so the trace is never sealed.
fn a_killed_run_keeps_every_batch(target: Target) {
    let lab = Lab::new(target);
    lab.install("special/batches");
    let output = lab.hrr(&["capture", target.gpu(), "sh", "-c", "./app kill; kill -9 $PPID"]);
    assert_eq!(output.status.signal(), Some(libc::SIGKILL));
    let counts = lab.info()["counts"].take();
    assert_eq!([&counts["bytes_uploaded"], &counts["bytes_read_back"]], [BATCHES * BATCH; 2]);
    assert!(counts["file_bytes"].as_u64().unwrap() < BATCHES * BATCH * 5 / 4);
    assert_eq!(lab.replay(&[], 3)["counts"]["readbacks"], BATCHES);
}

#[test]
fn the_kept_counts_are_those_of_the_calls() {
    for fixture in ["families/many_threads", "families/host_memory", "failed_calls"] {
        let lab = Lab::with(Target::MAIN, fixture, &[]);
        let trace = Trace::open(&lab.path(TRACE)).unwrap();
        assert_eq!(trace.census(), Some(&Summary::census(&trace).unwrap()));
        let kept = lab.info();
        // Truncation removes the trace's end, and then `info` must ignore the stored counts and
        // count the calls again.
        let file = std::fs::File::options().write(true).open(lab.path(TRACE)).unwrap();
        file.set_len(trace.file_size() - 1).unwrap();
        assert_eq!(Trace::open(&lab.path(TRACE)).unwrap().census(), None);
        let mut counted = lab.info();
        counted["counts"]["file_bytes"] = trace.file_size().into();
        assert_eq!(kept["counts"], counted["counts"]);
        assert_eq!(kept["not_replayable"], counted["not_replayable"]);
    }
}

#[test]
fn damage_that_info_does_not_read_ends_a_replay_early() {
    let lab = Lab::with(Target::MAIN, "special/batches", &[]);
    let bytes = std::fs::read(lab.path(TRACE)).unwrap();
    let first_batch = [1000u32, 1001, 1002].map(u32::to_le_bytes);
    let at = bytes.windows(12).position(|window| window == first_batch.as_flattened()).unwrap();
    let file = std::fs::File::options().write(true).open(lab.path(TRACE)).unwrap();
    file.write_all_at(&[0], at as u64).unwrap();
    assert_eq!(lab.info()["counts"]["readbacks"], BATCHES);
    assert!(lab.replay_text(&[]).exits(3).stdout.contains("fails its hash"));
}

#[test]
fn digests_only_keeps_no_readback() {
    let lab = Lab::new(Target::MAIN);
    lab.install("vector_add");
    lab.hrr(&["capture", "--gpu=soft", "--digests-only", "./app"]).exits(0);
    assert_eq!(lab.info()["digests_only"], true);
    assert!(lab.hrr(&["info", TRACE]).stdout.contains("kept as hashes"));
    let trace = Trace::open(&lab.path(TRACE)).unwrap();
    let data = trace.calls().flat_map(|call| call.unwrap().data().to_vec());
    let mut kept: Vec<_> =
        data.map(|it| (it.flow, trace.has_bytes(&it.payload.unwrap()))).collect();
    kept.dedup();
    assert_eq!(kept, [(Flow::Upload, true), (Flow::Readback, false)]);
}

/// Packs the lab's trace over itself, and returns what hrr printed on stderr.
fn pack_in_place(lab: &Lab) -> String {
    lab.hrr(&["pack", TRACE, "-o", TRACE, "--force"]).exits(0).stderr
}

fn packed_traces_replay(target: Target) {
    for fixture in ["symbols", "modules", "late_payloads", "families/graph_nodes"] {
        let lab = Lab::with(target, fixture, &[]);
        let (plain, size) = (lab.replay(&[], 0), lab.info()["counts"]["file_bytes"].as_u64());
        pack_in_place(&lab);
        let packed = lab.replay(&[], 0);
        assert_eq!(packed["counts"]["bytes_read_back"], plain["counts"]["bytes_read_back"]);
        assert!(lab.info()["counts"]["file_bytes"].as_u64().unwrap() < size.unwrap() * 3 / 4);
    }
}

#[test]
fn a_packed_trace_keeps_what_it_lacks() {
    let lab = Lab::new(Target::MAIN);
    lab.install("special/batches");
    lab.hrr(&["capture", "--gpu=soft", "sh", "-c", "./app kill; kill -9 $PPID"]);
    pack_in_place(&lab);
    assert_eq!(lab.replay(&[], 3)["counts"]["readbacks"], BATCHES);
}

#[test]
fn a_set_is_packed_as_a_set() {
    let lab = Lab::new(Target::MAIN);
    lab.install("vector_add");
    lab.hrr(&["capture", "--gpu=soft", "-o", "set.hrr", "sh", "-c", "./app; ./app"]).exits(0);
    assert!(!lab.hrr(&["pack", "set.hrr", "-o", TRACE]).exits(0).stderr.contains("left out"));
    assert_eq!(lab.replay(&[], 0)["members"].as_array().unwrap().len(), 2);
}

#[test]
fn pack_loses_no_file() {
    let lab = golden();
    let (before, calls) = (std::fs::read(lab.path(TRACE)).unwrap(), lab.calls());
    lab.hrr(&["pack", TRACE, "-o", TRACE]).exits(2).says_only(&["exists", "--force"]);
    lab.hrr(&["pack", TRACE, "-o", "absent/x"]).exits(2).says_only(&["cannot write absent/x"]);
    assert_eq!(std::fs::read(lab.path(TRACE)).unwrap(), before);
    pack_in_place(&lab);
    assert_eq!(lab.calls(), calls);
    lab.replay(&[], 0);
    lab.hrr(&["pack", TRACE, "-o", "again.hrr"]).exits(2).says_only(&["packed already"]);
}
