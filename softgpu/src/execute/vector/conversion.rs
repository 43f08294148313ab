//! Conversions to and from the types of 16 bits, and bytes.

use crate::decode::Inst;
use crate::execute::Handler;
use crate::execute::float16::{half_bits, half_value};
use crate::execute::lanewise::{rare_op, vector_op};
use crate::execute::operands::{Bfloat, Bits, Half};

fn toward_zero(value: f32) -> u16 {
    let near = half_bits(value);
    near as u16 - u16::from(half_value(near).abs() > value.abs())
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
        "v_cvt_f16_f32" => vector_op!(|a: f32| Half(a)),
        "v_cvt_f32_f16" => vector_op!(|a: Half| a.0),
        "v_cvt_f16_u16" => vector_op!(|a: u16| Half(a.into())),
        "v_cvt_f16_i16" => vector_op!(|a: i16| Half(a.into())),
        "v_cvt_u16_f16" => rare_op!(|a: Half| a.0 as u16),
        "v_cvt_i16_f16" => rare_op!(|a: Half| a.0 as i16),
        "v_cvt_norm_u16_f16" => rare_op!(|a: Half| unsigned_norm(a.0.into())),
        "v_cvt_norm_i16_f16" => rare_op!(|a: Half| signed_norm(a.0.into())),
        "v_cvt_off_f32_i4" => rare_op!(|a: i32| (a << 28 >> 28) as f32 / 16.0),
        "v_cvt_pk_u8_f32" => rare_op!(|a: f32, b: u32, c: u32| with_byte(c, b, a)),
        "v_cvt_pk_u16_u32" => rare_op!(|a: u32, b: u32| b.min(0xffff) << 16 | a.min(0xffff)),
        "v_cvt_pk_i16_i32" => rare_op!(|a: i32, b: i32| [saturated(a), saturated(b)]),
        "v_cvt_pkrtz_f16_f32" => rare_op!(|a: f32, b: f32| [toward_zero(a), toward_zero(b)]),
        "v_cvt_pknorm_u16_f32" => rare_op!(|a: f32, b: f32| [unsigned_norm(a.into()), unsigned_norm(b.into())]),
        "v_cvt_pknorm_i16_f32" => rare_op!(|a: f32, b: f32| [signed_norm(a.into()), signed_norm(b.into())]),
        "v_cvt_pknorm_u16_f16" => rare_op!(|a: Half, b: Half| [unsigned_norm(a.0.into()), unsigned_norm(b.0.into())]),
        "v_cvt_pknorm_i16_f16" => rare_op!(|a: Half, b: Half| [signed_norm(a.0.into()), signed_norm(b.0.into())]),
        "v_pack_b32_f16" => vector_op!(|a: Bits<u16>, b: Bits<u16>| [a.0, b.0]),
        "v_sat_pk_u8_i16" => rare_op!(|a: i32| ((a >> 16).clamp(0, 255) << 8 | (a << 16 >> 16).clamp(0, 255)) as u16),
        "v_cvt_pk_f16_f32" => rare_op!(|a: f32, b: f32| [Half(a), Half(b)]),
        "v_cvt_pk_bf16_f32" => vector_op!(|a: f32, b: f32| [Bfloat(a), Bfloat(b)]),
        "v_cvt_f32_bf16" => rare_op!(|a: Bfloat| a.0),
        "v_cvt_pk_i16_f32" => rare_op!(|a: f32, b: f32| [a as i16, b as i16]),
        "v_cvt_pk_u16_f32" => rare_op!(|a: f32, b: f32| [a as u16, b as u16]),
        "v_cvt_i32_i16" => rare_op!(|a: i16| i32::from(a)),
        "v_cvt_u32_u16" => rare_op!(|a: u16| u32::from(a)),
        "v_ashr_pk_i8_i32" => rare_op!(|a: i32, b: i32, c: u32| u16::from_le_bytes([a, b].map(|it| it.wrapping_shr(c).clamp(-128, 127) as u8))),
        "v_ashr_pk_u8_i32" => rare_op!(|a: i32, b: i32, c: u32| u16::from_le_bytes([a, b].map(|it| it.wrapping_shr(c).clamp(0, 255) as u8))),
        _ => return None,
    })
}
