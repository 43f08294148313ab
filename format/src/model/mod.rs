//! The plain types that a trace holds, and the errors of reading one. Nothing here touches a file.

mod call;
mod error;
pub mod limits;
mod notes;
mod stacks;
mod sum;
mod value;

pub use call::{Call, Data, Flow, NO_THREAD, Outcome};
pub(crate) use error::corrupt;
pub use error::{Damage, Error, VERSION};
pub use notes::{
    CallTotals, Device, End, Exit, Header, Origin, Platform, Process, SetMembership, UnobservedEnd,
};
pub(crate) use notes::{Checksum, Note};
pub use stacks::{Line, Location, Stacks};
pub use sum::word_sum;
pub(crate) use sum::{digest_of_sum, has_digest};
pub use value::{CHUNK, Payload, Value, sample};
pub(crate) use value::{Hash, INLINE, Place};
