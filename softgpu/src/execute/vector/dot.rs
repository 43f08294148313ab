//! Dot products within one lane.

use crate::base::fault::Fault;
use crate::decode::{Inst, Number};
use crate::execute::arithmetic::Float;
use crate::execute::float16::narrowed;
use crate::execute::lanewise::{lanewise, rare_op, vector_op};
use crate::execute::operands::{Addend, Bfloat, Half};
use crate::execute::simd::wide;
use crate::execute::small_float::SmallFloat;
use crate::execute::{Handler, Step, Wave, WorkGroup};

#[rustfmt::skip]
pub fn handler(inst: &Inst) -> Option<Handler> {
    Some(match inst.name {
        "v_dot2_f32_f16" | "v_dot2c_f32_f16" => vector_op!(|a: [Half; 2], b: [Half; 2], c: Addend| sum([a[0].0, a[1].0], [b[0].0, b[1].0], c.0) as f32),
        "v_dot2_f32_bf16" | "v_dot2c_f32_bf16" => vector_op!(|a: [Bfloat; 2], b: [Bfloat; 2], c: Addend| sum([a[0].0, a[1].0], [b[0].0, b[1].0], c.0) as f32),
        "v_dot2_f16_f16" => rare_op!(|a: [Half; 2], b: [Half; 2], c: Half| Half(narrowed(sum([a[0].0, a[1].0], [b[0].0, b[1].0], c.0)))),
        "v_dot2_bf16_bf16" => rare_op!(|a: [Bfloat; 2], b: [Bfloat; 2], c: Bfloat| Bfloat(narrowed(sum([a[0].0, a[1].0], [b[0].0, b[1].0], c.0)))),
        "v_dot2_i32_i16" | "v_dot2c_i32_i16" => rare_op!(i, _, |a: [i16; 2], b: [i16; 2], c: i32| {
            let total = i64::from(a[0]) * i64::from(b[0]) + i64::from(a[1]) * i64::from(b[1]) + i64::from(c);
            if i.clamp { total.clamp(i32::MIN.into(), i32::MAX.into()) as i32 } else { total as i32 }
        }),
        "v_dot2_u32_u16" => rare_op!(i, _, |a: [u16; 2], b: [u16; 2], c: u32| {
            let total = u64::from(a[0]) * u64::from(b[0]) + u64::from(a[1]) * u64::from(b[1]) + u64::from(c);
            if i.clamp { total.min(u32::MAX.into()) as u32 } else { total as u32 }
        }),
        "v_dot4_i32_i8" | "v_dot4c_i32_i8" => wide!(integers::<8, SIGNED>),
        "v_dot4_u32_u8" => wide!(integers::<8, UNSIGNED>),
        "v_dot4_i32_iu8" => wide!(integers::<8, EITHER>),
        "v_dot8_i32_i4" | "v_dot8c_i32_i4" => integers::<4, SIGNED>,
        "v_dot8_u32_u4" => integers::<4, UNSIGNED>,
        "v_dot8_i32_iu4" => integers::<4, EITHER>,
        name if name.starts_with("v_dot4_f32_") => small_floats,
        _ => return None,
    })
}

/// Double precision holds each product exactly.
#[inline(always)]
fn sum(a: [f32; 2], b: [f32; 2], addend: f32) -> f64 {
    let (low, high) = (f64::from(a[0]).times(b[0].into()), f64::from(a[1]).times(b[1].into()));
    low.plus(high).plus(addend.into())
}

const UNSIGNED: u8 = 0;
const SIGNED: u8 = 3;
/// The bits that would negate the sources say which of them are signed.
const EITHER: u8 = 4;

#[inline(always)]
fn integers<const BITS: u32, const SIGNS: u8>(
    wave: &mut Wave,
    inst: &Inst,
    _: &mut WorkGroup,
) -> Step {
    let signs = if SIGNS == EITHER { inst.neg } else { SIGNS };
    let [in_a, in_b] = [1, 2].map(|bit| if signs & bit == 0 { (1 << BITS) - 1 } else { -1 });
    lanewise(
        wave,
        inst,
        #[inline(always)]
        |_, a: i32, b: i32, c: i32| {
            let mut products = 0;
            for nth in 0..32 / BITS {
                let field = |word: i32| word << (nth * BITS) >> (32 - BITS);
                products += (field(a) & in_a) * (field(b) & in_b);
            }
            let saturated = match SIGNS {
                UNSIGNED => (c as u32).saturating_add(products as u32) as i32,
                _ => c.saturating_add(products),
            };
            if inst.clamp { saturated } else { c.wrapping_add(products) }
        },
    )
}

/// The mnemonic ends in the two types, as in `v_dot4_f32_fp8_bf8`.
fn small_floats(wave: &mut Wave, inst: &Inst, _: &mut WorkGroup) -> Step {
    let mut formats = inst.name.split('_').filter_map(Number::named).filter_map(SmallFloat::of);
    let (Some(left), Some(right)) = (formats.next(), formats.next()) else {
        return Err(Fault::Unimplemented);
    };
    lanewise(wave, inst, |_, a: u32, b: u32, c: f32| {
        let product = |at: u32| f64::from(left.value(a >> at).times(right.value(b >> at)));
        [0, 8, 16, 24].into_iter().fold(c.into(), |sum: f64, at| sum.plus(product(at))) as f32
    })
}
