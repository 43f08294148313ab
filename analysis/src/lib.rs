//! Questions answered from a trace alone, with no GPU and no runtime.
//!
//! Most answers come from one pass over the calls. Each call goes to a model of the run, which
//! keeps its allocations, its graphs and the order of its streams. The model turns a call into the
//! *work* that it queues: which bytes that work reads and writes, and which earlier work it waits
//! for. A query looks at the work as it passes. [`check`] finds races and misuse of memory,
//! [`last_writers`] finds the call that produced a byte, and [`timeline`] lays the work out in
//! tracks. [`Slice`] finds the calls that a part of a trace needs, and [`CallFormatter`] puts calls
//! into words. [`diff`] and [`Summary`] need only the calls, and not the model.
//!
//! | layer | job |
//! |---|---|
//! | `query` | answers one question in each module |
//! | `slice` | finds the calls that a part of a trace needs |
//! | `describe` | puts calls and their places in the program into words |
//! | `model` | follows the run's memory, graphs and work, by number |
//!
//! # Invariants
//!
//! - Calls, buffers and handles are identified by their numbers in order of creation. Addresses
//!   and raw handles are reused within a run, and differ between runs.
//! - What a copy or a fill touches is exact. What a kernel touches is guessed from its arguments
//!   and its signature, unless the caller passes in what a replay observed. A result that rests
//!   on a guess is marked as not certain, and work that cannot be checked is counted as unchecked.
//! - Decisions are made on typed values. Text is only output, and no code parses it back.
//! - A trace is untrusted input. Any bytes must give an answer or an error, and never a panic.
//!   Text in a result may come from the trace, so whoever prints it must escape it.
//!
//! # What this crate must not know
//!
//! It never loads a runtime, starts a process or prints. What a call does comes from its entry in
//! the table of `hrr_api`, never from its name or its platform, so a call that is added to the
//! table needs no change here.

mod describe;
mod model;
mod query;
mod slice;

pub use describe::{Argument, CallFormatter, CallRef, FormattedCall, Launched, is_generated};
pub use model::{
    AddressKind, BadAddress, Buffer, BufferName, HandleName, MemoryState, Place, Pointer,
    PointerSource, Shadow, TypeSource, Typed, demangle,
};
pub use query::check::{BufferRange, CheckReport, Finding, FindingKind, Race, Suppressed, check};
pub use query::collectives::{
    CollectiveReport, RankFinding, RankFindingKind, RankSide, Received, check_collectives,
    collective_call, left_out_by_ranks, received_in,
};
pub use query::cpp::{ExportError, write_cpp};
pub use query::diff::{CallDifference, Diff, DifferenceKind, diff};
pub use query::ending::Ending;
pub use query::filter::{Filter, kernel_names};
pub use query::flow::{FlowBuffer, FlowKind, FlowStep, data_flow};
pub use query::inexact::inexact_sources;
pub use query::kernels::{UsedKernel, used_kernels};
pub use query::launches::{ArgumentBuffer, KernelLaunch, LaunchSite, kernel_launches};
pub use query::nodes::{GraphNodes, graph_nodes};
pub use query::readbacks::{Readback, Series, readbacks, type_after};
pub use query::summary::Summary;
pub use query::timeline::{Bar, BarKind, GpuTimes, Track, timeline};
pub use query::window::{WindowCut, is_uncut, is_unopened};
pub use query::writers::{LastWriter, checkpointed_launches, last_writers};
pub use slice::Slice;
