//! Traces that are damaged, truncated, oversized or mutated at random.

use std::collections::HashSet;
use std::os::unix::fs::FileExt;
use std::path::Path;

use hrr_engine::tasks::verify::{Verdict, verify};
use serde_json::json;

use crate::capture::entry_points::place_of;
use crate::format::golden::golden;
use crate::harness::{Lab, TRACE, Target, root, rounds};

/// Verifies a trace through the engine. Returns the exit code that `hrr verify` should have, and
/// some text that it should print.
fn verify_in_process(path: &Path) -> (i32, String) {
    let checked = match verify(path) {
        Ok(mut verification) => verification.members.remove(0),
        Err(error) => return (2, format!("{:#}", anyhow::Error::from(error))),
    };
    match (checked.verdict, checked.damage.first()) {
        (Verdict::Intact, _) => (0, "INTACT".into()),
        (Verdict::Incomplete, _) => (3, checked.missing[0].clone()),
        (Verdict::Damaged, Some(damage)) => (1, format!("at byte {}: {}", damage.at, damage.what)),
        (Verdict::Damaged, None) => (1, checked.malformed.unwrap().what.into()),
    }
}

/// Every damaged trace is checked in this process. `hrr verify` itself runs on the first trace
/// that gives each message, and must agree. With as many rounds as the trace has bytes, the test
/// tries them all.
#[test]
fn no_cut_or_flip_passes_verify() {
    /// The preamble and the first segment's header, whose errors random places would rarely reach.
    const ALWAYS: usize = 40;
    let mut random = fastrand::Rng::with_seed(1);
    for is_packed in [false, true] {
        let lab = golden();
        is_packed.then(|| lab.hrr(&["pack", "--force", "-o", TRACE, TRACE]).exits(0));
        let (path, mut seen) = (lab.path(TRACE), HashSet::new());
        let mut exit_code = |change: &str| {
            let (code, text) = verify_in_process(&path);
            let without_numbers = text.replace(|c: char| c.is_ascii_digit(), "");
            if seen.insert((change.to_owned(), code, without_numbers)) {
                let output = lab.hrr(&["verify", path.to_str().unwrap()]).exits(code);
                let printed = if code == 2 { output.stderr } else { output.stdout };
                assert!(printed.contains(&text), "the output lacks {text:?}");
            }
            code
        };
        assert_eq!(exit_code("none"), 0);
        let bytes = std::fs::read(lab.path(TRACE)).unwrap();
        let mut places: Vec<_> = (0..bytes.len()).collect();
        random.shuffle(&mut places[ALWAYS..]);
        let file = std::fs::File::options().write(true).open(lab.path(TRACE)).unwrap();
        for at in places.into_iter().take(ALWAYS + rounds(1000)) {
            file.write_all_at(&[bytes[at] ^ random.u8(1..)], at as u64).unwrap();
            assert!(matches!(exit_code("flip"), 1..=3), "byte {at} flipped");
            file.set_len(at as u64).unwrap();
            assert!(matches!(exit_code("cut"), 2 | 3), "cut at {at}");
            file.write_all_at(&bytes[at..], at as u64).unwrap();
        }
        let codes: HashSet<_> = seen.into_iter().map(|(_, code, _)| code).collect();
        assert_eq!(codes, [0, 1, 2, 3].into(), "the command must have given each exit code");
    }
}

#[test]
fn the_calls_before_damage_stay_usable() {
    let lab = Lab::with(Target::MAIN, "special/unruly", &[]);
    let (calls, first_lost) = (lab.calls(), lab.last_call_with("HostToDevice"));
    let mut bytes = std::fs::read(lab.path(TRACE)).unwrap();
    let at = place_of([400_000u32, 400_001].map(u32::to_le_bytes).as_flattened(), &bytes);
    bytes[at] ^= 1;
    std::fs::write(lab.path(TRACE), bytes).unwrap();

    let checked = lab.hrr(&["verify", "--json", TRACE]).exits(1).json();
    let place = checked["damage"][0]["at"].as_u64().unwrap();
    assert!((place..place + (1 << 20)).contains(&(at as u64)));
    assert_eq!(checked["usable_calls"], first_lost - 1);
    let said = format!("is corrupt at byte {place}: a payload fails its hash");
    let dump = lab.hrr(&["dump", "--json", TRACE]).exits(2);
    assert!(
        dump.stderr.contains(&said)
            && dump.json()["calls"] == json!(calls[..first_lost as usize - 1])
    );
    assert_eq!(lab.hrr(&["info", "--json", TRACE]).exits(2).json()["counts"]["readbacks"], 1);
    let report = lab.replay(&[], 3);
    assert!(
        report["missing"][0].as_str().unwrap().contains(&said)
            && report["counts"]["readbacks"] == 1
    );
    lab.hrr(&["pack", "-o", "small.hrr", TRACE]).exits(2).says_only(&[&said]);
}

/// The staging slots, where chunks wait to be hashed, keep their last contents. No reader uses
/// those bytes, but `verify` must still detect a change to them.
#[test]
fn what_a_large_run_leaves_behind_is_checked_too() {
    let lab = Lab::with(Target::MAIN, "special/batches", &[]);
    lab.hrr(&["verify", TRACE]).exits(0);
    let file = std::fs::File::options().read(true).write(true).open(lab.path(TRACE)).unwrap();
    let (len, mut byte) = (file.metadata().unwrap().len(), [0]);
    let mut places = (len / 2..len).step_by(1 << 20);
    let is_found_unused = places.any(|at| {
        file.read_exact_at(&mut byte, at).unwrap();
        file.write_all_at(&[!byte[0]], at).unwrap();
        let shown = lab.hrr(&["verify", TRACE]).exits(1).stdout;
        file.write_all_at(&byte, at).unwrap();
        shown.contains("bytes fail their checksum")
    });
    assert!(is_found_unused);
}

/// A segment with valid checksums.
fn segment(kind: u32, thread: u32, body: &[u8]) -> Vec<u8> {
    let capacity = body.len().next_multiple_of(8);
    let mut bytes = [kind, thread, capacity as u32].map(u32::to_le_bytes).concat();
    bytes.extend(
        [crc32fast::hash(&bytes), body.len() as u32, crc32fast::hash(body)]
            .map(u32::to_le_bytes)
            .concat(),
    );
    bytes.extend(body);
    bytes.resize(24 + capacity, 0);
    bytes
}

#[test]
fn claims_past_the_limits_are_refused() {
    let (notes, calls, packed) = (1, 2, 5);
    let claim = |len: u32| segment(packed, 9, &len.to_le_bytes());
    let entry =
        [&[0x95, 0, 0, 0x7F, 0, 0x91, 0xC6][..], &(13u32 << 20).to_be_bytes(), &vec![0; 13 << 20]]
            .concat();
    for (limit, more) in [
        ("over 16 MiB of records", segment(calls, 9, &vec![0; 17 << 20])),
        ("over 16 MiB of records", claim(u32::MAX)),
        ("expand over 8,192-fold", claim(16 << 20).repeat(100)),
        ("over 65,536 functions", segment(notes, 0, &b"\x81\xa8function\xa1f".repeat(70_000))),
        (
            "next calls take over 24 MiB",
            [segment(calls, 8, &entry), segment(calls, 9, &entry)].concat(),
        ),
    ] {
        let lab = golden();
        std::fs::write(lab.path(TRACE), [std::fs::read(lab.path(TRACE)).unwrap(), more].concat())
            .unwrap();
        for command in ["verify", "dump"] {
            lab.hrr(&[command, TRACE]).exits(2).says_only(&["goes past a limit", limit]);
        }
    }
}

/// This test also writes the seed inputs for `./do fuzz`.
#[test]
fn mutated_traces_cause_no_panic() {
    let (seeds, mut random) = (root().join("target/fuzz/trace"), fastrand::Rng::with_seed(1));
    std::fs::create_dir_all(&seeds).unwrap();
    let fixtures = "copies symbols modules families/graph_nodes families/host_memory families/arrays families/callbacks special/long_job";
    for (nth, fixture) in fixtures.split(' ').enumerate() {
        let lab = Lab::with(Target::MAIN, fixture, &[]);
        lab.edit_payloads(|_, _, bytes| bytes.truncate(48));
        lab.hrr(&["pack", "-o", "packed.hrr", TRACE]).exits(0);
        for name in [TRACE, "packed.hrr"] {
            let intact = std::fs::read(lab.path(name)).unwrap();
            std::fs::write(seeds.join(format!("{nth}-{name}")), &intact).unwrap();
            assert!(hrr_fuzz::trace(&intact));
            let used: Vec<_> = (0..intact.len()).filter(|at| intact[*at] != 0).collect();
            let mut mutated = || {
                let mut bytes = intact.clone();
                (0..random.usize(1..4))
                    .for_each(|_| bytes[used[random.usize(..used.len())]] = random.u8(..));
                bytes
            };
            let read = (0..200).filter(|_| hrr_fuzz::trace(&mutated())).count();
            assert!(read > 0, "some changes must get past the checksums");
        }
    }
}
