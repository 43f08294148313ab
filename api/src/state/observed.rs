//! What kernels were seen to touch in a replay on the software GPU. Addresses are the recorded ones.

use std::collections::HashMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Dispatch {
    /// As it is in the code object.
    pub kernel: String,
    /// They tell the nodes of a graph apart.
    pub arguments: Vec<u8>,
    /// Only what it had not written itself before.
    pub reads: Vec<Range<u64>>,
    pub writes: Vec<Range<u64>>,
    pub atomics: Vec<Range<u64>>,
    /// The address that ended it.
    pub fault: Option<u64>,
    /// The instructions that it ran whose results on hardware may be other bits.
    pub inexact: Vec<String>,
}

/// By the call that launched them.
pub type Observed = HashMap<u64, Vec<Dispatch>>;
