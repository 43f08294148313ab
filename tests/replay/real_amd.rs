//! hrr's paths for real AMD GPUs, run over the software GPU. None of this has run on silicon.

use serde_json::{Value, json};

use crate::harness::{Lab, Output, TRACE, Target};

on!([rocm7, rocm64, rocm6]: mixed_allocations_on_two_devices_get_their_addresses, a_free_gives_its_memory_back,
    an_allocation_does_not_wait_for_the_null_stream, capture_leaves_the_last_error_alone);
on!([main]: families_round_trip, pinned_memory_is_not_write_protected, fine_grained_memory_stays_so,
    a_free_waits_only_for_its_own_device, a_large_bar_is_noted, ordinary_memory_under_xnack_is_no_fault_of_the_program,
    an_override_of_the_chip_is_compared);
on!([rocm7]: the_self_test_passes, the_self_test_finds_a_planted_fault, the_runtimes_own_faults_show_without_hrr);

const FIXTURE: &str = "special/like_hardware";

fn real(target: Target, settings: &[(&'static str, &str)]) -> Lab {
    let mut lab = Lab::new(target);
    lab.pose_as_a_real_gpu();
    settings.iter().for_each(|(name, value)| lab.set(name, *value));
    lab
}

fn recorded(target: Target, part: &str, settings: &[(&'static str, &str)]) -> Lab {
    let lab = real(target, settings);
    lab.capture(FIXTURE, &[part]);
    lab
}

const TWO_DEVICES: (&str, &str) = ("HRR_SOFTGPU_DEVICES", "2");

fn placed(report: &Value) -> [&Value; 2] {
    ["allocations_at_recorded_address", "allocations"].map(|name| &report["counts"][name])
}

fn mixed_allocations_on_two_devices_get_their_addresses(target: Target) {
    let report = recorded(target, "mixed_allocations", &[TWO_DEVICES]).replay(&[], 0);
    assert_eq!(placed(&report), [100, 100]);
    assert_eq!(report["counts"]["pointers_translated"], 0);
}

fn a_free_gives_its_memory_back(target: Target) {
    let report = recorded(target, "growing_allocations", &[]).replay(&["--fill=none"], 0);
    assert_eq!(placed(&report), [70, 70]);
}

fn an_allocation_does_not_wait_for_the_null_stream(target: Target) {
    recorded(target, "allocation_behind_a_waiting_kernel", &[]).replay(&["--timeout=4"], 0);
}

fn capture_leaves_the_last_error_alone(target: Target) {
    recorded(target, "last_error_during_a_capture", &[]).replay(&[], 0);
}

fn families_round_trip(target: Target) {
    let families = ["graph_capture", "pools", "variables", "virtual_memory"];
    let families = families.map(|name| format!("families/{name}"));
    for fixture in families.iter().map(String::as_str).chain(["copies", "linked_list", "pipeline"])
    {
        let lab = real(target, &[]);
        lab.capture(fixture, &[]);
        crate::replay::round_trips::verifies(&lab, fixture.trim_start_matches("families/"));
    }
}

/// If pinned memory were write-protected, the driver would evict the process's queues, and might
/// hide stores.
fn pinned_memory_is_not_write_protected(target: Target) {
    recorded(target, "no_page_is_write_protected", &[]).verifies(3);
}

/// Mapped memory is coarse-grained, so the program's own call must allocate.
fn fine_grained_memory_stays_so(target: Target) {
    for (part, is_mapped) in [("fine_grained_memory", false), ("last_error_during_a_capture", true)]
    {
        let lab = recorded(target, part, &[("RUST_LOG", "debug")]);
        assert_eq!(lab.replay_text(&[]).exits(0).stderr.contains("asked for"), is_mapped);
    }
}

fn a_free_waits_only_for_its_own_device(target: Target) {
    recorded(target, "free_on_the_same_device", &[TWO_DEVICES]).check(&[], 0);
    let report = recorded(target, "free_on_the_other_device", &[TWO_DEVICES]).check(&[], 1);
    assert_eq!(Lab::findings(&report), ["race"]);
}

fn a_large_bar_is_noted(target: Target) {
    let part = "host_stores_into_device_memory";
    let lab = recorded(target, part, &[("HRR_SOFTGPU_LARGE_BAR", "1")]);
    assert_eq!(lab.info()["device"]["host_reaches_memory"], true);
    assert!(lab.replay(&[], 1)["notes"][0].as_str().unwrap().contains("a large BAR"));
    let lab = recorded(target, "fine_grained_memory", &[("HRR_SOFTGPU_LARGE_BAR", "0")]);
    assert_eq!(lab.replay(&[], 0).get("notes"), None);
}

fn ordinary_memory_under_xnack_is_no_fault_of_the_program(target: Target) {
    let mut lab = Lab::new(target);
    lab.set("HSA_XNACK", "1");
    lab.capture(FIXTURE, &["kernel_reads_ordinary_memory"]);
    let other = Lab::new(target);
    std::fs::copy(lab.path(TRACE), other.path(TRACE)).unwrap();
    assert_eq!(Lab::findings(&other.check(&[], 0)), [""; 0]);
    let report = other.replay(&[], 3);
    assert!(report["left_out"][0]["reason"].as_str().unwrap().contains("XNACK allows"));
    assert!(report["notes"][0].as_str().unwrap().starts_with("with XNACK"), "it is on again");
}

fn an_override_of_the_chip_is_compared(target: Target) {
    let mut lab = recorded(target, "fine_grained_memory", &[]);
    lab.set("HSA_OVERRIDE_GFX_VERSION", "9.0.10");
    let note = "HSA_OVERRIDE_GFX_VERSION was unset in the recording, and is 9.0.10 here";
    assert_eq!(lab.replay(&[], 0)["notes"], json!([note]));
}

/// Runs `hrr doctor --self-test`, and returns the result of each of its tests.
fn self_test(lab: &Lab, exit: i32) -> Vec<String> {
    let output = lab.on_device(&["doctor", "--self-test", "--json"]).exits(exit);
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let rows = output.json()["self_test"].as_array().unwrap().clone();
    rows.iter().map(|row| format!("{} {}", text(&row["test"]), text(&row["result"]))).collect()
}

fn the_self_test_passes(target: Target) {
    let tests = ["placement", "pinned-memory", "graph", "several-devices", "fault"];
    assert_eq!(self_test(&real(target, &[TWO_DEVICES]), 0), tests.map(|it| format!("{it} passed")));
    let table = real(target, &[]).on_device(&["doctor", "--self-test"]).exits(0).stdout;
    assert!(table.contains("| several-devices | skipped | there is one device |\n"));
    let older = Lab::new(Target::System).on_device(&["doctor", "--self-test"]);
    older.exits(2).says_only(&["needs ROCm 6.1 or later"]);
    assert!(table.contains("HIP 7.") && table.ends_with("PASSED\n"));
}

/// A driver that ignores the address that it is asked to reserve.
const DEAF_DRIVER: &str = r#"
    #define _GNU_SOURCE
    #include <dlfcn.h>
    typedef unsigned long word;
    int hsa_amd_vmem_address_reserve(word out, word size, word address, word flags) {
        void *own = dlsym(dlopen("libhsa-runtime64.so.1", RTLD_LAZY), __func__);
        return ((int (*)(word, word, word, word))own)(out, size, 0, flags);
    }
    int hsa_amd_vmem_address_reserve_align(word out, word size, word address, word align, word flags) {
        return hsa_amd_vmem_address_reserve(out, size, address, flags);
    }"#;

/// A device on which one instruction is wrong: the multiplier of the test's kernels loses a bit.
const WRONG_MULTIPLIER: &str = r#"
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <stdlib.h>
    #include <string.h>
    int hsa_code_object_reader_create_from_memory(const void *code, size_t size, void *reader) {
        unsigned *copy = memcpy(malloc(size), code, size);
        for (size_t at = 0; at < size / 4; at++) copy[at] ^= copy[at] == 0x9E3779B9;
        void *own = dlsym(dlopen("libhsa-runtime64.so.1", RTLD_LAZY), __func__);
        return ((int (*)(void *, size_t, void *))own)(copy, size, reader);
    }"#;

fn the_self_test_finds_a_planted_fault(target: Target) {
    for (fault, failure) in [(DEAF_DRIVER, "placement failed"), (WRONG_MULTIPLIER, "graph failed")]
    {
        let mut lab = real(target, &[]);
        std::fs::write(lab.path("fault.c"), fault).unwrap();
        Output::of(lab.tool("gcc").args(["-shared", "-fPIC", "fault.c", "-o", "fault.so"]))
            .exits(0);
        let both =
            ["fault.so", "hsa/libhsa-runtime64.so.1"].map(|it| lab.path(it).display().to_string());
        lab.set("LD_PRELOAD", both.join(":"));
        assert!(self_test(&lab, 1).contains(&failure.into()));
    }
}

/// The manual lists these faults. A later ROCm may have none of them, and must then pass with hrr too.
fn the_runtimes_own_faults_show_without_hrr(target: Target) {
    let lab = Lab::new(target);
    lab.install("special/runtime_faults");
    for fault in ["batched_operations", "node_enabled_again", "uneven_mappings"] {
        let alone =
            Output::of(lab.program("./app").arg(fault).env("LD_PRELOAD", lab.software_gpu()));
        let captured = lab.hrr(&["capture", "--force", "--gpu=soft", "./app", fault]);
        assert_eq!(captured.status, alone.status);
        if lab.info()["device"]["runtime_version"].as_str().unwrap().starts_with("7.2.") {
            alone.exits(1);
        }
    }
}
