//! A wave's registers, and the operand codes that name them.

use super::simd::has_bit;
use super::{LANES, PRIVATE_APERTURE, SHARED_APERTURE};

pub type Vgpr = [u32; LANES];

pub const VCC: u16 = 106;
pub const M0: u16 = 124;
pub const EXEC: u16 = 126;
pub const LITERAL: u16 = 255;
/// Operand codes of the first vector register and of the first accumulator.
pub const VECTOR: u16 = 256;
pub const ACCUMULATOR: u16 = 512;

pub const INLINE_FLOATS: [f64; 9] =
    [0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, f64::from_bits(0x3fc4_5f30_6dc9_c882)];

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Aligned(Vgpr);

static ZEROS: Aligned = Aligned([0; LANES]);

/// What the waves of a launch start with.
pub struct InitialState {
    pub pc: u64,
    pub mode: u32,
}

pub struct Wave {
    /// Of the next instruction, and of the one at work.
    pub pc: u64,
    pub current: u64,
    pub scc: bool,
    /// The `MODE` register: rounding in its lowest four bits, then what becomes of denormals.
    pub mode: u32,
    /// Between `s_set_gpr_idx_on` and `s_set_gpr_idx_off`.
    pub is_indexing: bool,
    /// In this turn, it has looked for something that others may change.
    pub has_polled: bool,
    /// The work-items of the group that its lanes are.
    pub items: std::ops::Range<usize>,
    /// The lane that an instruction failed for, if it was not for all.
    pub faulting_lane: Option<usize>,
    scalars: [u32; 128],
    /// Both are grown as they are first written.
    vectors: Vec<Aligned>,
    /// Private memory, a word of each lane in a row.
    scratch: Vec<Vgpr>,
}

impl Wave {
    pub fn new() -> Self {
        let (
            pc,
            current,
            scc,
            mode,
            is_indexing,
            has_polled,
            items,
            faulting_lane,
            vectors,
            scratch,
        ) = Default::default();
        Self {
            pc,
            current,
            scc,
            mode,
            is_indexing,
            has_polled,
            items,
            faulting_lane,
            scalars: [0; 128],
            vectors,
            scratch,
        }
    }

    /// `scalars` and `ids` are the first registers of their kind. The others are zero.
    pub fn start(
        &mut self,
        start: &InitialState,
        scalars: &[u32],
        ids: &[Vgpr],
        items: std::ops::Range<usize>,
    ) {
        (self.pc, self.mode, self.scc, self.is_indexing, self.items) =
            (start.pc, start.mode, false, false, items);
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
            240..=248 => (INLINE_FLOATS[usize::from(code - 240)] as f32).to_bits(),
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
            128..=192 => u64::from(code - 128),
            193..=208 => (192 - i64::from(code)) as u64,
            235 => u64::from(SHARED_APERTURE) << 32,
            236 => u64::from(SHARED_APERTURE) << 32 | 0xffff_ffff,
            238 => u64::from(PRIVATE_APERTURE) << 32 | 0xffff_ffff,
            237 => u64::from(PRIVATE_APERTURE) << 32,
            240..=248 => INLINE_FLOATS[usize::from(code - 240)].to_bits(),
            251 => u64::from(self.pair(VCC, 0) == 0),
            252 => u64::from(self.exec() == 0),
            253 => u64::from(self.scc),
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

    /// Zeros for a code that is no vector register.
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
