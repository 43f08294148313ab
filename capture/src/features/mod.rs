//! One module for each thing that capture records beyond a call's arguments and outputs.
//!
//! A feature is given a [`crate::state::Recording`]: the trace, the runtime and the state. It never
//! sees the session that owns it, and it does not decide when it runs. If it needs another feature,
//! the recorder passes that in as a parameter.

pub mod backtraces;
pub mod blocks;
pub mod callbacks;
pub mod checkpoints;
pub mod communicators;
pub mod deferred_readback;
pub mod exchanges;
pub mod graph_edits;
pub mod hidden_collectives;
pub mod hidden_kernels;
pub mod host_memory;
pub mod markers;
pub mod payloads;
pub mod vendor_libraries;
pub mod window;
