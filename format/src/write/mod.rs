//! Appends to the trace of a live process, so that the file is readable whenever the process dies.
//!
//! The `Writer` gives each thread a `ThreadLog` for its calls, and keeps the notes itself. Both
//! append records through a `SegmentWriter`. Payloads go to the `PayloadStore`. All of them get
//! their space in the file from one `Allocator`, and leave slow work to one `WorkerPool`.

mod allocator;
mod fork_snapshot;
mod import;
mod pool;
mod segment_writer;
mod store;
mod sys;
mod thread_log;
mod writer;

pub(crate) use allocator::Allocator;
pub use fork_snapshot::ForkSnapshot;
pub use store::{Keep, PendingCopy, Promise, Source};
pub(crate) use sys::is_locked;
pub use thread_log::{Clock, Moment, ThreadLog};
pub use writer::Writer;
