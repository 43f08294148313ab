//! Issues each call of one pass.
//!
//! `start` loads the runtime, and `threads` runs the [`pass::Player`] on one thread for each recorded
//! thread. The player checks a call's `preconditions`, and hands it to `copies`, `allocator`,
//! `nodes`, `exchanges` or `host_records` if it is one of theirs. All calls on the slow path reach the runtime through `issue`.

mod allocator;
mod blocks;
mod copies;
mod exchanges;
mod fill;
mod host_records;
mod issue;
mod nodes;
mod pass;
mod preconditions;
mod start;
mod threads;

pub use start::play;
