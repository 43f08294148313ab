//! One call with its values, and what it amounts to: its streams, its memory, its copies.

mod allocation;
mod code;
mod host_record;
mod invocation;
mod launch;
mod operation;
mod part;
mod renumber;
mod transfer;

pub use allocation::Allocation;
pub use host_record::{Change, Changes, HostRecord, Piece, Pieces};
pub use invocation::{
    ANY_HOST_ADDRESS, CALLING_THREAD, COPY_ENGINES, Invocation, NULL_STREAM, PER_THREAD_STREAM,
    is_incidental, why_not_replayable,
};
pub use launch::{BrokenLimit, LaunchShape, NewShape};
pub use operation::{Exchange, IN_PROGRESS, Membership, Operation, PEER_ADDRESS};
pub use part::Part;
pub use transfer::{Location, Side, Transfer};
