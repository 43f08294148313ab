//! The software GPU's memory and devices, under programs that run with no capture.

use std::os::unix::process::ExitStatusExt;

use crate::harness::{Lab, Output, Target};

fn run(target: Target, fixture: &str, devices: &str, args: &[&str]) -> Output {
    let lab = Lab::new(target);
    lab.install(fixture);
    if fixture == "families/devices" {
        std::fs::copy(target.module("modules/scale"), lab.path("scale.module")).unwrap();
    }
    let mut program = lab.program(lab.path("app"));
    program.env("LD_PRELOAD", lab.software_gpu()).env("HRR_SOFTGPU_DEVICES", devices);
    Output::of(program.args(args))
}

/// The program names an address, and a kernel faults there.
fn faults(target: Target, case: &str) {
    let output = run(target, "special/device_memory", "2", &[case]);
    assert_eq!(output.status.signal(), Some(6), "it aborts");
    let address = output.stderr.lines().find_map(|line| line.strip_prefix("next: ")).unwrap();
    assert!(output.stderr.contains(&format!("memory access fault at {address}:")));
}

fn a_devices_writes_bypass_the_hosts_page_tables(target: Target) {
    run(target, "special/unseen_writes", "1", &[]).exits(0);
}

fn two_devices_work_together(target: Target) {
    for fixture in ["families/devices", "families/pools", "families/ipc"] {
        run(target, fixture, "2", &[]).exits(0);
    }
}

fn a_peers_memory_is_closed_by_default(target: Target) {
    faults(target, "peer");
}

fn an_export_loses_no_store_of_a_running_kernel(target: Target) {
    run(target, "special/device_memory", "1", &["export"]).exits(0);
}

fn every_kind_of_memory_can_be_placed(target: Target) {
    run(target, "special/device_memory", "1", &["placed"]).exits(0);
}

on!([system, rocm6]:
    a_devices_writes_bypass_the_hosts_page_tables,
    two_devices_work_together,
    a_peers_memory_is_closed_by_default,
    an_export_loses_no_store_of_a_running_kernel,
    every_kind_of_memory_can_be_placed,
);

#[test]
fn virtual_memory_has_the_access_that_it_was_given() {
    faults(Target::Rocm6, "no-access");
    faults(Target::Rocm6, "read-only");
}

#[test]
fn descriptors_carry_memory_to_another_process() {
    run(Target::Rocm6, "families/shareable_handles", "1", &[]).exits(0);
}

#[test]
fn a_bad_number_of_devices_is_named() {
    let output = run(Target::System, "vector_add", "17", &[]).exits(0);
    assert!(output.stderr.contains("HRR_SOFTGPU_DEVICES=\"17\": give a number from 1 to 16"));
}
