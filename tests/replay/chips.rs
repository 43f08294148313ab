//! The right chip and runtime are chosen, or the message names what is wrong.

use std::fs::{self, File};

use hrr_api::code_object::{MACHINES, architectures};

use crate::harness::{Lab, Output, TRACE, Target};

on!([rocm7]: launches_that_had_no_code_are_no_fault, a_generic_target_chooses_the_chip, a_runtime_too_old_for_the_code_is_refused, the_table_of_chips_is_llvms);
on!([main]: a_bare_code_object_chooses_the_chip, any_gpu_picks_a_chip_that_the_trace_has_code_for,
    each_metadata_note_is_read, a_raw_buffer_counts_its_scalar_offset);

impl Lab {
    pub fn chip(&self) -> String {
        self.info()["device"]["architecture"].as_str().unwrap().split(':').next().unwrap().into()
    }

    /// Compiles OpenCL C for one chip, with no bundle around it.
    pub fn compile_bare(&self, source: &str, chip: &str, object: &str) {
        fs::write(self.path("kernel.cl"), source).unwrap();
        let mut clang = self.tool("clang-19");
        clang.args([
            "--target=amdgcn-amd-amdhsa",
            &format!("-mcpu={chip}"),
            "-nogpulib",
            "-O2",
            "-c",
        ]);
        Output::of(clang.args(["-cl-std=CL2.0", "kernel.cl", "-o", object])).exits(0);
    }

    /// Links objects, and records a launch of one kernel on input words that are all 1. Gives its
    /// first two output words.
    fn record_bare(&self, objects: &[&str], kernel: &str) -> [u8; 2] {
        Output::of(self.tool("ld.lld-19").args(["-shared", "-o", "module"]).args(objects)).exits(0);
        fs::write(self.path("input"), [1, 0, 0, 0].repeat(4096)).unwrap();
        self.install("generated/run_module");
        let mut capture = self.command(&["capture", "--gpu=soft", "./app", "module", kernel]);
        let output = Output::of(capture.stdin(File::open(self.path("input")).unwrap())).exits(0);
        [0, 4].map(|at| output.stdout.as_bytes()[at])
    }
}

pub fn kernel(name: &str, body: &str) -> String {
    format!("kernel void {name}(global int *in, global int *out) {{ {body} }}")
}

fn a_generic_target_chooses_the_chip(target: Target) {
    for (generic, chip) in [
        ("gfx9-4-generic", "gfx942"),
        ("gfx9-generic", "gfx900"),
        ("gfx11-generic", "gfx1100"),
        ("gfx12-generic", "gfx1200"),
    ] {
        let lab = Lab::with(target, &format!("vector_add --offload-arch={generic}"), &[]);
        assert_eq!(lab.chip(), chip);
        lab.verifies(1);
    }
}

fn a_bare_code_object_chooses_the_chip(target: Target) {
    let lab = Lab::new(target);
    lab.compile_bare(&kernel("k", "*out = *in + 4;"), "gfx908", "k.o");
    assert_eq!(lab.record_bare(&["k.o"], "k"), [5, 0]);
    assert_eq!(lab.chip(), "gfx908");
    lab.verifies(2);
}

fn any_gpu_picks_a_chip_that_the_trace_has_code_for(target: Target) {
    let from_elsewhere = |flags: &str| {
        let lab = Lab::with(target, &format!("vector_add {flags}"), &[]);
        lab.edit_header(|header| header.device.as_mut().unwrap().architecture = "gfx1030".into());
        lab
    };
    let mut lab = from_elsewhere("--offload-arch=gfx1030 --offload-arch=gfx906");
    assert_eq!(
        architectures(&lab.code_object()),
        ["gfx1030", "gfx906"],
        "every chip's code is kept"
    );
    lab.replay(&["--any-gpu"], 0);
    lab.set("HRR_SOFTGPU_ARCH", "gfx908");
    lab.replay_text(&["--any-gpu"])
        .exits(2)
        .says_only(&["only for gfx1030, gfx906", "is a gfx908"]);
}

fn a_runtime_too_old_for_the_code_is_refused(target: Target) {
    let mut lab = Lab::with(target, "vector_add", &[]);
    for older in [Target::LateRocm6, Target::Rocm6] {
        lab.target = older;
        lab.verifies(1);
    }
    for older in [Target::EarlyRocm6, Target::System] {
        lab.target = older;
        lab.replay_text(&[]).exits(2).says_only(&["too old", "code object version 6", "--runtime"]);
    }
    let mut lab = Lab::with(target, "vector_add --offload-arch=gfx9-generic", &[]);
    lab.target = Target::LateRocm6;
    lab.verifies(1);
    lab.target = Target::Rocm6;
    lab.replay_text(&[]).exits(2).says_only(&["too old", "a generic target", "ROCm 6.4"]);
}

/// ROCm 7 refuses to register code for another chip once it has started, and in a replay it has.
fn launches_that_had_no_code_are_no_fault(target: Target) {
    let mut lab = Lab::new(target);
    lab.set("HRR_SOFTGPU_ARCH", "gfx942");
    lab.install("code_objects/careless");
    let said = lab.hrr(&["capture", "--gpu=soft", "./app"]).exits(0).stderr;
    assert!(said.contains("set HRR_SOFTGPU_ARCH=gfx90a"));
    assert!(lab.replay_text(&[]).exits(3).stdout.contains("1 call to hipLaunchKernel"));
}

fn the_table_of_chips_is_llvms(target: Target) {
    let lab = Lab::new(target);
    fs::write(lab.path("empty.s"), "").unwrap();
    let script = "for chip; do $(hipconfig -l)/clang --target=amdgcn-amd-amdhsa -mcpu=$chip -c empty.s -o $chip; done";
    let chips = MACHINES.map(|(_, chip)| chip);
    Output::of(lab.program("sh").args(["-ec", script, "sh"]).args(chips)).exits(0);
    for chip in chips {
        assert_eq!(architectures(&fs::read(lab.path(chip)).unwrap()), [chip]);
    }
}

/// Objects that are linked into one each keep their own metadata note, as after `-fgpu-rdc`.
fn each_metadata_note_is_read(target: Target) {
    let lab = Lab::new(target);
    lab.compile_bare(&kernel("early", "*out = 1;"), "gfx90a", "early.o");
    lab.compile_bare(&kernel("late", "*out = *in + 8;"), "gfx90a", "late.o");
    assert_eq!(lab.record_bare(&["early.o", "late.o"], "late"), [9, 0]);
    lab.verifies(2);
}

/// rocBLAS relies on the zeros that a load gives past the end of a buffer.
fn a_raw_buffer_counts_its_scalar_offset(target: Target) {
    let body =
        "__amdgpu_buffer_rsrc_t words = __builtin_amdgcn_make_buffer_rsrc(in, 0, 32, 0x20000);
        for (int at = 0; at < 2; at++)
            out[at] = __builtin_amdgcn_raw_buffer_load_b32(words, 4 + 4 * at, 23 + *in, 0);";
    let lab = Lab::new(target);
    lab.compile_bare(&kernel("k", body), "gfx90a", "k.o");
    assert_eq!(lab.record_bare(&["k.o"], "k"), [1, 0]);
}

#[test]
fn every_command_finds_a_wheels_runtime() {
    const NAME: &str = "libamdhip64-1a2b3c4d.so";
    let mut lab = Lab::with(Target::Rocm6, "vector_add", &[]);
    lab.bundle_runtime(NAME);
    lab.set("ROCM_PATH", lab.path("").to_str().unwrap());
    for command in ["doctor", "coverage"] {
        assert!(lab.hrr(&[command]).stdout.contains(NAME), "{command}");
    }
    let report = lab.hrr(&["replay", "--json", "--gpu=soft", TRACE]).exits(0).json();
    assert!(report["runtime_version"].as_str().unwrap().starts_with("6.3."));
}

#[test]
fn a_program_that_could_not_start_is_not_said_to_have_made_no_call() {
    let lab = Lab::new(Target::System);
    fs::write(lab.path("app.c"), "int hsa_of_tomorrow(); int main() { return hsa_of_tomorrow(); }")
        .unwrap();
    fs::write(lab.path("stub.c"), "int hsa_of_tomorrow() { return 0; }").unwrap();
    let make = "gcc -shared stub.c -o libstub.so && gcc app.c -o app -L. -lstub -Wl,-rpath,$PWD \
        && gcc -shared -xc /dev/null -o libstub.so";
    Output::of(lab.tool("sh").args(["-c", make])).exits(0);
    let said = lab.hrr(&["capture", "--gpu=soft", "./app"]).exits(127).stderr;
    assert!(said.contains("undefined symbol: hsa_of_tomorrow") && said.contains("cannot start"));
    assert!(said.contains("the software GPU lacks it") && !said.contains("no GPU call"));
}

#[test]
fn a_daemon_is_not_said_to_have_made_no_call() {
    let lab = Lab::new(Target::System);
    let script = "setsid sleep 20 >/dev/null 2>&1 &";
    let said = lab.hrr(&["capture", "sh", "-c", script]).exits(0).stderr;
    assert!(
        said.contains("running, which has not used the GPU yet") && !said.contains("no GPU call")
    );
}
