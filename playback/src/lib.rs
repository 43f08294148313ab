//! Issues a trace again, and verifies it.
//!
//! [`play`] is one pass. It loads a runtime, rebuilds each call from the API table, issues it, and
//! writes what differed to a journal. A runtime can abort and cannot be unloaded, so each pass
//! belongs in a process of its own. Its parent reads the journal as a [`Pass`].

mod instruments;
mod player;
mod prepare;
mod protocol;
mod runtime;
mod state;
mod sys;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use instruments::replacement::Replacement;
pub use instruments::snapshots::{Area, Saved, Snapshots};
pub use player::pass::play;
pub use prepare::stress::Stress;
pub use protocol::group::{PeerProgress, PeerState};
pub use protocol::journal::{Event, KillReason, Pass, Progress, ReadbackContext};
pub use protocol::tally::{Cost, Tally, Timed};
pub use runtime::calls::Runtime;
pub use runtime::exports::{FindError, RuntimeFile, find_runtimes};
pub use runtime::loader::{Library, LoadError};
pub use runtime::machine::{Gpu, Machine, gibibytes};
pub use state::guards::{GUARD_GAP, Guard};
pub use state::peers::{GroupMember, returned_at};
pub use sys::{HostSlice, address_of};

/// How to play one pass.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    /// Put allocations at their recorded addresses, where they can be had.
    pub place: bool,
    /// Give up, so as to be tried again in a new process, if a real GPU refuses those addresses.
    pub require_placement: bool,
    /// The byte that new allocations are filled with.
    pub fill: Option<u8>,
    /// Finish the null stream's work before work on a non-blocking stream, and give pinned
    /// memory its bytes only when the stream gets to the upload.
    pub drain: bool,
    /// Measure each launch.
    pub timing: bool,
    pub stop_after: Option<u64>,
    pub guard: Option<Guard>,
    /// Let each piece of work end before the next, to see which one fails.
    pub isolate_faults: bool,
    /// The same, with the patience for slow work, so that the order is that of the calls.
    pub serial: bool,
    /// Issue work in another order that the program allows.
    pub stress: Option<Stress>,
    /// Have the software GPU say what each kernel touches.
    pub observe: bool,
    pub snapshots: Option<Snapshots>,
    pub replacements: Vec<Replacement>,
    /// The seconds that it may stay in one call. Its parent sees to that.
    pub timeout: Option<u64>,
    /// Do not ask whether the machine suits the trace.
    pub any_gpu: bool,
    /// The trace must be examined, to learn where its calls end.
    pub is_damaged: bool,
    /// A library or a ROCm prefix.
    pub runtime: Option<PathBuf>,
    /// The software GPU's library, if it is to be used.
    pub software_gpu: Option<PathBuf>,
    /// Set if other processes are replayed at the same time.
    pub group: Option<GroupMember>,
}
