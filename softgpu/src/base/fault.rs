//! Why a kernel stopped, or could not start.

use super::mistake::Use;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("memory access fault at {0:#x}")]
    Memory(u64),
    #[error("misaligned atomic at {0:#x}")]
    Misaligned(u64),
    #[error("stack access out of range at offset {0:#x}")]
    Scratch(u64),
    /// An access past the end of shared memory.
    #[error("out-of-bounds access at offset {offset} of {size} bytes of shared memory")]
    Shared { offset: u32, size: u32 },
    /// `item`, `pc` and `how` describe the earlier of the two accesses.
    #[error("race at offset {offset} of shared memory")]
    Race { offset: u32, item: u16, pc: u64, how: Use },
    /// Holds a work-item that is not at the barrier.
    #[error("a barrier that only part of the work-group reaches")]
    PartialBarrier(u16),
    /// A work-group that ran speculatively did something that depends on the order of groups. It is
    /// run again in order, so no user sees this.
    #[error("speculation failed")]
    SpeculationFailed,
    #[error("instruction not implemented")]
    Unimplemented,
    #[error("trap")]
    Trap,
    /// The descriptor of an image or a sampler is invalid.
    #[error("not a valid texture or surface object")]
    Image,
    #[error("grid barrier outside a cooperative launch")]
    NotCooperative,
    #[error("a work-group never reaches the grid barrier")]
    Deadlock,
    #[error("cannot launch: {0}")]
    Launch(LaunchError),
}

/// What is wrong with a packet, or with its kernel's descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LaunchError {
    #[error("unknown packet type")]
    PacketType,
    #[error("no such kernel")]
    NoSuchKernel,
    #[error("the kernel sets a rounding mode, and only round-to-nearest is supported")]
    Rounding,
    #[error("the work-group is empty or too large")]
    GroupSize,
}
