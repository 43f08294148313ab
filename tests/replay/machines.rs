//! The wrong machine is refused before the first call, and `hrr doctor` says what there is.

use hrr_format::{Platform, Value};

use crate::format::golden::golden;
use crate::harness::{Lab, TRACE, Target};

on!([main, nvidia]: another_architecture, too_little_memory);
on!([system, nvidia]: the_doctor_finds_the_device);

fn another_architecture(target: Target) {
    let lab = Lab::with(target, "vector_add", &[]);
    let own = lab.info()["device"]["architecture"].take();
    lab.edit_header(|header| header.device.as_mut().unwrap().architecture = "gfx1030".into());
    let own = own.as_str().unwrap().split(':').next().unwrap();
    lab.replay_text(&[]).exits(2).says_only(&[
        "is from a gfx1030",
        &format!("here is a {own}"),
        "--any-gpu",
    ]);
    lab.replay(&["--any-gpu"], 0);
}

fn too_little_memory(target: Target) {
    let (lab, mut address) = (Lab::with(target, "vector_add", &[]), 0);
    lab.edit_calls(|name, call| {
        if ["hipMalloc", "cuMemAlloc_v2"].contains(&&**name) {
            address += 1 << 40;
            (call.args[1], call.outcome.as_mut().unwrap().outputs[0]) =
                (Value::Number(60 << 30), Value::Number(address));
        }
    });
    lab.replay_text(&[])
        .exits(2)
        .says_only(&["holds 180.0 GiB of device memory at once", "GiB here"]);
}

#[test]
fn too_few_devices() {
    let mut lab = Lab::new(Target::System);
    lab.set("HRR_SOFTGPU_DEVICES", "2");
    lab.capture("special/unruly", &["second"]);
    lab.set("HIP_VISIBLE_DEVICES", "0");
    lab.replay_text(&[]).exits(2).says_only(&["uses 2 devices", "here has 1"]);
}

#[test]
fn the_other_platform() {
    let mut lab = golden();
    lab.edit_header(|header| {
        (header.process.platform, header.device.as_mut().unwrap().name) =
            (Platform::Nvidia, "GeForce".into())
    });
    let runtimes = lab.hrr(&["doctor", "--json"]).json()["runtimes"].take();
    if runtimes.as_array().unwrap().iter().all(|runtime| runtime["platform"] == "amd") {
        lab.hrr(&["replay", TRACE]).exits(2).says_only(&["was not found", "only AMD's runtime"]);
    }
    // The loader stops at a file of the right name that is no library.
    std::fs::write(lab.path("libcuda.so.1"), "").unwrap();
    lab.set("LD_LIBRARY_PATH", lab.path("").to_str().unwrap());
    lab.hrr(&["replay", TRACE]).exits(2).says_only(&[
        "from a GeForce",
        "NVIDIA's driver",
        "has only AMD's runtime",
    ]);
    lab.replay_text(&[]).exits(2).says_only(&["NVIDIA's platform", "software GPU is AMD's"]);
}

fn the_doctor_finds_the_device(target: Target) {
    let mut lab = Lab::with(target, "vector_add", &[]);
    let (report, info) = (lab.hrr(&["doctor", "--json"]).exits(0).json(), lab.info());
    let is_it = |it: &&serde_json::Value| it["devices"][0]["name"] == info["device"]["name"];
    let runtime = report["runtimes"].as_array().unwrap().iter().find(is_it).unwrap();
    assert_eq!(runtime["version"], info["device"]["runtime_version"]);
    assert_eq!(runtime["devices"][0]["architecture"], info["device"]["architecture"]);
    assert_eq!(
        report["permissions"].to_string().contains("/dev/nvidiactl"),
        std::fs::exists("/dev/nvidiactl").unwrap()
    );

    lab.set("HIP_VISIBLE_DEVICES", "-1");
    lab.set("CUDA_VISIBLE_DEVICES", "-1");
    assert!(lab.hrr(&["doctor"]).exits(1).stdout.contains("no device: the runtime finds no GPU"));
    lab.set("TMPDIR", "/absent");
    assert!(lab.hrr(&["doctor"]).exits(1).stdout.contains("/absent, for temporary files: "));
}
