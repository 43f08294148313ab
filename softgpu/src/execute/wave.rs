//! A wave's registers.

use super::simd::has_bit;
use super::{LANES, PRIVATE_APERTURE, SHARED_APERTURE};
use crate::decode::operand::*;

/// A vector register, or any other 32-bit value for each lane.
pub type Vgpr = [u32; LANES];

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Aligned(Vgpr);

static ZEROS: Aligned = Aligned([0; LANES]);

/// What the waves of a launch start with.
pub struct InitialState {
    pub pc: u64,
    pub mode: u32,
    pub wave_size: usize,
}

pub struct Wave {
    /// The address of the next instruction.
    pub pc: u64,
    /// The address of the instruction that is running.
    pub current_pc: u64,
    /// The number of lanes: 32 or 64. Registers always have [`LANES`], and the rest stay disabled.
    pub size: usize,
    pub scc: bool,
    /// The `MODE` register: rounding in its lowest four bits, then what becomes of denormals.
    pub mode: u32,
    /// VGPR indexing is on: the wave is between `s_set_gpr_idx_on` and `s_set_gpr_idx_off`.
    pub is_indexing: bool,
    /// In this time slice, the wave has read something that others may change.
    pub has_polled: bool,
    /// The wave's work-items, as indices in the work-group.
    pub items: std::ops::Range<usize>,
    /// The lane that caused a fault, if the fault was one lane's.
    pub faulting_lane: Option<usize>,
    scalars: [u32; 128],
    /// The vector registers, and then the accumulators. This grows as they are first written.
    vectors: Vec<Aligned>,
    /// Private memory: for each word of the stack, every lane's value. This grows as it is used.
    scratch: Vec<Vgpr>,
}

impl Wave {
    pub fn new() -> Self {
        Self {
            pc: 0,
            current_pc: 0,
            size: LANES,
            scc: false,
            mode: 0,
            is_indexing: false,
            has_polled: false,
            items: 0..0,
            faulting_lane: None,
            scalars: [0; 128],
            vectors: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// Resets the wave. `scalars` and `ids` are its first scalar and vector registers. The others
    /// are zero.
    pub fn start(
        &mut self,
        start: &InitialState,
        scalars: &[u32],
        ids: &[Vgpr],
        items: std::ops::Range<usize>,
    ) {
        (self.pc, self.mode, self.scc, self.is_indexing, self.items) =
            (start.pc, start.mode, false, false, items);
        self.size = start.wave_size;
        self.scalars.fill(0);
        self.scalars[..scalars.len()].copy_from_slice(scalars);
        self.vectors.fill(ZEROS);
        self.scratch.clear();
        (VECTOR..).zip(ids).for_each(|(code, ids)| *self.vgpr_mut(code) = *ids);
        self.set_pair(EXEC, self.all_lanes());
    }

    pub fn all_lanes(&self) -> u64 {
        u64::MAX >> (LANES - self.items.len())
    }

    /// Whether single-precision denormals count as zero.
    #[inline(always)]
    pub fn flushes_denormals(&self) -> bool {
        self.mode & 0x30 == 0
    }

    /// A 32-bit scalar operand.
    #[inline]
    pub fn scalar(&self, code: u16, literal: u32) -> u32 {
        match code {
            0..128 => self.scalars[usize::from(code)],
            FIRST_FLOAT..=LAST_FLOAT => {
                (INLINE_FLOATS[usize::from(code - FIRST_FLOAT)] as f32).to_bits()
            }
            _ => self.pair(code, literal) as u32,
        }
    }

    /// A 64-bit scalar operand.
    #[inline]
    pub fn pair(&self, code: u16, literal: u32) -> u64 {
        match code {
            0..128 => {
                let at = usize::from(code);
                u64::from(self.scalars[(at + 1) % 128]) << 32 | u64::from(self.scalars[at])
            }
            ZERO..=SIXTY_FOUR => u64::from(code - ZERO),
            MINUS_ONE..=MINUS_SIXTEEN => (-1 - i64::from(code - MINUS_ONE)) as u64,
            SHARED_BASE => u64::from(SHARED_APERTURE) << 32,
            SHARED_LIMIT => u64::from(SHARED_APERTURE) << 32 | 0xffff_ffff,
            PRIVATE_LIMIT => u64::from(PRIVATE_APERTURE) << 32 | 0xffff_ffff,
            PRIVATE_BASE => u64::from(PRIVATE_APERTURE) << 32,
            FIRST_FLOAT..=LAST_FLOAT => INLINE_FLOATS[usize::from(code - FIRST_FLOAT)].to_bits(),
            VCCZ => u64::from(self.lane_mask(VCC) == 0),
            EXECZ => u64::from(self.exec() == 0),
            SCC => u64::from(self.scc),
            _ => u64::from(literal),
        }
    }

    #[inline]
    pub fn set_scalar(&mut self, code: u16, value: u32) {
        self.scalars[usize::from(code) % 128] = value;
    }

    pub fn scalars_mut(&mut self, first: u16, count: usize) -> Option<&mut [u32]> {
        self.scalars.get_mut(usize::from(first)..)?.get_mut(..count)
    }

    #[inline]
    pub fn set_pair(&mut self, code: u16, value: u64) {
        self.set_scalar(code, value as u32);
        self.set_scalar(code + 1, (value >> 32) as u32);
    }

    /// A mask with a bit for each lane. It takes two scalar registers, or one in a wave of 32.
    #[inline]
    pub fn lane_mask(&self, code: u16) -> u64 {
        self.pair(code, 0) & u64::MAX >> (LANES - self.size)
    }

    #[inline]
    pub fn set_lane_mask(&mut self, code: u16, mask: u64) {
        self.set_scalar(code, mask as u32);
        if self.size > 32 {
            self.set_scalar(code + 1, (mask >> 32) as u32);
        }
    }

    /// The lane that an index selects: higher bits are ignored.
    #[inline]
    pub fn wrap_lane(&self, index: u32) -> usize {
        index as usize & (self.size - 1)
    }

    #[inline(always)]
    pub fn exec(&self) -> u64 {
        u64::from(self.scalars[127]) << 32 | u64::from(self.scalars[126])
    }

    /// The lanes that are enabled, lowest first.
    pub fn active(&self) -> impl Iterator<Item = usize> + use<> {
        let mut left = self.exec();
        std::iter::from_fn(move || {
            let lane = left.trailing_zeros() as usize;
            left &= left.wrapping_sub(1);
            (lane < LANES).then_some(lane)
        })
    }

    /// A vector register. Any other operand code gives zeros.
    #[inline(always)]
    pub fn vgpr(&self, code: u16) -> &Vgpr {
        &self.vectors.get(usize::from(code.wrapping_sub(VECTOR))).unwrap_or(&ZEROS).0
    }

    #[inline(always)]
    pub fn vgpr_mut(&mut self, code: u16) -> &mut Vgpr {
        let index = usize::from(code.wrapping_sub(VECTOR)) % 1024;
        if index >= self.vectors.len() {
            self.grow(index + 1);
        }
        &mut self.vectors[index].0
    }

    #[inline]
    pub fn scratch_mut(&mut self, index: usize) -> &mut Vgpr {
        if index >= self.scratch.len() {
            self.scratch.resize(index + 1, [0; LANES]);
        }
        &mut self.scratch[index]
    }

    #[cold]
    fn grow(&mut self, rows: usize) {
        self.vectors.resize(rows, ZEROS);
    }

    /// One lane of a pair of vector registers.
    #[inline]
    pub fn lane_pair(&self, code: u16, lane: usize) -> u64 {
        u64::from(self.vgpr(code + 1)[lane]) << 32 | u64::from(self.vgpr(code)[lane])
    }

    /// Writes the lanes that `mask` enables.
    #[inline(always)]
    pub fn merge(&mut self, code: u16, values: &Vgpr, mask: u64) {
        blend(self.vgpr_mut(code), values, mask);
    }
}

#[inline(always)]
pub fn blend(row: &mut Vgpr, values: &Vgpr, mask: u64) {
    if mask == u64::MAX {
        *row = *values;
    } else {
        for lane in 0..LANES {
            row[lane] = if has_bit(mask, lane) { values[lane] } else { row[lane] };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lane_mask_takes_one_register_in_a_wave_of_32() {
        for (wave_size, mask, next) in [(32, 0xffff_ffff, 7), (64, u64::MAX, u32::MAX)] {
            let mut wave = Wave::new();
            wave.start(&InitialState { pc: 0, mode: 0, wave_size }, &[0, 7], &[], 0..wave_size);
            wave.set_lane_mask(0, wave.exec());
            assert_eq!((wave.lane_mask(0), wave.scalar(1, 0)), (mask, next));
        }
    }
}
