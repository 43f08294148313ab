//! What this process writes: its trace, and its lines in the run's process log.
//!
//! This layer also stops the recording safely when something fails, and keeps a fork from copying
//! a lock that is taken. It does not know what a call means.

pub mod fork_gate;
mod guard;
mod process_log;
mod settings;
pub mod status;
mod thread_log;
mod trace;

pub use guard::{guarded, guarded_lock_free};
pub use process_log::ProcessLog;
pub use settings::settings;
pub use thread_log::try_with_log;
pub use trace::ProcessTrace;
