//! OpenMP offload and OpenCL, which call HSA and not HIP. They run on the software GPU, and hrr says
//! that it has not recorded them.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::harness::build::make;
use crate::harness::{Lab, Output, Target, root};

const NOT_RECORDED: &str = "uses the GPU through HSA";
const ON_THE_CPU: &str = "OpenMP found no GPU, and ran the target regions on the CPU";

fn compile(target: Target, name: &str, flags: &[&str]) -> PathBuf {
    let source = root().join("fixtures/through_hsa").join(name);
    make(&source, target.command("clang-21").args(["-O2", "-Wall"]).arg(&source).args(flags))
}

/// Debian has OpenMP's device library only for LLVM 21, and `omp.h` with its library for LLVM 22.
fn compile_openmp(target: Target, name: &str, more: &[&str]) -> PathBuf {
    let flags = [
        "-fopenmp",
        "-nogpulib",
        "-idirafter/usr/lib/llvm-22/lib/clang/22/include",
        "-L/usr/lib/llvm-21/lib",
        "-L/usr/lib/llvm-22/lib",
        "-Xoffload-linker",
        "/usr/lib/llvm-21/lib/amdgcn-amd-amdhsa/libompdevice.a",
        "-Wl,-rpath,/usr/lib/llvm-21/lib",
    ];
    compile(target, name, &[&flags, more].concat())
}

fn capture(lab: &Lab, program: &Path, args: &[&str]) -> Output {
    Output::of(lab.command(&["capture", "--force", lab.gpu()]).arg(program).args(args))
}

fn openmp(lab: &Lab, chip: &str, part: &str) -> Output {
    let chip = format!("--offload-arch={chip}");
    capture(lab, &compile_openmp(lab.target, "openmp.c", &[&chip]), &[part])
}

#[track_caller]
fn assert_no_trace(output: Output, stdout: &str, why: &[&str]) {
    assert_eq!((output.stdout.as_str(), output.stderr.lines().count()), (stdout, 1));
    for words in ["there is no trace"].iter().chain(why) {
        assert!(output.stderr.contains(words), "the message lacks {words:?}");
    }
    output.exits(0);
}

fn openmp_runs_on_the_chip_that_it_was_built_for(target: Target) {
    let mut lab = Lab::new(target);
    lab.set("HRR_SOFTGPU_DEVICES", "2");
    for chip in ["gfx90a", "gfx1100"] {
        for part in
            ["reductions", "mapper", "dependences", "variables", "two_devices", "large_copies"]
        {
            assert_no_trace(openmp(&lab, chip, part), "on the GPU\nok\n", &[NOT_RECORDED]);
        }
    }
}

fn a_struct_that_is_mapped_without_its_array_faults(target: Target) {
    let output = openmp(&Lab::new(target), "gfx90a", "without_the_array");
    let line = output.stderr.lines().next().unwrap();
    assert!(line.contains("memory access fault") && line.contains("without_the_array_l"));
    assert!(!output.status.success());
}

fn a_fall_back_to_the_cpu_is_reported(target: Target) {
    let (mut lab, printed) = (Lab::new(target), "on the CPU\nok\n");
    let advice = [ON_THE_CPU, "built for gfx1030", "--offload-arch=gfx90a"];
    assert_no_trace(openmp(&lab, "gfx1030", "mapper"), printed, &advice);

    // A program may send a region to the CPU itself.
    let chosen = openmp(&lab, "gfx90a", "chosen_cpu");
    assert_no_trace(chosen, "on the GPU\non the CPU\nok\n", &[NOT_RECORDED]);

    lab.set("HRR_SOFTGPU_ARCH", "gfx908");
    let advice = [ON_THE_CPU, "built for gfx90a", "HRR_SOFTGPU_ARCH"];
    assert_no_trace(openmp(&lab, "gfx90a", "mapper"), printed, &advice);
}

/// GCC 16 ignores a named mapper, and copies nothing between two devices.
fn gccs_openmp_runs_too(target: Target) {
    let (mut lab, source) = (Lab::new(target), root().join("fixtures/through_hsa/openmp.c"));
    let flags =
        ["-O2", "-fopenmp", "-foffload=amdgcn-amdhsa", "-foffload-options=-march=gfx11-generic"];
    let program = make(&source, target.command("gcc").args(flags).arg(&source));
    for part in ["reductions", "dependences", "variables", "large_copies"] {
        assert_no_trace(capture(&lab, &program, &[part]), "on the GPU\nok\n", &[NOT_RECORDED]);
    }
    lab.set("OMP_TARGET_OFFLOAD", "disabled");
    let advice = [ON_THE_CPU, "built for gfx11-generic", "OMP_TARGET_OFFLOAD"];
    assert_no_trace(capture(&lab, &program, &["reductions"]), "on the CPU\nok\n", &advice);
}

fn opencl_runs_and_a_query_is_not_gpu_work(target: Target) {
    let (mut lab, program) = (Lab::new(target), compile(target, "opencl.c", &["-lOpenCL"]));
    lab.set("OCL_ICD_VENDORS", "libamdocl64.so");
    assert_no_trace(capture(&lab, &program, &[]), "ok\n", &[NOT_RECORDED]);
    assert_no_trace(capture(&lab, &program, &["query"]), "ok\n", &["made no GPU call"]);
}

fn a_program_is_not_blamed_for_what_its_trace_lacks(target: Target) {
    let library = target.compile("through_hsa/hip_part -fPIC", "-shared");
    let flags = ["--offload-arch=gfx90a", library.to_str().unwrap()];
    let program = compile_openmp(target, "openmp_and_hip.c", &flags);
    let mut lab = Lab::new(target);
    assert!(capture(&lab, &program, &["hip"]).exits(0).stderr.contains(NOT_RECORDED));
    let difference = &lab.replay(&[], 1)["differences"][0];
    assert_eq!(difference["cause"]["kind"], "unknown");
    assert_eq!(difference["doubts"], json!([{"kind": "not_recorded"}]));

    assert!(capture(&lab, &program, &["openmp"]).exits(0).stderr.contains(NOT_RECORDED));
    assert!(lab.replay_text(&[]).exits(1).stdout.contains("perhaps GPU work of the run"));
    assert_eq!(Lab::findings(&lab.observe(3)), ["out_of_bounds?"]);

    lab.pose_as_a_real_gpu();
    assert!(capture(&lab, &program, &["hip"]).exits(0).stderr.contains(NOT_RECORDED));
}

/// Without direct dispatch, HIP makes its queues on threads of its own, outside any call.
fn the_queues_that_hip_makes_are_not_the_programs(target: Target) {
    let mut lab = Lab::new(target);
    lab.set("AMD_DIRECT_DISPATCH", "0");
    lab.capture("vector_add", &[]);
    assert_eq!(lab.replay(&[], 0)["verdict"], "verified");
}

on!([rocm7]:
    openmp_runs_on_the_chip_that_it_was_built_for,
    a_struct_that_is_mapped_without_its_array_faults,
    a_fall_back_to_the_cpu_is_reported,
    gccs_openmp_runs_too,
    opencl_runs_and_a_query_is_not_gpu_work,
    a_program_is_not_blamed_for_what_its_trace_lacks,
);
on!([rocm7, rocm6, system]: the_queues_that_hip_makes_are_not_the_programs);
