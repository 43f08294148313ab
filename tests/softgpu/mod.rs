//! The software GPU, under AMD's real runtime.

mod architectures;
mod devices;
mod generated;
mod interpreter;
mod newer_chips;
