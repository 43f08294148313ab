//! How the software GPU runs kernels: its architectures, orders, checks and numerics.

use crate::analysis::check::line_of;
use crate::harness::{Lab, Output, TRACE, Target};

fn the_architecture_comes_from_the_program_and_then_the_trace(target: Target) {
    for (name, level) in [("gfx900", target.unoptimised()), ("gfx906", "-O3"), ("gfx908", "-O2")] {
        for fixture in ["reduction", "families/textures", "families/device_services"] {
            let lab = Lab::with(target, &format!("{fixture} --offload-arch={name} {level}"), &[]);
            assert_eq!(lab.chip(), name);
            lab.replay(&[], 0);
        }
    }
}

on!([main]: the_architecture_comes_from_the_program_and_then_the_trace);

#[test]
fn a_trace_from_a_gfx942_replays_on_a_runtime_that_knows_it() {
    let mut lab = Lab::new(Target::MAIN);
    let mut clang = lab.tool("clang++-19");
    clang.args([
        "-xhip",
        "-nogpuinc",
        "-nogpulib",
        "--offload-device-only",
        "--offload-arch=gfx942",
        "-O2",
    ]);
    // The kernel's arguments are preloaded into registers.
    clang.args(["-mllvm", "-amdgpu-kernarg-preload-count=3", "-o", "module", "kernel.cpp"]);
    let kernel = r#"extern "C" __attribute__((global)) void k(int *input, int *output) { *output = *input + 'B'; }"#;
    std::fs::write(lab.path("kernel.cpp"), kernel).unwrap();
    std::fs::write(lab.path("input"), [1; 4 << 12]).unwrap();
    Output::of(&mut clang).exits(0);
    lab.install("generated/run_module");
    let capture = |lab: &Lab| {
        let mut command =
            lab.command(&["capture", "--force", "--gpu=soft", "./app", "module", "k"]);
        Output::of(command.stdin(std::fs::File::open(lab.path("input")).unwrap()))
    };
    lab.set("HRR_SOFTGPU_ARCH", "gfx90a");
    assert!(capture(&lab).stderr.contains("set HRR_SOFTGPU_ARCH=gfx942"));
    lab.set("HRR_SOFTGPU_ARCH", "gfx942");
    assert!(capture(&lab).exits(0).stdout.starts_with("C\u{1}\u{1}\u{1}"));
    lab.set("HRR_SOFTGPU_ARCH", "gfx900");
    lab.replay(&[], 0);
}

#[test]
fn the_library_of_mathematics_agrees_with_the_hosts() {
    for flags in ["-O2", &format!("{} --offload-arch=gfx906", Target::MAIN.unoptimised())] {
        Lab::with(Target::MAIN, &format!("special/mathematics {flags}"), &[]);
    }
    Lab::with(Target::MAIN, "special/mathematics -fgpu-flush-denormals-to-zero", &["flushes"]);
}

#[test]
fn a_seed_fixes_the_order_on_any_number_of_cores() {
    let hashes = |seed: &str, threads: &str| {
        let mut lab = Lab::new(Target::MAIN);
        lab.install("special/orders");
        lab.set("HRR_SOFTGPU_SEED", seed);
        lab.set("HRR_SOFTGPU_THREADS", threads);
        let printed = lab.hrr(&["capture", "--gpu=soft", "./app"]).exits(0).stdout;
        (printed.lines().map(String::from).collect::<Vec<_>>(), lab)
    };
    let [plain, seeded] = ["0", "5"].map(|seed| {
        let (expected, _) = hashes(seed, "1");
        assert_eq!(hashes(seed, "2").0, expected);
        let (found, lab) = hashes(seed, "7");
        assert_eq!(found, expected);
        // The trace has the seed.
        Output::of(lab.command(&["replay", "--gpu=soft", TRACE]).env_remove("HRR_SOFTGPU_SEED"))
            .exits(0);
        expected
    });
    let same: Vec<_> = plain.iter().zip(&seeded).map(|(a, b)| a == b).collect();
    assert_eq!(same, [true, false, false, false, true, true]);
}

#[test]
fn mistakes_are_named_with_their_work_item_and_line() {
    let at = |text| format!("{})", line_of("fixtures/special/mistakes.hip", text).trim());
    let (store, item) = (at("// the store"), "work-item (5, 0, 0) of work-group (2, 0, 0)");
    let mut lab = Lab::new(Target::MAIN);
    lab.install("special/mistakes -g");
    for (checks, case, parts) in [
        (
            "",
            "overrun",
            &[
                "global_store_dword",
                &store,
                item,
                "3120 bytes past the end of an allocation of 1000 bytes",
                "store_at",
            ][..],
        ),
        ("", "freed", &[&store, item, "0 bytes into a freed allocation of 1000 bytes"]),
        ("bounds", "within-page", &[&store, item, "0 bytes past the end"]),
        ("bounds", "shared", &["offset 40 of 40 bytes of shared memory", &at("// past the end")]),
        (
            "races",
            "race",
            &[
                "race at offset 256",
                &at("// the write"),
                "work-item (64, 0, 0) of",
                "work-item (63, 0, 0) read it",
                &at("// the read"),
            ],
        ),
        (
            "barriers",
            "wave-leaves",
            &["only part", &at("// the barrier"), "work-item (64, 0, 0) did not reach it"],
        ),
        ("barriers", "lanes-leave", &["work-item (100, 0, 0) did not reach it"]),
    ] {
        lab.set("HRR_SOFTGPU_CHECKS", "");
        let mut said = lab.hrr(&["capture", "--force", "--gpu=soft", "./app", case]);
        // What hardware lets pass is found on request, in a replay too.
        if !checks.is_empty() {
            said.exits(0);
            lab.set("HRR_SOFTGPU_CHECKS", checks);
            said = lab.replay_text(&[]).exits(1);
            assert!(said.stdout.contains("FAULT at call"));
        }
        assert!(!said.status.success());
        parts.iter().for_each(|part| assert!(said.stderr.contains(part), "{case} lacks {part:?}"));
    }
    lab.set("HRR_SOFTGPU_CHECKS", "all");
    for fixture in ["special/mistakes -g", "reduction", "matrix_product", "copies", "fills"] {
        lab.capture(fixture, &[]);
    }
}

#[test]
fn what_silicon_approximates_is_not_called_a_regression() {
    let lab = Lab::with(Target::MAIN, "special/approximate", &[]);
    let (launch, exact) =
        (lab.last_call_with("Kernel(kernel: exponential"), lab.last_call_with("read back"));
    let flip = |wanted: &dyn Fn(u64) -> bool| {
        lab.edit_payloads(|call, flow, bytes| {
            bytes[8] ^= u8::from(flow == Some(hrr_format::Flow::Readback) && wanted(call))
        });
    };
    flip(&|call| call != exact);
    assert_eq!(lab.replay(&[], 1)["differences"][0]["cause"]["kind"], "repeatable");

    lab.edit_header(|header| header.device.as_mut().unwrap().name = "AMD Instinct MI210".into());
    let report = lab.replay(&[], 3);
    assert_eq!(report["verdict"], "inexact");
    assert_eq!(
        report["differences"][0]["cause"],
        serde_json::json!({"kind": "inexact", "launch": launch})
    );
    assert!(lab.replay_text(&[]).stdout.contains("in its own way (v_exp_f32); --tolerance"));
    lab.replay(&["--tolerance=f32:1e-6"], 0);

    flip(&|call| call == exact);
    let report = lab.replay(&[], 1);
    assert_eq!(
        [0, 1].map(|n| &report["differences"][n]["cause"]["kind"]),
        ["inexact", "repeatable"]
    );
}
