//! Random programs that are correct by construction, or have one planted bug. hrr must verify and
//! pass the former, and find just that bug in the latter.
//!
//! Starting the runtime takes longer than a program does, so each process runs many in a row.

mod program;

use std::collections::BTreeSet;

use crate::harness::{Lab, Target, rounds};
use program::Program;

on!([main, rocm6]: correct_programs_verify_and_are_clean, a_planted_bug_is_found_and_no_other);

const PROGRAMS_IN_A_PROCESS: usize = 25;

/// Records the programs of one seed. `add` writes the one with a given number.
fn record(target: Target, seed: usize, add: impl Fn(&mut Program, usize)) -> (Lab, Program) {
    println!("seed {seed}");
    let (mut lab, mut program) = (Lab::new(target), Program::new(seed as u64));
    (0..PROGRAMS_IN_A_PROCESS).for_each(|nth| add(&mut program, nth));
    std::fs::write(lab.path("script"), &program.script).unwrap();
    lab.set("HRR_SOFTGPU_DEVICES", "2");
    lab.capture("bugs/scripted", &["script"]);
    (lab, program)
}

fn correct_programs_verify_and_are_clean(target: Target) {
    for seed in 0..rounds(2) {
        let (lab, _) = record(target, seed, |program, _| program.add_correct());
        let report = lab.observe(0);
        assert!(Lab::findings(&report).is_empty(), "{:#}", report["findings"]);
        lab.check(&[], 0);
        assert!(lab.replay(&[], 0)["counts"]["readbacks"].as_u64().unwrap() > 50);
    }
}

fn a_planted_bug_is_found_and_no_other(target: Target) {
    for seed in 0..rounds(2) {
        let (lab, program) = record(target, seed, Program::add_with_bug);
        let report = lab.observe(1);
        let sizes =
            report["findings"].as_array().unwrap().iter().map(|it| it["bytes"]["size"].as_u64());
        let found: BTreeSet<_> =
            sizes.map(Option::unwrap_or_default).zip(Lab::findings(&report)).collect();
        let wrong: Vec<_> = found.symmetric_difference(&program.bugs).collect();
        assert!(wrong.is_empty(), "missed or made up, by the buffer's size: {wrong:?}");
    }
}
