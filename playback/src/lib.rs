//! One pass over a trace: issues its calls again on a real runtime, and notes what differs.
//!
//! [`play`] loads a runtime, rebuilds each call from the API table, and issues it from a thread that
//! stands for the recorded one. It gives uploads their recorded bytes, and compares statuses and
//! readbacks. Recorded handles and addresses are translated to the replay's own.
//!
//! A runtime can abort and cannot be unloaded, so a pass has a process to itself, and ends it. The
//! parent gives the pass its [`Settings`], watches its [`Progress`], and reads its journal as a
//! [`Pass`]. The parent also judges: this crate knows nothing of verdicts, causes or further passes.
//!
//! A call takes one of two paths. A launch or a setting is laid out ahead by another thread, and on
//! the fast path only its handles and pointers are filled in. Every other call takes the slow path.
//! Optional work, such as timing or snapshots, is an instrument that the slow path calls.
//!
//! These invariants hold:
//! - A trace never chooses a file or a library. Replay follows an address from a trace only through
//!   a [`HostSlice`], which checks it against memory that the replay owns.
//! - A call that is not replayed whole, or not compared, is in the journal with the reason.
//! - The fast path allocates nothing, and takes a lock only while host memory is tracked.
//! - What a call does comes from the table, and how runtimes differ from the API's descriptor. No
//!   code here goes by a call's name or by the platform.
//!
//! | layer | job |
//! |---|---|
//! | `player` | issues each call of one pass |
//! | `instruments` | optional work around calls: timing, fault isolation, snapshots, trials, NaNs |
//! | `prepare` | reads the trace ahead, and builds each call's arguments |
//! | `state` | what earlier calls left behind, and the replay's addresses, handles and bytes |
//! | `runtime` | finds, loads and calls a runtime |
//! | `protocol` | what a pass exchanges with its parent and its peers |
//! | `sys` | raw host memory, waiting and exiting |

mod instruments;
mod player;
mod prepare;
mod protocol;
mod runtime;
mod state;
mod sys;

pub use player::play;
pub use protocol::{
    Area, BeforeAndAfter, Census, Cost, Event, Experiment, Floats, GUARD_GAP, GroupMember, Guard,
    Inspection, KillReason, Moment, NoTrial, Pass, PeerProgress, PeerState, Progress,
    ReadbackContext, Replacement, Saved, Settings, Snapshots, Stress, Tally, Timed, Trial, WorkId,
    returned_at,
};
pub use runtime::{
    FindError, Gpu, Library, LinkError, LoadError, Machine, Runtime, RuntimeFile, find_runtimes,
    gibibytes,
};
pub use sys::{HostSlice, address_of};
