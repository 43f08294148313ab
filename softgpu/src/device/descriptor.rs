//! The kernel descriptor, in which a code object says how a kernel's waves must be set up.
//!
//! LLVM's "User Guide for AMDGPU Backend" defines it.

use crate::base::architecture::Architecture;
use crate::base::fault::Fault;
use crate::memory::MemoryPort;

// The byte offsets of the fields.
const SHARED_SIZE: usize = 0;
const PRIVATE_SIZE: usize = 4;
const KERNARG_SIZE: usize = 8;
const ENTRY_OFFSET: usize = 16;
const PGM_RSRC1: usize = 48;
const PGM_RSRC2: usize = 52;
/// The code properties, with the kernarg preload in the upper half.
const PROPERTIES: usize = 56;

pub struct KernelDescriptor([u32; 16]);

impl KernelDescriptor {
    pub fn read(address: u64) -> Result<Self, Fault> {
        let mut words = [0; 16];
        MemoryPort::default().read(address, bytemuck::cast_slice_mut(&mut words))?;
        Ok(Self(words))
    }

    pub fn kernarg_size(&self) -> u32 {
        self.0[KERNARG_SIZE / 4]
    }

    /// The bytes of shared memory that a work-group needs, before any that a launch adds.
    pub fn shared_size(&self) -> u32 {
        self.0[SHARED_SIZE / 4]
    }

    /// The bytes of stack that a work-item needs, as far as the compiler can tell.
    pub fn private_size(&self) -> u32 {
        self.0[PRIVATE_SIZE / 4]
    }

    fn bits(&self, field: usize, first: usize, len: usize) -> u32 {
        self.0[field / 4] >> first & ((1 << len) - 1)
    }

    /// From the descriptor to the first instruction, in bytes. It wraps around if it is negative.
    pub fn entry_offset(&self) -> u64 {
        u64::from(self.0[ENTRY_OFFSET / 4 + 1]) << 32 | u64::from(self.0[ENTRY_OFFSET / 4])
    }

    /// The first value of the `MODE` register.
    pub fn float_mode(&self) -> u32 {
        self.bits(PGM_RSRC1, 12, 8)
    }

    /// The lanes in a wave. An architecture without wave32 ignores the bit that asks for it.
    pub fn wave_size(&self, architecture: &Architecture) -> usize {
        if architecture.has_wave32 && self.bits(PROPERTIES, 10, 1) == 1 { 32 } else { 64 }
    }

    pub fn user_sgpr_count(&self) -> usize {
        self.bits(PGM_RSRC2, 1, 5) as usize
    }

    /// Whether the kernel wants the nth of the values that can be passed in user SGPRs.
    pub fn wants_user_value(&self, nth: usize) -> bool {
        self.bits(PROPERTIES, nth, 1) == 1
    }

    /// Whether the work-group's id along this axis follows the user SGPRs.
    pub fn wants_group_id(&self, axis: usize) -> bool {
        self.bits(PGM_RSRC2, 7 + axis, 1) == 1
    }

    /// Whether the SGPR after the ids gives the group's number of waves, and marks its first wave.
    pub fn wants_group_info(&self) -> bool {
        self.bits(PGM_RSRC2, 10, 1) == 1
    }

    /// The first word of the arguments that is passed in user SGPRs, and how many words are.
    pub fn kernarg_preload(&self) -> (u64, usize) {
        (self.bits(PROPERTIES, 23, 9).into(), self.bits(PROPERTIES, 16, 7) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::architecture::ARCHITECTURES;

    #[test]
    fn the_descriptor_chooses_the_wave_size_where_the_architecture_has_two() {
        let (wave64, mut wave32) = (KernelDescriptor([0; 16]), KernelDescriptor([0; 16]));
        wave32.0[PROPERTIES / 4] = 1 << 10;
        for (has_wave32, sizes) in [(false, [64, 64]), (true, [64, 32])] {
            let architecture = Architecture { has_wave32, ..ARCHITECTURES[0] };
            assert_eq!([&wave64, &wave32].map(|it| it.wave_size(&architecture)), sizes);
        }
    }
}
