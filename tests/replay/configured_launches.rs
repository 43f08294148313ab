//! Launches that are set up in steps, where the last step does not name its stream.

use serde_json::Value;

use crate::harness::{Lab, Target};

on!([main]:
    each_thread_launches_on_the_stream_that_it_configured,
    a_launch_configured_before_memory_is_tracked_is_waited_for,
    a_launch_configured_on_a_capturing_stream_does_not_run,
);

fn timing(lab: &Lab) -> Vec<Value> {
    lab.replay(&["--timing"], 0)["timing"].as_array().unwrap().clone()
}

/// Events on the other thread's stream would measure next to nothing.
fn each_thread_launches_on_the_stream_that_it_configured(target: Target) {
    let rows = timing(&Lab::with(target, "special/configured", &["two_threads"]));
    let slow = rows.iter().find(|row| row["name"].as_str().unwrap().contains("slow_store"));
    assert!(slow.unwrap()["mean_seconds"].as_f64().unwrap() > 0.099, "{rows:?}");
}

/// Without a wait, the pinned memory is compared before the kernel has written to it.
fn a_launch_configured_before_memory_is_tracked_is_waited_for(target: Target) {
    let lab = Lab::with(target, "special/configured", &["first_pinned_pointer"]);
    assert!(lab.last_call_with("hipConfigureCall") < lab.last_call_with("hostShares"));
    assert!(lab.last_call_with("hostSees") < lab.last_call_with("hipStreamSynchronize"));
    lab.replay(&[], 0);
}

fn a_launch_configured_on_a_capturing_stream_does_not_run(target: Target) {
    let rows = timing(&Lab::with(target, "special/configured", &["into_a_graph"]));
    assert_eq!(rows.len(), 1, "only the graph is launched: {rows:?}");
}
