//! Code objects that are compiled at run time, compressed, or kept outside the program.

use std::fs;
use std::io::Read;

use flate2::read::ZlibEncoder;
use hrr_api::code_object::{self, HIP_WRAPPER, architectures};
use serde_json::json;

use crate::capture::entry_points::place_of;
use crate::harness::{Lab, Output, Target};

on!([rocm7, rocm6, system, nvidia]: compiled_at_run_time);
on!([nvidia]: ptx_text);
on!([system, rocm6]: kernels_in_an_archive_replay_without_it);

const ZLIB: u8 = 0;
const ZSTD: u8 = 1;

fn compiled_at_run_time(target: Target) {
    let library = if target == Target::Nvidia { " -lnvrtc" } else { "" };
    Lab::with(target, &format!("code_objects/run_time{library}"), &[]).verifies(2);
}

fn ptx_text(target: Target) {
    let lab = Lab::new(target);
    lab.install("modules");
    fs::copy(target.compile("modules/scale", "-ptx"), lab.path("scale.module")).unwrap();
    lab.capture_and_clear(&["./app"]);
    lab.verifies(3);
}

/// Bundles a code object again, and compresses it. Clang 19 writes only version 2 with zstd, so the
/// other forms are made from that, and keep its hash.
fn compress(lab: &Lab, bundle: &[u8], architecture: &str, version: u8, method: u8) -> Vec<u8> {
    fs::write(lab.path("given"), bundle).unwrap();
    let bundler = |targets: &str, args: &[&str]| {
        let targets = format!("--targets={targets}hipv4-amdgcn-amd-amdhsa--{architecture}");
        let mut command = lab.tool("clang-offload-bundler-19");
        Output::of(command.args(["--type=o", &targets]).args(args)).exits(0);
    };
    bundler("", &["--unbundle", "--input=given", "--output=object"]);
    let inputs = ["--bundle-align=4096", "--input=/dev/null", "--input=object"];
    let [plain, packed] = [&[][..], &["--compress"]].map(|how| {
        bundler("host-x86_64-unknown-linux,", &[&inputs, how, &["--output=made"]].concat());
        fs::read(lab.path("made")).unwrap()
    });
    assert_eq!(packed[..8], *b"CCOB\x02\0\x01\0");
    let (hash, mut stream) = (&packed[16..24], packed[24..].to_vec());
    if method == ZLIB {
        stream.clear();
        ZlibEncoder::new(&plain[..], Default::default()).read_to_end(&mut stream).unwrap();
    }
    let narrow = |size: usize| (size as u32).to_le_bytes().to_vec();
    let sizes = match version {
        1 => narrow(plain.len()),
        2 => [24 + stream.len(), plain.len()].map(narrow).concat(),
        _ => [32 + stream.len(), plain.len()].map(usize::to_le_bytes).concat(),
    };
    [b"CCOB", &[version, 0, method, 0][..], &sizes, hash, &stream].concat()
}

/// Replaces the bundle inside the program, and leaves the original in `plain.bundle`.
fn replace_fat_binary(lab: &Lab, replace: impl FnOnce(&[u8]) -> Vec<u8>) {
    let mut program = fs::read(lab.path("app")).unwrap();
    let start = place_of(b"__CLANG_OFFLOAD_BUNDLE__\x02", &program);
    let len = code_object::size(&program[start..]).unwrap() as usize;
    let bundle = &mut program[start..][..len];
    fs::write(lab.path("plain.bundle"), &bundle).unwrap();
    let other = replace(bundle);
    bundle.fill(0);
    bundle[..other.len()].copy_from_slice(&other);
    fs::write(lab.path("app"), program).unwrap();
}

/// A trace of a compressed fat binary, and one of a compressed module loaded in three ways, each
/// with its number of readbacks.
fn compressed_traces(install: fn(&Lab, &str), version: u8, method: u8) -> [(Lab, u64); 2] {
    [("vector_add", 1), ("modules", 3)].map(|(fixture, readbacks)| {
        let lab = Lab::new(Target::Rocm6);
        install(&lab, fixture);
        let mut image = Vec::new();
        let mut packed = |bundle: &[u8]| {
            image = compress(&lab, bundle, "gfx90a", version, method);
            image.clone()
        };
        if fixture == "modules" {
            let bundle = fs::read(lab.target.module("modules/scale")).unwrap();
            fs::write(lab.path("scale.module"), packed(&bundle)).unwrap();
            fs::write(lab.path("plain.bundle"), bundle).unwrap();
        } else {
            replace_fat_binary(&lab, packed);
        }
        lab.capture_and_clear(&["./app"]);
        lab.edit_payloads(|_, flow, bytes| assert!(flow.is_some() || *bytes == image));
        (lab, readbacks)
    })
}

fn is_unpacked_to_verify(lab: &Lab, readbacks: u64) -> bool {
    let output = lab.replay_text(&["--json"]).exits(0);
    assert_eq!(output.json()["counts"]["readbacks"], readbacks);
    output.stderr.contains("hrr unpacks it")
}

/// ROCm 6.3 reads only version 2.
#[test]
fn compressed_bundles_round_trip() {
    for method in [ZLIB, ZSTD] {
        for (mut lab, readbacks) in compressed_traces(Lab::install, 2, method) {
            for target in [Target::Rocm6, Target::EarlyRocm6, Target::System] {
                lab.target = target;
                assert_eq!(is_unpacked_to_verify(&lab, readbacks), target != Target::Rocm6);
            }
        }
    }
}

#[test]
fn compressed_bundles_of_other_versions_replay_on_an_older_runtime() {
    for (version, method) in [(1, ZLIB), (1, ZSTD), (3, ZLIB), (3, ZSTD)] {
        for (lab, readbacks) in compressed_traces(Lab::install_on_newer_runtime, version, method) {
            assert!(is_unpacked_to_verify(&lab, readbacks));
        }
    }
}

#[test]
fn a_compressed_bundle_for_another_architecture_is_named() {
    let lab = Lab::new(Target::Rocm6);
    lab.install("vector_add --offload-arch=gfx1030");
    replace_fat_binary(&lab, |bundle| compress(&lab, bundle, "gfx1030", 2, ZSTD));
    let output = lab.hrr(&["capture", "--gpu=soft", "./app"]);
    assert!(output.stderr.contains("the program has kernels for gfx1030"));
}

/// An archive in which `object` is the second of the program's bundles.
fn archive(scheme: &str, architecture: &str, object: &[u8]) -> Vec<u8> {
    let mut bytes = [&b"KPAK\x01"[..], &[0; 59]].concat();
    let (mut toc, mut blobs) = (json!({}), Vec::new());
    bytes.extend(if scheme == "none" { &[][..] } else { &[2, 0, 0, 0] });
    for (index, object) in [b"another kernel", object].into_iter().enumerate() {
        let item = json!({"type": "hsaco", "ordinal": index, "original_size": object.len()});
        toc[format!("bin/app#{index}")] = json!({architecture: item});
        if scheme == "none" {
            blobs.push(json!({"offset": bytes.len(), "size": object.len()}));
            bytes.extend(object);
        } else {
            let frame = zstd::encode_all(object, 1).unwrap();
            bytes.extend((frame.len() as u32).to_le_bytes().into_iter().chain(frame));
        }
    }
    let end = bytes.len();
    bytes[8..16].copy_from_slice(&end.to_le_bytes());
    let mut contents = json!({
        "format_version": 1, "gfx_arches": [architecture], "toc": toc, "compression_scheme": scheme,
    });
    match scheme {
        "none" => contents["blobs"] = blobs.into(),
        _ => (contents["zstd_offset"], contents["zstd_size"]) = (64.into(), (end - 64).into()),
    }
    [bytes, rmp_serde::to_vec(&contents).unwrap()].concat()
}

/// Takes the kernels out of a program as ROCm's packaging does, and returns their code object.
fn split(lab: &Lab) -> Vec<u8> {
    lab.install_on_newer_runtime("vector_add");
    replace_fat_binary(lab, |bundle| {
        compress(lab, bundle, "gfx90a", 2, ZSTD);
        let paths = ["absent.kpack", ".kpack/app_@GFXARCH@.kpack"];
        rmp_serde::to_vec(&json!({"kernel_name": "bin/app", "kpack_search_paths": paths})).unwrap()
    });
    let mut program = fs::read(lab.path("app")).unwrap();
    let wrapper = place_of(&[HIP_WRAPPER, 1].map(u32::to_le_bytes).concat(), &program);
    program[wrapper..][..4].copy_from_slice(b"HIPK");
    program[wrapper + 16] = 1;
    fs::write(lab.path("app"), program).unwrap();
    fs::create_dir(lab.path(".kpack")).unwrap();
    fs::read(lab.path("object")).unwrap()
}

fn kernels_in_an_archive_replay_without_it(target: Target) {
    for scheme in ["none", "zstd-per-kernel"] {
        let lab = Lab::new(target);
        let object = split(&lab);
        for architecture in ["gfx90a", "gfx908"] {
            let path = lab.path(&format!(".kpack/app_{architecture}.kpack"));
            fs::write(path, archive(scheme, architecture, &object)).unwrap();
        }
        lab.capture_and_clear(&["./app"]);
        assert_eq!(architectures(&lab.code_object()), ["gfx908", "gfx90a"]);
        lab.verifies(1);
    }
}

#[test]
fn archives_that_the_environment_names_come_first() {
    for variable in ["ROCM_KPACK_PATH", "ROCM_KPACK_PATH_PREFIX"] {
        let mut lab = Lab::new(Target::System);
        fs::write(lab.path("named.kpack"), archive("none", "gfx90a", &split(&lab))).unwrap();
        fs::write(lab.path(".kpack/app_gfx90a.kpack"), archive("none", "gfx90a", b"old")).unwrap();
        lab.set(variable, "absent.kpack:named.kpack");
        lab.capture_and_clear(&["./app"]);
        lab.verifies(1);
    }
}

#[test]
fn a_damaged_archive_is_reported() {
    let lab = Lab::new(Target::System);
    let whole = archive("none", "gfx90a", &split(&lab));
    fs::write(lab.path(".kpack/app_gfx90a.kpack"), &whole[..whole.len() - 9]).unwrap();
    lab.capture_and_clear(&["./app"]);
    assert!(lab.replay_text(&[]).exits(1).stdout.contains("its code object could not be read"));
}
