//! Tests that run over every opcode of every architecture.

mod encodings;
mod footprints;
mod hosts;
mod opcodes;
