//! Which buffers a pass is to look at around some work, and what it finds in them.

use hrr_api::Element;
use serde::{Deserialize, Serialize};

/// A launch, a copy or a fill.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WorkId {
    pub call: u64,
    /// For a node of a graph that is [taken apart](super::Settings::nodes), the last of its calls.
    pub node: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Inspection {
    pub work: WorkId,
    pub buffers: Vec<Floats>,
}

/// A buffer of floating-point numbers, at its recorded address.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Floats {
    pub start: u64,
    pub len: u64,
    pub element: Element,
    pub may_write: bool,
}

/// What a buffer holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Census {
    pub nans: u64,
    pub plus_infinities: u64,
    pub minus_infinities: u64,
    /// The least and the greatest finite number. For `f64` they have six digits.
    pub finite: Option<[f64; 2]>,
    /// Changes with nearly any change of the bytes.
    pub checksum: u32,
}

impl Census {
    pub fn non_finite(&self) -> u64 {
        self.nans + self.plus_infinities + self.minus_infinities
    }
}

/// What some work did to one of its buffers.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct BeforeAndAfter {
    pub before: Census,
    pub after: Census,
    /// How many elements were not finite before, and are not afterwards either.
    pub kept: u64,
}
