//! What the software GPU finds inside a kernel: races between its waves, and where it hangs.

use crate::analysis::check::line_of;
use crate::harness::{Lab, Target};

on!([rocm7]: on_cdna, on_rdna);
on!([system]: on_cdna_with_an_older_compiler);

fn on_cdna(target: Target) {
    all(target, "bugs/inside_kernels -g");
}

fn on_cdna_with_an_older_compiler(target: Target) {
    on_cdna(target);
}

fn on_rdna(target: Target) {
    all(target, "bugs/inside_kernels -g --offload-arch=gfx1201");
}

fn all(target: Target, fixture: &str) {
    races_have_both_lines(target, fixture);
    locks_flags_and_barriers_are_silent(target, fixture);
    a_hang_has_its_line_and_its_word(target, fixture);
}

fn has_line(text: &serde_json::Value, of: &str) -> bool {
    text.as_str()
        .unwrap()
        .replace(')', " ")
        .contains(&line_of("fixtures/bugs/inside_kernels.hip", of))
}

fn races_have_both_lines(target: Target, fixture: &str) {
    let cases = [
        ("groups_race", ["The store that the next", "The load of a neighbour"], Some(252)),
        ("waves_race", ["The next row goes in", "The last row is added"], None),
    ];
    for (part, lines, offset) in cases {
        let mut lab = Lab::with(target, fixture, &[part]);
        assert!(Lab::findings(&lab.check(&[], 0)).is_empty());
        // This ends a kernel at its first race, in any replay but the check's.
        lab.set("HRR_SOFTGPU_CHECKS", "all");
        let report = lab.observe(1);
        assert_eq!(Lab::findings(&report), ["kernel_race"]);
        let race = &report["findings"][0];
        assert!(lines.iter().all(|line| has_line(&race["what"], line)), "{race:#}");
        assert_eq!(race["bytes"]["offset"].as_u64(), offset);
    }
}

fn locks_flags_and_barriers_are_silent(target: Target, fixture: &str) {
    let report = Lab::with(target, fixture, &["sound"]).observe(0);
    assert_eq!((Lab::findings(&report).len(), report["launches_observed"].as_u64()), (0, Some(7)));
}

fn a_hang_has_its_line_and_its_word(target: Target, fixture: &str) {
    let lab = Lab::new(target);
    lab.install(fixture);
    lab.hrr(&["capture", "--gpu=soft", "--timeout=4", "./app", "deadlock"]).exits(124);
    let stuck = lab.replay(&[], 1)["differences"][0]["stuck"][0].take();
    assert!(has_line(&stuck["text"], "The loop that never ends"), "{stuck:#}");
    assert!(stuck["text"].as_str().unwrap().contains("finds 0x1; meanwhile 1 of its wave's lanes"));
    assert_eq!(stuck["address"]["lies"]["allocation"], "buffer 1");
}
