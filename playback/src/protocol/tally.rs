//! What a pass counts and measures. These are fields of `hrr replay --json`.

use serde::{Deserialize, Serialize};

/// What one pass did.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    /// Calls issued again. Each one's status was compared, if it has one.
    pub calls_replayed: u64,
    /// Calls whose answer depends on the machine or on timing.
    pub queries_skipped: u64,
    /// Calls that only load, register or unload code which the run never used, and the trace lacks.
    pub calls_for_unused_code: u64,
    pub readbacks: u64,
    /// Checkpoints are also counted as readbacks.
    pub checkpoints: u64,
    /// Includes the bytes that differ and those never written.
    pub bytes_read_back: u64,
    pub bytes_never_written: u64,
    /// What the host stored with no call, once the device could reach its memory.
    pub bytes_stored_by_host: u64,
    pub allocations: u64,
    pub allocations_filled: u64,
    pub allocations_at_recorded_address: u64,
    pub allocations_guarded: u64,
    /// Of the blocks that the program's own allocator cut from its allocations.
    pub blocks_filled: u64,
    pub blocks_guarded: u64,
    /// With guards, the blocks that had to stay in their allocation.
    pub blocks_not_guarded: u64,
    /// Words in kernel arguments and payloads that were taken for pointers, and changed.
    pub pointers_translated: u64,
    pub drains: u64,
    /// Drains that took too long, after which the program's own ordering was kept.
    pub drains_abandoned: u64,
    /// Under stress: the copies, fills and launches that were issued before an earlier one.
    pub work_reordered: u64,
}

/// The time and memory that one pass took.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Cost {
    /// From the first call to the last comparison. Loading the runtime comes before.
    pub seconds: f64,
    /// The most that the process had resident, the runtime's share included.
    pub peak_memory_bytes: u64,
}

/// The launches of one kernel or graph.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Timed {
    pub first_call: u64,
    /// See [`super::WorkId::node`].
    pub node: Option<u64>,
    pub launches: u64,
    /// How many of the launches `seconds` covers.
    pub timed: u64,
    pub seconds: f64,
}
