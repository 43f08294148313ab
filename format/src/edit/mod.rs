//! Changes to a trace whose process has ended: adding notes, packing, and building a new trace.

mod builder;
mod pack;
mod seal;

pub use builder::TraceBuilder;
pub use pack::{Omissions, PackError, pack};
pub use seal::{enrol, is_being_written, keep_census, name_lines, seal, seal_unseen};
