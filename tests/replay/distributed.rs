//! Jobs on NCCL and RCCL: one rank replays alone, and a check lines the ranks up.
//!
//! NVIDIA's tests use the real NCCL. On the software GPU, `fixtures/distributed` has a small library
//! with RCCL's interface.

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::Command;

use hrr_format::{Call, Flow, Trace, TraceBuilder};
use serde_json::{Value, json};

use crate::capture::processes::{shell, shell_command};
use crate::harness::build::make;
use crate::harness::{Lab, Output, TRACE, Target, root};

on!([main, nvidia]: each_rank_verifies_alone, a_nan_is_followed_to_the_rank_that_made_it, a_window_of_a_rank_verifies);
on!([main]: a_rank_that_sends_other_data_is_named, ranks_that_are_left_out_keep_only_their_calls, a_library_that_is_linked_in_is_named);

/// Installs a library under the name by which its program asks for it.
fn install_library(lab: &Lab, library: PathBuf, name: &str) {
    std::os::unix::fs::symlink(library, lab.path(name)).unwrap();
}

/// NCCL from its wheel, which comes with PyTorch.
fn real_nccl() -> PathBuf {
    let script = "import nvidia.nccl; print(list(nvidia.nccl.__path__)[0])";
    let folder = Output::of(Command::new("python3").args(["-c", script])).exits(0).stdout;
    PathBuf::from(folder.trim()).join("lib/libnccl.so.2")
}

fn job(target: Target) -> Lab {
    let mut lab = Lab::new(target);
    let program = if target == Target::Nvidia {
        install_library(&lab, real_nccl(), "libnccl.so.2");
        lab.set("NCCL_SOCKET_IFNAME", "lo");
        lab.set("NCCL_IB_DISABLE", "1");
        target.program(&format!("distributed/job -Xlinker {}", real_nccl().display()))
    } else {
        let object = target.compile("distributed/small_library -fPIC", "-c");
        let library = target.link(&object, &["-shared", "-Wl,-soname,librccl.so.1"]);
        install_library(&lab, library.clone(), "librccl.so.1");
        target.link(&target.compile("distributed/job", "-c"), &[library.to_str().unwrap()])
    };
    Output::of(lab.tool("cp").arg(program).arg("app")).exits(0);
    lab
}

/// Records a job as `torchrun --no-python hrr capture` would.
fn run(lab: &Lab, ranks: u32, flags: &str, words: &str) {
    let rank = |rank| {
        let mut command = shell_command(
            lab,
            &format!(
                "LD_LIBRARY_PATH=.:$LD_LIBRARY_PATH $CAPTURE --timeout 120 {flags} ./app {words}"
            ),
        );
        command.env("TORCHELASTIC_RUN_ID", "job").env("WORLD_SIZE", ranks.to_string());
        assert!(
            Output::of(command.env("RANK", format!("{rank}"))).exits(0).stdout.ends_with("ok\n")
        );
    };
    std::thread::scope(|scope| (0..ranks).for_each(|it| _ = scope.spawn(move || rank(it))));
    // No replay may need the library.
    ["librccl.so.1", "libnccl.so.2"]
        .iter()
        .for_each(|name| _ = std::fs::remove_file(lab.path(name)));
}

fn each_rank_verifies_alone(target: Target) {
    let mut lab = job(target);
    lab.set("HRR_SOFTGPU_DEVICES", "3");
    run(&lab, 3, "", "large");
    lab.set("HIP_VISIBLE_DEVICES", "0");
    for rank in 0..3 {
        let path = format!("trace.rank{rank}.hrr");
        let report = lab.on_device(&["replay", "--json", &path]).exits(0).json();
        assert!(report["counts"]["bytes_read_back"].as_u64().unwrap() > 40_000_000);
        let is_moved = report["notes"].to_string().contains("device 0 stands in");
        assert!(is_moved == (rank > 0) || target == Target::Nvidia);
        let dump = lab.hrr(&["dump", &path]).exits(0).stdout;
        assert!(
            dump.contains(
                "ncclAllGather(send: buffer 1, receive: buffer 2, count: 64, element: f32"
            )
        );
        assert_eq!(dump.matches("hostFeedsNode").count(), 6);
        assert!(!dump.contains("ncclDevKernel"));
        let bytes = std::fs::read(lab.path(&path)).unwrap();
        let id = std::fs::read(lab.path("unique-id")).unwrap();
        assert!(!bytes.windows(24).any(|it| *it == id[..24]), "the unique id has an address");
    }
    let collectives = lab.check(&[], 0)["collectives"].take();
    assert_eq!((&collectives["communicators"], &collectives["findings"]), (&json!(3), &json!([])));
}

fn a_window_of_a_rank_verifies(target: Target) {
    let lab = job(target);
    run(&lab, 2, "--launches 4..4", "");
    lab.replay(&[], 0);
    let dump = lab.hrr(&["dump", "trace.rank1.hrr"]).exits(0).stdout;
    assert_eq!(dump.matches("hostFeedsNode").count(), 2);
    assert_eq!(lab.check(&[], 0)["collectives"]["findings"], json!([]));
}

fn a_rank_that_sends_other_data_is_named(target: Target) {
    let lab = job(target);
    run(&lab, 2, "", "");
    // What it sends in the gather, and in a launch of the graph, is computed from what it received.
    let (trace, mut spoilt) = (Trace::open(&lab.path("trace.rank1.hrr")).unwrap(), HashSet::new());
    let mut copy = |builder: &mut TraceBuilder, mut call: Call| {
        let name = &trace.functions()[call.function];
        let is_received =
            name.starts_with("host") && call.data().iter().any(|it| it.flow == Flow::Upload);
        if !is_received || !spoilt.insert(name) {
            return builder.copy(call).map(drop);
        }
        call.outcome.as_mut().unwrap().data[0].payload = Some(builder.writer.store(&[1; 256])?);
        builder.add(name, &Call { stack: 0, ..call }).map(drop)
    };
    let path = lab.path(TRACE);
    std::fs::write(&path, []).unwrap();
    TraceBuilder::write(&trace, &path, |builder| {
        trace.calls().try_for_each(|it| copy(builder, it.unwrap()))
    })
    .unwrap();
    // A child that another test has just forked may hold the file's lock until its `exec`.
    while let Err(error) = TraceBuilder::seal(&path, None) {
        assert_eq!(error.kind(), std::io::ErrorKind::WouldBlock);
    }
    (0..2)
        .for_each(|rank| std::fs::remove_file(lab.path(&format!("trace.rank{rank}.hrr"))).unwrap());
    let report = lab.replay(&[], 1);
    let differing: Vec<_> =
        report["differences"].as_array().unwrap().iter().map(|it| &it["function"]).collect();
    assert!(
        differing.contains(&&json!("hostSends")) && differing.contains(&&json!("hostFeedsNode"))
    );
    assert!(lab.replay_text(&[]).stdout.contains("this rank sends other data"));
}

fn a_nan_is_followed_to_the_rank_that_made_it(target: Target) {
    let lab = job(target);
    run(&lab, 3, "", "nan");
    let report = lab.replay(&["--first-nan"], 1);
    let origin = |rank: usize| &report["members"][rank]["first_nan"]["found"]["origin"];
    assert_eq!([0, 1, 2].map(|rank| &origin(rank)["kind"]), ["peer", "peer", "launch"]);
    assert_eq!(origin(0)["by"]["function"], "ncclAllReduce");
    let origins = origin(0)["peer"]["origins"].as_array().unwrap();
    assert_eq!(
        (origins.len(), &origins[0]["rank"], &origins[0]["by"]),
        (1, &json!(2), &origin(2)["by"])
    );
    let alone = lab.on_device(&["replay", "--first-nan", "trace.rank0.hrr"]).exits(1).stdout;
    assert!(alone.contains("came from a peer") && alone.contains("no trace here shows which"));
}

fn ranks_that_are_left_out_keep_only_their_calls(target: Target) {
    let lab = job(target);
    run(&lab, 2, "--ranks 1", "");
    lab.on_device(&["replay", "trace.rank1.hrr"]).exits(0);
    assert!(
        lab.on_device(&["replay", "trace.rank0.hrr"])
            .exits(3)
            .stdout
            .contains("--ranks left this rank out")
    );
    let dump = lab.hrr(&["dump", "trace.rank0.hrr"]).exits(0).stdout;
    assert!(
        dump.contains("ncclReduceScatter")
            && !dump.contains(" hip")
            && !dump.contains("hostReceives")
    );
    assert_eq!(lab.check(&[], 3)["collectives"]["findings"], json!([]));
}

fn a_library_that_is_linked_in_is_named(target: Target) {
    let lab = Lab::new(target);
    let library = target.compile("distributed/small_library -fPIC", "-c");
    let program =
        target.link(&target.compile("distributed/job", "-c"), &[library.to_str().unwrap()]);
    Output::of(lab.tool("cp").arg(program).arg("app")).exits(0);
    run(&lab, 2, "", "first");
    assert!(
        lab.replay_text(&[])
            .exits(3)
            .stdout
            .contains("the program has a copy of NCCL or RCCL inside it")
    );
}

#[test]
#[cfg_attr(
    feature = "without-rocm7",
    ignore = "needs namespaces, which ./do test may have failed to make"
)]
fn ranks_on_other_hosts_and_in_other_folders_are_one_set() {
    let lab = job(Target::Rocm6);
    let rank = "host=node$OMPI_COMM_WORLD_RANK; mkdir -p job/$host; hostname $host
        LD_LIBRARY_PATH=. exec $CAPTURE -o job/$host/trace.hrr ./app idle";
    std::fs::write(lab.path("rank.sh"), rank).unwrap();
    shell(&lab, "$MPIRUN -n 4 unshare --map-root-user --uts sh -e rank.sh").exits(0);
    let report = lab.on_device(&["replay", "--json", "job"]).exits(0).json();
    assert_eq!((report["members"].as_array().unwrap().len(), &report["absent"]), (3, &json!([])));
    assert_eq!(
        lab.hrr(&["check", "--json", "job"]).exits(0).json()["collectives"]["communicators"],
        3
    );
    std::fs::remove_dir_all(lab.path("job/node1")).unwrap();
    let checked = lab.hrr(&["check", "--json", "job"]).exits(3).json();
    assert_eq!(checked["absent"], json!(["rank1"]));
    assert_eq!(
        checked["collectives"]["missing"][0],
        "no trace here has rank 1 of a communicator of 3"
    );
}

/// Records `mistakes.c` with these arguments, and keeps only the calls.
fn with_mistake(args: &str) -> Lab {
    let (lab, folder) = (Lab::new(Target::System), root().join("fixtures/distributed"));
    let gcc = |name: &str, flags: &[&str]| {
        let source = folder.join(name);
        make(&source, Command::new("gcc").arg("-g").arg(&source).args(flags))
    };
    let library = gcc("silent_library.c", &["-shared", "-fPIC", "-Wl,-soname,librccl.so.1"]);
    let program = gcc("mistakes.c", &[library.to_str().unwrap()]);
    install_library(&lab, library, "librccl.so.1");
    shell(&lab, &format!("LD_LIBRARY_PATH=. $CAPTURE --ranks none {} {args}", program.display()))
        .exits(0);
    lab
}

/// The kind of the first finding between ranks, and the ranks of each of its sides.
fn first_finding(checked: &Value) -> Value {
    let finding = &checked["collectives"]["findings"][0];
    let sides: Vec<_> =
        finding["sides"].as_array().unwrap().iter().map(|it| &it["ranks"]).collect();
    json!([finding["kind"], sides])
}

#[test]
fn each_mistake_of_a_rank_is_named() {
    let others = json!([[0, 1, 3], [2]]);
    for (mistake, exit, expected) in [
        ("skip", 1, json!(["skipped", others])),
        ("extra", 1, json!(["extra", others])),
        ("size", 1, json!(["size", others])),
        ("type", 1, json!(["type", others])),
        ("operation", 1, json!(["operation", others])),
        ("root", 1, json!(["root", others])),
        ("message", 1, json!(["size", [[2], [3]]])),
        ("exit", 1, json!(["waiting", others])),
        ("late", 1, json!(["waiting", others])),
        ("order", 3, json!(["order", [[2], [3]]])),
    ] {
        let lab = with_mistake(&format!("4 6 2 {mistake}"));
        assert_eq!(first_finding(&lab.check(&[], exit)), expected, "{mistake}");
    }
    assert_eq!(with_mistake("4 6 2 none").check(&[], 3)["collectives"]["findings"], json!([]));
}

/// The next collective is of the same size, and there is no majority.
#[test]
fn a_skipped_collective_has_the_lines_of_both_sides() {
    let source = std::fs::read_to_string(root().join("fixtures/distributed/mistakes.c")).unwrap();
    let line = |comment| source.lines().position(|it| it.ends_with(comment)).unwrap() + 1;
    for odd in [0, 1] {
        let checked = with_mistake(&format!("2 6 {odd} skip")).check(&[], 1);
        assert_eq!(first_finding(&checked), json!(["skipped", [[1 - odd], [odd]]]));
        for (side, comment) in ["// the loss", "// the accuracy"].into_iter().enumerate() {
            let site = checked["collectives"]["findings"][0]["sides"][side]["at"]["site"]
                .as_str()
                .unwrap();
            assert!(site.contains(&format!("mistakes.c:{} ", line(comment))), "{site}");
        }
    }
}

#[test]
fn the_one_odd_rank_of_1024_is_found() {
    let text = with_mistake("1024 4 717 size").hrr(&["check", TRACE]).exits(1).stdout;
    assert!(text.starts_with(
        "OTHER SIZE: rank 717 gave the count 1001, and ranks 0-716, 718-1023 gave 1000\n"
    ));
    assert!(text.lines().count() < 20);
}
