//! Single and double precision, rounded to nearest.
//!
//! Where hardware approximates (reciprocals, roots, `exp`, `log`, `sin`, `cos`), the host's result
//! stands in. Division is done whole by the last instruction of the compiler's sequence, so the
//! scaling steps before it need not scale.

use std::f64::consts::TAU;
use std::num::FpCategory;

use crate::decode::Inst;
use crate::execute::Handler;
use crate::execute::arithmetic::Float;
use crate::execute::lanewise::{float_op, rare_op, vector_op};
use crate::execute::operands::Operand;

/// The first 1,216 bits of 2/π.
const TWO_OVER_PI: [u64; 19] = [
    0xa2f9_836e_4e44_1529,
    0xfc27_57d1_f534_ddc0,
    0xdb62_9599_3c43_9041,
    0xfe51_63ab_debb_c561,
    0xb724_6e3a_424d_d2e0,
    0x0649_2eea_09d1_921c,
    0xfe1d_eb1c_b129_a73e,
    0xe882_35f5_2ebb_4484,
    0xe99c_7026_b45f_7e41,
    0x3991_d639_8353_39f4,
    0x9c84_5f8b_bdf9_283b,
    0x1ff8_97ff_de05_980f,
    0xef2f_118b_5a0a_6d1f,
    0x6d36_7ecf_27cb_09b7,
    0x4f46_3f66_9e5f_ea2d,
    0x7527_bac7_ebe5_f17b,
    0x3d07_39f7_8a52_92ea,
    0x6bfb_5fb1_1f8d_5d08,
    0x5603_3046_fc7b_6bab,
];

/// `v_trig_preop_f64`: 53 bits of 2/π, past those whose product with `value` is a whole number of
/// turns.
fn part_of_two_over_pi(value: f64, part: u32) -> f64 {
    let biased = (value.to_bits() >> 52 & 0x7ff) as usize;
    let skipped = part as usize % 32 * 53 + biased.saturating_sub(1077);
    let word = |at: usize| u128::from(TWO_OVER_PI.get(skipped / 64 + at).copied().unwrap_or(0));
    let bits = (word(0) << 64 | word(1)) << (skipped % 64) >> 75;
    scale(bits as f64, if biased >= 1968 { 128 } else { 0 } - 53 - skipped as i32)
}

/// The sine of an angle in turns, which is exact at each quarter.
pub fn sine(turns: f64) -> f64 {
    let within = turns - turns.round_ties_even();
    let folded = if within.abs() > 0.25 { 0.5f64.copysign(within) - within } else { within };
    if turns == 0.0 { turns } else { (folded * TAU).sin() }
}

pub fn cosine(turns: f64) -> f64 {
    sine(turns.fract() + 0.25)
}

/// `v_mad_f32`: a multiply-add that rounds twice, and flushes denormals.
#[inline(always)]
pub fn unfused(a: f32, b: f32, c: f32) -> f32 {
    a.flushed().times(b.flushed()).flushed().plus(c.flushed()).flushed()
}

/// As in Direct3D 9, zero times anything is zero.
fn legacy_product(a: f32, b: f32) -> f32 {
    if a == 0.0 || b == 0.0 { 0.0 } else { a.times(b) }
}

/// The face of a cube that a direction points at, the place on it, and twice the distance to it.
fn cube(x: f32, y: f32, z: f32) -> [f32; 4] {
    match () {
        _ if z.abs() >= x.abs() && z.abs() >= y.abs() && z < 0.0 => [5.0, -x, -y, 2.0 * z],
        _ if z.abs() >= x.abs() && z.abs() >= y.abs() => [4.0, x, -y, 2.0 * z],
        _ if y.abs() >= x.abs() && y < 0.0 => [3.0, x, -z, 2.0 * y],
        _ if y.abs() >= x.abs() => [2.0, x, z, 2.0 * y],
        _ if x < 0.0 => [1.0, z, -y, 2.0 * x],
        _ => [0.0, -z, -y, 2.0 * x],
    }
}

#[inline(always)]
pub fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// `value` × 2^`exponent`, rounded once: the step that can underflow comes last.
pub fn scale(mut value: f64, exponent: i32) -> f64 {
    let exponent = exponent.clamp(-2200, 2200);
    value *= power_of_two(exponent % 900);
    for _ in 0..(exponent / 900).abs() {
        value *= power_of_two(900 * exponent.signum());
    }
    value
}

/// The power of two that brings `value` into [0.5, 1).
pub fn exponent(value: f64) -> i32 {
    match value.classify() {
        FpCategory::Normal => (value.to_bits() >> 52 & 0x7ff) as i32 - 1022,
        FpCategory::Subnormal => exponent(value * power_of_two(64)) - 64,
        _ => 0,
    }
}

pub fn mantissa(value: f64) -> f64 {
    scale(value, -exponent(value))
}

#[inline(always)]
pub fn median(a: f32, b: f32, c: f32) -> f32 {
    let (low, has_nan) = (a.lesser(b), a.is_nan() | b.is_nan() | c.is_nan());
    if has_nan { low.lesser(c) } else { low.greater(a.greater(b).lesser(c)) }
}

/// A fraction that rounded up to 1 becomes the largest value below it.
pub fn below_one<T: PartialOrd>(fraction: T, limit: T) -> T {
    if fraction > limit { limit } else { fraction }
}

#[rustfmt::skip]
pub fn handler(inst: &Inst) -> Option<Handler> {
    Some(match inst.name {
        "v_add_f32" => float_op!(f32, (), |a, b, ()| a + b, a.plus(b)),
        "v_sub_f32" => vector_op!(|a: f32, b: f32| a - b),
        "v_subrev_f32" => vector_op!(|a: f32, b: f32| b - a),
        "v_fmac_f64" | "v_fma_f64" | "v_div_fmas_f64" => float_op!(f64, f64, |a, b, c| a.mul_add(b, c), a.fused(b, c)),
        "v_mul_f32" => float_op!(f32, (), |a, b, ()| a * b, a.times(b)),
        "v_min_f32" => vector_op!(|a: f32, b: f32| a.lesser(b)),
        "v_max_f32" => vector_op!(|a: f32, b: f32| a.greater(b)),
        "v_mac_f32" | "v_madmk_f32" | "v_madak_f32" | "v_mad_f32" => vector_op!(|a: f32, b: f32, c: f32| unfused(a, b, c)),
        "v_mul_legacy_f32" => rare_op!(|a: f32, b: f32| legacy_product(a, b)),
        "v_mad_legacy_f32" => rare_op!(|a: f32, b: f32, c: f32| unfused(legacy_product(a.flushed(), b.flushed()), 1.0, c)),
        "v_cubeid_f32" => rare_op!(|a: f32, b: f32, c: f32| cube(a, b, c)[0]),
        "v_cubesc_f32" => rare_op!(|a: f32, b: f32, c: f32| cube(a, b, c)[1]),
        "v_cubetc_f32" => rare_op!(|a: f32, b: f32, c: f32| cube(a, b, c)[2]),
        "v_cubema_f32" => rare_op!(|a: f32, b: f32, c: f32| cube(a, b, c)[3]),
        "v_trig_preop_f64" => rare_op!(|a: f64, b: u32| part_of_two_over_pi(a, b)),
        "v_fmac_f32" | "v_fmamk_f32" | "v_fmaak_f32" | "v_fma_f32" | "v_div_fmas_f32" => float_op!(f32, f32, |a, b, c| a.mul_add(b, c), a.fused(b, c)),
        "v_cvt_i32_f64" => rare_op!(|a: f64| a as i32),
        "v_cvt_f64_i32" => vector_op!(|a: i32| f64::from(a)),
        "v_cvt_f32_i32" => vector_op!(|a: i32| a as f32),
        "v_cvt_f32_u32" => vector_op!(|a: u32| a as f32),
        "v_cvt_u32_f32" => vector_op!(|a: f32| a as u32),
        "v_cvt_i32_f32" => vector_op!(|a: f32| a as i32),
        "v_cvt_rpi_i32_f32" => rare_op!(|a: f32| (f64::from(a) + 0.5).floor() as i32),
        "v_cvt_flr_i32_f32" => rare_op!(|a: f32| a.floor() as i32),
        "v_cvt_f32_f64" => vector_op!(|a: f64| a as f32),
        "v_cvt_f64_f32" => vector_op!(|a: f32| f64::from(a)),
        "v_cvt_f32_ubyte0" => vector_op!(|a: u32| f32::from(a as u8)),
        "v_cvt_f32_ubyte1" => vector_op!(|a: u32| f32::from((a >> 8) as u8)),
        "v_cvt_f32_ubyte2" => vector_op!(|a: u32| f32::from((a >> 16) as u8)),
        "v_cvt_f32_ubyte3" => vector_op!(|a: u32| f32::from((a >> 24) as u8)),
        "v_cvt_u32_f64" => rare_op!(|a: f64| a as u32),
        "v_cvt_f64_u32" => vector_op!(|a: u32| f64::from(a)),
        "v_trunc_f64" => vector_op!(|a: f64| a.trunc().or_nan(a)),
        "v_ceil_f64" => vector_op!(|a: f64| a.ceil().or_nan(a)),
        "v_rndne_f64" => vector_op!(|a: f64| a.round_ties_even().or_nan(a)),
        "v_floor_f64" => vector_op!(|a: f64| a.floor().or_nan(a)),
        "v_fract_f32" => vector_op!(|a: f32| below_one((a - a.floor()).or_nan(a), 1f32.next_down())),
        "v_trunc_f32" => vector_op!(|a: f32| a.trunc().or_nan(a)),
        "v_ceil_f32" => vector_op!(|a: f32| a.ceil().or_nan(a)),
        "v_rndne_f32" => vector_op!(|a: f32| a.round_ties_even().or_nan(a)),
        "v_floor_f32" => vector_op!(|a: f32| a.floor().or_nan(a)),
        "v_exp_f32" | "v_exp_legacy_f32" => rare_op!(|a: f32| f64::from(a).exp2() as f32),
        "v_log_f32" | "v_log_legacy_f32" => rare_op!(|a: f32| f64::from(a).log2() as f32),
        "v_rcp_f32" | "v_rcp_iflag_f32" => vector_op!(|a: f32| a.recip()),
        "v_rsq_f32" => vector_op!(|a: f32| f64::from(a).sqrt().recip() as f32),
        "v_rcp_f64" => vector_op!(|a: f64| a.recip()),
        "v_rsq_f64" => vector_op!(|a: f64| a.sqrt().recip()),
        "v_sqrt_f32" => vector_op!(|a: f32| a.sqrt()),
        "v_sqrt_f64" => vector_op!(|a: f64| a.sqrt()),
        "v_sin_f32" => rare_op!(|a: f32| sine(a.into()) as f32),
        "v_cos_f32" => rare_op!(|a: f32| cosine(a.into()) as f32),
        "v_frexp_exp_i32_f64" => rare_op!(|a: f64| exponent(a)),
        "v_frexp_mant_f64" => rare_op!(|a: f64| mantissa(a)),
        "v_fract_f64" => vector_op!(|a: f64| below_one((a - a.floor()).or_nan(a), 1f64.next_down())),
        "v_frexp_exp_i32_f32" => rare_op!(|a: f32| exponent(a.into())),
        "v_frexp_mant_f32" => rare_op!(|a: f32| mantissa(a.into()) as f32),
        "v_min3_f32" => vector_op!(|a: f32, b: f32, c: f32| a.lesser(b).lesser(c)),
        "v_max3_f32" => vector_op!(|a: f32, b: f32, c: f32| a.greater(b).greater(c)),
        "v_med3_f32" => vector_op!(|a: f32, b: f32, c: f32| median(a, b, c)),
        "v_div_fixup_f32" => vector_op!(|_estimate: f32, divisor: f32, dividend: f32| dividend / divisor),
        "v_div_fixup_f64" => vector_op!(|_estimate: f64, divisor: f64, dividend: f64| dividend / divisor),
        "v_div_scale_f32" => vector_op!(|a: f32| (a, false)),
        "v_div_scale_f64" => vector_op!(|a: f64| (a, false)),
        "v_add_f64" => float_op!(f64, (), |a, b, ()| a + b, a.plus(b)),
        "v_mul_f64" => float_op!(f64, (), |a, b, ()| a * b, a.times(b)),
        "v_min_f64" => vector_op!(|a: f64, b: f64| a.lesser(b)),
        "v_max_f64" => vector_op!(|a: f64, b: f64| a.greater(b)),
        "v_ldexp_f64" => rare_op!(|a: f64, b: i32| scale(a, b)),
        "v_ldexp_f32" => vector_op!(|a: f32, b: i32| (f64::from(a) * power_of_two(b.clamp(-400, 400))) as f32),
        "v_fma_dx9_zero_f32" | "v_fmac_dx9_zero_f32" => rare_op!(|a: f32, b: f32, c: f32| if a == 0.0 || b == 0.0 { c } else { a.fused(b, c) }),
        "v_minmax_f32" => vector_op!(|a: f32, b: f32, c: f32| a.lesser(b).greater(c)),
        "v_maxmin_f32" => vector_op!(|a: f32, b: f32, c: f32| a.greater(b).lesser(c)),
        "v_minimum_f32" => rare_op!(|a: f32, b: f32| a.least(b)),
        "v_maximum_f32" => rare_op!(|a: f32, b: f32| a.greatest(b)),
        "v_minimum_f64" => rare_op!(|a: f64, b: f64| a.least(b)),
        "v_maximum_f64" => rare_op!(|a: f64, b: f64| a.greatest(b)),
        "v_minimum3_f32" => rare_op!(|a: f32, b: f32, c: f32| a.least(b).least(c)),
        "v_maximum3_f32" => rare_op!(|a: f32, b: f32, c: f32| a.greatest(b).greatest(c)),
        "v_minimummaximum_f32" => rare_op!(|a: f32, b: f32, c: f32| a.least(b).greatest(c)),
        "v_maximumminimum_f32" => rare_op!(|a: f32, b: f32, c: f32| a.greatest(b).least(c)),
        "v_pk_fma_f32" => float_op!([f32; 2], [f32; 2], |a, b, c| [a[0].mul_add(b[0], c[0]), a[1].mul_add(b[1], c[1])], [a[0].fused(b[0], c[0]), a[1].fused(b[1], c[1])]),
        "v_pk_mul_f32" => float_op!([f32; 2], (), |a, b, ()| [a[0] * b[0], a[1] * b[1]], [a[0].times(b[0]), a[1].times(b[1])]),
        "v_pk_add_f32" => float_op!([f32; 2], (), |a, b, ()| [a[0] + b[0], a[1] + b[1]], [a[0].plus(b[0]), a[1].plus(b[1])]),
        _ => return None,
    })
}
