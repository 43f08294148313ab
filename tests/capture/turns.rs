//! Correct programs in which the host, its threads and the device take turns.

use crate::harness::{Lab, Target};

on!([main, rocm6]: a_host_node_may_put_old_values_back);

const FIXTURE: &str = "special/taking_turns";

fn a_host_node_may_put_old_values_back(target: Target) {
    let report = Lab::with(target, FIXTURE, &["host_node_restores"]).replay(&[], 0);
    assert_eq!(report["counts"]["readbacks"], 2);
}
