//! Correct programs in which the host, its threads and the device take turns.

use crate::harness::{Lab, Target};

on!([main, rocm6]: a_host_node_may_put_old_values_back,
    the_start_of_the_exit_is_recorded_if_threads_are_left,
    threads_are_recorded_in_the_streams_order);
// ROCm 7 refuses that copy.
on!([rocm6, system]: a_blocking_copy_goes_into_the_graph);
on!([main]: turns_that_capture_missed_are_no_hang);

const FIXTURE: &str = "special/taking_turns";

fn a_host_node_may_put_old_values_back(target: Target) {
    let report = Lab::with(target, FIXTURE, &["host_node_restores"]).replay(&[], 0);
    assert_eq!(report["counts"]["readbacks"], 2);
}

fn a_blocking_copy_goes_into_the_graph(target: Target) {
    let lab = Lab::with(target, FIXTURE, &["blocking_copy_in_capture"]);
    assert_eq!(lab.replay(&[], 0)["counts"]["readbacks"], 1);
    assert!(lab.last_call_with("hostSees") > lab.last_call_with("hipGraphLaunch"));
    assert_eq!(Lab::findings(&lab.check(&[], 1)), ["blocking_in_capture"]);
}

fn threads_are_recorded_in_the_streams_order(target: Target) {
    let report = Lab::with(target, FIXTURE, &["threads_share_streams"]).replay(&[], 0);
    assert_eq!(report["counts"]["readbacks"], 2);
}

fn turns_that_capture_missed_are_no_hang(target: Target) {
    let report = Lab::with(target, FIXTURE, &["ping_pong"]).replay(&["--timeout=12"], 3);
    let gaps = report["left_out"].as_array().unwrap();
    let wait = gaps.iter().find(|gap| gap["function"] == "hipDeviceSynchronize").unwrap();
    assert!(wait["reason"].as_str().unwrap().contains("capture may have missed a value"));
}

fn the_start_of_the_exit_is_recorded_if_threads_are_left(target: Target) {
    let lab = Lab::with(target, FIXTURE, &["call_during_exit"]);
    let order = ["hipDeviceSynchronize", "hostExits", "hipPeekAtLastError"];
    assert!(order.map(|name| lab.last_call_with(name)).is_sorted());
    lab.replay(&[], 0);
    let joined = Lab::with(target, FIXTURE, &["threads_share_streams"]).calls();
    assert!(joined.iter().all(|call| call["function"] != "hostExits"));
}
