//! Checks the registers that each instruction is said to use against LLVM's disassembly of it.

use std::collections::BTreeSet;

use super::encodings;
use super::opcodes::disassemble;
use crate::base::architecture::ARCHITECTURES;
use crate::decode::operand::{ACCUMULATOR, TEMPORARY, VCC, VECTOR};
use crate::decode::{Decoder, Kind, Words};
use crate::execute::bind::handlers;
use crate::execute::footprint::Footprint;

/// The numbered registers among some operands, such as `v3` and `s[4:5]`.
fn named(operands: &str) -> BTreeSet<u16> {
    let one = |word: &str| {
        let first = [("s", 0), ("v", VECTOR), ("a", ACCUMULATOR)];
        let (numbers, file) =
            first.iter().find_map(|(it, file)| Some((word.strip_prefix(it)?, file)))?;
        let numbers = numbers.trim_matches(['[', ']']).split('.').next()?;
        let (first, last) = numbers.split_once(':').unwrap_or((numbers, numbers));
        Some(file + first.parse::<u16>().ok()?..=file + last.parse::<u16>().ok()?)
    };
    operands.split([' ', ',', '-', '|', '(', ')']).filter_map(one).flatten().collect()
}

/// The words as they are, and with other registers in the usual places of scalar and vector sources.
fn variants(words: Words) -> [Words; 4] {
    let with =
        |[first, second]: [u32; 2]| [words[0] | first, words[1] | second, words[2], words[3]];
    let vector = |nth: u32| (0x120 + 0x20 * nth) << (9 * nth);
    [[0, 0], [0x1008, 0], [0, vector(0) | vector(1)], [0, vector(0) | vector(1) | vector(2)]]
        .map(with)
}

#[test]
fn every_instruction_uses_the_registers_that_llvm_names() {
    let (mut wrong, mut compared) = (Vec::new(), 0);
    for architecture in ARCHITECTURES {
        let all: Vec<_> =
            encodings::all(architecture).concat().into_iter().flat_map(variants).collect();
        let decoder = Decoder::new(architecture);
        let wave_size = if architecture.has_wave32 { 32 } else { 64 };
        for (words, theirs) in all.iter().zip(disassemble(architecture, &all)) {
            let decoded = decoder.decode(*words);
            let Some((_, _, text)) =
                theirs.filter(|_| handlers(&decoded).is_some_and(|it| !it.is_empty()))
            else {
                continue;
            };
            // LLVM also prints operands that the chip does not allow.
            let is_memory =
                matches!(decoded.inst.kind, Kind::Flat(_) | Kind::Buffer(_) | Kind::Lds(_));
            if text.contains("Invalid")
                || is_memory
                    && !architecture.has_unified_vgprs
                    && (text.contains(" a") || text.ends_with("tfe"))
            {
                continue;
            }
            let footprint = Footprint::of(&decoded, wave_size);
            let ours =
                footprint.all().cloned().flatten().filter(|it| !(VCC..TEMPORARY).contains(it));
            let (ours, theirs): (BTreeSet<_>, _) = (ours.collect(), named(&text));
            // These ignore some operands here, or take both values from one register of a pair.
            let ignores = ["div_scale", "_pk_", "gws", "s_sleep", "s_memtime"];
            let may_use_less = ignores.iter().any(|it| text.contains(it))
                || matches!(decoded.inst.kind, Kind::Image(_));
            compared += 1;
            if ours != theirs && !(may_use_less && ours.is_subset(&theirs)) {
                wrong.push(format!("{} {text}: {ours:?}", architecture.name));
            }
        }
    }
    assert!(compared > 10_000, "{compared}");
    assert!(wrong.is_empty(), "{wrong:#?}");
}
