//! Conversions to and from the types of 8 and 16 bits.

use half::f16;

use crate::decode::Inst;
use crate::execute::Handler;
use crate::execute::operands::vector_op;
use crate::execute::operands16::{Half, to_half};

/// One of gfx942's two 8-bit float formats, identified by the number of bits in its fraction. They
/// have no infinity, and the pattern of negative zero is their NaN.
#[derive(Clone, Copy)]
pub struct Float8(u8);

impl Float8 {
    const NAN: u8 = 0x80;

    pub fn named(name: &str) -> Self {
        Self(if name.contains("bf8") { 2 } else { 3 })
    }

    pub fn value(self, bits: u8) -> f32 {
        let (exponent, fraction) = ((bits & 0x7f) >> self.0, bits & !(0xff << self.0));
        let whole = f32::from(fraction | u8::from(exponent > 0) << self.0);
        let size =
            whole * 2f32.powi(i32::from(exponent.max(1)) - (64 >> self.0) - i32::from(self.0));
        match bits {
            ..Self::NAN => size,
            Self::NAN => f32::NAN,
            _ => -size,
        }
    }

    /// Rounds to nearest. A value beyond the largest becomes NaN.
    fn bits(self, value: f32) -> u8 {
        let biased = ((value.to_bits() >> 23 & 0xff) as i32 - 127 + (64 >> self.0)).max(1);
        let steps = (f64::from(value.abs())
            * 2f64.powi((64 >> self.0) + i32::from(self.0) - biased))
        .round_ties_even();
        match ((biased - 1) << self.0).saturating_add(steps as i32) {
            0 => 0,
            size @ ..0x80 => size as u8 | u8::from(value < 0.0) << 7,
            _ => Self::NAN,
        }
    }
}

fn pair(low: u16, high: u16) -> u32 {
    u32::from(high) << 16 | u32::from(low)
}

fn toward_zero(value: f32) -> u16 {
    let near = f16::from_f32(value);
    near.to_bits() - u16::from(near.to_f32().abs() > value.abs())
}

fn unsigned_norm(value: f64) -> u16 {
    (value * 65535.0).round_ties_even() as u16
}

fn signed_norm(value: f64) -> u16 {
    (value.clamp(-1.0, 1.0) * 32767.0).round_ties_even() as i16 as u16
}

fn saturated(value: i32) -> u16 {
    value.clamp(i16::MIN.into(), i16::MAX.into()) as u16
}

fn with_byte(word: u32, index: u32, value: f32) -> u32 {
    let mut bytes = word.to_le_bytes();
    bytes[index as usize % 4] = value.round_ties_even() as u8;
    u32::from_le_bytes(bytes)
}

#[rustfmt::skip]
pub fn handler(inst: &Inst) -> Option<Handler> {
    Some(match inst.name {
        "v_cvt_f16_f32" => vector_op!(|a: f32| Half(a.into())),
        "v_cvt_f32_f16" => vector_op!(|a: Half| a.0 as f32),
        "v_cvt_f16_u16" => vector_op!(|a: u16| to_half(a.into())),
        "v_cvt_f16_i16" => vector_op!(|a: i16| to_half(a.into())),
        "v_cvt_u16_f16" => vector_op!(|a: Half| a.0 as u16),
        "v_cvt_i16_f16" => vector_op!(|a: Half| a.0 as i16),
        "v_cvt_norm_u16_f16" => vector_op!(|a: Half| unsigned_norm(a.0)),
        "v_cvt_norm_i16_f16" => vector_op!(|a: Half| signed_norm(a.0)),
        "v_cvt_off_f32_i4" => vector_op!(|a: i32| (a << 28 >> 28) as f32 / 16.0),
        "v_cvt_pk_u8_f32" => vector_op!(|a: f32, b: u32, c: u32| with_byte(c, b, a)),
        "v_cvt_pk_u16_u32" => vector_op!(|a: u32, b: u32| b.min(0xffff) << 16 | a.min(0xffff)),
        "v_cvt_pk_i16_i32" => vector_op!(|a: i32, b: i32| pair(saturated(a), saturated(b))),
        "v_cvt_pkrtz_f16_f32" => vector_op!(|a: f32, b: f32| pair(toward_zero(a), toward_zero(b))),
        "v_cvt_pknorm_u16_f32" => vector_op!(|a: f32, b: f32| pair(unsigned_norm(a.into()), unsigned_norm(b.into()))),
        "v_cvt_pknorm_i16_f32" => vector_op!(|a: f32, b: f32| pair(signed_norm(a.into()), signed_norm(b.into()))),
        "v_cvt_pknorm_u16_f16" => vector_op!(|a: Half, b: Half| pair(unsigned_norm(a.0), unsigned_norm(b.0))),
        "v_cvt_pknorm_i16_f16" => vector_op!(|a: Half, b: Half| pair(signed_norm(a.0), signed_norm(b.0))),
        "v_pack_b32_f16" => vector_op!(|a: f16, b: f16| pair(a.to_bits(), b.to_bits())),
        "v_sat_pk_u8_i16" => vector_op!(|a: i32| (a >> 16).clamp(0, 255) << 8 | (a << 16 >> 16).clamp(0, 255)),
        "v_cvt_f32_fp8" | "v_cvt_f32_bf8" => vector_op!(i, _lane, |a: u32| Float8::named(i.name).value(a as u8)),
        "v_cvt_pk_f32_fp8" | "v_cvt_pk_f32_bf8" => vector_op!(i, _lane, |a: u32| {
            let [low, high] = [a, a >> 8].map(|bits| u64::from(Float8::named(i.name).value(bits as u8).to_bits()));
            high << 32 | low
        }),
        "v_cvt_pk_fp8_f32" | "v_cvt_pk_bf8_f32" => vector_op!(i, _lane, |a: f32, b: f32| u16::from_le_bytes([a, b].map(|it| Float8::named(i.name).bits(it)))),
        _ => return None,
    })
}
