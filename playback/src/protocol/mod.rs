//! What a pass exchanges with its parent, and with the other passes of its group.
//!
//! The parent gives a pass its [`Settings`] and an empty file. The pass writes its [`Journal`] to
//! that file, and the parent reads it back as a [`Pass`].

mod census;
mod error;
mod group;
mod journal;
mod numbers;
mod pass;
mod settings;
mod tally;
mod trial;

pub(crate) use census::CensusTaker;
pub use error::TraceError;
pub use group::{GroupMember, PeerProgress, PeerState, returned_at};
pub use journal::{Counter, Event, Journal, Progress, ReadbackContext};
pub use numbers::{BeforeAndAfter, Census, Floats, Inspection, WorkId};
pub use pass::{KillReason, Pass, Saved};
pub use settings::{Area, GUARD_GAP, Guard, Moment, Replacement, Settings, Snapshots, Stress};
pub use tally::{Cost, Tally, Timed};
pub use trial::{Experiment, NoTrial, Trial};
