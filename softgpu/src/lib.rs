//! An AMD GPU in software.
//!
//! `libamdhip64` reaches hardware only through the `hsa_*` functions of `libhsa-runtime64.so.1`.
//! This library takes that name, so unmodified `hipcc` output runs on AMD's unmodified runtime.
//! Stream semantics are therefore the real runtime's, and not a guess at them.
//!
//! The runtime writes packets into a queue. Each queue has its own thread, so queues race as they
//! do on hardware. A kernel packet becomes work-groups of waves, and an interpreter runs each wave,
//! 16 lanes at a time. Each instruction is decoded and bound to its handler only once.
//!
//! # Layers
//!
//! A layer uses only those below it.
//!
//! | layer | job |
//! |---|---|
//! | `hsa` | the C interface that the runtime calls |
//! | `device` | queues, signals, loaded code, and the scheduling of a dispatch |
//! | `execute` | what each instruction does |
//! | `decode` | from instruction words to plain data, with one file for each family of encodings |
//! | `image` | texel formats, samplers and their descriptors |
//! | `memory` | the address space, and checked access to it |
//! | `base` | the table of architectures, settings, faults, and the report to a replay |
//!
//! # Invariants
//!
//! - A kernel reaches memory only through a `MemoryPort`, which checks every access. A bad address
//!   is a fault of the device.
//! - A launch gives the same bytes for the same seed, on any number of cores, and whatever vector
//!   instructions the host has.
//! - What is not implemented fails and is named. It never passes for success.
//! - Only `decode` knows opcode numbers and bit positions, and it knows nothing of execution.
//! - Code tests an architecture's features, and never its name.
//! - This crate knows nothing of traces, and uses no other part of hrr.
//!
//! # Adding an architecture
//!
//! 1. Add a row to `ARCHITECTURES` in `base/architecture.rs`. A new difference is a new field.
//! 2. Add its opcodes to the encoding's table in `decode/`, as a group that the row lists. A new
//!    family of encodings also needs an `Encoding`, a decoder beside `decode/gfx9.rs`, and its
//!    formats in `execute/tests/encodings.rs`, so that every opcode is checked against LLVM.
//! 3. Add handlers for its new mnemonics in `execute/`.
//! 4. Add its name to the chips that the `hrr` command offers. An end-to-end test compares the two.

mod base;
mod decode;
mod device;
mod execute;
mod hsa;
mod image;
mod memory;
