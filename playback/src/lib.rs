//! Issues a trace again, and verifies it.
//!
//! [`play`] is one pass. It loads a runtime, rebuilds each call from the API table, issues it, and
//! writes what differed to a journal. A runtime can abort and cannot be unloaded, so each pass
//! belongs in a process of its own. [`judge`] asks for passes and turns their journals into a
//! [`Report`]: one pass for each replay, and more to find out why bytes differ, or what faulted.
//! Traces that share memory form one of the [`groups`], and play each pass at the same time.

mod addresses;
mod arguments;
mod board;
mod callbacks;
mod causes;
mod checker;
mod contents;
mod copies;
mod crew;
mod evidence;
mod faults;
mod feed;
mod fill;
mod groups;
mod guard;
mod handles;
mod host;
mod host_acts;
mod inquest;
mod issue;
mod journal;
mod loader;
mod machine;
mod memory;
mod observer;
mod ordering;
mod peers;
mod placement;
mod plan;
mod player;
mod ready;
mod replacement;
mod report;
mod runtime;
mod search;
mod snapshot;
mod stress;
mod timing;
mod tolerance;
mod unpacking;
mod verdict;
mod watch;
mod watched;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use causes::Races;
pub use groups::{Group, groups};
pub use guard::Guard;
pub use journal::{Cut, Pass, Progress, Word};
pub use machine::{Machine, gibibytes};
pub use peers::{Peers, Seat};
pub use player::play;
pub use replacement::Replacement;
pub use report::Slowdown;
pub use report::{
    Cause, Cost, Difference, Excerpt, FaultDiagnosis, Finding, Gap, Near, Report, Tally, Timed,
    Tolerated, Verdict,
};
pub use search::{installed_runtimes, runtime_under};
pub use snapshot::{Area, Saved, Snapshots};
pub use stress::Stress;
pub use tolerance::Tolerance;
pub use verdict::{CompareOptions, judge, play_alone};
pub use watch::Watchdog;

/// Direct calls into a runtime, for the programs of `hrr doctor --self-test`.
pub mod calls {
    pub use crate::host::Window;
    pub use crate::loader::Loaded;
    pub use crate::runtime::{Runtime, invoke, place};
}

/// How to play one pass.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    /// Put allocations at their recorded addresses, where they can be had.
    pub place: bool,
    /// Give up, so as to be tried again in a new process, if a real GPU refuses those addresses.
    pub insist: bool,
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
    pub narrow: bool,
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
    pub seat: Option<Seat>,
}

/// A fill as people write it: `165` or `0xA5`.
pub fn parse_byte(text: &str) -> Option<u8> {
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u8::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}
