//! Integer and bit operations.

use crate::decode::Inst;
use crate::execute::operands::{Operand, vector_op};
use crate::execute::operands16::packed_op;
use crate::execute::scalar::position_or_none;
use crate::execute::simd::map_lanes;
use crate::execute::{Handler, NEXT, Step, Wave, WorkGroup};

fn u24(value: u32) -> u64 {
    u64::from(value & 0xff_ffff)
}

fn i24(value: i32) -> i64 {
    i64::from(value << 8 >> 8)
}

fn add(a: u32, b: u32, carry: bool) -> (u32, bool) {
    let sum = u64::from(a) + u64::from(b) + u64::from(carry);
    (sum as u32, sum >> 32 != 0)
}

fn subtract(a: u32, b: u32, borrow: bool) -> (u32, bool) {
    let (difference, carry) = add(a, !b, !borrow);
    (difference, !carry)
}

fn low_bits(count: u32) -> u32 {
    1u32.wrapping_shl(count) - 1
}

fn join(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn median<T: Ord + Copy>(a: T, b: T, c: T) -> T {
    a.min(b).max(a.max(b).min(c))
}

fn signed_field(value: i32, offset: u32, width: u32) -> i32 {
    match width % 32 {
        0 => 0,
        width => value.wrapping_shr(offset) << (32 - width) >> (32 - width),
    }
}

/// `v_perm_b32`: each selector byte picks a byte, a spread sign bit, zeros or ones.
fn permute(bytes: u64, selectors: u32) -> u32 {
    u32::from_le_bytes(selectors.to_le_bytes().map(|selector| match selector {
        0..8 => (bytes >> (selector * 8)) as u8,
        8..12 => (bytes >> ((selector - 8) * 16 + 15) & 1) as u8 * 0xff,
        12 => 0,
        _ => 0xff,
    }))
}

/// The forms with the clamp bit, which saturate. It is not implemented for other operations.
#[rustfmt::skip]
fn saturating(inst: &Inst) -> Option<Handler> {
    Some(match inst.name {
        "v_add_u16" => vector_op!(|a: u16, b: u16| a.saturating_add(b)),
        "v_subrev_u16" => vector_op!(|a: u16, b: u16| b.saturating_sub(a)),
        "v_subrev_u32" => vector_op!(|a: u32, b: u32| b.saturating_sub(a)),
        "v_pk_add_u16" => packed_op!(|a: u16, b: u16| a.saturating_add(b)),
        "v_pk_sub_u16" => packed_op!(|a: u16, b: u16| a.saturating_sub(b)),
        "v_pk_add_i16" => packed_op!(|a: i16, b: i16| a.saturating_add(b)),
        "v_pk_sub_i16" => packed_op!(|a: i16, b: i16| a.saturating_sub(b)),
        _ if is_dot(inst) => dot,
        "v_sub_u16" => vector_op!(|a: u16, b: u16| a.saturating_sub(b)),
        "v_add_u32" => vector_op!(|a: u32, b: u32| a.saturating_add(b)),
        "v_sub_u32" => vector_op!(|a: u32, b: u32| a.saturating_sub(b)),
        "v_add_i32" => vector_op!(|a: i32, b: i32| a.saturating_add(b)),
        "v_sub_i32" => vector_op!(|a: i32, b: i32| a.saturating_sub(b)),
        "v_add_i16" => vector_op!(|a: i16, b: i16| a.saturating_add(b)),
        "v_sub_i16" => vector_op!(|a: i16, b: i16| a.saturating_sub(b)),
        _ => return None,
    })
}

#[rustfmt::skip]
pub fn handler(inst: &Inst) -> Option<Handler> {
    if inst.clamp {
        return saturating(inst);
    }
    Some(match inst.name {
        "v_mul_i32_i24" => vector_op!(|a: i32, b: i32| (i24(a) * i24(b)) as i32),
        "v_mul_hi_i32_i24" => vector_op!(|a: i32, b: i32| ((i24(a) * i24(b)) >> 32) as i32),
        "v_mul_u32_u24" => vector_op!(|a: u32, b: u32| (u24(a) * u24(b)) as u32),
        "v_mul_hi_u32_u24" => vector_op!(|a: u32, b: u32| ((u24(a) * u24(b)) >> 32) as u32),
        "v_min_i32" => vector_op!(|a: i32, b: i32| a.min(b)),
        "v_max_i32" => vector_op!(|a: i32, b: i32| a.max(b)),
        "v_min_u32" => vector_op!(|a: u32, b: u32| a.min(b)),
        "v_max_u32" => vector_op!(|a: u32, b: u32| a.max(b)),
        "v_lshrrev_b32" => vector_op!(|a: u32, b: u32| b.wrapping_shr(a)),
        "v_ashrrev_i32" => vector_op!(|a: u32, b: i32| b.wrapping_shr(a)),
        "v_lshlrev_b32" => vector_op!(|a: u32, b: u32| b.wrapping_shl(a)),
        "v_and_b32" => vector_op!(|a: u32, b: u32| a & b),
        "v_or_b32" => vector_op!(|a: u32, b: u32| a | b),
        "v_xor_b32" => vector_op!(|a: u32, b: u32| a ^ b),
        "v_add_co_u32" => vector_op!(|a: u32, b: u32| a.overflowing_add(b)),
        "v_sub_co_u32" => vector_op!(|a: u32, b: u32| a.overflowing_sub(b)),
        "v_subrev_co_u32" => vector_op!(|a: u32, b: u32| b.overflowing_sub(a)),
        "v_addc_co_u32" => vector_op!(|a: u32, b: u32, c: bool| add(a, b, c)),
        "v_subb_co_u32" => vector_op!(|a: u32, b: u32, c: bool| subtract(a, b, c)),
        "v_subbrev_co_u32" => vector_op!(|a: u32, b: u32, c: bool| subtract(b, a, c)),
        "v_add_u16" | "v_add_i16" => vector_op!(|a: u16, b: u16| a.wrapping_add(b)),
        "v_sub_u16" | "v_sub_i16" => vector_op!(|a: u16, b: u16| a.wrapping_sub(b)),
        "v_subrev_u16" => vector_op!(|a: u16, b: u16| b.wrapping_sub(a)),
        "v_mul_lo_u16" => vector_op!(|a: u16, b: u16| a.wrapping_mul(b)),
        "v_lshlrev_b16" => vector_op!(|a: u16, b: u16| b.wrapping_shl(a.into())),
        "v_lshrrev_b16" => vector_op!(|a: u16, b: u16| b.wrapping_shr(a.into())),
        "v_ashrrev_i16" => vector_op!(|a: u16, b: i16| b.wrapping_shr(a.into())),
        "v_max_u16" => vector_op!(|a: u16, b: u16| a.max(b)),
        "v_max_i16" => vector_op!(|a: i16, b: i16| a.max(b)),
        "v_min_u16" => vector_op!(|a: u16, b: u16| a.min(b)),
        "v_min_i16" => vector_op!(|a: i16, b: i16| a.min(b)),
        "v_add_u32" | "v_add_i32" => vector_op!(|a: u32, b: u32| a.wrapping_add(b)),
        "v_sub_u32" | "v_sub_i32" => vector_op!(|a: u32, b: u32| a.wrapping_sub(b)),
        "v_subrev_u32" => vector_op!(|a: u32, b: u32| b.wrapping_sub(a)),
        "v_xnor_b32" => vector_op!(|a: u32, b: u32| !(a ^ b)),
        "v_not_b32" => vector_op!(|a: u32| !a),
        "v_bfrev_b32" => vector_op!(|a: u32| a.reverse_bits()),
        "v_ffbh_u32" => vector_op!(|a: u32| position_or_none(a.leading_zeros(), 32)),
        "v_ffbl_b32" => vector_op!(|a: u32| position_or_none(a.trailing_zeros(), 32)),
        "v_ffbh_i32" => vector_op!(|a: i32| position_or_none((a ^ a >> 31).leading_zeros(), 32)),
        "v_mad_i32_i24" => vector_op!(|a: i32, b: i32, c: i32| ((i24(a) * i24(b)) as i32).wrapping_add(c)),
        "v_mad_u32_u24" => vector_op!(|a: u32, b: u32, c: u32| ((u24(a) * u24(b)) as u32).wrapping_add(c)),
        "v_bfe_u32" => vector_op!(|a: u32, b: u32, c: u32| a.wrapping_shr(b) & low_bits(c)),
        "v_bfe_i32" => vector_op!(|a: i32, b: u32, c: u32| signed_field(a, b, c)),
        "v_bfi_b32" => vector_op!(|a: u32, b: u32, c: u32| a & b | !a & c),
        "v_alignbit_b32" => vector_op!(|a: u32, b: u32, c: u32| (join(a, b) >> (c % 32)) as u32),
        "v_alignbyte_b32" => vector_op!(|a: u32, b: u32, c: u32| (join(a, b) >> (c % 4 * 8)) as u32),
        "v_min3_i32" => vector_op!(|a: i32, b: i32, c: i32| a.min(b).min(c)),
        "v_min3_u32" => vector_op!(|a: u32, b: u32, c: u32| a.min(b).min(c)),
        "v_max3_i32" => vector_op!(|a: i32, b: i32, c: i32| a.max(b).max(c)),
        "v_max3_u32" => vector_op!(|a: u32, b: u32, c: u32| a.max(b).max(c)),
        "v_med3_i32" => vector_op!(|a: i32, b: i32, c: i32| median(a, b, c)),
        "v_med3_u32" => vector_op!(|a: u32, b: u32, c: u32| median(a, b, c)),
        "v_sad_u32" => vector_op!(|a: u32, b: u32, c: u32| a.abs_diff(b).wrapping_add(c)),
        "v_mad_u64_u32" => vector_op!(|a: u32, b: u32, c: u64| (u64::from(a) * u64::from(b)).overflowing_add(c)),
        "v_mad_i64_i32" => vector_op!(|a: i32, b: i32, c: i64| (i64::from(a) * i64::from(b)).overflowing_add(c)),
        "v_mad_legacy_u16" | "v_mad_legacy_i16" | "v_mad_u16" | "v_mad_i16" => vector_op!(|a: u16, b: u16, c: u16| a.wrapping_mul(b).wrapping_add(c)),
        "v_perm_b32" => vector_op!(|a: u32, b: u32, c: u32| permute(join(a, b), c)),
        "v_mad_u32_u16" => vector_op!(|a: u16, b: u16, c: u32| (u32::from(a) * u32::from(b)).wrapping_add(c)),
        "v_mad_i32_i16" => vector_op!(|a: i16, b: i16, c: i32| (i32::from(a) * i32::from(b)).wrapping_add(c)),
        "v_xad_u32" => vector_op!(|a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c)),
        "v_min3_i16" => vector_op!(|a: i16, b: i16, c: i16| a.min(b).min(c)),
        "v_min3_u16" => vector_op!(|a: u16, b: u16, c: u16| a.min(b).min(c)),
        "v_max3_i16" => vector_op!(|a: i16, b: i16, c: i16| a.max(b).max(c)),
        "v_max3_u16" => vector_op!(|a: u16, b: u16, c: u16| a.max(b).max(c)),
        "v_med3_i16" => vector_op!(|a: i16, b: i16, c: i16| median(a, b, c)),
        "v_med3_u16" => vector_op!(|a: u16, b: u16, c: u16| median(a, b, c)),
        "v_lshl_add_u32" => vector_op!(|a: u32, b: u32, c: u32| a.wrapping_shl(b).wrapping_add(c)),
        "v_add_lshl_u32" => vector_op!(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_shl(c)),
        "v_add3_u32" => vector_op!(|a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c)),
        "v_lshl_or_b32" => vector_op!(|a: u32, b: u32, c: u32| a.wrapping_shl(b) | c),
        "v_and_or_b32" => vector_op!(|a: u32, b: u32, c: u32| a & b | c),
        "v_or3_b32" => vector_op!(|a: u32, b: u32, c: u32| a | b | c),
        "v_mul_lo_u32" => vector_op!(|a: u32, b: u32| a.wrapping_mul(b)),
        "v_mul_hi_u32" => vector_op!(|a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32),
        "v_mul_hi_i32" => vector_op!(|a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32),
        "v_bcnt_u32_b32" => vector_op!(|a: u32, b: u32| a.count_ones().wrapping_add(b)),
        "v_mbcnt_lo_u32_b32" => vector_op!(i, lane, |a: u32, b: u32| (join(0, a) & !(u64::MAX << lane)).count_ones().wrapping_add(b)),
        "v_mbcnt_hi_u32_b32" => vector_op!(i, lane, |a: u32, b: u32| (join(a, 0) & !(u64::MAX << lane)).count_ones().wrapping_add(b)),
        "v_lshlrev_b64" => vector_op!(|a: u32, b: u64| b.wrapping_shl(a)),
        "v_lshrrev_b64" => vector_op!(|a: u32, b: u64| b.wrapping_shr(a)),
        "v_ashrrev_i64" => vector_op!(|a: u32, b: i64| b.wrapping_shr(a)),
        "v_bfm_b32" => vector_op!(|a: u32, b: u32| low_bits(a).wrapping_shl(b)),
        "v_lshl_add_u64" => vector_op!(|a: u64, b: u32, c: u64| (a << (b & 7)).wrapping_add(c)),
        "v_lerp_u8" => vector_op!(|a: u32, b: u32, c: u32| (0..32).step_by(8).map(|at| ((a >> at & 255) + (b >> at & 255) + (c >> at & 1)) >> 1 << at).sum::<u32>()),
        "v_sad_u8" => vector_op!(|a: u32, b: u32, c: u32| distance(a, b, 8, 0).wrapping_add(c)),
        "v_sad_hi_u8" => vector_op!(|a: u32, b: u32, c: u32| (distance(a, b, 8, 0) << 16).wrapping_add(c)),
        "v_sad_u16" => vector_op!(|a: u32, b: u32, c: u32| distance(a, b, 16, 0).wrapping_add(c)),
        "v_msad_u8" => vector_op!(|a: u32, b: u32, c: u32| distance(a, b, 8, 1).wrapping_add(c)),
        "v_pk_mad_i16" | "v_pk_mad_u16" => packed_op!(|a: u16, b: u16, c: u16| a.wrapping_mul(b).wrapping_add(c)),
        "v_pk_mul_lo_u16" => packed_op!(|a: u16, b: u16| a.wrapping_mul(b)),
        "v_pk_add_i16" | "v_pk_add_u16" => packed_op!(|a: u16, b: u16| a.wrapping_add(b)),
        "v_pk_sub_i16" | "v_pk_sub_u16" => packed_op!(|a: u16, b: u16| a.wrapping_sub(b)),
        "v_pk_lshlrev_b16" => packed_op!(|a: u16, b: u16| b.wrapping_shl(a.into())),
        "v_pk_lshrrev_b16" => packed_op!(|a: u16, b: u16| b.wrapping_shr(a.into())),
        "v_pk_ashrrev_i16" => packed_op!(|a: u16, b: i16| b.wrapping_shr(a.into())),
        "v_pk_max_i16" => packed_op!(|a: i16, b: i16| a.max(b)),
        "v_pk_min_i16" => packed_op!(|a: i16, b: i16| a.min(b)),
        "v_pk_max_u16" => packed_op!(|a: u16, b: u16| a.max(b)),
        "v_pk_min_u16" => packed_op!(|a: u16, b: u16| a.min(b)),
        _ if is_dot(inst) => dot,
        _ => return None,
    })
}

/// The sum of absolute differences between fields of `width` bits. A field is skipped if its value
/// in `b` is below `min_b`.
fn distance(a: u32, b: u32, width: u32, min_b: u32) -> u32 {
    let fields = (0..32)
        .step_by(width as usize)
        .map(|at| (a >> at & low_bits(width), b >> at & low_bits(width)));
    fields.filter(|(_, b)| *b >= min_b).map(|(a, b)| a.abs_diff(b)).sum()
}

fn is_dot(inst: &Inst) -> bool {
    inst.name.starts_with("v_dot") && !inst.name.ends_with("f16")
}

/// An integer dot product. The mnemonic gives the number of products and their type, as in
/// `v_dot4_i32_i8`.
fn dot(wave: &mut Wave, inst: &Inst, _: &mut WorkGroup) -> Step {
    let (count, is_signed) =
        (u32::from(inst.name.as_bytes()[5] - b'0'), inst.name.contains("_i32"));
    let [a, b, c] = [0, 1, 2].map(|source| u32::read(wave, inst, source));
    let (width, selectors) = (32 / count, inst.selectors());
    let field = |source: usize, word: u32, nth: u32| {
        let at =
            width * if count == 2 { u32::from(selectors[nth as usize] >> source & 1) } else { nth };
        if is_signed {
            i64::from(signed_field(word as i32, at, width))
        } else {
            i64::from(word >> at & low_bits(width))
        }
    };
    let total = |lane: usize| {
        let products: i64 =
            (0..count).map(|nth| field(0, a[lane], nth) * field(1, b[lane], nth)).sum();
        match (inst.clamp, is_signed) {
            (true, true) => {
                (products + i64::from(c[lane] as i32)).clamp(i32::MIN.into(), i32::MAX.into())
            }
            (true, false) => (products + i64::from(c[lane])).min(u32::MAX.into()),
            (false, _) => products + i64::from(c[lane]),
        }
    };
    u32::write(map_lanes(|lane| total(lane) as u32), wave, inst);
    NEXT
}
