//! Changes to a trace whose process has ended: adding notes, packing, and building a new trace.

mod builder;
mod pack;
mod seal;

pub use builder::TraceBuilder;
pub use pack::{Omissions, PackError, pack};
pub use seal::{
    add_call_totals, add_membership, add_source_lines, cut, is_being_written, seal, seal_unobserved,
};
