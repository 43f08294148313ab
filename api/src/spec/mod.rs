//! The types and effects that the table's entries are written with, and their layout in C.

mod agent;
pub mod effect;
pub mod element;
pub mod kind;
pub mod layout;
pub mod names;

pub use agent::{Agent, AgentPool};
pub use effect::{
    ContextSwitch, Direction, Effect, GraphEdit, HostRecordKind, Memory, Pattern, Shape, Step,
};
pub use element::{Element, Tensor};
pub use kind::{Field, Kind, Object, Signature, Style, count_of};
pub use layout::{Abi, BundleSupport};
pub use names::{
    BARRIER_BIT, ILLEGAL_ADDRESS, LAUNCH_FAILURE, NOT_READY, REDUCTIONS, architecture_in, is_fault,
    release_of,
};
