//! OpenMP offload and OpenCL, which call HSA and not HIP.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::harness::build::make;
use crate::harness::{Lab, Output, TRACE, Target, root};

const ON_THE_CPU: &str = "OpenMP found no GPU, and ran the target regions on the CPU";
const ON_THE_GPU: &str = "on the GPU\nok\n";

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

fn compile_with_gcc(target: Target) -> PathBuf {
    let source = root().join("fixtures/through_hsa/openmp.c");
    let flags = [
        "-O2",
        "-g",
        "-fopenmp",
        "-foffload=amdgcn-amdhsa",
        "-foffload-options=-march=gfx11-generic",
    ];
    make(&source, target.command("gcc").args(flags).arg(&source))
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

/// The program passed its own checks, and its trace verifies.
#[track_caller]
fn assert_round_trip(lab: &Lab, output: Output, stdout: &str) -> Value {
    assert_eq!(output.exits(0).stdout, stdout);
    let report = lab.replay(&[], 0);
    assert_eq!(report["verdict"], "verified");
    assert_ne!(report["counts"]["readbacks"].as_u64().unwrap(), 0);
    report
}

/// The number of the line of `openmp.c` that has this text.
fn line_of(text: &str) -> usize {
    let source = std::fs::read_to_string(root().join("fixtures/through_hsa/openmp.c")).unwrap();
    source.lines().position(|line| line.contains(text)).unwrap() + 1
}

fn openmp_round_trips(target: Target) {
    let mut lab = Lab::new(target);
    lab.set("HRR_SOFTGPU_DEVICES", "2");
    for chip in ["gfx90a", "gfx1100"] {
        for part in
            ["reductions", "mapper", "dependences", "variables", "two_devices", "large_copies"]
        {
            let tally =
                assert_round_trip(&lab, openmp(&lab, chip, part), ON_THE_GPU)["counts"].take();
            assert_eq!(tally["allocations"], tally["allocations_at_recorded_address"]);
            assert_ne!(tally["allocations_filled"], 0);
            lab.replay(&["--faithful"], 0);
            assert_eq!(Lab::findings(&lab.observe(0)), [""; 0], "{part}");
        }
    }
}

fn a_struct_that_is_mapped_without_its_array_is_explained(target: Target) {
    let lab = Lab::new(target);
    assert!(!openmp(&lab, "gfx90a", "without_the_array").status.success());
    let region =
        format!("target region of without_the_array at line {}", line_of("map(tofrom : list)"));
    let upload = lab.last_call_with("uploaded 16 B");
    let report = lab.replay_text(&[]).exits(1).stdout;
    assert!(
        report.lines().next().is_some_and(|it| it.starts_with("FAULT") && it.contains(&region))
    );
    let carrier = format!("call {upload}, hsa_amd_memory_async_copy, uploaded the pointer");
    assert!(
        report.lines().any(|it| it.contains(&carrier) && it.contains("from offset 8 of its data"))
    );

    lab.on_device(&["reduce", TRACE, "-o", "small.hrr"]).exits(0);
    assert!(lab.hrr(&["dump", "small.hrr"]).stdout.lines().count() < 20);
    assert!(lab.on_device(&["replay", "small.hrr"]).exits(1).stdout.contains(&region));
    lab.on_device(&["report", TRACE, "-o", "page.html"]);
    assert!(std::fs::read_to_string(lab.path("page.html")).unwrap().contains(&region));
}

fn a_missing_depend_is_found_in_a_run_that_passed(target: Target) {
    let lab = Lab::new(target);
    assert_eq!(openmp(&lab, "gfx90a", "missing_depend").exits(0).stdout, ON_THE_GPU);
    assert_eq!(Lab::findings(&lab.check(&[], 0)), ["race?"]);
    let report = lab.observe(1);
    assert_eq!(Lab::findings(&report), ["race"]);
    let finding = report["findings"][0].to_string();
    for clause in ["depend(out : first[0])", "depend(in : token[0])"] {
        assert!(finding.contains(&format!("overlapping at line {}", line_of(clause))), "{clause}");
    }

    assert_round_trip(&lab, openmp(&lab, "gfx90a", "with_depend"), ON_THE_GPU);
    assert_eq!([lab.check(&[], 0), lab.observe(0)].map(|it| Lab::findings(&it).len()), [0, 0]);
}

fn a_region_is_extracted_timed_and_compared(target: Target) {
    let lab = Lab::new(target);
    openmp(&lab, "gfx90a", "variables").exits(0);
    std::fs::rename(lab.path(TRACE), lab.path("first.hrr")).unwrap();
    openmp(&lab, "gfx90a", "variables").exits(0);
    assert!(lab.hrr(&["diff", "first.hrr", TRACE]).exits(0).stdout.starts_with("SAME"));

    let launch = lab.last_call_with("aqlKernelDispatch").to_string();
    lab.on_device(&["extract", TRACE, "--calls", &launch, "-o", "one.hrr"]).exits(0);
    lab.on_device(&["replay", "one.hrr"]).exits(0);
    assert!(lab.replay_text(&["--timing"]).exits(0).stdout.contains("target region of variables"));
    lab.hrr(&["export", "--format=cpp", TRACE, "-o", "app.cpp"])
        .exits(2)
        .says_only(&["HSA's calls"]);

    openmp(&lab, "gfx90a", "reductions").exits(0);
    assert!(lab.hrr(&["diff", "first.hrr", TRACE]).exits(1).stdout.contains("DIFFERENT"));
}

/// LLVM 21's linker crashes on debug information in device code, so the kernel's lines are GCC's.
fn launches_and_faults_have_source_lines(target: Target) {
    let (lab, flags) = (Lab::new(target), ["--offload-arch=gfx90a", "-Xarch_host", "-g"]);
    let program = compile_openmp(target, "openmp.c", &flags);
    lab.hrr(&["capture", "--backtraces", lab.gpu(), program.to_str().unwrap(), "mapper"]).exits(0);
    let launch = lab.calls().into_iter().rfind(|it| it["function"] == "aqlKernelDispatch").unwrap();
    let site = launch["site"].as_str().unwrap();
    assert!(site.contains("openmp.c:") && site.ends_with("in mapper"), "{site}");

    assert!(!capture(&lab, &compile_with_gcc(target), &["without_the_array"]).status.success());
    let line = format!("openmp.c:{}", line_of("map(tofrom : list)") + 1);
    let report = lab.replay_text(&[]).exits(1).stdout;
    assert!(report.contains(&line) && report.contains("target region 0 of without_the_array"));
}

fn a_fall_back_to_the_cpu_is_reported(target: Target) {
    let (mut lab, printed) = (Lab::new(target), "on the CPU\nok\n");
    let advice = [ON_THE_CPU, "built for gfx1030", "--offload-arch=gfx90a"];
    assert_no_trace(openmp(&lab, "gfx1030", "mapper"), printed, &advice);

    // A program may send a region to the CPU itself.
    let chosen = openmp(&lab, "gfx90a", "chosen_cpu");
    assert!(!chosen.stderr.contains(ON_THE_CPU));
    assert_round_trip(&lab, chosen, "on the GPU\non the CPU\nok\n");

    lab.set("HRR_SOFTGPU_ARCH", "gfx908");
    let advice = [ON_THE_CPU, "built for gfx90a", "HRR_SOFTGPU_ARCH"];
    assert_no_trace(openmp(&lab, "gfx90a", "mapper"), printed, &advice);
}

/// GCC 16 ignores a named mapper, and copies nothing between two devices.
fn gccs_openmp_round_trips_too(target: Target) {
    let (mut lab, program) = (Lab::new(target), compile_with_gcc(target));
    for part in ["reductions", "dependences", "variables", "large_copies"] {
        assert_round_trip(&lab, capture(&lab, &program, &[part]), ON_THE_GPU);
    }
    lab.set("OMP_TARGET_OFFLOAD", "disabled");
    let advice = [ON_THE_CPU, "built for gfx11-generic", "OMP_TARGET_OFFLOAD"];
    assert_no_trace(capture(&lab, &program, &["reductions"]), "on the CPU\nok\n", &advice);
}

fn opencl_round_trips_and_a_query_is_not_gpu_work(target: Target) {
    let (mut lab, program) = (Lab::new(target), compile(target, "opencl.c", &["-lOpenCL"]));
    lab.set("OCL_ICD_VENDORS", "libamdocl64.so");
    for (args, stdout) in [(&[][..], "ok\n"), (&["printf"], "15\nok\n")] {
        assert_round_trip(&lab, capture(&lab, &program, args), stdout);
        assert_eq!(Lab::findings(&lab.observe(0)), [""; 0]);
    }
    assert_no_trace(capture(&lab, &program, &["query"]), "ok\n", &["made no GPU call"]);
}

fn hsas_own_copies_round_trip(target: Target) {
    let (lab, program) = (Lab::new(target), compile(target, "hsa.c", &["-lhsa-runtime64"]));
    assert_round_trip(&lab, capture(&lab, &program, &[]), "ok\n");
    assert_eq!(Lab::findings(&lab.check(&[], 0)), [""; 0]);

    let why = "wait for a signal that the host lowers";
    assert!(capture(&lab, &program, &["gate"]).exits(0).stderr.contains(why));
    assert!(lab.replay_text(&[]).exits(3).stdout.contains(why));
}

fn mixed_program(target: Target) -> PathBuf {
    let library = target.compile("through_hsa/hip_part -fPIC", "-shared");
    compile_openmp(
        target,
        "openmp_and_hip.c",
        &["--offload-arch=gfx90a", library.to_str().unwrap()],
    )
}

fn openmp_and_hip_share_one_trace(target: Target) {
    let (mut lab, program) = (Lab::new(target), mixed_program(target));
    for is_posing in [false, true] {
        is_posing.then(|| lab.pose_as_a_real_gpu());
        for owner in ["hip", "openmp"] {
            assert_round_trip(&lab, capture(&lab, &program, &[owner]), "ok\n");
            let launches = lab.calls().into_iter().filter(|it| it["launched"].is_object());
            let launches =
                Vec::from_iter(launches.map(|it| it["function"].as_str().unwrap().to_owned()));
            assert_eq!(
                launches,
                ["hipLaunchKernel", "aqlKernelDispatch"][..1 + usize::from(owner == "hip")]
            );
            assert_eq!(Lab::findings(&lab.check(&[], 0)), [""; 0]);
        }
    }
}

/// A window has only HIP's calls.
fn a_program_is_not_blamed_for_what_its_trace_lacks(target: Target) {
    let (lab, program) = (Lab::new(target), mixed_program(target));
    let capture = |owner| {
        let flags = ["capture", "--force", "--launches=1..9", lab.gpu()];
        let said = Output::of(lab.command(&flags).arg(&program).arg(owner)).exits(0).stderr;
        assert!(said.contains("which a window does not record"));
    };
    capture("hip");
    let difference = &lab.replay(&[], 1)["differences"][0];
    assert_eq!(difference["cause"]["kind"], "unknown");
    assert_eq!(difference["doubts"], json!([{"kind": "not_recorded"}]));

    capture("openmp");
    assert!(lab.replay_text(&[]).exits(1).stdout.contains("perhaps GPU work of the run"));
    assert_eq!(Lab::findings(&lab.observe(3)), ["out_of_bounds?"]);
}

/// Without direct dispatch, HIP calls HSA on threads of its own, outside any call of the program.
fn the_calls_that_hip_makes_are_not_the_programs(target: Target) {
    let mut lab = Lab::new(target);
    for direct in ["0", "1"] {
        lab.set("AMD_DIRECT_DISPATCH", direct);
        lab.capture("families/callbacks", &[]);
        assert!(lab.calls().iter().all(|it| !it["function"].as_str().unwrap().starts_with("hsa_")));
        assert_eq!(lab.replay(&[], 0)["verdict"], "verified");
    }
}

/// The traces in which HSA's calls succeed, for the list of those that a test issues.
pub fn labs_with_traces(target: Target) -> Vec<Lab> {
    let programs = [
        (compile_openmp(target, "openmp.c", &["--offload-arch=gfx90a"]), &["large_copies"][..]),
        (compile_with_gcc(target), &["variables"]),
        (compile(target, "hsa.c", &["-lhsa-runtime64"]), &[]),
    ];
    let record = |(program, args): (PathBuf, _)| {
        let lab = Lab::new(target);
        capture(&lab, &program, args).exits(0);
        lab.replay(&[], 0);
        lab
    };
    programs.map(record).into()
}

on!([rocm7]:
    openmp_round_trips,
    a_struct_that_is_mapped_without_its_array_is_explained,
    a_missing_depend_is_found_in_a_run_that_passed,
    a_region_is_extracted_timed_and_compared,
    launches_and_faults_have_source_lines,
    a_fall_back_to_the_cpu_is_reported,
    gccs_openmp_round_trips_too,
    opencl_round_trips_and_a_query_is_not_gpu_work,
    hsas_own_copies_round_trip,
    openmp_and_hip_share_one_trace,
    a_program_is_not_blamed_for_what_its_trace_lacks,
);
on!([rocm7, rocm6, system]: the_calls_that_hip_makes_are_not_the_programs);
