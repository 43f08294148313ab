//! A wave's registers.

use super::simd::{Chunk, array, blend};
use super::{LANES, PRIVATE_APERTURE, SHARED_APERTURE};
use crate::decode::operand::*;

/// A vector register, or any other 32-bit value for each lane.
pub type Vgpr = [u32; LANES];

#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Row(Vgpr);

impl Row {
    const ZEROS: Self = Self([0; LANES]);

    #[inline(always)]
    pub fn chunk(&self, chunk: usize) -> &Chunk {
        &self.0.as_chunks().0[chunk]
    }

    #[inline(always)]
    pub fn chunk_mut(&mut self, chunk: usize) -> &mut Chunk {
        &mut self.0.as_chunks_mut().0[chunk]
    }
}

/// A slot for each scalar operand code, and a last one that all vector registers share.
type Scalars = [u32; TEMPORARY as usize + 1];

/// The registers are zero, and the constants have their values.
const FIRST_SCALARS: Scalars = {
    let (mut all, mut code) = ([0; _], ZERO);
    while code < TEMPORARY {
        all[code as usize] = match code {
            FIRST_FLOAT..=LAST_FLOAT => {
                (INLINE_FLOATS[(code - FIRST_FLOAT) as usize] as f32).to_bits()
            }
            _ => constant(code) as u32,
        };
        code += 1;
    }
    all
};

/// The 64 bits of a constant operand, or zero for any other code.
const fn constant(code: u16) -> u64 {
    match code {
        ZERO..=SIXTY_FOUR => (code - ZERO) as u64,
        MINUS_ONE..=MINUS_SIXTEEN => !((code - MINUS_ONE) as u64),
        SHARED_BASE => (SHARED_APERTURE as u64) << 32,
        SHARED_LIMIT => (SHARED_APERTURE as u64) << 32 | 0xffff_ffff,
        PRIVATE_BASE => (PRIVATE_APERTURE as u64) << 32,
        PRIVATE_LIMIT => (PRIVATE_APERTURE as u64) << 32 | 0xffff_ffff,
        FIRST_FLOAT..=LAST_FLOAT => INLINE_FLOATS[(code - FIRST_FLOAT) as usize].to_bits(),
        _ => 0,
    }
}

#[inline(always)]
fn place(code: u16) -> usize {
    code.saturating_sub(TEMPORARY - 1).into()
}

/// What the waves of a launch start with.
pub struct InitialState {
    pub pc: u64,
    pub mode: u32,
    pub wave_size: usize,
}

/// An instruction with which a wave may be waiting.
#[derive(Clone, Copy, Default)]
pub struct Poll {
    pub pc: u64,
    pub lanes: u64,
    /// The global memory that its first lane looked at, if it looked at any.
    pub address: Option<u64>,
}

/// How many registers an operand has.
#[derive(Clone, Copy, PartialEq)]
pub enum Width {
    Nothing,
    Word,
    Pair,
    /// Two values of 32 bits, each of which may come from either register of a pair.
    TwoWords,
    /// A bit for each lane.
    Mask,
}

/// The operands of an instruction whose lanes are independent.
#[derive(Clone, Copy)]
pub struct Shape {
    pub sources: [Width; 3],
    pub result: Width,
    /// It also writes a lane mask.
    pub has_flag: bool,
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
    pub last_poll: Poll,
    /// The wave's work-items, as indices in the work-group.
    pub items: std::ops::Range<usize>,
    /// The lane that caused a fault, if the fault was one lane's.
    pub faulting_lane: Option<usize>,
    /// That of the last such instruction. Only its handler's types know it.
    pub shape: Option<Shape>,
    /// A bit for each of the `size` lanes.
    whole: u64,
    /// The enabled lanes are those of `EXEC` that are in the first mask, and all in the second.
    exec_filter: [u64; 2],
    scalars: Scalars,
    /// A row of zeros, the temporary and vector registers, and then the accumulators. This grows as
    /// they are first written.
    rows: Vec<Row>,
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
            last_poll: Poll::default(),
            items: 0..0,
            faulting_lane: None,
            shape: None,
            whole: u64::MAX,
            exec_filter: [u64::MAX, 0],
            scalars: FIRST_SCALARS,
            rows: vec![Row::ZEROS],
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
        (self.size, self.whole) = (start.wave_size, u64::MAX >> (LANES - start.wave_size));
        self.override_exec(None);
        self.scalars[..=ZERO.into()].fill(0);
        self.scalars[..scalars.len()].copy_from_slice(scalars);
        self.rows.iter_mut().skip(place(VECTOR)).for_each(|row| *row = Row::ZEROS);
        self.scratch.clear();
        (VECTOR..).zip(ids).for_each(|(code, ids)| *self.vgpr_mut(code) = *ids);
        self.set_pair(EXEC, self.all_lanes());
    }

    /// Its place among the waves of its group.
    #[inline(always)]
    pub fn index(&self) -> usize {
        self.items.start >> self.size.trailing_zeros()
    }

    pub fn all_lanes(&self) -> u64 {
        u64::MAX >> (LANES - self.items.len())
    }

    /// Whether single-precision denormals count as zero.
    #[inline(always)]
    pub fn flushes_denormals(&self) -> bool {
        self.mode & 0x30 == 0
    }

    /// Whether a conversion to an 8-bit float gives the largest value in place of an overflow.
    pub fn saturates_floats(&self) -> bool {
        self.mode >> 23 & 1 == 1
    }

    /// A 32-bit scalar operand. A vector register gives zero.
    #[inline(always)]
    pub fn scalar(&self, code: u16, literal: u32) -> u32 {
        let value = self.scalars[usize::from(code.min(TEMPORARY))];
        if code == LITERAL { literal } else { value }
    }

    /// A 64-bit scalar operand. A vector register gives zero.
    #[inline(always)]
    pub fn pair(&self, code: u16, literal: u32) -> u64 {
        match code {
            0..ZERO | NULL => {
                let at = usize::from(code);
                u64::from(self.scalars[at + 1]) << 32 | u64::from(self.scalars[at])
            }
            VCCZ.. => self.scalar(code, literal).into(),
            _ => constant(code),
        }
    }

    /// Makes the operands that read a flag current.
    pub fn update_flags(&mut self) {
        self.set_scalar(VCCZ, (self.lane_mask(VCC) == 0).into());
        self.set_scalar(EXECZ, (self.exec() == 0).into());
        self.set_scalar(SCC, self.scc.into());
    }

    #[inline(always)]
    pub fn set_scalar(&mut self, code: u16, value: u32) {
        self.scalars[usize::from(code as u8)] = value;
    }

    #[inline(always)]
    pub fn scalars_mut(&mut self, first: u16, count: usize) -> Option<&mut [u32]> {
        self.scalars[..ZERO.into()].get_mut(usize::from(first)..)?.get_mut(..count)
    }

    #[inline(always)]
    pub fn set_pair(&mut self, code: u16, value: u64) {
        self.set_scalar(code, value as u32);
        self.set_scalar(code + 1, (value >> 32) as u32);
    }

    /// A mask with a bit for each lane. It takes two scalar registers, or one in a wave of 32.
    #[inline(always)]
    pub fn lane_mask(&self, code: u16) -> u64 {
        self.pair(code, 0) & self.whole
    }

    #[inline(always)]
    pub fn set_lane_mask(&mut self, code: u16, mask: u64) {
        self.set_scalar(code, mask as u32);
        if self.size > 32 {
            self.set_scalar(code + 1, (mask >> 32) as u32);
        }
    }

    /// The lanes that are enabled.
    #[inline(always)]
    pub fn exec(&self) -> u64 {
        self.pair(EXEC, 0) & self.exec_filter[0] | self.exec_filter[1]
    }

    /// Enables these lanes whatever `EXEC` holds, or with `None` goes back to those of `EXEC`.
    #[inline(always)]
    pub fn override_exec(&mut self, lanes: Option<u64>) {
        self.exec_filter = lanes.map_or([self.whole, 0], |lanes| [0, lanes]);
    }

    /// Does the rest of an instruction, which is left for only these lanes.
    #[cold]
    #[inline(never)]
    pub fn only_on<T>(&mut self, lanes: u64, work: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.exec_filter, [0, lanes]);
        let result = work(self);
        self.exec_filter = before;
        result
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

    /// Where a vector register is among the rows. Any other operand is the row of zeros.
    #[inline(always)]
    pub fn row_index(&self, code: u16) -> usize {
        if place(code) < self.rows.len() { place(code) } else { 0 }
    }

    /// All rows, and the index of the first of `count` registers that may be written.
    #[inline(always)]
    pub fn rows_for(&mut self, first: u16, count: usize) -> (&mut [Row], usize) {
        let index = place(first).max(1);
        if index + count > self.rows.len() {
            self.grow(index + count);
        }
        (&mut self.rows, index)
    }

    /// A vector register. Any other operand code gives zeros.
    #[inline(always)]
    pub fn vgpr(&self, code: u16) -> &Vgpr {
        &self.rows[self.row_index(code)].0
    }

    /// Each lane's value of any 32-bit operand.
    #[inline(always)]
    pub fn row(&self, code: u16, literal: u32) -> Vgpr {
        let (row, scalar) = (self.vgpr(code), self.scalar(code, literal));
        array(|lane| row[lane] | scalar)
    }

    #[inline(always)]
    pub fn vgpr_mut(&mut self, code: u16) -> &mut Vgpr {
        let (rows, index) = self.rows_for(code, 1);
        &mut rows[index].0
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
        self.rows.resize(rows, Row::ZEROS);
    }

    /// Writes the enabled lanes of a vector register.
    #[inline(always)]
    pub fn write(&mut self, code: u16, values: &Vgpr) {
        let exec = self.exec();
        blend(self.vgpr_mut(code), values, exec);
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
