//! `extract`, `reduce`, `export --format cpp`, and the filters and buffers of `dump`.

use serde_json::{Value, json};

use crate::harness::{Lab, Output, TRACE, Target};

on!([main, nvidia]: a_launch_verifies_alone, exported_programs_pass, a_buffer_is_saved);
on!([main, nvidia]: a_fault_is_reduced_and_exported, a_race_is_reduced);

impl Lab {
    /// Exports a trace, builds it with the host's compiler, and runs it with nothing of hrr but its GPU.
    pub fn run_exported(&self, trace: &str) -> Output {
        self.hrr(&["export", trace, "--format=cpp", "--force", "-o", "program.cpp"]).exits(0);
        let mut build = self.program("g++");
        build.args([
            "-Wall",
            "-Werror",
            "program.cpp",
            "-o",
            "program",
            "-Wl,--allow-shlib-undefined",
        ]);
        match self.target.prefix().map(|prefix| prefix.join("lib")) {
            Some(folder) => build
                .arg(folder.join("libamdhip64.so.6"))
                .arg(format!("-Wl,-rpath,{}", folder.display())),
            None => build.arg(if self.target == Target::Nvidia {
                "-l:libcuda.so.1"
            } else {
                "-lamdhip64"
            }),
        };
        Output::of(&mut build).exits(0);
        let gpu = (self.target != Target::Nvidia).then(|| ("LD_PRELOAD", self.software_gpu()));
        Output::of(self.program(self.path("program")).envs(gpu))
    }

    /// Makes another file the trace.
    fn adopt(&self, name: &str) {
        std::fs::rename(self.path(name), self.path(TRACE)).unwrap();
    }

    fn reduce(&self, flags: &[&str]) -> Value {
        let mut report = self
            .on_device(&[&["reduce", TRACE, "-o", "small.hrr", "--json"], flags].concat())
            .exits(0)
            .json();
        assert!(report["calls_before"].as_u64().unwrap() > 10_000);
        self.adopt("small.hrr");
        let calls = self.calls().len();
        assert!(report["calls"] == calls && calls <= 20, "{calls}");
        report["replay"]["differences"][0].take()
    }
}

fn a_launch_verifies_alone(target: Target) {
    let lab = Lab::with(target, "bugs/steps", &[]);
    let [middle, last] =
        ["increase", "finish"].map(|name| lab.last_call_with(&format!("Kernel(kernel: {name}")));
    lab.on_device(&["extract", TRACE, "--calls", &format!("{middle}.."), "-o", "range.hrr"])
        .exits(0);
    lab.on_device(&["extract", TRACE, "--calls", &last.to_string(), "-o", "one.hrr"]).exits(0);
    lab.on_device(&["extract", TRACE, "--calls=1", "-o", "none.hrr"])
        .exits(2)
        .says_only(&["no launch"]);
    lab.on_device(&["extract", TRACE, "--calls=99999", "-o", "none.hrr"])
        .exits(2)
        .says_only(&["ends at call"]);
    lab.on_device(&["extract", TRACE, "--calls", &last.to_string(), "-o", "one.hrr"])
        .exits(2)
        .says_only(&["--force"]);
    for (name, launches) in [("range.hrr", 2), ("one.hrr", 1)] {
        lab.adopt(name);
        assert_eq!(lab.info()["counts"]["launches"], launches);
        assert!(lab.replay(&[], 0)["counts"]["bytes_read_back"].as_u64().unwrap() >= 2048);
        lab.hrr(&["verify", TRACE]).exits(0);
    }
    lab.run_exported(TRACE).exits(0);
    // The result is the program's own, and needs both the variable and the memory behind the pointer.
    let mut results = Vec::new();
    lab.edit_payloads(|_, flow, bytes| {
        results.extend((flow.is_some() && bytes.len() == 1024).then(|| bytes[16]))
    });
    assert!(results.contains(&117));
}

#[test]
fn host_memory_and_graphs_are_extracted() {
    for (fixture, function) in [
        ("families/host_memory", "LaunchKernel"),
        ("families/graph_capture", "GraphLaunch"),
        ("linked_list", "LaunchKernel"),
    ] {
        let lab = Lab::with(Target::MAIN, fixture, &[]);
        let first = lab
            .calls()
            .into_iter()
            .find(|call| call["function"].as_str().unwrap().contains(function))
            .unwrap();
        lab.on_device(&["extract", TRACE, "--calls", &first["call"].to_string(), "-o", "one.hrr"])
            .exits(0);
        lab.adopt("one.hrr");
        assert!(lab.replay(&[], 0)["counts"]["readbacks"].as_u64().unwrap() > 0);
    }
}

fn exported_programs_pass(target: Target) {
    for fixture in ["copies", "linked_list", "modules", "pipeline", "symbols"] {
        assert!(
            Lab::with(target, fixture, &[])
                .run_exported(TRACE)
                .exits(0)
                .stdout
                .starts_with("all calls succeeded")
        );
    }
}

#[test]
fn an_exported_program_shows_case_d_and_a_wrong_byte() {
    let lab = Lab::with(Target::MAIN, "null_stream_race", &[]);
    let call = lab.last_call_with("MemcpyAsync");
    assert!(lab.run_exported(TRACE).exits(1).stdout.starts_with(&format!(
        "call {call}: 512 of 512 bytes differ, from offset 0: a5, recorded 5c"
    )));

    let lab = Lab::with(Target::MAIN, "bugs/steps", &[]);
    let call = lab.last_call_with("read back");
    lab.edit_payloads(|number, _, bytes| bytes[2] ^= u8::from(number == call));
    lab.edit_header(|header| header.process.command = vec!["a\n#error \\".into()]);
    assert!(
        lab.run_exported(TRACE).exits(1).stdout.contains("1 of 1024 bytes differ, from offset 2")
    );
    Output::of(lab.program("hipcc").args(["--offload-arch=gfx90a", "program.cpp"])).exits(0);
}

fn a_fault_is_reduced_and_exported(target: Target) {
    let lab = Lab::new(target);
    lab.install("bugs/haystack");
    assert!(!lab.hrr(&["capture", target.gpu(), "./app", "fault"]).status.success());
    assert!(lab.reduce(&[])["culprit"]["text"].as_str().unwrap().contains("gather"));
    assert!(lab.last_call_with("0x30") > 0, "the planted index is kept");
    lab.replay(&[], 1);
    let output = lab.run_exported(TRACE);
    assert!(!output.status.success());
    assert!(
        output.stderr.contains("memory access fault") && output.stderr.contains("gather")
            || output.stdout.contains(": returned 7")
    );
}

#[test]
fn a_reduced_trace_has_no_new_finding_and_ends_as_the_run_did() {
    let mut lab = Lab::new(Target::MAIN);
    // ROCm 7 then gives the program a status for the fault, and does not abort.
    lab.set("HIP_SKIP_ABORT_ON_GPU_ERROR", "1");
    lab.install("bugs/stride");
    assert!(!lab.hrr(&["capture", "--gpu=soft", "./app"]).status.success());
    let findings = |lab: &Lab| {
        let mut kinds = Lab::findings(&lab.observe(1));
        kinds.retain(|kind| !kind.starts_with("failed_call"));
        kinds
    };
    let (before, calls) = (findings(&lab), lab.calls().len());
    let report = lab.on_device(&["reduce", TRACE, "-o", "small.hrr", "--json"]).exits(0).json();
    assert_eq!(report["replay"]["differences"][0]["same_as_recorded"], true);
    lab.adopt("small.hrr");
    assert_eq!(findings(&lab), before);
    assert!(lab.calls().len() < calls / 2);
    assert_eq!(lab.calls().iter().filter(|it| it["function"] == "hipLaunchKernel").count(), 1);
}

fn a_race_is_reduced(target: Target) {
    let lab = Lab::with(target, "bugs/haystack", &["race"]);
    assert_eq!(lab.reduce(&["--stress"])["cause"]["kind"], "order");
    assert_eq!(Lab::findings(&lab.check(&[], 0)), ["race?"]);
    assert!(lab.on_device(&["replay", TRACE, "--stress"]).exits(1).stdout.contains("a race"));
}

#[test]
fn a_mismatch_is_reduced_and_a_sound_trace_is_not() {
    let lab = Lab::with(Target::MAIN, "bugs/haystack", &["clock"]);
    assert_eq!(lab.reduce(&[])["cause"]["kind"], "unstable");
    assert!(lab.run_exported(TRACE).exits(1).stdout.contains("of 8 bytes differ"));

    lab.capture("vector_add", &[]);
    lab.on_device(&["reduce", TRACE, "-o", "small.hrr"]).exits(2).says_only(&["no difference"]);
    assert!(!lab.path("small.hrr").exists());
}

fn a_buffer_is_saved(target: Target) {
    let lab = Lab::with(target, "bugs/steps", &[]);
    let launch = lab.last_call_with("Kernel(kernel: square");
    let save = |name: &str, at: u64, more: &[&str]| {
        lab.on_device(
            &[
                &[
                    "dump",
                    TRACE,
                    "--save",
                    name,
                    "--at",
                    &at.to_string(),
                    "-o",
                    "x.npy",
                    "--force",
                    "--dtype=i32",
                ],
                more,
            ]
            .concat(),
        )
    };
    let read = |code: &str| {
        Output::of(
            lab.tool(crate::harness::python_with_numpy())
                .args(["-c", &format!("import numpy; x = numpy.load('x.npy'); print({code})")]),
        )
        .exits(0)
        .stdout
    };
    save("buffer 2", launch, &["--shape=16,16"]).exits(0);
    assert_eq!(read("x.shape, x.dtype, x[1, 2]"), "(16, 16) int32 324\n");
    save("2", launch - 1, &[]).exits(0);
    assert_eq!(read("x.shape, x.any()"), "(256,) False\n");
    if target != Target::Nvidia {
        save("bias", launch, &[]).exits(0);
        assert_eq!(read("x"), "[100]\n");
    }
    save("2", launch, &["--shape=17,16"]).exits(2).says_only(&["has 1024 bytes"]);
    save("buffer 77", launch, &[]).exits(2).says_only(&["no buffer 77"]);
}

#[test]
fn dump_filters() {
    let lab = Lab::with(Target::MAIN, "null_stream_race", &[]);
    let functions = |flags: &[&str]| {
        let calls =
            lab.hrr(&[&["dump", "--json", TRACE], flags].concat()).exits(0).json()["calls"].take();
        calls.as_array().unwrap().iter().map(|call| call["function"].clone()).collect::<Value>()
    };
    assert_eq!(
        functions(&["--stream=1"]),
        json!(["hipLaunchKernel", "hipMemcpyAsync", "hipStreamSynchronize"])
    );
    assert_eq!(
        functions(&["--stream=null", "--function=memcpy"]),
        json!(["hipMemcpy", "hipMemcpy", "hipDrvMemcpy3D"])
    );
    assert_eq!(
        functions(&["--kernel=spin", "--calls=3.."]),
        json!(["hipLaunchKernel", "hipLaunchKernel"])
    );
    assert_eq!(functions(&["--calls=1"]), json!(["__hipRegisterFatBinary"]));
    assert_eq!(functions(&["--kernel=none"]), json!([]));
    for range in ["0", "5..2", "x", ""] {
        assert!(lab.hrr(&["dump", TRACE, "--calls", range]).exits(2).stderr.contains("41..60"));
    }
}
