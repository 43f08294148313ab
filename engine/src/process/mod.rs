//! Starts, watches and ends child processes.
//!
//! The children are the frontend's `hrr`, with a hidden command: `internal-pass` replays one pass,
//! and `internal-probe` starts a runtime to see what it has.

mod gpu;
mod groups;
mod passes;
mod probe;
mod tool;
mod tree;
mod watchdog;

pub(crate) use gpu::is_from_hardware;
pub use gpu::{CpuFallback, ForeignCode, Gpu, SOFTWARE_CHIPS};
pub(crate) use groups::{Group, groups};
pub use passes::take_settings;
pub(crate) use passes::{Runner, Started, observe_kernels, run_alone};
pub use probe::ProbeAnswer;
pub(crate) use probe::probe;
pub use tool::open_folder;
pub(crate) use tree::{exit_of, kill_tree, newest_with_variable};
pub(crate) use watchdog::StallLimit;
