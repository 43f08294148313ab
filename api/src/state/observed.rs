//! What kernels were seen to touch in a replay on the software GPU. Addresses are the recorded ones.

use std::collections::HashMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// One run of a kernel.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Dispatch {
    /// The kernel's symbol in the code object.
    pub kernel: String,
    /// The kernel's arguments, which tell the nodes of a graph apart.
    pub arguments: Vec<u8>,
    /// What the kernel read, apart from bytes that it had written itself before.
    pub reads: Vec<Range<u64>>,
    pub writes: Vec<Range<u64>>,
    pub atomics: Vec<Range<u64>>,
    /// The address at which the kernel faulted.
    pub fault: Option<u64>,
    /// The instructions that the kernel ran whose results may differ in their last bits on
    /// hardware.
    pub inexact: Vec<String>,
    pub races: Vec<KernelRace>,
}

/// Two accesses by different waves of one dispatch, which nothing orders.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelRace {
    /// An offset, for shared memory.
    pub address: u64,
    pub is_shared: bool,
    /// False if one is an atomic and the other only a read.
    pub is_certain: bool,
    /// Each work-item, with what it does and its instruction, in words.
    pub sides: Vec<String>,
}

/// Dispatches, by the number of the call that launched them.
pub type Observed = HashMap<u64, Vec<Dispatch>>;
