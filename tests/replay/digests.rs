//! Replays of traces that keep readbacks as hashes.

use crate::harness::{Lab, Target};
use crate::replay::mechanisms::difference;

on!([main, nvidia]: hashes_verify_and_catch_a_change, a_hash_cannot_excuse_stale_padding);
on!([main]: a_race_is_found_by_hashes);

fn with_digests(target: Target, fixture: &str, args: &[&str]) -> Lab {
    let lab = Lab::new(target);
    lab.install(fixture);
    lab.hrr(&[&["capture", "--digests-only", target.gpu(), "./app"], args].concat()).exits(0);
    lab
}

fn hashes_verify_and_catch_a_change(target: Target) {
    let lab = with_digests(target, "fresh_zero", &[]);
    assert_eq!(lab.replay(&[], 0)["counts"]["readbacks"], 1);
    let found = difference(&lab, &["--fill=0xA5", "--tolerance=f32:1e30"]);
    assert_eq!([&found["kind"], &found["cause"]["kind"]], ["digest", "computed_from_unwritten"]);
    assert!(lab.replay_text(&["--fill=0xA5"]).stdout.contains("a hash cannot tell which bytes"));
}

fn a_hash_cannot_excuse_stale_padding(target: Target) {
    let report = with_digests(target, "padding", &[]).replay(&[], 3);
    assert!(report["left_out"][0]["reason"].as_str().unwrap().contains("nothing wrote"));
}

#[test]
fn padding_that_was_fresh_is_excused() {
    let lab = with_digests(Target::MAIN, "special/unsteady", &["half_written"]);
    assert_eq!(lab.replay(&["--fill=0xA5"], 0)["counts"]["bytes_never_written"], 128);
}

fn a_race_is_found_by_hashes(target: Target) {
    let lab = with_digests(target, "null_stream_race", &[]);
    assert_eq!(difference(&lab, &["--no-drain"])["cause"]["kind"], "race");
}
