//! The message for a fault: the instruction, its source line, the work-item and the kernel.

use std::fmt;
use std::sync::Arc;

use super::disassembler::disassemble;
use super::listing;
use super::loader::CodeObject;
use crate::base::fault::Fault;
use crate::base::mistake::Use;
use crate::base::observer::FAULT_LISTENER;
use crate::decode::operand::{ACCUMULATOR, M0, TTMP, VCC, VECTOR};
use crate::memory;

/// A person is shown this much of a kernel's symbol.
const LONGEST_NAME: usize = 100;

/// Where a wave was when it faulted.
pub struct WavePosition {
    pub pc: u64,
    /// The work-group's id and size, and the work-item's index in it.
    pub group: [u32; 3],
    pub size: [u32; 3],
    pub item: usize,
}

/// A fault, and as much of its place as is known.
pub struct FaultReport {
    pub fault: Fault,
    pub kernel: Option<(String, Arc<CodeObject>)>,
    pub position: Option<Box<WavePosition>>,
    /// The registers that the faulting instruction made its address of, with their values.
    pub registers: Box<[String]>,
}

impl From<Fault> for FaultReport {
    fn from(fault: Fault) -> Self {
        Self { fault, kernel: None, position: None, registers: Box::default() }
    }
}

impl WavePosition {
    fn item(&self, index: usize) -> String {
        let (index, [width, height, _]) = (index as u32, self.size);
        format!("work-item {:?}", (index % width, index / width % height, index / width / height))
    }
}

impl fmt::Display for WavePosition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} of work-group {:?}", self.item(self.item), <(_, _, _)>::from(self.group))
    }
}

pub fn instruction(code_object: &CodeObject, pc: u64) -> String {
    if !code_object.code.contains(pc) {
        return "a jump out of the code".into();
    }
    let (words, offset) = (code_object.code.words(pc), pc - code_object.code.base());
    let text = disassemble(words).unwrap_or_else(|| format!("{:08x} {:08x}", words[0], words[1]));
    let line = code_object.line(pc).map_or(String::new(), |line| format!(" ({line})"));
    format!("`{}` at code offset {offset:#x}{line}", text.trim())
}

/// As the assembler spells it.
pub fn register_name(code: u16) -> String {
    match code {
        ACCUMULATOR.. => format!("a{}", code - ACCUMULATOR),
        VECTOR.. => format!("v{}", code - VECTOR),
        M0 => "m0".into(),
        VCC => "vcc_lo".into(),
        _ if code == VCC + 1 => "vcc_hi".into(),
        TTMP.. => format!("ttmp{}", code - TTMP),
        _ => format!("s{code}"),
    }
}

fn nearest_allocation(address: u64) -> Option<String> {
    let (region, is_live) = memory::nearest(address)?;
    let (start, size) = (region.start, region.requested_len);
    if address.abs_diff(start) > size + (1 << 30) {
        return Some("; no allocation is within 1 GiB of it".into());
    }
    let position = match address.checked_sub(start) {
        None => format!("{} bytes before an", start - address),
        Some(offset) if !is_live => format!("{offset} bytes into a freed"),
        Some(offset) if offset < size => format!("{offset} bytes into a protected or read-only"),
        Some(offset) => format!("{} bytes past the end of an", offset - size),
    };
    Some(format!("; that is {position} allocation of {size} bytes at {start:#x}"))
}

impl FaultReport {
    /// Prints the message. The code around the fault goes to a replay that has asked for it, or is
    /// printed too outside a replay.
    pub fn announce(&self) {
        let place = self.kernel.as_ref().zip(self.position.as_ref());
        let code = place.map_or(Vec::new(), |((_, object), at)| listing::around(object, at.pc));
        // The message is formatted first, so that it is written in one piece.
        let mut message = format!("hrr: software GPU: {self}\n");
        if let Some(listener) = FAULT_LISTENER.get() {
            let all =
                code.iter().map(|it| (it, false)).chain(self.registers.iter().map(|it| (it, true)));
            all.for_each(|(text, is_register)| {
                listener(text.as_ptr() as u64, text.len() as u64, is_register)
            });
        } else if !memory::is_replay() {
            let registers = Some(self.registers.join(", ")).filter(|it| !it.is_empty());
            let registers = registers.map(|it| format!("   with {it}"));
            message.extend(code.into_iter().chain(registers).map(|line| format!("  {line}\n")));
        }
        eprint!("{message}");
    }
}

impl fmt::Display for FaultReport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.fault)?;
        let Some((kernel, code_object)) = &self.kernel else { return Ok(()) };
        if let Some(position) = &self.position {
            write!(f, ": {}, {position}", instruction(code_object, position.pc))?;
            match self.fault {
                Fault::Memory(at) => write!(f, "{}", nearest_allocation(at).unwrap_or_default())?,
                Fault::Race { item, pc, how, .. } => {
                    let did = match how {
                        Use::Read => "read",
                        Use::Update => "updated",
                        _ => "wrote",
                    };
                    let item = position.item(item.into());
                    write!(
                        f,
                        "; with no barrier in between, {item} {did} it with {}",
                        instruction(code_object, pc)
                    )?;
                }
                Fault::PartialBarrier(item) => {
                    write!(f, "; {} did not reach it", position.item(item.into()))?
                }
                _ => {}
            }
        }
        // The kernel's name comes last, since it can be very long.
        let most = if FAULT_LISTENER.get().is_some() { usize::MAX } else { LONGEST_NAME };
        let (name, more) =
            kernel.split_at(kernel.char_indices().nth(most).map_or(kernel.len(), |it| it.0));
        write!(f, "; in kernel {}{}", name.escape_debug(), if more.is_empty() { "" } else { "…" })?;
        if self.fault == Fault::Unimplemented {
            write!(f, "\n  this kernel needs a real GPU (--gpu real)")?;
        }
        Ok(())
    }
}
