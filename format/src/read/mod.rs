//! Opens, checks and iterates a trace.
//!
//! Opening reads only the segment headers and the notes. Calls and chunks are checked when they
//! are first used, or all at once by [`Trace::examine`]. [`Trace`] is defined in `trace.rs`, and
//! each of the files that import it adds the methods for one subject.

mod batches;
mod call_segments;
mod calls;
mod damage;
mod index;
mod interrupt;
mod magic;
mod merge;
mod payloads;
mod trace;
mod unused;

pub use batches::Batch;
pub use calls::Calls;
pub use interrupt::Interrupt;
pub use magic::{START, check_start};
pub(crate) use merge::Merge;
pub use trace::Trace;
