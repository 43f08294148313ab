//! Why a kernel stopped.

use super::observer::AccessKind;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Memory(u64),
    Misaligned(u64),
    Scratch(u64),
    /// Past the end of shared memory.
    Shared {
        offset: u32,
        size: u32,
    },
    /// With the earlier access.
    Race {
        offset: u32,
        item: u16,
        pc: u64,
        kind: AccessKind,
    },
    /// With a work-item that is not there.
    PartialBarrier(u16),
    /// Work that ran ahead of its turn came to what depends on the order. It is done again, so this is never shown.
    SpeculationFailed,
    /// The interpreter lacks the instruction.
    Unimplemented,
    Trap,
    /// The descriptor of an image or a sampler.
    Image,
    NotCooperative,
    Deadlock,
    /// Something about the packet or the kernel's descriptor.
    Launch(&'static str),
}
