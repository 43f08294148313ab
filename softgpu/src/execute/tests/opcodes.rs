//! Checks the opcode tables against LLVM's disassembler, and the handlers against the manual.

use std::collections::BTreeSet;
use std::io::{Seek, Write};
use std::process::Command;

use super::encodings;
use crate::base::architecture::{ARCHITECTURES, Architecture};
use crate::decode::{Decoder, Words};
use crate::execute::bind::handlers;

/// The name, the length and the text of each instruction that LLVM knows. For a dual instruction the name is
/// that of the second half.
pub fn disassemble(
    architecture: &Architecture,
    all: &[Words],
) -> Vec<Option<(String, usize, String)>> {
    const SEPARATOR: [u32; 2] = [0xbf80_0000, 0xbf80_00ab];
    let words = all.iter().flat_map(|words| words[..3].iter().chain(&SEPARATOR));
    let text: String =
        words.flat_map(|it| it.to_le_bytes()).map(|it| format!("{it:#x}\n")).collect();
    let mut input = tempfile::tempfile().unwrap();
    input.write_all(text.as_bytes()).unwrap();
    input.rewind().unwrap();
    let mut llvm = Command::new("llvm-mc-22");
    llvm.args(["-triple=amdgcn", "-disassemble", "-show-encoding", "-mcpu", architecture.name]);
    llvm.args(architecture.has_wave32.then_some("-mattr=+real-true16")).stdin(input);
    let text = String::from_utf8(llvm.output().expect("./do test installs it").stdout).unwrap();
    let first = |(part, words): (&str, &Words)| {
        let mut lines = part.lines().filter_map(|line| line.split_once("; encoding: ["));
        let (text, bytes) = lines.find(|(text, _)| !text.trim().is_empty())?;
        // After a word that it does not know, LLVM goes on with the next.
        bytes.split(',').nth(3)?.starts_with(&format!("{:#04x}", words[0] >> 24)).then_some(())?;
        let name = text.rsplit("::").next()?.split_whitespace().next()?;
        let name = name.trim_end_matches("_e32").trim_end_matches("_e64");
        // An empty word is an instruction too.
        let is_own = name != "s_nop" || words[0] >> 16 == 0xbf80;
        let is_own = is_own && (words[0] == 0x100 || !bytes.starts_with("0x00,0x00,0x00,0x00"));
        (is_own && name != "v_illegal")
            .then(|| (name.to_owned(), bytes.split(',').count(), text.trim().to_owned()))
    };
    text.split("s_nop 0xab").zip(all).map(first).collect()
}

#[test]
fn every_opcode_has_llvms_name_and_length_and_the_manual_lists_those_that_do_not_run() {
    let manual = include_str!("../../../../docs/reference/software-gpu.md");
    let section = manual.split("\n## ").find(|it| it.starts_with("What is not modelled")).unwrap();
    let listed: Vec<_> = section.split('`').skip(1).step_by(2).collect();
    let matches = |pattern: &&str, name: &str| {
        pattern.split_once('*').map_or(*pattern == name, |(head, tail)| {
            name.strip_prefix(head).is_some_and(|rest| rest.contains(tail.trim_end_matches('*')))
        })
    };
    let (mut misread, mut misreported) = (Vec::new(), BTreeSet::new());
    for architecture in ARCHITECTURES {
        let (literal, decoder) = (Decoder::literal(architecture), Decoder::new(architecture));
        let (opcodes, mut known) = (encodings::all(architecture), 0);
        let mut theirs = disassemble(architecture, &opcodes.concat()).into_iter();
        for forms in opcodes {
            let each: Vec<_> = forms.iter().map(|words| (*words, theirs.next().unwrap())).collect();
            let found = each.into_iter().find_map(|(words, theirs)| Some((words, theirs?)));
            let (words, (name, len, _)) = found.unwrap_or((forms[0], Default::default()));
            let decoded = literal.decode(words);
            let ours = (decoded.second.unwrap_or(decoded.inst).name, usize::from(decoded.inst.len));
            // Earlier versions of LLVM accept these two on CDNA 3, so code may have them.
            let is_retired = name.is_empty() && ours.0.starts_with("buffer_wbinvl1");
            if ours.0 != name && !is_retired || !name.is_empty() && ours.1 != len {
                misread.push(format!("{} {words:x?}: {ours:?}, not {name}", architecture.name));
            } else if !name.is_empty() {
                known += 1;
                let is_listed = listed.iter().any(|it| matches(it, &name));
                let runs = handlers(&decoder.decode(words)).is_some();
                misreported.extend((runs == is_listed).then_some(name));
            }
        }
        assert!(known > 900, "{known}");
    }
    assert!(misread.is_empty(), "{misread:#?}");
    assert!(misreported.is_empty(), "the manual is wrong about {misreported:?}");
}
