//! Each family of calls round-trips byte-exact.

use crate::harness::{Lab, Target};
use crate::replay::round_trips::{verified, verifies};

macro_rules! families {
    ($targets:tt: $($name:ident)*) => {
        $(fn $name(target: Target) {
            verified(target, concat!("families/", stringify!($name)));
        })*
        on!($targets: $($name),*);
    };
}

families! { [rocm7, rocm64, rocm6, system, nvidia]:
    arrays callbacks cooperative device_services devices graph_capture graph_nodes graph_updates host_memory
    managed_advice many_threads odds_and_ends pools sparse_host_memory texture_references textures variables
    wait_value
}
families! { [rocm7, rocm64, rocm6, nvidia]: virtual_memory }
families! { [rocm7]: rocm7_calls }
families! { [rocm64]: batched_operations }
families! { [nvidia]: driver_calls older_driver_calls }

/// cuFFT launches a kernel that no call has given it.
#[test]
#[ignore = "needs an NVIDIA GPU: ./do nvidia"]
fn a_kernel_from_a_private_look_up_is_adopted() {
    let lab = Lab::with(Target::Nvidia, "special/fourier -lcufft", &[]);
    assert!(lab.last_call_with("hostFindsKernel") > 0);
    verifies(&lab, "fourier");
}

on!([rocm7, rocm64, rocm6, system, nvidia]: per_thread_streams);
on!([rocm7, rocm6, nvidia]: a_kernel_prints_again, an_edit_in_place_is_recorded, many_threads_again_and_again);
on!([rocm7, rocm6, system]: two_devices, a_failed_assertion_is_reproduced);

fn per_thread_streams(target: Target) {
    let fixture = format!("families/per_thread_streams {}", target.per_thread_flag());
    verified(target, &fixture);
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
    // CUDA does not promise to notice arguments that the program edits inside a node.
    if target != Target::Nvidia {
        lab.replay(&[], 1);
    }
}

/// The families whose fixtures ask nothing that the three runtimes answer differently.
const PORTABLE: &[&str] = &[
    "callbacks",
    "device_services",
    "graph_capture",
    "graph_nodes",
    "graph_updates",
    "host_memory",
    "managed_advice",
    "many_threads",
    "pools",
    "variables",
    "wait_value",
];

fn replays_on(from: Target, to: Target) {
    for fixture in PORTABLE {
        let mut lab = Lab::with(from, &format!("families/{fixture}"), &[]);
        lab.target = to;
        assert!(lab.replay(&[], 0)["counts"]["readbacks"] != 0);
    }
}

#[test]
fn traces_from_rocm_5_verify_on_rocm_6() {
    replays_on(Target::System, Target::Rocm6);
}

#[test]
fn the_families_round_trip_on_early_rocm_6() {
    replays_on(Target::EarlyRocm6, Target::EarlyRocm6);
}

/// ROCm 5 takes the layers of a 1D array for rows, and 5.2 answers calls for mipmaps differently.
#[test]
fn each_change_between_two_runtimes_is_reported() {
    let mut lab = Lab::with(Target::System, "families/arrays", &[]);
    lab.target = Target::Rocm6;
    let report = lab.replay(&[], 1);
    let changed = report["differences"].as_array().unwrap();
    assert_eq!([&changed[0]["function"], &changed[1]["function"]], ["hipMemcpy3D"; 2]);
    assert_eq!([&changed[0]["recorded"], &changed[0]["replayed"]], [0, 1]);
    let had_mipmaps = lab.info()["device"]["runtime_version"].as_str().unwrap().starts_with("5.2.");
    assert_eq!(changed.iter().any(|it| it["function"] == "hipMipmappedArrayCreate"), had_mipmaps);
}

/// `HRR_TEST_ROUNDS=100` makes this a soak test.
fn many_threads_again_and_again(target: Target) {
    for _ in 0..crate::harness::rounds(3) {
        let lab = Lab::new(target);
        lab.capture("families/many_threads", &[]);
        assert!(lab.info()["counts"]["threads"].as_u64().unwrap() >= 16);
        lab.replay(&[], 0);
    }
}
