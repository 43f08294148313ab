//! What each GPU call means, as data.
//!
//! One table gives each call's parameters and effects. A parameter's [`Kind`] says how to record,
//! rebuild and print it, and the call's [`Effect`]s say what it does. Capture, replay and analysis
//! are generic over that table: they pair an entry with a call's values in an [`Invocation`], and
//! ask that what the call amounts to.
//!
//! What differs between APIs, apart from their calls, is in an [`Api`] descriptor: the names of its
//! library and statuses, the calls that hrr makes itself, and the habits of its runtime. So no other
//! crate decides anything by a call's name or by the platform.
//!
//! This crate touches neither a runtime nor a raw pointer. A trace stores arguments by position, so
//! the parameters of a released entry never change.
//!
//! | layer | job |
//! |---|---|
//! | `state` | trackers of what a sequence of calls leaves behind: order, allocations, variables |
//! | `call` | one call with its values |
//! | `table` | one folder for each API, with its calls and its descriptor |
//! | `code_object` | reads compiled kernels: bundles, targets and argument sizes |
//! | `spec` | the types and effects that entries are written with, and their layout in C |
//! | `ranges` | a map from address ranges |

mod call;
pub mod code_object;
mod ranges;
mod spec;
mod state;
mod table;

pub use call::*;
pub use ranges::{Range, Ranges, merged};
pub use spec::{
    Abi, Agent, AgentPool, BARRIER_BIT, BundleSupport, ContextSwitch, Direction, Effect, Element,
    Field, GraphEdit, HostRecordKind, ILLEGAL_ADDRESS, Kind, LAUNCH_FAILURE, Memory, NOT_READY,
    Object, Pattern, REDUCTIONS, Shape, Signature, Step, Style, Tensor, architecture_in, count_of,
    is_fault, layout, release_of,
};
pub use state::*;
pub use table::host::Author;
pub use table::{
    Api, ArchitectureQuery, Behaviour, Function, ModuleKind, NOT_CALLS, OwnCall, QueueRecord,
    Returns, Spec, Words, exports, is_registration, is_unregistration,
};
