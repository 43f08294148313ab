//! How to play one pass.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{GroupMember, Inspection, Trial, WorkId};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings {
    /// Put allocations at their recorded addresses, where those are free.
    pub place: bool,
    /// If a real GPU refuses the recorded addresses, end with [`super::Event::AddressesTaken`], so
    /// that the parent can try again in a new process.
    pub require_placement: bool,
    /// The byte that new allocations are filled with.
    pub fill: Option<u8>,
    /// Also fill each block that the program's own allocator hands out.
    pub fill_blocks: bool,
    /// Finish the null stream's work before work on a non-blocking stream, and give pinned
    /// memory its bytes only when the stream gets to the upload.
    pub drain: bool,
    /// Measure each launch.
    pub timing: bool,
    /// With `timing`: give each launch, node, copy and fill a time of its own.
    pub times_each: bool,
    /// The launches of graphs to take apart, each with its nodes, which then run one at a time. A
    /// node is the list of the calls that describe it.
    pub nodes: BTreeMap<u64, Vec<Vec<u64>>>,
    /// The work to look for NaNs and infinities around, in the order in which it runs.
    pub inspections: Vec<Inspection>,
    /// Have the software GPU say which instruction of this work made a NaN or an infinity.
    pub watch_floats: Option<WorkId>,
    /// The number of the last call to replay.
    pub stop_after: Option<u64>,
    pub guard: Option<Guard>,
    /// Wait briefly for each piece of work before issuing the next, to see which one fails.
    pub isolate_faults: bool,
    /// Wait up to 30 s for each piece of work before issuing the next, so that work runs in call
    /// order.
    pub serial: bool,
    /// Issue work in another order that the program allows.
    pub stress: Option<Stress>,
    /// Replay only as far as two pieces of work, and try whether they conflict.
    pub trial: Option<Trial>,
    /// Have the software GPU report what each kernel touches.
    pub observe: bool,
    pub snapshots: Option<Snapshots>,
    /// The memory to save before and after some launches.
    pub around_launches: Vec<(WorkId, Vec<Area>)>,
    /// Once this moment's memory is saved, the rest is only good to have. The pass then ends if it
    /// stands still for some seconds.
    pub may_give_up_after: Option<Moment>,
    pub replacements: Vec<Replacement>,
    /// The seconds that the pass may stay in one call. Its parent enforces this.
    pub timeout: Option<u64>,
    /// Do not check whether the machine suits the trace.
    pub any_gpu: bool,
    /// The trace is damaged, so the pass must examine it to learn where its calls end.
    pub is_damaged: bool,
    /// The runtime to load: a library or a ROCm prefix.
    pub runtime: Option<PathBuf>,
    /// The software GPU's library, if it is to be used.
    pub software_gpu: Option<PathBuf>,
    /// A shell command that the parent starts the pass with, such as a debugger or a profiler.
    pub under: Option<String>,
    /// Set if other processes are replayed at the same time.
    pub group: Option<GroupMember>,
}

impl Settings {
    /// Whether the pass waits for each piece of work before it issues the next.
    pub(crate) fn waits_for_each_call(&self) -> bool {
        self.isolate_faults || self.serial
    }
}

/// How far past a guarded allocation nothing else is mapped.
pub const GUARD_GAP: u64 = 32 << 20;

/// Which allocations end where unmapped pages begin, so that an overrun faults.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Guard {
    All,
    /// Only the allocation or the block that this call makes. The others get room to overrun into.
    Only(u64),
}

/// One of the orders that `--stress` tries.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stress {
    pub seed: u64,
    /// In round 0 the newest work goes first. Each later pair of rounds ranks the streams by the
    /// seed, one way and then the other.
    pub round: u64,
}

impl Stress {
    pub const ROUNDS: u64 = 5;
}

/// A range of memory to save.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Area {
    /// A recorded address, or the symbol of a variable.
    pub start: u64,
    pub len: u64,
    pub is_symbol: bool,
}

/// When memory is saved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Moment {
    /// Between the call of this number and the next.
    AfterCall(u64),
    BeforeLaunch(WorkId),
    AfterLaunch(WorkId),
}

/// What memory to save, and when.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshots {
    /// A snapshot is taken after each of these calls. They are in descending order.
    pub after: Vec<u64>,
    pub areas: Vec<Area>,
    /// Also save each allocation that the saved bytes point into.
    pub follow_pointers: bool,
}

/// A kernel to take from another code object than the recorded one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Replacement {
    /// The kernel's name in both code objects.
    pub kernel: String,
    pub file: PathBuf,
}
