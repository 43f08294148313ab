//! Runs a program under capture, and finishes its traces.

mod capture;
mod destination;
mod finish;
mod inductor;
mod job;
mod obstacles;
mod process_log;
mod symbols;
mod window;

pub use capture::{Captured, NoTrace, Options, Recording, capture, preload};
pub use obstacles::{NotStarted, Obstacle, Privilege, StartHint};
pub(crate) use window::cut_window;
