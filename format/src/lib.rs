//! The trace file: a writer that survives the death of its process, a reader that trusts nothing,
//! and the tools that make one trace from another. `docs/reference/format.md` specifies the bytes.
//!
//! # How a trace is stored
//!
//! A trace is a preamble followed by **segments**, each with a checksummed header. A segment holds
//! one of four things:
//!
//! - **Calls** of one thread. A call is two records: its entry, written before the call is made,
//!   and its return. Each thread appends to a segment of its own through a shared file mapping, so
//!   an append takes no lock and is in the file at once. Calls take **order numbers** from one
//!   counter, by which the reader merges the threads.
//! - **Notes** about the run as a whole: the process, the device, function names, how it ended.
//! - **Chunks**. A **payload**, such as the bytes of a copy or a code object, is cut into chunks of
//!   1 MiB. Equal chunks are stored once, with their BLAKE3 hash.
//! - **Cells**: 8-byte words that say where a chunk is. A record refers to a payload by its cells,
//!   so it can be written before the bytes have been hashed, or even exist.
//!
//! [`Writer`] and its [`ThreadLog`]s record a process. When the process has ended, [`seal`] adds
//! its exit status. [`Trace`] reads the file, and [`TraceBuilder`] and [`pack`] derive new ones.
//!
//! # Invariants
//!
//! - The file is valid at every moment. A record or a chunk becomes visible through one atomic
//!   store, after its bytes are in the file.
//! - The writer runs inside another program. It keeps no file descriptor open, its threads take no
//!   signals, and a full disk gives an error rather than a signal.
//! - A trace that is truncated or damaged still opens, and gives the calls before the damage.
//! - No input makes the reader panic, and fixed limits bound its time and memory.
//! - In a sealed trace, a change to any byte can be detected.
//!
//! This crate must not know what any call means: a function is a name, and its arguments are
//! [`Value`]s. Like every library in hrr, it is internal: only the command and the file are stable.
//!
//! # Layers
//!
//! Each layer imports only those below it.
//!
//! | layer | job |
//! |---|---|
//! | `edit` | seals a finished trace, packs one, or builds one from the calls of another |
//! | `run` | what `hrr capture` and the processes that it records tell each other |
//! | `write` | appends to a live trace; uses `read` only to copy from another trace |
//! | `read` | opens, checks and iterates a trace |
//! | `wire` | the bytes on disk |
//! | `model` | plain types and errors |
//! | `set` | the file names of the traces of one run |

mod edit;
mod model;
mod read;
pub mod run;
pub mod set;
mod wire;
mod write;

pub use edit::{
    Omissions, PackError, TraceBuilder, add_call_totals, add_membership, add_source_lines, cut,
    is_being_written, pack, seal, seal_unobserved,
};
pub use model::{
    CHUNK, Call, CallTotals, Damage, Data, Device, End, Error, Exit, Flow, Header, Line, Location,
    NO_THREAD, Origin, Outcome, Payload, Platform, Process, SetMembership, Stacks, UnobservedEnd,
    VERSION, Value, sample, word_sum,
};
pub use read::{Batch, Calls, Interrupt, START, Trace, check_start};
pub use wire::encoder::Encoder;
pub use write::{
    Clock, ForkSnapshot, Keep, Moment, PendingCopy, Promise, Source, ThreadLog, Writer,
};
