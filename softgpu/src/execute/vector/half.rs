//! Half precision: alone, in pairs, and mixed with single precision.

use std::array::from_fn;

use super::float::{
    below_one, cosine, exponent, mantissa, median, ordered_max, ordered_min, scale, sine, unfused,
};
use crate::decode::Inst;
use crate::execute::operands::{Operand, vector_op};
use crate::execute::operands16::{Half, packed_op, to_half};
use crate::execute::simd::map_lanes;
use crate::execute::{Handler, NEXT, Step, Wave, WorkGroup};

/// `v_mad_f16`: a multiply-add that rounds twice, and flushes denormals.
fn unfused_half(a: Half, b: Half, c: Half) -> Half {
    let flushed = |value: f64| {
        if value.abs() < half::f16::MIN_POSITIVE.to_f64() { 0f64.copysign(value) } else { value }
    };
    let rounded = |value| flushed(to_half(value).to_f64());
    Half(rounded(rounded(flushed(a.0) * flushed(b.0)) + flushed(c.0)))
}

#[rustfmt::skip]
pub fn handler(inst: &Inst) -> Option<Handler> {
    Some(match inst.name {
        "v_add_f16" => vector_op!(|a: Half, b: Half| Half(a.0 + b.0)),
        "v_sub_f16" => vector_op!(|a: Half, b: Half| Half(a.0 - b.0)),
        "v_subrev_f16" => vector_op!(|a: Half, b: Half| Half(b.0 - a.0)),
        "v_mul_f16" => vector_op!(|a: Half, b: Half| Half(a.0 * b.0)),
        "v_mac_f16" | "v_madmk_f16" | "v_madak_f16" | "v_mad_f16" | "v_mad_legacy_f16" => vector_op!(|a: Half, b: Half, c: Half| unfused_half(a, b, c)),
        "v_fma_f16" | "v_fma_legacy_f16" => vector_op!(|a: Half, b: Half, c: Half| Half(a.0 * b.0 + c.0)),
        "v_div_fixup_f16" | "v_div_fixup_legacy_f16" => vector_op!(|_estimate: Half, divisor: Half, dividend: Half| Half(dividend.0 / divisor.0)),
        "v_min_f16" => vector_op!(|a: Half, b: Half| Half(ordered_min(a.0, b.0))),
        "v_max_f16" => vector_op!(|a: Half, b: Half| Half(ordered_max(a.0, b.0))),
        "v_min3_f16" => vector_op!(|a: Half, b: Half, c: Half| Half(ordered_min(ordered_min(a.0, b.0), c.0))),
        "v_max3_f16" => vector_op!(|a: Half, b: Half, c: Half| Half(ordered_max(ordered_max(a.0, b.0), c.0))),
        "v_med3_f16" => vector_op!(|a: Half, b: Half, c: Half| Half(median(a.0 as f32, b.0 as f32, c.0 as f32).into())),
        "v_ldexp_f16" => vector_op!(|a: Half, b: i16| Half(scale(a.0, b.into()))),
        "v_frexp_mant_f16" => vector_op!(|a: Half| Half(mantissa(a.0))),
        "v_frexp_exp_i16_f16" => vector_op!(|a: Half| exponent(a.0) as i16),
        "v_floor_f16" => vector_op!(|a: Half| Half(a.0.floor())),
        "v_ceil_f16" => vector_op!(|a: Half| Half(a.0.ceil())),
        "v_trunc_f16" => vector_op!(|a: Half| Half(a.0.trunc())),
        "v_rndne_f16" => vector_op!(|a: Half| Half(a.0.round_ties_even())),
        "v_fract_f16" => vector_op!(|a: Half| Half(below_one(a.0 - a.0.floor(), 2047.0 / 2048.0))),
        "v_rcp_f16" => vector_op!(|a: Half| Half(a.0.recip())),
        "v_sqrt_f16" => vector_op!(|a: Half| Half(a.0.sqrt())),
        "v_rsq_f16" => vector_op!(|a: Half| Half(a.0.sqrt().recip())),
        "v_log_f16" => vector_op!(|a: Half| Half(a.0.log2())),
        "v_exp_f16" => vector_op!(|a: Half| Half(a.0.exp2())),
        "v_sin_f16" => vector_op!(|a: Half| Half(sine(a.0))),
        "v_cos_f16" => vector_op!(|a: Half| Half(cosine(a.0))),
        "v_pk_fma_f16" | "v_pk_fmac_f16" => packed_op!(|a: Half, b: Half, c: Half| Half(a.0 * b.0 + c.0)),
        "v_pk_add_f16" => packed_op!(|a: Half, b: Half| Half(a.0 + b.0)),
        "v_pk_mul_f16" => packed_op!(|a: Half, b: Half| Half(a.0 * b.0)),
        "v_pk_min_f16" => packed_op!(|a: Half, b: Half| Half(ordered_min(a.0, b.0))),
        "v_pk_max_f16" => packed_op!(|a: Half, b: Half| Half(ordered_max(a.0, b.0))),
        "v_dot2_f32_f16" | "v_dot2c_f32_f16" => dot,
        name if name.contains("_mix") => mixed,
        _ => return None,
    })
}

fn dot(wave: &mut Wave, inst: &Inst, _: &mut WorkGroup) -> Step {
    let [low, high] =
        inst.halves().map(|half| [0, 1].map(|source| Half::read(wave, &half, source)));
    let sums = f32::read(wave, &inst.halves()[0], 2);
    let total =
        |n: usize| low[0][n].0 * low[1][n].0 + high[0][n].0 * high[1][n].0 + f64::from(sums[n]);
    f32::write(map_lanes(|lane| total(lane) as f32), wave, inst);
    NEXT
}

/// `v_fma_mix*` and `v_mad_mix*`: a single-precision multiply-add. `op_sel_hi` says which sources
/// are halves.
fn mixed(wave: &mut Wave, inst: &Inst, _: &mut WorkGroup) -> Step {
    let [a, b, c] = from_fn(|source| match inst.selectors()[1] >> source & 1 {
        0 => f32::read(wave, inst, source),
        _ => Half::read(wave, inst, source).map(|value| value.0 as f32),
    });
    let operation = if inst.name.starts_with("v_fma") { f32::mul_add } else { unfused };
    let values = map_lanes(|lane| operation(a[lane], b[lane], c[lane]));
    if inst.name.ends_with("f32") {
        f32::write(values, wave, inst);
    } else {
        let op_sel = u8::from(inst.name.contains("mixhi")) << 3;
        Half::write(values.map(|value| Half(value.into())), wave, &inst.with_op_sel(op_sel));
    }
    NEXT
}
