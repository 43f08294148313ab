//! The calls that hrr makes to AMD's HSA runtime on its own account.
//!
//! HSA lies below HIP, and lacks most of what capture and replay ask of a runtime: numbered devices,
//! a call that launches a kernel, streams, and callbacks in stream order. This crate makes those of
//! what HSA has. It is the only code beside the table that knows HSA's names and structs.
//!
//! | layer | job |
//! |---|---|
//! | `replay` | stands in for the records that no export replays, and for a replay's own calls |
//! | `symbols` | the kernels and variables of an executable |
//! | `packet` | AQL packets, and the ring that holds them |
//! | `locks` | the two addresses of locked host memory |
//! | `topology` | agents and pools, by their handles and by what a trace stores |
//! | `library` | a loaded runtime, and calls into it |

mod library;
mod locks;
mod packet;
mod replay;
mod symbols;
mod topology;

pub use library::Hsa;
pub use locks::Locks;
pub use packet::{Dispatch, Packet, Ring};
pub use replay::Replay;
pub use symbols::Symbol;
pub use topology::Topology;
