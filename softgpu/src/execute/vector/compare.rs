//! Comparisons, which give one bit for each lane.

use crate::base::fault::Fault;
use crate::decode::operand::EXEC;
use crate::decode::{Compare, Inst, Kind};
use crate::execute::lanewise::lanewise;
use crate::execute::operands::{Bits, Half, Operand};
use crate::execute::simd::wide;
use crate::execute::{Handler, NEXT, Step, Wave, WorkGroup};

#[rustfmt::skip]
pub fn handler(inst: &Inst) -> Option<Handler> {
    let is_class = inst.name.contains("_class_");
    Some(match inst.name.rsplit_once('_')?.1 {
        "f16" if is_class => |wave, inst, _| test(wave, inst, |a: Bits<u16>, b: u16| is_in_class(a.0.into(), b.into(), 16, 10)),
        "f32" if is_class => wide!(classify_singles),
        "f64" if is_class => |wave, inst, _| test(wave, inst, |a: f64, b: u32| is_in_class(a.to_bits(), b, 64, 52)),
        "f16" => wide!(compare::<Half>),
        "f32" => wide!(compare::<f32>),
        "f64" => wide!(compare::<f64>),
        "u16" => wide!(compare::<u16>),
        "i16" => wide!(compare::<i16>),
        "u32" => wide!(compare::<u32>),
        "i32" => wide!(compare::<i32>),
        "u64" => wide!(compare::<u64>),
        "i64" => wide!(compare::<i64>),
        _ => return None,
    })
}

#[inline(always)]
fn test<A: Operand, B: Operand>(
    wave: &mut Wave,
    inst: &Inst,
    holds: impl Fn(A, B) -> bool,
) -> Step {
    lanewise(
        wave,
        inst,
        #[inline(always)]
        |_, a, b, ()| holds(a, b),
    )?;
    if let Kind::Compare(Compare { writes_exec: true, .. }) = inst.kind {
        wave.set_lane_mask(EXEC, wave.lane_mask(inst.mask_dst));
    }
    NEXT
}

#[inline(always)]
fn compare<T: Operand + PartialOrd>(wave: &mut Wave, inst: &Inst, _: &mut WorkGroup) -> Step {
    let Kind::Compare(Compare { outcomes, .. }) = inst.kind else {
        return Err(Fault::Unimplemented);
    };
    // What holds for NaNs is the opposite of something that does not.
    let is_opposite = outcomes & 8 != 0;
    let [less, equal, greater] = [1, 2, 4].map(|bit| (outcomes & bit != 0) != is_opposite);
    test(
        wave,
        inst,
        #[inline(always)]
        |a: T, b: T| (less & (a < b) | equal & (a == b) | greater & (a > b)) != is_opposite,
    )
}

#[inline(always)]
fn classify_singles(wave: &mut Wave, inst: &Inst, _: &mut WorkGroup) -> Step {
    test(
        wave,
        inst,
        #[inline(always)]
        |a: Bits<u32>, classes| is_in_class(a.0.into(), classes, 32, 23),
    )
}

/// `v_cmp_class`, on a float of `width` bits of which `fraction` are the fraction. `classes` has a
/// bit for each of ten classes: two of NaN, then from −∞ to ∞.
#[inline(always)]
fn is_in_class(bits: u64, classes: u32, width: u32, fraction: u32) -> bool {
    let sign = 1u64 << (width - 1);
    let (infinity, size) = (sign - (1 << fraction), bits & !sign);
    let from_zero =
        u32::from(size > 0) + u32::from(size >> fraction > 0) + u32::from(size == infinity);
    let number = if bits & sign == 0 { 6 + from_zero } else { 5 - from_zero };
    classes >> if size > infinity { (size >> (fraction - 1)) as u32 & 1 } else { number } & 1 == 1
}
