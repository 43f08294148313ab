//! What the software GPU finds inside a kernel: races, divergent barriers, overruns, unwritten values
//! and missing waits, and where it hangs.

use serde_json::Value;

use crate::analysis::check::has_line;
use crate::harness::{Lab, Target};

on!([rocm7]: on_cdna, on_rdna, unoptimised, waits_on_other_chips);
on!([system]: on_cdna_with_an_older_compiler);

fn on_cdna(target: Target) {
    all(target, "-g");
}

fn on_cdna_with_an_older_compiler(target: Target) {
    on_cdna(target);
}

fn on_rdna(target: Target) {
    all(target, "-g --offload-arch=gfx1201");
}

/// Every value then goes through the stack and through calls.
fn unoptimised(target: Target) {
    unwritten_values_are_followed(target, "-g -O0");
}

fn waits_on_other_chips(target: Target) {
    missing_waits_name_the_load_and_the_use(target, "-g --offload-arch=gfx1100");
    let lines = ["The direct load", "The use of its place"];
    let bugs = Bugs { target, name: "wait_counts", flags: "-g --offload-arch=gfx950" };
    bugs.finds("direct", "missing_wait", &lines);
    bugs.is_silent(4);
}

fn all(target: Target, flags: &str) {
    let bugs = Bugs { target, name: "inside_kernels", flags };
    races_have_both_lines(&bugs);
    barriers_and_bounds_are_checked(&bugs);
    bugs.is_silent(12);
    a_hang_has_its_line_and_its_word(&bugs);
    unwritten_values_are_followed(target, flags);
    missing_waits_name_the_load_and_the_use(target, flags);
}

/// A fixture of `fixtures/bugs`, with the compiler's flags.
struct Bugs<'a> {
    target: Target,
    name: &'a str,
    flags: &'a str,
}

impl Bugs<'_> {
    fn fixture(&self) -> String {
        format!("bugs/{} {}", self.name, self.flags)
    }

    fn has_line(&self, text: &Value, line: &str) -> bool {
        has_line(text, &format!("fixtures/bugs/{}.hip", self.name), line)
    }

    /// The one finding of a part, which names these lines. A `?` after the kind means only possible.
    #[track_caller]
    fn finds(&self, part: &str, kind: &str, lines: &[&str]) -> Value {
        let mut lab = Lab::with(self.target, &self.fixture(), &[part]);
        // This ends a kernel at its first mistake, in any replay but the check's.
        lab.set("HRR_SOFTGPU_CHECKS", "all");
        let mut report = lab.observe((!kind.ends_with('?')).into());
        assert_eq!(Lab::findings(&report), [kind], "{part}");
        let found = report["findings"][0].take();
        assert!(lines.iter().all(|line| self.has_line(&found["what"], line)), "{found:#}");
        found
    }

    fn is_silent(&self, launches: u64) {
        let report = Lab::with(self.target, &self.fixture(), &["sound"]).observe(0);
        let observed = report["launches_observed"].as_u64();
        assert_eq!((Lab::findings(&report), observed), (Vec::new(), Some(launches)));
    }
}

#[track_caller]
fn assert_says(found: &Value, words: &str) {
    assert!(found["what"].as_str().unwrap().contains(words), "{found:#}");
}

fn races_have_both_lines(bugs: &Bugs) {
    let lines = ["The store that the next", "The load of a neighbour"];
    let race = bugs.finds("groups_race", "kernel_race", &lines);
    assert_eq!(race["bytes"]["offset"], 252);
    assert_says(&race, "work-item (63, 0, 0) of work-group (0, 0, 0) writes it");
    assert_says(&race, "work-item (0, 0, 0) of work-group (1, 0, 0) reads it");
    bugs.finds("waves_race", "kernel_race", &["The next row goes in", "The last row is added"]);
    bugs.finds("clearing_races", "kernel_race", &["A bin is cleared", "A bin is added to"]);
}

fn barriers_and_bounds_are_checked(bugs: &Bugs) {
    for (part, item) in [("waves_go_around", 64), ("lanes_go_around", 246)] {
        let lines = ["The barrier that some go around", "The store that all make"];
        let found = bugs.finds(part, "divergent_barrier", &lines);
        assert_says(&found, &format!("but work-item ({item}, 0, 0)"));
    }
    let found = bugs.finds("some_return", "divergent_barrier?", &["that some never get to"]);
    assert_says(&found, "but work-item (100, 0, 0)");
    let found = bugs.finds("past_shared", "out_of_bounds", &["may pass the end"]);
    assert_says(&found, "(9, 0, 0) of work-group (0, 0, 0) writes offset 40 of 40 bytes");
    for (part, kind) in [("past_block", "out_of_bounds"), ("into_next_block", "out_of_bounds?")] {
        let bytes = &bugs.finds(part, kind, &[])["bytes"];
        assert_eq!([&bytes["offset"], &bytes["size"]], [400, 400]);
    }
}

fn unwritten_values_are_followed(target: Target, flags: &str) {
    let bugs = Bugs { target, name: "unwritten_values", flags };
    let cases = [
        ("last_byte", ["The load of the last word", "The store of the count"], Some(7), "stores"),
        ("branch", ["The load of a key", "The test of a key"], Some(400), "branches"),
        ("address", ["The load of an index", "The load from the table"], Some(77), "an address"),
        ("far", ["starts its way", "ends its way"], Some(508), "work-item (1, 0, 0)"),
        ("reused_block", ["Doubling is"; 2], Some(40), "where the host can read it"),
        ("shared", ["The store of a bin"; 2], None, "at offset 508 of shared memory"),
    ];
    for (part, lines, offset, words) in cases {
        let found = bugs.finds(part, "never_written", &lines);
        assert_eq!(found["bytes"]["offset"].as_u64(), offset, "{part}");
        assert_says(&found, words);
    }
    // Of a buffer that was not written at all, a copy is in doubt if it changes a result.
    bugs.finds("mere_copy", "never_written?", &[]);
    let report = Lab::with(target, &bugs.fixture(), &["unused_tile"]).observe(0);
    assert_eq!((Lab::findings(&report).len(), report["harmless_reads"].as_u64()), (0, Some(1)));
    bugs.is_silent(7);
}

fn missing_waits_name_the_load_and_the_use(target: Target, flags: &str) {
    let bugs = Bugs { target, name: "wait_counts", flags };
    for part in ["global", "shared", "scalar"] {
        let lines = [format!("The {part} load"), format!("The use of the {part} value")];
        bugs.finds(part, "missing_wait", &lines.each_ref().map(String::as_str));
    }
    bugs.is_silent(4);
}

fn a_hang_has_its_line_and_its_word(bugs: &Bugs) {
    let lab = Lab::new(bugs.target);
    lab.install(&bugs.fixture());
    lab.hrr(&["capture", "--gpu=soft", "--timeout=4", "./app", "deadlock"]).exits(124);
    let stuck = lab.replay(&[], 1)["differences"][0]["stuck"][0].take();
    assert!(bugs.has_line(&stuck["text"], "The loop that never ends"), "{stuck:#}");
    assert!(stuck["text"].as_str().unwrap().contains("finds 0x1; meanwhile 1 of its wave's lanes"));
    assert_eq!(stuck["address"]["lies"]["allocation"], "buffer 1");
}
