//! The trace file: its records, a writer that survives the death of its process, and a reader.
//!
//! A trace is a preamble and a chain of checksummed segments. Each thread appends its calls to a
//! segment of its own through a shared file mapping, so recording takes no lock and what was
//! written is in the file at once. The reader merges the threads by a global order number.
//! Payloads are cut into chunks, and each chunk is stored once, with its BLAKE3 hash.
//!
//! This crate knows nothing of what any call means. `docs/format.md` gives the bytes.
//! Like every library in hrr, it is internal: only the command and the file are stable.

pub mod run;
pub mod set;

mod edit;
mod model;
mod read;
mod wire;
mod write;

pub use edit::builder::TraceBuilder;
pub use edit::pack::{Omissions, PackError, pack};
pub use edit::seal::{enrol, is_being_written, keep_census, name_lines, seal, seal_unseen};
pub use model::notes::{
    Census, Device, End, Exit, Gone, Header, Origin, Platform, Process, Roster,
};
pub use model::stacks::{Line, Location, Stacks};
pub use model::value::{CHUNK, Payload, Value, sample};
pub use read::batches::Batch;
pub use read::calls::Calls;
pub use read::damage::Damage;
pub use read::trace::{Error, Trace};
pub use wire::encoder::Encoder;
pub use wire::record::{Call, Data, Flow, NO_THREAD, Outcome};
pub use wire::segment::VERSION;
pub use write::fork_snapshot::ForkSnapshot;
pub use write::store::{Keep, Promise, Source, Taking};
pub use write::thread_log::{Clock, Moment, ThreadLog};
pub use write::writer::Writer;
