//! End-to-end tests: compiled HIP programs, real runtimes, and the `hrr` binary.
//!
//! `./do test` runs those that need no GPU. `./do nvidia` runs those that are ignored here.

#[macro_use]
mod harness;

mod analysis;
mod capture;
mod cli;
mod format;
mod replay;
mod softgpu;
mod structure;
mod table;
