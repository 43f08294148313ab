//! What each GPU call means, as data.
//!
//! One table, in `table/`, gives each call's parameters and effects. A parameter's [`Kind`] says
//! how to record, rebuild and print it; a call's effects say what it does. Capture, replay and
//! analysis are generic over that table, and ask [`Invocation`] what a given call amounts to.
//!
//! This crate touches neither a runtime nor a raw pointer.

mod allocation;
mod audit;
mod captures;
pub mod code_object;
mod code_use;
mod effect;
mod invocation;
mod kind;
pub mod layout;
mod names;
mod observed;
mod order;
mod part;
mod ranges;
mod table;
mod transfer;

pub use allocation::Allocation;
pub use audit::Audit;
pub use captures::Captures;
pub use code_use::{LoadedCode, UnstoredCode, loaded_code, used_code};
pub use effect::{Direction, Effect, HostAct, Memory, Shape};
pub use invocation::{
    Invocation, NULL_STREAM, PER_THREAD_STREAM, is_incidental, why_not_replayable,
};
pub use kind::{Field, Kind, Object, Signature, Style, count_of};
pub use layout::Abi;
pub use names::{NOT_READY, architecture_in, is_fault, release_of, status_name, version_text};
pub use observed::{Dispatch, Observed};
pub use order::{Clock, Epoch, Order, QueueId};
pub use part::Part;
pub use ranges::{Range, Ranges, merged};
pub use table::host::Author;
pub use table::{Function, Returns, Spec, exports, is_registration, platform_of};
pub use transfer::{Location, Side, Transfer};
