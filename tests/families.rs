//! Each family of calls round-trips byte-exact.

use crate::harness::{Lab, Target};
use crate::round_trips::verifies;

macro_rules! families {
    ($targets:tt: $($name:ident)*) => {
        $(fn $name(target: Target) {
            verifies(&Lab::with(target, concat!("families/", stringify!($name)), &[]), stringify!($name));
        })*
        on!($targets: $($name),*);
    };
}

families! { [system, rocm6, nvidia]:
    arrays callbacks cooperative device_services devices graph_capture graph_nodes graph_updates host_memory
    managed_advice many_threads odds_and_ends pools sparse_host_memory texture_references textures variables
    wait_value
}
families! { [rocm6, nvidia]: virtual_memory }
families! { [nvidia]: driver_calls }

on!([system, rocm6, nvidia]: per_thread_streams, a_kernel_prints_again, an_edit_in_place_is_recorded);
on!([system, rocm6]: two_devices, a_failed_assertion_is_reproduced);

fn per_thread_streams(target: Target) {
    let fixture = format!("families/per_thread_streams {}", target.per_thread_flag());
    verifies(&Lab::with(target, &fixture, &[]), "per_thread_streams");
}

fn two_devices(target: Target) {
    let mut lab = Lab::new(target);
    lab.set("HRR_SOFTGPU_DEVICES", "2");
    lab.capture("families/devices", &[]);
    assert!(lab.last_call_with("hipSetDevice(device: 1) = hipSuccess") > 0);
    lab.set("HRR_SOFTGPU_DEVICES", "1"); // the trace's own number counts
    verifies(&lab, "devices");
}

fn a_kernel_prints_again(target: Target) {
    let lab = Lab::new(target);
    lab.install("families/device_services");
    let printed = lab.hrr(&["capture", target.gpu(), "./app"]).exits(0).stdout;
    let by_kernels = printed.strip_suffix("ok\n").filter(|text| !text.is_empty()).unwrap();
    assert_eq!(lab.replay_text(&[]).exits(0).stderr, by_kernels);
}

fn a_failed_assertion_is_reproduced(target: Target) {
    let lab = Lab::new(target);
    lab.install("families/device_services");
    assert!(!lab.hrr(&["capture", target.gpu(), "./app", "fail"]).status.success());
    let replay = lab.replay_text(&[]).exits(1);
    assert!(replay.stdout.starts_with("FAULT") && replay.stderr.contains("ssertion"));
}

fn an_edit_in_place_is_recorded(target: Target) {
    let lab = Lab::with(target, "families/graph_updates", &["only_edited"]);
    assert!(lab.last_call_with("hostEdits") > 0);
    lab.replay(&[], 0);
    lab.edit_calls(|name, _| {
        if name.starts_with("hostEdits") {
            *name = "hipGetLastError".into();
        }
    });
    // CUDA does not promise to notice such an edit.
    if target != Target::Nvidia {
        lab.replay(&[], 1);
    }
}

/// The families that ROCm 5.2 and 6.0 can run by themselves.
const PORTABLE: &[&str] = &[
    "arrays",
    "callbacks",
    "device_services",
    "graph_nodes",
    "graph_updates",
    "host_memory",
    "managed_advice",
    "many_threads",
    "pools",
    "textures",
    "variables",
    "wait_value",
];

#[test]
fn traces_from_rocm_5_verify_on_rocm_6() {
    for fixture in PORTABLE {
        let mut lab = Lab::with(Target::System, &format!("families/{fixture}"), &[]);
        lab.target = Target::Rocm6;
        lab.replay(&[], 0);
    }
}

#[test]
fn the_families_round_trip_on_early_rocm_6() {
    for fixture in PORTABLE {
        Lab::with(Target::EarlyRocm6, &format!("families/{fixture}"), &[]).replay(&[], 0);
    }
}
