//! The command and the software GPU each have a list of architectures, and the two must agree.

use std::collections::BTreeSet;

use crate::harness::build::clang_of_rocm7;
use crate::harness::{Lab, Output, Target};

/// The architectures that a message names after `marker`.
fn listed_after<'a>(stderr: &'a str, marker: &str) -> BTreeSet<&'a str> {
    let (_, rest) = stderr.split_once(marker).unwrap_or_else(|| panic!("no {marker:?}: {stderr}"));
    let list = rest.split([';', '\n']).next().unwrap();
    list.split([' ', ',']).filter(|word| word.starts_with("gfx")).collect()
}

on!([rocm7]: the_command_offers_the_architectures_that_the_software_gpu_has);

fn the_command_offers_the_architectures_that_the_software_gpu_has(target: Target) {
    // A bad setting makes the library list its own, and foreign code makes the command list its own.
    let mut lab = Lab::new(Target::System);
    lab.install("vector_add --offload-arch=gfx1030");
    lab.set("HRR_SOFTGPU_ARCH", "unknown");
    let stderr = lab.hrr(&["capture", "--gpu=soft", "./app"]).stderr;
    let supported = listed_after(&stderr, "HRR_SOFTGPU_ARCH=\"unknown\"");
    assert!(supported.contains("gfx90a"), "{stderr}");
    assert_eq!(listed_after(&stderr, "the software GPU runs"), supported);

    for architecture in supported {
        let other = if architecture == "gfx90a" { "gfx908" } else { "gfx90a" };
        let advice = format!("set HRR_SOFTGPU_ARCH={architecture}");
        let stderr = load_module(target, architecture, other).stderr;
        assert!(stderr.contains(&advice), "{stderr}");
    }
}

/// Captures a program that loads a module built for `architecture`, on a device of another one.
fn load_module(target: Target, architecture: &str, device: &str) -> Output {
    let mut lab = Lab::new(target);
    let kernel = r#"extern "C" __attribute__((global)) void k() {}"#;
    std::fs::write(lab.path("kernel.cpp"), kernel).unwrap();
    std::fs::write(lab.path("input"), [1; 4 << 12]).unwrap();
    let mut clang = lab.program(clang_of_rocm7());
    clang.args(["-xhip", "-nogpuinc", "-nogpulib", "--offload-device-only", "kernel.cpp"]);
    Output::of(clang.args([&format!("--offload-arch={architecture}"), "-o", "module"])).exits(0);
    lab.install("generated/run_module");
    lab.set("HRR_SOFTGPU_ARCH", device);
    let mut capture = lab.command(&["capture", "--gpu=soft", "./app", "module", "k"]);
    Output::of(capture.stdin(std::fs::File::open(lab.path("input")).unwrap()))
}
