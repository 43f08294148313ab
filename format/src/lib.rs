//! The trace file: its records, a writer that survives the death of its process, and a reader.
//!
//! A trace is a preamble and a chain of checksummed segments. Each thread appends its calls to a
//! segment of its own through a shared file mapping, so recording takes no lock and what was
//! written is in the file at once. The reader merges the threads by a global order number.
//! Payloads are cut into chunks, and each chunk is stored once under its BLAKE3 hash.
//!
//! This crate knows nothing of what any call means. `docs/format.md` gives the bytes.
//! Like every library in hrr, it is internal: only the command and the file are stable.

mod calls;
mod mapping;
mod notes;
mod reader;
mod record;
mod segment;
mod value;
mod writer;

pub use calls::Calls;
pub use notes::{Device, End, Exit, Header, Origin, Platform, Process};
pub use reader::{Error, Trace};
pub use record::{Call, Data, Flow, NO_THREAD, Outcome};
pub use segment::VERSION;
pub use value::{CHUNK, Payload, Value};
pub use writer::{Moment, ThreadLog, Writer, seal};

/// How `hrr capture` tells the library in the program which empty file to fill.
pub const OUTPUT_VARIABLE: &str = "HRR_CAPTURE_OUTPUT";
/// The file to which a process adds a line if its calls are not in the trace. See [`End::missed`].
pub const MISSED_VARIABLE: &str = "HRR_CAPTURE_MISSED";
