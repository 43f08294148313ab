//! Comparisons, which give one bit for each lane.

use half::f16;

use crate::base::fault::Fault;
use crate::decode::operand::EXEC;
use crate::decode::{Compare, Inst, Kind};
use crate::execute::operands::{Operand, written_lanes};
use crate::execute::operands16::Half;
use crate::execute::simd::{mask_of, with_simd};
use crate::execute::{Handler, LANES, NEXT, Step, Wave, WorkGroup};

pub fn handler(inst: &Inst) -> Option<Handler> {
    let is_class = inst.name.contains("_class_");
    Some(match inst.name.rsplit_once('_')?.1 {
        "f16" if is_class => |wave, inst, _| {
            let values = f16::read(wave, inst, 0).map(|it| it.to_bits().into());
            classify(wave, inst, values, 16, 10)
        },
        "f32" if is_class => {
            |wave, inst, _| classify(wave, inst, u32::read(wave, inst, 0).map(u64::from), 32, 23)
        }
        "f64" if is_class => {
            |wave, inst, _| classify(wave, inst, f64::read(wave, inst, 0).map(f64::to_bits), 64, 52)
        }
        "f16" => compare::<Half>,
        "f32" => compare::<f32>,
        "f64" => compare::<f64>,
        "u16" => compare::<u16>,
        "i16" => compare::<i16>,
        "u32" => compare::<u32>,
        "i32" => compare::<i32>,
        "u64" => compare::<u64>,
        "i64" => compare::<i64>,
        _ => return None,
    })
}

#[inline(always)]
fn write_result(wave: &mut Wave, inst: &Inst, mask: u64) -> Step {
    wave.set_lane_mask(inst.mask_dst, mask & written_lanes(wave, inst));
    if let Kind::Compare(Compare { writes_exec: true, .. }) = inst.kind {
        wave.set_lane_mask(EXEC, wave.lane_mask(inst.mask_dst));
    }
    NEXT
}

/// The lanes where `a` is less than, equal to and greater than `b`.
#[inline(always)]
fn orders<T: PartialOrd>(a: impl Fn(usize) -> T, b: impl Fn(usize) -> T) -> [u64; 3] {
    [mask_of(|n| a(n) < b(n)), mask_of(|n| a(n) == b(n)), mask_of(|n| a(n) > b(n))]
}

fn compare<T: Operand + PartialOrd>(wave: &mut Wave, inst: &Inst, _: &mut WorkGroup) -> Step {
    let Kind::Compare(Compare { outcomes, .. }) = inst.kind else {
        return Err(Fault::Unimplemented);
    };
    let mask = with_simd(
        #[inline(always)]
        || {
            let [less, equal, greater] = if inst.is_plain && !wave.flushes_denormals() {
                orders(T::view(wave, inst, 0), T::view(wave, inst, 1))
            } else {
                let (a, b) = (T::read(wave, inst, 0), T::read(wave, inst, 1));
                orders(|lane| a[lane], |lane| b[lane])
            };
            let wanted = |bit: u8, mask: u64| if outcomes & bit == 0 { 0 } else { mask };
            wanted(1, less)
                | wanted(2, equal)
                | wanted(4, greater)
                | wanted(8, !(less | equal | greater))
        },
    );
    write_result(wave, inst, mask)
}

/// `v_cmp_class`, on floats of `width` bits of which `fraction` are the fraction. The second source
/// has a bit for each of ten classes: two of NaN, then from −∞ to ∞.
fn classify(wave: &mut Wave, inst: &Inst, values: [u64; LANES], width: u32, fraction: u32) -> Step {
    let (sign, classes) = (1u64 << (width - 1), u32::read(wave, inst, 1));
    let infinity = sign - (1 << fraction);
    let class = |bits: u64| match bits & !sign {
        size if size > infinity => size >> (fraction - 1) & 1,
        size => {
            let from_zero =
                [1, 1 << fraction, infinity].into_iter().filter(|it| size >= *it).count() as u64;
            if bits & sign == 0 { 6 + from_zero } else { 5 - from_zero }
        }
    };
    write_result(wave, inst, mask_of(|lane| classes[lane] >> class(values[lane]) & 1 == 1))
}
