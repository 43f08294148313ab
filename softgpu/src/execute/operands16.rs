//! Operands of 16 bits, alone and packed in pairs.

use half::f16;

use super::operands::{Operand, apply_extension, apply_output_modifiers, raw_operand};
use super::simd::map_lanes;
use super::{LANES, Wave};
use crate::decode::Inst;
use crate::decode::operand::{FIRST_FLOAT, INLINE_FLOATS, LAST_FLOAT};

/// A half-precision value, held as a double. A double holds any sum, product or fused result of
/// halves closely enough that rounding it gives the correct half.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub struct Half(pub f64);

/// Rounds to the nearest half. The step through single precision rounds to odd, which avoids an
/// error from rounding twice.
pub fn to_half(value: f64) -> f16 {
    let near = value as f32;
    let is_exact = f64::from(near) == value || !near.is_finite();
    let inner = near.to_bits() - u32::from(!is_exact && f64::from(near).abs() > value.abs());
    f16::from_f32(f32::from_bits(inner | u32::from(!is_exact)))
}

pub trait Packable: Copy {
    fn bits(self, inst: &Inst) -> u16;
}

impl Packable for u16 {
    fn bits(self, _: &Inst) -> u16 {
        self
    }
}

impl Packable for i16 {
    fn bits(self, _: &Inst) -> u16 {
        self.cast_unsigned()
    }
}

impl Packable for Half {
    fn bits(self, inst: &Inst) -> u16 {
        to_half(apply_output_modifiers(self.0, inst)).to_bits()
    }
}

impl Operand for u16 {
    #[inline(never)]
    fn read(wave: &Wave, inst: &Inst, source: usize) -> [u16; LANES] {
        let shift = (inst.op_sel >> source & 1) * 16;
        apply_extension(wave, inst, source, raw_operand(wave, inst, source))
            .map(|value| (value >> shift) as u16)
    }

    #[inline(never)]
    fn write(values: [u16; LANES], wave: &mut Wave, inst: &Inst) {
        let shift = (inst.op_sel >> 3 & 1) * 16;
        let kept = if inst.keeps_other_half { !(0xffff << shift) } else { 0 };
        let old = wave.vgpr(inst.dst);
        u32::write(
            map_lanes(|lane| old[lane] & kept | u32::from(values[lane]) << shift),
            wave,
            inst,
        );
    }
}

impl Operand for f16 {
    #[inline(never)]
    fn read(wave: &Wave, inst: &Inst, source: usize) -> [f16; LANES] {
        let row = match inst.src[source] {
            code @ FIRST_FLOAT..=LAST_FLOAT => {
                [to_half(INLINE_FLOATS[usize::from(code - FIRST_FLOAT)]).to_bits().into(); LANES]
            }
            _ => raw_operand(wave, inst, source),
        };
        let bit = |set: u8| u16::from(set >> source & 1);
        let signed = |value: u32| {
            (value >> (bit(inst.op_sel) * 16)) as u16 & !(bit(inst.abs) << 15) ^ bit(inst.neg) << 15
        };
        apply_extension(wave, inst, source, row).map(|value| f16::from_bits(signed(value)))
    }

    fn write(values: [f16; LANES], wave: &mut Wave, inst: &Inst) {
        u16::write(values.map(f16::to_bits), wave, inst);
    }
}

impl Operand for Half {
    #[inline(never)]
    fn read(wave: &Wave, inst: &Inst, source: usize) -> [Half; LANES] {
        f16::read(wave, inst, source).map(|value| Half(value.to_f64()))
    }

    #[inline(never)]
    fn write(values: [Half; LANES], wave: &mut Wave, inst: &Inst) {
        u16::write(values.map(|value| value.bits(inst)), wave, inst);
    }
}

/// Like `vector_op!`, for two 16-bit operations in one register.
macro_rules! packed_op {
    (|$($name:ident: $type:ty),*| $result:expr) => {
        |wave, inst, _| {
            use $crate::execute::{operands::Operand, operands16::Packable, simd::map_lanes};
            let [low, high] = inst.halves().map(|half| {
                let mut sources = 0..;
                $(let $name = <$type as Operand>::read(wave, &half, sources.next().unwrap_or(0));)*
                map_lanes(|lane| {
                    $(let $name = $name[lane];)*
                    u32::from($result.bits(inst))
                })
            });
            u32::write(map_lanes(|lane| high[lane] << 16 | low[lane]), wave, inst);
            $crate::execute::NEXT
        }
    };
}
pub(super) use packed_op;
