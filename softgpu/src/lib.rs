//! An AMD GPU in software.
//!
//! `libamdhip64` reaches hardware only through the `hsa_*` functions of `libhsa-runtime64.so.1`.
//! This library takes that name, so unmodified `hipcc` output runs on AMD's unmodified runtime:
//! stream semantics are the real runtime's, not our guess at them.
//!
//! `hsa` is the C interface. Each `queue` runs its packets on a thread of its own, so queues
//! race as they do on hardware. `dispatch` turns a packet into waves, and `isa` interprets them.
//! Kernels reach host memory only through `memory`, which checks every access.
//!
//! This crate knows nothing of traces, and uses no other part of hrr.

mod base;
mod decode;
mod device;
mod execute;
mod hsa;
mod image;
mod memory;
