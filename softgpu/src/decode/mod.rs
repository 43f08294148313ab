//! Turns instruction words into plain data.
//!
//! Each family of encodings has one decoder and one opcode table: `gfx9.rs` and `gfx9.txt`. All
//! decoders give the same [`Inst`], and only they know opcode numbers and bit positions. They know
//! nothing of execution, not even whether an instruction is implemented.

mod gfx9;
mod inst;
mod opcodes;
pub mod operand;

pub use inst::*;
use opcodes::Opcodes;

use crate::base::architecture::{Architecture, Encoding};

/// The decoder for one architecture.
pub struct Decoder {
    architecture: &'static Architecture,
    opcodes: Opcodes,
    decode: fn(Words, &Architecture, &Opcodes) -> Inst,
}

impl Decoder {
    pub fn new(architecture: &'static Architecture) -> Self {
        let (table, decode) = match architecture.encoding {
            Encoding::Gfx9 => (gfx9::OPCODES, gfx9::decode),
        };
        Self { architecture, opcodes: Opcodes::parse(table, architecture.opcode_groups), decode }
    }

    /// Decodes the instruction that starts with the first word. Any words are accepted: those that
    /// are no instruction give [`Kind::Unknown`].
    pub fn decode(&self, words: Words) -> Inst {
        (self.decode)(words, self.architecture, &self.opcodes)
    }
}
