//! A replay reads ahead, and keeps only so much of a trace in memory.

use hrr_format::Flow;

use crate::harness::{Lab, Output, TRACE, Target};

on!([main, nvidia]: large_copies_are_compared_whole, damage_in_a_large_trace_is_found);

fn large_copies_are_compared_whole(target: Target) {
    let lab = Lab::with(target, "special/large_copies", &[]);
    for flags in [&[][..], &["--faithful"]] {
        assert_eq!(lab.replay(flags, 0)["counts"]["bytes_read_back"], (2 * 20 + 3 * 2) << 20);
    }
    let at = (1 << 20) + 8;
    lab.edit_payloads(|_, flow, bytes| {
        if flow == Some(Flow::Readback) {
            bytes[at] ^= 1;
        }
    });
    let report = lab.replay(&[], 1);
    let found = report["differences"].as_array().unwrap();
    assert_eq!(found.len(), 5);
    assert!(found.iter().all(|it| it["differing"] == 1 && it["first_offset"] == at));
}

/// A large trace is not checked before the replay begins, so the pass itself must find the damage.
fn damage_in_a_large_trace_is_found(target: Target) {
    let lab = Lab::with(target, "special/large_copies", &[]);
    let mut bytes = std::fs::read(lab.path(TRACE)).unwrap();
    let near = [2_000_000u64, 2_000_001].map(u64::to_le_bytes).concat();
    let at = bytes.windows(near.len()).position(|window| window == near).unwrap();
    bytes[at] ^= 1;
    std::fs::write(lab.path(TRACE), bytes).unwrap();
    let report = lab.replay(&[], 3);
    assert!(report["missing"][0].as_str().unwrap().contains("fails its hash"));
    assert!(report["counts"]["calls_replayed"].as_u64().unwrap() > 0);
}

#[test]
fn a_terminal_gets_a_progress_bar() {
    let lab = Lab::with(Target::System, "special/timed", &[]);
    let hrr = crate::harness::binary();
    let mut script = lab.program("script");
    script.args(["-qec", "\"$HRR\" replay --gpu=soft trace.hrr", "/dev/null"]);
    let shown = Output::of(script.env("HRR", hrr).env("TERM", "xterm").env_remove("NO_COLOR"));
    assert!(shown.exits(0).stdout.contains(" calls, "));
    assert_eq!(lab.replay_text(&[]).exits(0).stderr, "");
}
