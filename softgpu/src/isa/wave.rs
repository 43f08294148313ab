//! A wave's registers, and the operand codes that name them.

use super::{LANES, PRIVATE_APERTURE, SHARED_APERTURE};

pub type Row = [u32; LANES];

pub const VCC: u16 = 106;
pub const EXEC: u16 = 126;
pub const LITERAL: u16 = 255;
/// Operand codes of the first vector register and of the first accumulator.
pub const VECTOR: u16 = 256;
pub const ACCUMULATOR: u16 = 512;

const INLINE_FLOATS: [f64; 9] =
    [0.5, -0.5, 1.0, -1.0, 2.0, -2.0, 4.0, -4.0, f64::from_bits(0x3fc4_5f30_6dc9_c882)];

pub struct Wave {
    pub pc: u64,
    pub scc: bool,
    scalars: [u32; 128],
    /// Grown as registers are first written.
    vectors: Vec<Row>,
    /// Private memory, with the lanes' words interleaved. Grown on demand.
    pub scratch: Vec<u8>,
}

impl Wave {
    pub fn new() -> Self {
        Self { pc: 0, scc: false, scalars: [0; 128], vectors: Vec::new(), scratch: Vec::new() }
    }

    pub fn start(&mut self, pc: u64, scalars: impl Iterator<Item = u32>, ids: Row, lanes: usize) {
        self.pc = pc;
        self.scalars.iter_mut().zip(scalars).for_each(|(register, value)| *register = value);
        *self.row_mut(VECTOR) = ids;
        self.set_pair(EXEC, u64::MAX >> (LANES - lanes));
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
            237 => u64::from(PRIVATE_APERTURE) << 32,
            240..=248 => INLINE_FLOATS[usize::from(code - 240)].to_bits(),
            251 => u64::from(self.pair(VCC, 0) == 0),
            252 => u64::from(self.exec() == 0),
            253 => u64::from(self.scc),
            _ => u64::from(literal),
        }
    }

    pub fn set_scalar(&mut self, code: u16, value: u32) {
        self.scalars[usize::from(code) % 128] = value;
    }

    pub fn set_pair(&mut self, code: u16, value: u64) {
        self.set_scalar(code, value as u32);
        self.set_scalar(code + 1, (value >> 32) as u32);
    }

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

    #[inline]
    pub fn row(&self, code: u16) -> &Row {
        self.vectors.get(usize::from(code.wrapping_sub(VECTOR))).unwrap_or(&[0; LANES])
    }

    #[inline]
    pub fn row_mut(&mut self, code: u16) -> &mut Row {
        let index = usize::from(code.wrapping_sub(VECTOR)) % 1024;
        if index >= self.vectors.len() {
            self.vectors.resize(index + 16, [0; LANES]);
        }
        &mut self.vectors[index]
    }

    /// One lane of a pair of vector registers.
    #[inline]
    pub fn lane_pair(&self, code: u16, lane: usize) -> u64 {
        u64::from(self.row(code + 1)[lane]) << 32 | u64::from(self.row(code)[lane])
    }

    /// Writes the lanes that `mask` enables.
    pub fn merge(&mut self, code: u16, values: &Row, mask: u64) {
        let row = self.row_mut(code);
        if mask == u64::MAX {
            *row = *values;
        } else {
            for lane in (0..LANES).filter(|lane| mask >> lane & 1 == 1) {
                row[lane] = values[lane];
            }
        }
    }
}
