//! Tests that run over every opcode of every architecture.

mod encodings;
mod hosts;
mod opcodes;
