//! What the calls so far have left behind, and how recorded addresses, handles and bytes map to
//! the replay's. [`State`] is the part that the player and the instruments share.

mod addresses;
mod callbacks;
mod checker;
mod contents;
mod guards;
mod handles;
mod in_flight;
mod null_stream;
mod peers;
mod placement;
mod reachable;
mod runtime_memory;
mod shared;
mod stall;
mod step;
mod tracked;

pub use addresses::{Addresses, Mapping, Moved};
pub use callbacks::{CallbackRuns, Callbacks};
pub use checker::{Checker, Expected};
pub use contents::{Contents, data_bytes};
pub use guards::Guards;
pub use handles::Handles;
pub use in_flight::{Deferred, InFlight};
pub use null_stream::NullStream;
pub use peers::{JoinError, Peers};
pub use placement::{Placeable, Placement};
pub use reachable::{follow_mappings, reachable_slice};
pub use shared::State;
pub use stall::watch_for_stall;
pub use step::{Skip, Step, UNKNOWN_MEMORY, left_out};
pub use tracked::{Change, TRACKED};
