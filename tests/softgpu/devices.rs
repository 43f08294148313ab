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
    Output::of(program.env("HIP_SKIP_ABORT_ON_GPU_ERROR", "0").args(args))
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

on!([rocm7, rocm6, system]:
    a_devices_writes_bypass_the_hosts_page_tables,
    two_devices_work_together,
    a_peers_memory_is_closed_by_default,
    an_export_loses_no_store_of_a_running_kernel,
    every_kind_of_memory_can_be_placed,
);

on!([rocm7, rocm64, rocm6]: virtual_memory_has_the_access_that_it_was_given, descriptors_carry_memory_to_another_process);

fn virtual_memory_has_the_access_that_it_was_given(target: Target) {
    faults(target, "no-access");
    faults(target, "read-only");
}

fn descriptors_carry_memory_to_another_process(target: Target) {
    run(target, "families/shareable_handles", "1", &[]).exits(0);
}

#[test]
fn a_bad_number_of_devices_is_named() {
    let output = run(Target::System, "vector_add", "17", &[]).exits(0);
    assert!(output.stderr.contains("HRR_SOFTGPU_DEVICES=\"17\": give a number from 1 to 16"));
}

/// Runs C code that calls the software GPU as a runtime would.
fn call_directly(body: &str) -> Output {
    let lab = Lab::new(Target::System);
    std::fs::write(lab.path("app.c"), format!("int main() {{ {body} }}")).unwrap();
    let flags = ["-std=gnu89", "-w", "app.c", &lab.software_gpu(), "-o", "app"];
    Output::of(lab.tool("gcc").args(flags)).exits(0);
    Output::of(lab.program("./app").env("LD_PRELOAD", lab.software_gpu()))
}

#[test]
fn a_function_that_it_lacks_fails_by_name() {
    let output = call_directly("return hsa_amd_ais_file_read() == 0;").exits(0);
    output.says_only(&["lacks hsa_amd_ais_file_read"]);
}

#[test]
fn pointer_info_keeps_to_the_callers_size() {
    let body = "unsigned info[32] = {8, 9, 9};
        hsa_init();
        return hsa_amd_pointer_info(info, info, 0L, 0L, 0L) || info[1] != 0 || info[2] != 9;";
    call_directly(body).exits(0);
}
