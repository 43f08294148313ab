//! Turns instruction words into plain data.
//!
//! Each family of encodings has one decoder and one opcode table, such as `gfx9.rs` and `gfx9.txt`.
//! All decoders give the same [`Inst`], and only they know opcode numbers and bit positions. They
//! know nothing of execution, not even whether an instruction is implemented.

mod access;
mod common;
mod gfx9;
mod inst;
mod number;
mod opcodes;
pub mod operand;
mod rdna;
pub mod waits;

pub use inst::*;
pub use number::Number;
use opcodes::Opcodes;

use crate::base::architecture::{Architecture, Encoding};

type Decode = fn(Words, &Architecture, &Opcodes) -> Decoded;

fn family(architecture: &Architecture) -> (&'static str, Decode) {
    match architecture.encoding {
        Encoding::Gfx9 => (gfx9::OPCODES, gfx9::decode),
        Encoding::Rdna3 | Encoding::Rdna4 => (rdna::OPCODES, rdna::decode),
    }
}

/// The decoder for one architecture.
pub struct Decoder {
    architecture: &'static Architecture,
    opcodes: Opcodes,
    decode: Decode,
}

impl Decoder {
    pub fn new(architecture: &'static Architecture) -> Self {
        let (table, decode) = family(architecture);
        Self { architecture, opcodes: Opcodes::parse(table, architecture.opcode_groups), decode }
    }

    /// A decoder that keeps the mnemonics of renamed instructions, as LLVM prints them.
    #[cfg(test)]
    pub fn literal(architecture: &'static Architecture) -> Self {
        let spell = |entry: &'static str| entry.split_once('=').map_or(entry, |it| it.0);
        let opcodes = Opcodes::spelled(family(architecture).0, architecture.opcode_groups, spell);
        Self { opcodes, ..Self::new(architecture) }
    }

    /// Decodes the instruction that starts with the first word. Any words are accepted: those that
    /// are no instruction give [`Kind::Unknown`].
    pub fn decode(&self, words: Words) -> Decoded {
        (self.decode)(words, self.architecture, &self.opcodes)
    }
}
