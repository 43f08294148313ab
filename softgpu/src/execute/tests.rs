//! Checks the opcode tables against LLVM's disassembler, and the handlers against the manual.

use std::io::{Seek, Write};
use std::process::Command;

use super::bind::handler;
use crate::base::architecture::{ARCHITECTURES, Architecture, Encoding};
use crate::decode::Decoder;

/// An instruction format: the opcode's first bit, the opcodes to try, and words to try each in. A
/// valid opcode is valid in at least one of them.
type Format = (u32, std::ops::Range<u32>, &'static [[u32; 2]]);

const GFX9_FORMATS: [Format; 13] = [
    (23, 0..0x60, &[[0x8000_0000, 0], [0x8000_00ff, 0x1234_5678]]),
    (23, 0..0x1d, &[[0xb000_0000, 0]]),
    (8, 0..0x100, &[[0xbe80_0000, 0]]),
    (16, 0..0x80, &[[0xbf00_0000, 0]]),
    (16, 0..0x80, &[[0xbf80_0000, 0]]),
    (18, 0..0x100, &[[0xc000_0000, 0], [0xc002_0000, 0]]),
    (25, 0..0x3e, &[[0x100, 0]]),
    (17, 0..0x100, &[[0x7c00_0100, 0]]),
    (9, 0..0x100, &[[0x7e00_0100, 0], [0x7e00_0000, 0]]),
    (
        16,
        0x1c0..0x400,
        &[
            [0xd000_0000, 0],
            [0xd000_0000, 0x100],
            [0xd000_0000, 0x0402_0100],
            [0xd000_8000, 0x0002_0100],
            [0xd000_4000, 0x1800_0100],
            [0xd000_8000, 0x0402_0100],
        ],
    ),
    (17, 0..0x100, &[[0xd800_0000, 0], [0xd801_0000, 0]]),
    (18, 0..0x80, &[[0xdc00_8000, 0x7f_0000]]),
    (18, 0..0x80, &[[0xe000_0000, 0]]),
];

/// The name and the length of each instruction that LLVM knows.
fn disassemble(architecture: &Architecture, all: &[[u32; 2]]) -> Vec<Option<(String, usize)>> {
    const SEPARATOR: [u32; 2] = [0xbf80_0000, 0xbf81_00ab];
    let mut input = tempfile::tempfile().unwrap();
    for byte in
        all.iter().flat_map(|words| [*words, SEPARATOR]).flatten().flat_map(u32::to_le_bytes)
    {
        input.write_all(format!("{byte:#x}\n").as_bytes()).unwrap();
    }
    input.rewind().unwrap();
    let mut llvm = Command::new("llvm-mc-19");
    llvm.args(["-arch=amdgcn", "-disassemble", "-show-encoding", "-mcpu", architecture.name])
        .stdin(input);
    let text = String::from_utf8(llvm.output().expect("./do test installs it").stdout).unwrap();
    let first = |(part, words): (&str, &[u32; 2])| {
        let (text, bytes) =
            part.lines().skip(1).find_map(|line| line.split_once("; encoding: ["))?;
        // After a word that it does not know, LLVM goes on with the next.
        bytes.split(',').nth(3)?.starts_with(&format!("{:#04x}", words[0] >> 24)).then_some(())?;
        let name =
            text.split_whitespace().next()?.trim_end_matches("_e32").trim_end_matches("_e64");
        (name != "s_nop" || words[0] >> 16 == 0xbf80)
            .then(|| (name.to_owned(), bytes.split(',').count()))
    };
    text.split("s_endpgm 171").zip(all).map(first).collect()
}

#[test]
fn every_opcode_has_llvms_name_and_length_and_the_manual_lists_those_that_do_not_run() {
    let manual = include_str!("../../../docs/reference/software-gpu.md");
    let section = manual.split("\n## ").find(|it| it.starts_with("What is not modelled")).unwrap();
    let listed: Vec<_> = section.split('`').skip(1).step_by(2).collect();
    let matches = |pattern: &&str, name: &str| {
        pattern.split_once('*').map_or(*pattern == name, |(head, tail)| {
            name.strip_prefix(head).is_some_and(|rest| rest.contains(tail.trim_end_matches('*')))
        })
    };
    let mut wrong = std::collections::BTreeSet::new();
    for architecture in ARCHITECTURES {
        let (decoder, mut known) = (Decoder::new(architecture), 0);
        let formats = match architecture.encoding {
            Encoding::Gfx9 => GFX9_FORMATS,
        };
        for (shift, ops, forms) in formats {
            let all: Vec<_> = ops
                .flat_map(|op| forms.iter().map(move |[low, high]| [low | op << shift, *high]))
                .collect();
            let theirs = disassemble(architecture, &all);
            assert_eq!(theirs.len(), all.len());
            for (words, theirs) in all.chunks(forms.len()).zip(theirs.chunks(forms.len())) {
                let position_or_none = words
                    .iter()
                    .zip(theirs)
                    .find_map(|(words, theirs)| Some((*words, theirs.clone()?)));
                let (words, (name, len)) =
                    position_or_none.unwrap_or((words[0], Default::default()));
                let inst = decoder.decode([words[0], words[1], 0]);
                assert_eq!(inst.name, name, "{} {words:x?}", architecture.name);
                if !name.is_empty() {
                    assert_eq!(usize::from(inst.len), len, "{name}");
                    known += 1;
                    wrong.extend(
                        (handler(&inst).is_some() == listed.iter().any(|it| matches(it, &name)))
                            .then_some(name),
                    );
                }
            }
        }
        assert!(known > 900, "{known}");
    }
    assert!(wrong.is_empty(), "the manual is wrong about {wrong:?}");
}
