//! `hrr replay` as a gate for CI.

use std::fs;

use hrr_format::Flow;
use serde_json::{Value, json};

use crate::harness::{Lab, Output, TRACE, Target};

on!([main, nvidia]: four_traces_give_four_verdicts, a_baseline_gates_a_slowdown);

impl Lab {
    fn file_as(&self, name: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::rename(self.path(TRACE), self.path(name)).unwrap();
    }

    fn spoil_readbacks(&self) {
        self.edit_payloads(|_, flow, bytes| bytes[1] ^= u8::from(flow == Some(Flow::Readback)));
    }

    fn xpath(&self, path: &str) -> String {
        let script = format!(
            "import xml.etree.ElementTree as tree; top = tree.parse('out.xml').getroot(); print({path})"
        );
        Output::of(self.tool("python3").args(["-c", &script])).exits(0).stdout.trim().into()
    }
}

fn verdicts(report: &Value) -> Value {
    report["members"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (it["path"].as_str().unwrap().to_owned(), it["verdict"].clone()))
        .collect()
}

fn four_traces_give_four_verdicts(target: Target) {
    let lab = Lab::new(target);
    lab.install("special/long_job");
    assert!(!lab.hrr(&["capture", target.gpu(), "./app", "crash"]).status.success());
    lab.file_as("my suite/a <crash> & \u{1b}.hrr");
    lab.capture("vector_add", &[]);
    let good = fs::read(lab.path(TRACE)).unwrap();
    lab.spoil_readbacks();
    lab.file_as("my suite/deeper/c.hrr");
    fs::write(lab.path("my suite/b.hrr"), [&good[..20], b"garbage", &good[27..]].concat()).unwrap();
    fs::write(lab.path("my suite/good.hrr"), good).unwrap();
    fs::write(lab.path("my suite/notes.txt"), "no trace").unwrap();

    let report =
        lab.on_device(&["replay", "my suite", "--json", "--junit", "out.xml"]).exits(2).json();
    let expected = json!({"my suite/a <crash> & \u{1b}.hrr": "different", "my suite/b.hrr": "could_not_run", "my suite/deeper/c.hrr": "different", "my suite/good.hrr": "verified"});
    assert_eq!(verdicts(&report), expected);
    assert!(report["members"][0]["differences"][0]["culprit"].is_object());
    assert_eq!(report["members"][1]["differences"][0]["kind"], "bytes");
    assert_eq!(
        lab.xpath("top.tag, [top[0].get(it) for it in ('tests', 'failures', 'errors')]"),
        "testsuites ['4', '2', '1']"
    );
    assert_eq!(
        lab.xpath(
            "[(it.get('name')[9:18], it[0].tag, it[0].text.split()[0]) for it in top[0]][:3]"
        ),
        "[('a <crash>', 'failure', 'FAULT'), ('deeper/c.', 'failure', 'MISMATCH'), ('good.hrr', 'system-out', 'VERIFIED:')]"
    );
    let text = lab.on_device(&["replay", "my suite"]).exits(2).stdout;
    assert!(
        text.starts_with("COULD NOT RUN: of 4 traces, 1 verified, 2 different, 1 could not run\n")
    );

    let mut all = serde_json::Map::new();
    for (shard, exit) in [("1/3", 1), ("2/3", 2), ("3/3", 1)] {
        let part = verdicts(
            &lab.on_device(&["replay", "my suite", "--json", "--shard", shard]).exits(exit).json(),
        );
        part.as_object().unwrap().iter().for_each(|(path, verdict)| {
            assert!(all.insert(path.clone(), verdict.clone()).is_none())
        });
    }
    assert_eq!(Value::Object(all), expected);
}

#[test]
fn unrelated_traces_are_stressed_one_by_one() {
    let lab = Lab::with(Target::MAIN, "bugs/misuse", &["kernels_overlap"]);
    lab.file_as("suite/racy.hrr");
    lab.capture("vector_add", &[]);
    lab.file_as("suite/sound.hrr");
    for names in [&["suite"][..], &["suite/racy.hrr", "suite/sound.hrr"]] {
        let report = lab.on_device(&[&["replay", "--stress", "--json"], names].concat());
        let report = report.exits(1).json();
        assert_eq!(
            verdicts(&report),
            json!({"suite/racy.hrr": "different", "suite/sound.hrr": "verified"})
        );
        assert_eq!(report["members"][0]["differences"][0]["cause"]["kind"], "order");
        assert_eq!(report["members"][1]["stress"]["round"], 4);
    }
}

#[test]
fn bad_requests_leave_no_passing_results() {
    let lab = crate::format::golden::golden();
    fs::create_dir(lab.path("empty")).unwrap();
    for (args, word) in [
        (&["empty"][..], "no .hrr file"),
        (&[TRACE, "--shard=2/2"], "fewer shards"),
        (&["none.hrr"], "none.hrr"),
    ] {
        fs::write(lab.path("out.xml"), "<testsuites/>").unwrap();
        lab.on_device(&[&["replay", "--junit=out.xml"], args].concat()).exits(2).says_only(&[word]);
        assert_eq!(lab.xpath("top.get('errors')"), "1");
    }
    lab.on_device(&["replay", TRACE, "--junit", TRACE]).exits(2).says_only(&["is a trace"]);
    lab.on_device(&["replay", TRACE, "--junit=no/folder.xml"])
        .exits(2)
        .says_only(&["with --junit"]);
    for shard in ["0/2", "3/2", "1", "a/b"] {
        assert!(
            lab.hrr(&["replay", TRACE, "--shard", shard]).exits(2).stderr.contains("1/4 to 4/4")
        );
    }
}

#[test]
fn an_update_takes_steady_bytes_and_nothing_else() {
    let mut lab = Lab::with(Target::MAIN, "bugs/steps", &[]);
    fs::copy(lab.path(TRACE), lab.path("right.hrr")).unwrap();
    lab.spoil_readbacks();
    lab.hrr(&["pack", TRACE, "-o", "packed.hrr"]).exits(0);
    let report = lab
        .on_device(&["replay", TRACE, "packed.hrr", "right.hrr", "--update", "--json"])
        .exits(0)
        .json();
    assert!(
        report["members"][1]["updated"].as_u64() > Some(0)
            && report["members"][2]["updated"].is_null()
    );
    for name in [TRACE, "packed.hrr"] {
        lab.hrr(&["diff", name, "right.hrr"]).exits(0);
        lab.hrr(&["verify", name]).exits(0);
    }
    assert!(lab.hrr(&["info", "packed.hrr"]).stdout.contains(", packed"));

    // With only hashes, and another order of the work-groups.
    lab.capture_with(&["--digests-only"], "special/orders", &[]);
    lab.set("HRR_SOFTGPU_SEED", "5");
    assert_eq!(lab.replay(&["--update"], 0)["updated"], 3);
    assert_eq!(lab.replay(&[], 0)["counts"]["readbacks"], 5);
    assert_eq!(lab.info()["digests_only"], true);

    lab.capture("bugs/haystack", &["clock"]);
    let before = fs::read(lab.path(TRACE)).unwrap();
    assert!(lab.replay_text(&["--update"]).exits(1).stderr.contains("is not updated: call"));
    assert!(fs::read(lab.path(TRACE)).unwrap() == before);
}

/// The baseline is edited, so that no real time decides.
fn a_baseline_gates_a_slowdown(target: Target) {
    let lab = Lab::with(target, "vector_add", &[]);
    lab.file_as("old/add.hrr");
    let measured = lab.on_device(&["replay", "old", "--timing", "--json"]).exits(0).json();
    fs::rename(lab.path("old"), lab.path("new")).unwrap();
    let against = |seconds: f64, more: &[&str]| {
        let (mut baseline, seconds) = (measured.clone(), json!(seconds));
        ["mean_seconds", "total_seconds"]
            .iter()
            .for_each(|field| baseline["members"][0]["timing"][0][field] = seconds.clone());
        fs::write(lab.path("times.json"), baseline.to_string()).unwrap();
        lab.on_device(&[&["replay", "new", "--baseline=times.json"], more].concat())
    };
    against(1e3, &[]).exits(0);
    assert!(against(1e-10, &[]).exits(1).stdout.contains("SLOWER: 1 kernel took longer"));
    assert_eq!(
        against(1e-10, &["--json"]).json()["members"][0]["slower"][0]["baseline_seconds"],
        1e-10
    );
    against(1e-10, &["--max-slowdown=1e18%"]).exits(0);
    let marked = format!("\u{feff}{}\r\n", fs::read_to_string(lab.path("times.json")).unwrap());
    let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
    for saved in [marked.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        fs::write(lab.path("times.json"), saved).unwrap();
        let output = lab.on_device(&["replay", "new", "--baseline=times.json"]).exits(1);
        assert!(output.stdout.contains("SLOWER: 1 kernel took longer"));
    }
    fs::rename(lab.path("new/add.hrr"), lab.path("new/other.hrr")).unwrap();
    assert!(against(1e3, &[]).exits(2).stdout.contains("no times for this trace"));
    for text in ["", "[]", "{}"] {
        fs::write(lab.path("times.json"), text).unwrap();
        lab.on_device(&["replay", "new", "--baseline=times.json"])
            .exits(2)
            .says_only(&["is not a baseline", "--timing --json"]);
    }
}
