//! The blocks of a program's own allocator under `--guard` and `--fill`, and the nodes of graphs.

use serde_json::Value;

use crate::analysis::check::line_of;
use crate::harness::{Lab, TRACE, Target};

const TENSORS: &str = "training/tensors -g";

on!([main, nvidia]: guards_part_tensors, a_fill_shows_a_tensor_that_was_never_cleared, a_fault_in_a_graph_names_its_node, a_checkpoint_in_a_graph_names_its_node, a_timeline_has_lines_and_the_gpus_times);

fn is_at(call: &Value, text: &str) -> bool {
    call["site"].as_str().unwrap().contains(&line_of("fixtures/training/tensors.hip", text))
}

fn guards_part_tensors(target: Target) {
    let counts = Lab::with(target, TENSORS, &["sound"]).replay(&["--guard"], 0)["counts"].take();
    assert_eq!([&counts["blocks_guarded"], &counts["blocks_not_guarded"]], [3, 0]);

    let lab = Lab::with(target, TENSORS, &["overrun"]);
    lab.replay(&[], 0);
    let text = lab.replay_text(&["--guard"]).exits(1).stdout;
    assert!(text.contains("past the end of block 1 in buffer 1 (512 B"));
}

fn a_fill_shows_a_tensor_that_was_never_cleared(target: Target) {
    let counts =
        Lab::with(target, TENSORS, &["sound"]).replay(&["--fill=0xff"], 0)["counts"].take();
    assert_eq!([&counts["blocks_filled"], &counts["bytes_never_written"]], [3, 256]);

    let lab = Lab::with(target, TENSORS, &["never_cleared"]);
    assert_eq!(lab.replay(&[], 0)["counts"]["blocks_filled"], 0);
    for fill in ["--fill=0", "--fill=0xff"] {
        assert_eq!(
            lab.replay(&[fill], 1)["differences"][0]["cause"]["kind"],
            "computed_from_unwritten"
        );
    }
}

fn a_fault_in_a_graph_names_its_node(target: Target) {
    let lab = Lab::new(target);
    lab.install(TENSORS);
    assert!(
        !lab.hrr(&["capture", target.gpu(), "--backtraces", "./app", "faulting_node"])
            .status
            .success()
    );
    let fault = lab.replay(&[], 1)["differences"][0].take();
    assert!(is_at(&fault["node"], "The node that faults"), "{fault:#}");

    let (launch, node) = (lab.last_call_with("GraphLaunch("), &fault["node"]["call"]);
    // Whether the launch itself returns the fault is a matter of timing.
    for status in [0, hrr_api::ILLEGAL_ADDRESS] {
        lab.edit_calls(|_, call| {
            let outcome = call.outcome.iter_mut().filter(|_| call.number == launch);
            outcome.for_each(|it| it.status = status)
        });
        let report = lab.replay(&[], 1);
        let fault = report["differences"].as_array().unwrap().last().unwrap();
        assert_eq!((&fault["culprit"]["call"], &fault["node"]["call"]), (&launch.into(), node));
    }
}

fn a_checkpoint_in_a_graph_names_its_node(target: Target) {
    let lab = Lab::new(target);
    lab.capture_with(&["--backtraces", "--checkpoints"], TENSORS, &["unsteady_node"]);
    let text = lab.replay_text(&[]).exits(1).stdout;
    let first: Vec<_> = text.lines().take(2).collect();
    assert!(first[0].contains("(its node from call") && first[0].contains("stamp"));
    assert!(first[1].contains(&line_of("fixtures/training/tensors.hip", "The node that differs")));
}

fn a_timeline_has_lines_and_the_gpus_times(target: Target) {
    let lab = Lab::new(target);
    lab.capture_with(&["--backtraces"], TENSORS, &["unsteady_node"]);
    let timeline =
        lab.on_device(&["export", TRACE, "--format=perfetto", "--timing"]).exits(0).json();
    let events = timeline["traceEvents"].as_array().unwrap();
    let kernels: Vec<_> =
        events.iter().filter(|it| it["cat"] == "kernel" && it["pid"] == 2).collect();
    assert_eq!(kernels.len(), 3);
    assert!(
        kernels.iter().all(|it| it["args"]["measured"] == true && it["dur"].as_f64() > Some(0.0))
    );
    assert!(is_at(&kernels[1]["args"], "The node that differs"));
    lab.on_device(&["export", TRACE, "--format=cpp", "--timing"]).exits(2).says_only(&["perfetto"]);
}
