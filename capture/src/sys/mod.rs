//! The process around capture: its memory, its libraries, its threads and the calling convention.
//!
//! Nothing here knows of traces. Most of the crate's `unsafe` code is in this layer.

pub mod autograd;
pub mod call;
pub mod loader;
pub mod maps;
pub mod memory;
pub mod objects;
pub mod pages;
pub mod process;
pub mod python;
pub mod stubs;
pub mod unwind;
