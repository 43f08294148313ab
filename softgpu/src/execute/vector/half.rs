//! Half precision: alone, in pairs, and mixed with single precision.

use super::float::{below_one, cosine, exponent, mantissa, median, scale, sine, unfused};
use crate::decode::Inst;
use crate::execute::Handler;
use crate::execute::arithmetic::Float;
use crate::execute::float16::{half_bits, half_value, narrowed};
use crate::execute::lanewise::{packed_op, rare_op, vector_op};
use crate::execute::operands::{Half, Mixed};

/// A double holds the result closely enough that rounding it gives the correct half.
#[inline(always)]
fn fused(a: Half, b: Half, c: Half) -> Half {
    Half(narrowed(f64::from(a.0.times(b.0)).plus(c.0.into())))
}

/// `v_mad_f16`: a multiply-add that rounds twice, and flushes denormals.
fn unfused_half(a: Half, b: Half, c: Half) -> Half {
    let flushed =
        |value: f32| if value.abs() < half_value(0x400) { 0f32.copysign(value) } else { value };
    let rounded = |value| flushed(half_value(half_bits(value)));
    Half(rounded(rounded(flushed(a.0).times(flushed(b.0))).plus(flushed(c.0))))
}

fn in_double(a: Half, function: impl Fn(f64) -> f64) -> Half {
    Half(narrowed(function(a.0.into())))
}

#[rustfmt::skip]
pub fn handler(inst: &Inst) -> Option<Handler> {
    Some(match inst.name {
        "v_add_f16" => vector_op!(|a: Half, b: Half| Half(a.0.plus(b.0))),
        "v_sub_f16" => vector_op!(|a: Half, b: Half| Half(a.0 - b.0)),
        "v_subrev_f16" => rare_op!(|a: Half, b: Half| Half(b.0 - a.0)),
        "v_mul_f16" => vector_op!(|a: Half, b: Half| Half(a.0.times(b.0))),
        "v_mac_f16" | "v_madmk_f16" | "v_madak_f16" | "v_mad_f16" | "v_mad_legacy_f16" => rare_op!(|a: Half, b: Half, c: Half| unfused_half(a, b, c)),
        "v_fma_f16" | "v_fmac_f16" | "v_fmamk_f16" | "v_fmaak_f16" | "v_fma_legacy_f16" => vector_op!(|a: Half, b: Half, c: Half| fused(a, b, c)),
        "v_div_fixup_f16" | "v_div_fixup_legacy_f16" => rare_op!(|_estimate: Half, divisor: Half, dividend: Half| Half(dividend.0 / divisor.0)),
        "v_min_f16" => rare_op!(|a: Half, b: Half| Half(a.0.lesser(b.0))),
        "v_max_f16" => rare_op!(|a: Half, b: Half| Half(a.0.greater(b.0))),
        "v_min3_f16" => rare_op!(|a: Half, b: Half, c: Half| Half(a.0.lesser(b.0).lesser(c.0))),
        "v_max3_f16" => rare_op!(|a: Half, b: Half, c: Half| Half(a.0.greater(b.0).greater(c.0))),
        "v_minmax_f16" => rare_op!(|a: Half, b: Half, c: Half| Half(a.0.lesser(b.0).greater(c.0))),
        "v_maxmin_f16" => rare_op!(|a: Half, b: Half, c: Half| Half(a.0.greater(b.0).lesser(c.0))),
        "v_minimum_f16" => rare_op!(|a: Half, b: Half| Half(a.0.least(b.0))),
        "v_maximum_f16" => rare_op!(|a: Half, b: Half| Half(a.0.greatest(b.0))),
        "v_minimum3_f16" => rare_op!(|a: Half, b: Half, c: Half| Half(a.0.least(b.0).least(c.0))),
        "v_maximum3_f16" => rare_op!(|a: Half, b: Half, c: Half| Half(a.0.greatest(b.0).greatest(c.0))),
        "v_minimummaximum_f16" => rare_op!(|a: Half, b: Half, c: Half| Half(a.0.least(b.0).greatest(c.0))),
        "v_maximumminimum_f16" => rare_op!(|a: Half, b: Half, c: Half| Half(a.0.greatest(b.0).least(c.0))),
        "v_med3_f16" => rare_op!(|a: Half, b: Half, c: Half| Half(median(a.0, b.0, c.0))),
        "v_ldexp_f16" => rare_op!(|a: Half, b: i16| in_double(a, |it| scale(it, b.into()))),
        "v_frexp_mant_f16" => rare_op!(|a: Half| in_double(a, mantissa)),
        "v_frexp_exp_i16_f16" => rare_op!(|a: Half| exponent(a.0.into()) as i16),
        "v_floor_f16" => rare_op!(|a: Half| Half(a.0.floor())),
        "v_ceil_f16" => rare_op!(|a: Half| Half(a.0.ceil())),
        "v_trunc_f16" => rare_op!(|a: Half| Half(a.0.trunc())),
        "v_rndne_f16" => rare_op!(|a: Half| Half(a.0.round_ties_even())),
        "v_fract_f16" => rare_op!(|a: Half| Half(below_one(a.0 - a.0.floor(), 2047.0 / 2048.0))),
        "v_rcp_f16" => rare_op!(|a: Half| Half(a.0.recip())),
        "v_sqrt_f16" => rare_op!(|a: Half| Half(a.0.sqrt())),
        "v_rsq_f16" => rare_op!(|a: Half| in_double(a, |it| it.sqrt().recip())),
        "v_log_f16" => rare_op!(|a: Half| in_double(a, f64::log2)),
        "v_exp_f16" => rare_op!(|a: Half| in_double(a, f64::exp2)),
        "v_sin_f16" => rare_op!(|a: Half| in_double(a, sine)),
        "v_cos_f16" => rare_op!(|a: Half| in_double(a, cosine)),
        "v_pk_fma_f16" | "v_pk_fmac_f16" => packed_op!(|a: Half, b: Half, c: Half| fused(a, b, c)),
        "v_pk_add_f16" => packed_op!(|a: Half, b: Half| Half(a.0.plus(b.0))),
        "v_pk_mul_f16" => packed_op!(|a: Half, b: Half| Half(a.0.times(b.0))),
        "v_pk_min_f16" => packed_op!(rare_op, |a: Half, b: Half| Half(a.0.lesser(b.0))),
        "v_pk_max_f16" => packed_op!(rare_op, |a: Half, b: Half| Half(a.0.greater(b.0))),
        "v_pk_minimum_f16" => packed_op!(rare_op, |a: Half, b: Half| Half(a.0.least(b.0))),
        "v_pk_maximum_f16" => packed_op!(rare_op, |a: Half, b: Half| Half(a.0.greatest(b.0))),
        "v_pk_minimum3_f16" => packed_op!(rare_op, |a: Half, b: Half, c: Half| Half(a.0.least(b.0).least(c.0))),
        "v_pk_maximum3_f16" => packed_op!(rare_op, |a: Half, b: Half, c: Half| Half(a.0.greatest(b.0).greatest(c.0))),
        "v_fma_mix_f32" => vector_op!(|a: Mixed, b: Mixed, c: Mixed| a.0.fused(b.0, c.0)),
        "v_fma_mixlo_f16" | "v_fma_mixhi_f16" => vector_op!(|a: Mixed, b: Mixed, c: Mixed| Half(a.0.fused(b.0, c.0))),
        "v_mad_mix_f32" => rare_op!(|a: Mixed, b: Mixed, c: Mixed| unfused(a.0, b.0, c.0)),
        "v_mad_mixlo_f16" | "v_mad_mixhi_f16" => rare_op!(|a: Mixed, b: Mixed, c: Mixed| Half(unfused(a.0, b.0, c.0))),
        _ => return None,
    })
}
