//! Bad input gets one message, with the cause and the next step.

use hrr_format::{Flow, Value};

use crate::format::golden::golden;
use crate::harness::{Lab, Output, TRACE, Target};

#[track_caller]
fn refused_by_all(lab: &Lab, path: &str, words: &[&str]) {
    for command in ["replay", "info", "dump", "verify"] {
        lab.hrr(&[command, path]).exits(2).says_only(&[&[path], words].concat());
    }
}

#[test]
fn what_is_no_trace() {
    let lab = Lab::new(Target::System);
    refused_by_all(&lab, "absent.hrr", &["no such file", "hrr capture"]);
    std::fs::create_dir(lab.path("empty")).unwrap();
    refused_by_all(&lab, "empty", &["a folder with no .hrr file"]);
    assert!(lab.tool("mkfifo").arg("pipe").status().unwrap().success());
    refused_by_all(&lab, "pipe", &["not a regular file"]);
    for (bytes, words) in [
        ("", "is empty"),
        ("x", "not an hrr trace"),
        ("#!/bin/sh\necho hello there\n", "not an hrr trace"),
    ] {
        std::fs::write(lab.path(TRACE), bytes).unwrap();
        refused_by_all(&lab, TRACE, &[words]);
    }
}

#[test]
fn a_wrapped_trace_is_named_for_what_it_is() {
    let lab = golden();
    let trace = std::fs::read(lab.path(TRACE)).unwrap();
    let python = |code: &str| format!("python3 -c 'import sys, bz2, lzma; {code}' <{TRACE}");
    let through = |module| {
        python(&format!("sys.stdout.buffer.write({module}.compress(sys.stdin.buffer.read()))"))
    };
    for (command, words) in [
        (format!("gzip -c {TRACE}"), ["gzip", "zcat"]),
        (format!("tar -c {TRACE}"), ["tar archive", "tar -xf"]),
        (format!("python3 -m zipfile -c a.zip {TRACE}; cat a.zip"), ["zip archive", "unzip"]),
        (through("lzma"), ["with xz", "xzcat"]),
        (through("bz2"), ["bzip2", "bzcat"]),
        // An empty frame.
        (r"printf '\50\265\57\375\40\0\1\0\0'".into(), ["zstd", "zstdcat"]),
        (format!(r"sed 's/\r$//' {TRACE}"), ["line endings", ".gitattributes"]),
        (format!(r"sed 's/$/\r/' {TRACE}"), ["line endings", ".gitattributes"]),
        (
            format!("echo version https://git-lfs.github.com/spec/v1; echo size {}", trace.len()),
            ["Git LFS pointer", "git lfs pull"],
        ),
    ] {
        Output::of(lab.tool("sh").args(["-c", &format!("({command}) >set.rank0.hrr")])).exits(0);
        refused_by_all(&lab, "set.rank0.hrr", &words);
        lab.hrr(&["info", "set.hrr"]).exits(2).says_only(&words);
        let input = std::fs::File::open(lab.path("set.rank0.hrr")).unwrap();
        Output::of(lab.command(&["info", "-"]).stdin(input)).exits(2).says_only(&words);
    }
}

/// These passes show nothing of what they print, unless they fail.
#[test]
fn a_pass_that_cannot_go_on_says_why() {
    let mut lab = golden();
    let source = r#"#include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        __attribute__((constructor)) static void fail(int argc, char **argv) {
            if (strcmp(argv[1], "internal-pass") != 0) return;
            fputs("first words\nthe driver is gone\n", stderr);
            exit(atoi(getenv("STATUS")));
        }"#;
    std::fs::write(lab.path("fail.c"), source).unwrap();
    Output::of(lab.tool("cc").args(["-shared", "-fPIC", "fail.c", "-o", "fail.so"])).exits(0);
    lab.set("LD_PRELOAD", lab.path("fail.so").to_str().unwrap());
    for (status, words) in [("2", "could not go on"), ("1", "did not start")] {
        lab.set("STATUS", status);
        lab.on_device(&["check", TRACE]).exits(2).says_only(&[words, ": the driver is gone"]);
        assert!(lab.replay_text(&[]).exits(2).stderr.contains("the driver is gone"));
    }
}

fn damaged(damage: impl FnOnce(&mut Vec<u8>)) -> Lab {
    let lab = golden();
    let mut bytes = std::fs::read(lab.path(TRACE)).unwrap();
    damage(&mut bytes);
    std::fs::write(lab.path(TRACE), bytes).unwrap();
    lab
}

#[test]
fn a_trace_that_is_corrupt_from_its_start() {
    let lab = damaged(|bytes| bytes[20] ^= 1);
    refused_by_all(
        &lab,
        TRACE,
        &["is corrupt at byte 16", "fails its checksum", "capture it again"],
    );
}

#[test]
fn a_newer_format() {
    let lab = damaged(|bytes| {
        bytes[8] = 99;
        let checksum = crc32fast::hash(&bytes[..12]);
        bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
    });
    refused_by_all(&lab, TRACE, &["format version 99", "upgrade hrr"]);
}

#[test]
fn a_trace_cut_short_replays_as_far_as_it_goes() {
    let report = damaged(|bytes| bytes.truncate(bytes.len() - 200)).replay(&[], 3);
    assert!(report["missing"][0].as_str().unwrap().contains("cut short"));
    assert!(report["counts"]["calls_replayed"].as_u64().unwrap() > 5);
    refused_by_all(&damaged(|bytes| bytes.truncate(100)), TRACE, &["ends before its header"]);
}

#[test]
fn lengths_that_disagree_never_reach_the_runtime() {
    let refused = |what: &str, edit: &dyn Fn(&Lab)| {
        let mut lab = golden();
        edit(&lab);
        lab.set("RUST_LOG", "debug");
        let said = lab.replay_text(&[]).exits(2).stderr;
        assert!(
            said.contains("corrupt at call")
                && said.contains(what)
                && !said.contains("call 1: __hip")
        );
        assert!(lab.hrr(&["verify", TRACE]).exits(1).stdout.contains(what));
    };
    refused("disagrees with its payload", &|lab| {
        lab.edit_payloads(|_, flow, bytes| bytes.extend((flow == Some(Flow::Upload)).then_some(0)))
    });
    refused("code object is longer than its payload", &|lab| {
        lab.edit_payloads(|_, flow, bytes| {
            bytes.truncate(bytes.len() - usize::from(flow.is_none()))
        })
    });
    refused("arguments disagree with its kernel", &|lab| {
        lab.edit_calls(|name, call| {
            if let ("hipLaunchKernel", Some(Value::List(args))) = (&**name, call.args.get_mut(3)) {
                args.pop();
            }
        })
    });
    refused("a count disagrees", &|lab| {
        lab.edit_calls(|name, call| {
            if name == "hipFree" {
                *name = "hipSetValidDevices".into();
                call.args = vec![Value::List(vec![Value::Number(0)]), Value::Number(1000)];
            }
        })
    });
}

#[test]
fn a_missing_or_wrong_runtime() {
    let lab = golden();
    let refusal = |path| lab.replay_text(&["--runtime", path]).exits(2);
    refusal("/absent").says_only(&["--runtime /absent", "no such file"]);
    refusal(".").says_only(&["no runtime is in it", "libamdhip64"]);
    refusal(TRACE).says_only(&["invalid ELF header"]);
    refusal(&lab.software_gpu()).says_only(&["not the runtime that the trace needs"]);
}

#[test]
fn no_runtime_that_loads() {
    // The loader stops at a file of the right name that is no library.
    let mut lab = golden();
    for ending in ["", ".4", ".5", ".6", ".7"] {
        std::fs::write(lab.path(&format!("libamdhip64.so{ending}")), "").unwrap();
    }
    lab.set("LD_LIBRARY_PATH", lab.path("").to_str().unwrap());
    lab.replay_text(&[]).exits(2).says_only(&[
        "libamdhip64",
        "does not load",
        "file too short",
        "this machine has",
        "--runtime",
    ]);
}

#[test]
fn a_runtime_that_lacks_a_library_of_its_own() {
    let mut lab = golden();
    let library = |name: &str, needs: &[&str]| {
        let mut compiler = lab.tool("cc");
        compiler.args(["-shared", "-xc", "/dev/null", "-o", name, "-L.", "-Wl,--no-as-needed"]);
        assert!(compiler.args(needs).status().unwrap().success());
    };
    library("libgone.so", &[]);
    for ending in ["", ".4", ".5", ".6", ".7"] {
        library(&format!("libamdhip64.so{ending}"), &["-lgone"]);
    }
    std::fs::remove_file(lab.path("libgone.so")).unwrap();
    let words = ["libgone.so", "install that library"];
    lab.replay_text(&["--runtime", "."]).exits(2).says_only(&words);
    lab.set("LD_LIBRARY_PATH", lab.path("").to_str().unwrap());
    lab.replay_text(&[]).exits(2).says_only(&words);
}

#[test]
fn no_device() {
    let mut lab = golden();
    lab.set("HIP_VISIBLE_DEVICES", "-1");
    lab.replay_text(&[]).exits(2).says_only(&["finds no GPU"]);
}

#[test]
fn a_program_that_makes_no_gpu_call() {
    let lab = Lab::new(Target::System);
    lab.hrr(&["capture", "sh", "-c", "exit 7"])
        .exits(7)
        .says_only(&["sh exited with 7 before any GPU call"]);
    lab.hrr(&["roundtrip", "true"]).exits(2).says_only(&["true made no GPU call"]);
    assert_eq!(std::fs::read_dir(lab.path("")).unwrap().count(), 0);
    // The program registers its kernels, and ends before it uses them.
    lab.install("special/unruly");
    lab.hrr(&["roundtrip", "./app", "idle"]).exits(2).says_only(&["./app made no GPU call"]);
}

#[test]
fn a_program_that_cannot_run() {
    let lab = Lab::new(Target::System);
    std::fs::write(lab.path("text"), "").unwrap();
    lab.hrr(&["capture", "./absent"]).exits(127).says_only(&["cannot run ./absent"]);
    lab.hrr(&["capture", "text"]).exits(127).says_only(&["try ./text"]);
    lab.hrr(&["capture", "./text"]).exits(126).says_only(&["Permission denied"]);
    Output::of(lab.program("sh").args(["-c", r"printf '#!/bin/sh\r\n' >dos; chmod +x dos"]))
        .exits(0);
    lab.hrr(&["capture", "./dos"]).exits(127).says_only(&["interpreter", "line endings"]);
    lab.hrr(&["roundtrip", "./absent"]).exits(2).says_only(&["cannot run ./absent"]);
    lab.hrr(&["capture", "-o", "absent/x.hrr", "true"])
        .exits(2)
        .says_only(&["cannot create absent/x.hrr"]);
    assert!(!lab.path(TRACE).exists());
}

#[test]
fn a_trace_is_replaced_only_on_request_and_by_another() {
    let lab = golden();
    let before = std::fs::read(lab.path(TRACE)).unwrap();
    lab.hrr(&["capture", "true"]).exits(2).says_only(&["exists", "--force"]);
    lab.hrr(&["capture", "--force", "true"]).exits(0).says_only(&["no GPU call"]);
    assert_eq!(std::fs::read(lab.path(TRACE)).unwrap(), before);
}

#[test]
fn a_fill_that_is_no_byte() {
    let output = golden().replay_text(&["--fill", "0x1A5"]).exits(2);
    assert!(output.stderr.contains("give one byte"));
}

#[test]
fn text_from_a_trace_stays_text() {
    const HOSTILE: &str = "\x1b[2J\u{9b}\u{202e}\nVERIFIED";
    let lab = golden();
    lab.edit_calls(|name, call| match &**name {
        "hipMalloc" => name.push_str(HOSTILE),
        "__hipRegisterFunction" => call.args[3] = Value::Bytes(HOSTILE.into()),
        _ => {}
    });
    for args in [&["info"][..], &["dump"], &["replay", "--gpu=soft"], &["dump", "--json"]] {
        let shown = lab.hrr(&[args, &[TRACE]].concat()).stdout;
        assert!(
            shown.contains("VERIFIED")
                && !shown.contains("\nVERIFIED")
                && !shown.contains(['\x1b', '\u{9b}'])
        );
    }
}

#[test]
fn a_program_for_another_architecture() {
    let lab = Lab::new(Target::System);
    lab.install("vector_add --offload-arch=gfx1030");
    let output = lab.hrr(&["capture", "--gpu=soft", "./app"]);
    assert!(!output.status.success());
    assert!(output.stderr.contains("kernels for gfx1030, and the software GPU runs gfx900, "));
}

/// Checksums stop damage, but not a trace that was written wrong.
#[test]
fn wrong_arguments_in_a_valid_trace_never_panic() {
    let original = Lab::with(Target::System, "fills", &[]);
    let mut state = 1u64;
    let mut random = move || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) as usize
    };
    for _ in 0..12 {
        let lab = Lab::new(Target::System);
        std::fs::copy(original.path(TRACE), lab.path(TRACE)).unwrap();
        lab.edit_calls(|_, call| {
            let outputs = &mut call.outcome.as_mut().unwrap().outputs;
            for value in call.args.iter_mut().chain(outputs) {
                let wrong = [
                    Value::None,
                    Value::Number(u64::MAX),
                    Value::Number(1),
                    Value::List(vec![]),
                    Value::Bytes(vec![9]),
                ];
                if let Some(wrong) = wrong.into_iter().nth(random() % 150) {
                    *value = wrong;
                }
            }
        });
        lab.calls();
        lab.info();
        let output = lab.replay_text(&[]);
        assert!(matches!(output.status.code(), Some(0..=3)) && !output.stderr.contains("panicked"));
    }
}
