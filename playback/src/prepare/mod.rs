//! Reads the trace ahead of the player, and builds each call's arguments.
//!
//! The [`Plan`] comes from one reading of the whole trace before the first call. The [`Feed`] then
//! delivers the calls in batches. Those fit for the fast path come as a [`PreparedCall`], and the
//! player has [`Arguments`] built for the rest.

mod arguments;
mod dependence;
mod fast_path;
mod feed;
mod plan;
mod stress;
mod trial;

pub use arguments::{Arguments, StandIns, Storage};
pub use fast_path::{Arena, PreparedCall};
pub use feed::{Batch, Entry, Feed, Item, Reader};
pub use plan::Plan;
