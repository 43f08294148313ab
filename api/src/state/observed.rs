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
    /// Whether values from unwritten device memory were followed, so that `findings` has each use.
    pub follows_values: bool,
    pub findings: Vec<KernelFinding>,
}

/// A mistake inside a kernel.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelFinding {
    pub kind: KernelMistake,
    pub is_certain: bool,
    /// The global memory that it is about.
    pub address: Option<u64>,
    /// The work-items, with what they do and their instructions.
    pub text: String,
    /// Is the same for the same mistake in another dispatch.
    pub key: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KernelMistake {
    Race,
    /// It loaded a value that was never written, and this call branches on it or makes an address of it.
    UnwrittenUsedIn(u64),
    /// It loaded such a value, and this call brings something computed from it to the host.
    UnwrittenReadBackBy(u64),
    PastSharedMemory,
    DivergentBarrier,
    MissingWait,
}

/// Dispatches, by the number of the call that launched them.
pub type Observed = HashMap<u64, Vec<Dispatch>>;
