//! The software GPU, under AMD's real runtime.

mod devices;
mod generated;
mod interpreter;
