//! The instructions around a fault, and the registers that its address was made of.

use super::disassembler::disassemble;
use super::loader::CodeObject;
use super::report::register_name;
use crate::decode::operand::TEMPORARY;
use crate::execute::{Code, Footprint, Wave};

/// How many instructions are listed before the one that faulted, and after it.
const BEFORE: usize = 6;
const AFTER: usize = 2;

/// The registers of the address of a wave's current instruction, with one lane's values.
pub fn address_registers(code: &Code, wave: &Wave, lane: usize) -> Vec<String> {
    let footprint = Footprint::of(&code.decoded(wave.current_pc), wave.size);
    let one = |operand: &std::ops::Range<u16>| {
        let value =
            |code| if code < TEMPORARY { wave.scalar(code, 0) } else { wave.vgpr(code)[lane] };
        let value = operand.clone().rev().fold(0, |all, code| all << 32 | u128::from(value(code)));
        let [first, last] = [operand.start, operand.end - 1].map(register_name);
        let is_digit = |it: char| it.is_ascii_digit();
        match (first.find(is_digit), last.find(is_digit)) {
            _ if first == last => format!("{first} = {value:#x}"),
            (Some(a), Some(b)) => {
                format!("{}[{}:{}] = {value:#x}", &first[..a], &first[a..], &last[b..])
            }
            _ => format!("vcc = {value:#x}"),
        }
    };
    footprint.addresses.iter().map(one).collect()
}

/// A line for each instruction around `pc`, with `=>` before that one. Without comgr it has the
/// mnemonics alone.
pub fn around(code_object: &CodeObject, pc: u64) -> Vec<String> {
    let code = &code_object.code;
    let from = |start| {
        let next = |at: &u64| Some(at + u64::from(code.decoded(*at).inst.len));
        std::iter::successors(Some(start), next).take_while(|at| code.contains(*at))
    };
    // Instructions differ in length, so those before are found from the function's start.
    let start = code_object.functions.iter().copied().filter(|it| *it <= pc).max();
    let mut before: Vec<_> = from(start.unwrap_or(pc)).take_while(|at| *at <= pc).collect();
    let count = if before.pop() == Some(pc) { BEFORE.min(before.len()) } else { 0 };
    let mut last_line = None;
    let all = before[before.len() - count..].iter().copied().chain(from(pc).take(1 + AFTER));
    let one = |at: u64| {
        let text = disassemble(code.words(at)).unwrap_or_else(|| code.decoded(at).inst.name.into());
        let (mark, line) = (if at == pc { "=>" } else { "  " }, code_object.line(at));
        let is_new = std::mem::replace(&mut last_line, line.clone()) != line;
        let file = line.as_ref().and_then(|it| it.rsplit('/').next()).filter(|_| is_new);
        let comment = file.map_or(String::new(), |it| format!("  ; {it}"));
        format!("{mark} {:#x}  {}{comment}", at - code.base(), text.trim())
    };
    all.map(one).collect()
}
