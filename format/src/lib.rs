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

mod batches;
mod calls;
mod cell;
mod checked;
mod chunks;
mod damage;
mod decoder;
mod draft;
mod encoder;
mod fork_snapshot;
mod limits;
mod log;
mod mapping;
mod notes;
mod pack;
mod reader;
mod record;
mod records;
mod seal;
mod segment;
mod shared;
mod stacks;
mod store;
mod stream;
mod tail;
mod unused;
mod value;
mod writer;

pub use batches::Batch;
pub use checked::Calls;
pub use damage::Damage;
pub use draft::TraceBuilder;
pub use encoder::Encoder;
pub use fork_snapshot::ForkSnapshot;
pub use log::{Clock, Moment, ThreadLog};
pub use notes::{Census, Device, End, Exit, Gone, Header, Origin, Platform, Process, Roster};
pub use pack::{Omissions, PackError, pack};
pub use reader::{Error, Trace};
pub use record::{Call, Data, Flow, NO_THREAD, Outcome};
pub use seal::{enrol, is_being_written, keep_census, name_lines, seal, seal_unseen};
pub use segment::VERSION;
pub use stacks::{Line, Location, Stacks};
pub use store::{Keep, Promise, Source, Taking};
pub use value::{CHUNK, Payload, Value, sample};
pub use writer::Writer;
