//! Integer and bit operations.

use crate::decode::Inst;
use crate::execute::Handler;
use crate::execute::lanewise::{packed_op, rare_op, vector_op};
use crate::execute::scalar::position_or_none;

#[inline(always)]
fn u24(value: u32) -> u64 {
    u64::from(value & 0xff_ffff)
}

#[inline(always)]
fn i24(value: i32) -> i64 {
    i64::from(value << 8 >> 8)
}

#[inline(always)]
fn add(a: u32, b: u32, carry: bool) -> (u32, bool) {
    let partial = a.wrapping_add(b);
    let sum = partial.wrapping_add(carry.into());
    (sum, (partial < a) | (sum < partial))
}

#[inline(always)]
fn subtract(a: u32, b: u32, borrow: bool) -> (u32, bool) {
    let (difference, carry) = add(a, !b, !borrow);
    (difference, !carry)
}

#[inline(always)]
fn low_bits(count: u32) -> u32 {
    1u32.wrapping_shl(count) - 1
}

#[inline(always)]
fn join(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

#[inline(always)]
fn median<T: Ord + Copy>(a: T, b: T, c: T) -> T {
    a.min(b).max(a.max(b).min(c))
}

#[inline(always)]
fn signed_field(value: i32, offset: u32, width: u32) -> i32 {
    let unused = width.wrapping_neg();
    if width.is_multiple_of(32) {
        0
    } else {
        value.wrapping_shr(offset).wrapping_shl(unused).wrapping_shr(unused)
    }
}

/// Nearly every address is computed with this. Working on the two words saves shuffling them into
/// the host's 64-bit lanes and back.
#[inline(always)]
fn shifted_left(value: u64, by: u32) -> u64 {
    let (low, high) = (value as u32, (value >> 32) as u32);
    let (moved, is_far) = (low.wrapping_shl(by), (by >> 5 & 1).wrapping_neg());
    let high = high.wrapping_shl(by) | (low >> 1).wrapping_shr(!by);
    join(moved & is_far | high & !is_far, moved & !is_far)
}

/// `v_perm_b32`: each selector byte picks a byte, a spread sign bit, zeros or ones.
#[inline(always)]
fn permute(high: u32, low: u32, selectors: u32) -> u32 {
    let mut result = 0;
    for at in [0, 8, 16, 24] {
        let selector = selectors >> at & 0xff;
        let byte = if selector & 4 == 0 { low } else { high } >> (selector % 4 * 8) & 0xff;
        let sign = if selector & 2 == 0 { low } else { high } >> (selector % 2 * 16 + 15) & 1;
        let ones = if selector < 12 { sign } else { u32::from(selector > 12) } * 0xff;
        result |= if selector < 8 { byte } else { ones } << at;
    }
    result
}

/// `v_bitop3`: each bit of the result is the bit of `table` that the three sources' bits number.
#[inline(always)]
fn look_up(table: i32, a: u32, b: u32, c: u32) -> u32 {
    let entry = |index: u32| (table << (31 - index) >> 31) as u32;
    let pick = |by: u32, zero: u32, one: u32| by & one | !by & zero;
    let half =
        |at: u32| pick(b, pick(c, entry(at), entry(at + 1)), pick(c, entry(at + 2), entry(at + 3)));
    pick(a, half(0), half(4))
}

/// The forms with the clamp bit, which saturate. It is not implemented for other operations.
#[rustfmt::skip]
fn saturating(inst: &Inst) -> Option<Handler> {
    Some(match inst.name {
        "v_add_u16" => rare_op!(|a: u16, b: u16| a.saturating_add(b)),
        "v_subrev_u16" => rare_op!(|a: u16, b: u16| b.saturating_sub(a)),
        "v_subrev_u32" => rare_op!(|a: u32, b: u32| b.saturating_sub(a)),
        "v_pk_add_u16" => packed_op!(rare_op, |a: u16, b: u16| a.saturating_add(b)),
        "v_pk_sub_u16" => packed_op!(rare_op, |a: u16, b: u16| a.saturating_sub(b)),
        "v_pk_add_i16" => packed_op!(rare_op, |a: i16, b: i16| a.saturating_add(b)),
        "v_pk_sub_i16" => packed_op!(rare_op, |a: i16, b: i16| a.saturating_sub(b)),
        "v_add_co_u32" => rare_op!(|a: u32, b: u32| (a.saturating_add(b), a > !b)),
        "v_sub_co_u32" => rare_op!(|a: u32, b: u32| (a.saturating_sub(b), a < b)),
        "v_sub_u16" => rare_op!(|a: u16, b: u16| a.saturating_sub(b)),
        "v_add_u32" => rare_op!(|a: u32, b: u32| a.saturating_add(b)),
        "v_sub_u32" => rare_op!(|a: u32, b: u32| a.saturating_sub(b)),
        "v_add_i32" => rare_op!(|a: i32, b: i32| a.saturating_add(b)),
        "v_sub_i32" => rare_op!(|a: i32, b: i32| a.saturating_sub(b)),
        "v_add_i16" => rare_op!(|a: i16, b: i16| a.saturating_add(b)),
        "v_sub_i16" => rare_op!(|a: i16, b: i16| a.saturating_sub(b)),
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
        "v_mul_hi_i32_i24" => rare_op!(|a: i32, b: i32| ((i24(a) * i24(b)) >> 32) as i32),
        "v_mul_u32_u24" => vector_op!(|a: u32, b: u32| (u24(a) * u24(b)) as u32),
        "v_mul_hi_u32_u24" => rare_op!(|a: u32, b: u32| ((u24(a) * u24(b)) >> 32) as u32),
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
        "v_add_co_u32" => vector_op!(|a: u32, b: u32| add(a, b, false)),
        "v_sub_co_u32" => vector_op!(|a: u32, b: u32| (a.wrapping_sub(b), a < b)),
        "v_subrev_co_u32" => vector_op!(|a: u32, b: u32| (b.wrapping_sub(a), b < a)),
        "v_addc_co_u32" => vector_op!(|a: u32, b: u32, c: bool| add(a, b, c)),
        "v_subb_co_u32" => vector_op!(|a: u32, b: u32, c: bool| subtract(a, b, c)),
        "v_subbrev_co_u32" => vector_op!(|a: u32, b: u32, c: bool| subtract(b, a, c)),
        "v_add_u16" | "v_add_i16" => vector_op!(|a: u16, b: u16| a.wrapping_add(b)),
        "v_sub_u16" | "v_sub_i16" => vector_op!(|a: u16, b: u16| a.wrapping_sub(b)),
        "v_subrev_u16" => rare_op!(|a: u16, b: u16| b.wrapping_sub(a)),
        "v_mul_lo_u16" => vector_op!(|a: u16, b: u16| a.wrapping_mul(b)),
        "v_lshlrev_b16" => vector_op!(|a: u16, b: u16| b.wrapping_shl(a.into())),
        "v_lshrrev_b16" => vector_op!(|a: u16, b: u16| b.wrapping_shr(a.into())),
        "v_ashrrev_i16" => vector_op!(|a: u16, b: i16| b.wrapping_shr(a.into())),
        "v_max_u16" => rare_op!(|a: u16, b: u16| a.max(b)),
        "v_max_i16" => rare_op!(|a: i16, b: i16| a.max(b)),
        "v_min_u16" => rare_op!(|a: u16, b: u16| a.min(b)),
        "v_min_i16" => rare_op!(|a: i16, b: i16| a.min(b)),
        "v_add_u32" | "v_add_i32" => vector_op!(|a: u32, b: u32| a.wrapping_add(b)),
        "v_sub_u32" | "v_sub_i32" => vector_op!(|a: u32, b: u32| a.wrapping_sub(b)),
        "v_subrev_u32" => vector_op!(|a: u32, b: u32| b.wrapping_sub(a)),
        "v_xnor_b32" => rare_op!(|a: u32, b: u32| !(a ^ b)),
        "v_not_b32" => vector_op!(|a: u32| !a),
        "v_bfrev_b32" => vector_op!(|a: u32| a.reverse_bits()),
        "v_ffbh_u32" => vector_op!(|a: u32| position_or_none(a.leading_zeros(), 32)),
        "v_ffbl_b32" => vector_op!(|a: u32| position_or_none(a.trailing_zeros(), 32)),
        "v_ffbh_i32" => rare_op!(|a: i32| position_or_none((a ^ a >> 31).leading_zeros(), 32)),
        "v_mad_i32_i24" => vector_op!(|a: i32, b: i32, c: i32| ((i24(a) * i24(b)) as i32).wrapping_add(c)),
        "v_mad_u32_u24" => vector_op!(|a: u32, b: u32, c: u32| ((u24(a) * u24(b)) as u32).wrapping_add(c)),
        "v_bfe_u32" => vector_op!(|a: u32, b: u32, c: u32| a.wrapping_shr(b) & low_bits(c)),
        "v_bfe_i32" => vector_op!(|a: i32, b: u32, c: u32| signed_field(a, b, c)),
        "v_bfi_b32" => vector_op!(|a: u32, b: u32, c: u32| a & b | !a & c),
        "v_alignbit_b32" => vector_op!(|a: u32, b: u32, c: u32| (join(a, b) >> (c % 32)) as u32),
        "v_alignbyte_b32" => rare_op!(|a: u32, b: u32, c: u32| (join(a, b) >> (c % 4 * 8)) as u32),
        "v_min3_i32" => vector_op!(|a: i32, b: i32, c: i32| a.min(b).min(c)),
        "v_min3_u32" => vector_op!(|a: u32, b: u32, c: u32| a.min(b).min(c)),
        "v_max3_i32" => vector_op!(|a: i32, b: i32, c: i32| a.max(b).max(c)),
        "v_max3_u32" => vector_op!(|a: u32, b: u32, c: u32| a.max(b).max(c)),
        "v_med3_i32" => vector_op!(|a: i32, b: i32, c: i32| median(a, b, c)),
        "v_med3_u32" => vector_op!(|a: u32, b: u32, c: u32| median(a, b, c)),
        "v_sad_u32" => rare_op!(|a: u32, b: u32, c: u32| a.abs_diff(b).wrapping_add(c)),
        "v_mad_u64_u32" => vector_op!(|a: u32, b: u32, c: u64| { let sum = (u64::from(a) * u64::from(b)).wrapping_add(c); (sum, sum < c) }),
        "v_mad_i64_i32" => vector_op!(|a: i32, b: i32, c: i64| { let product = i64::from(a) * i64::from(b); let sum = product.wrapping_add(c); (sum, (sum < c) != (product < 0)) }),
        "v_mad_legacy_u16" | "v_mad_legacy_i16" | "v_mad_u16" | "v_mad_i16" => vector_op!(|a: u16, b: u16, c: u16| a.wrapping_mul(b).wrapping_add(c)),
        "v_perm_b32" => vector_op!(|a: u32, b: u32, c: u32| permute(a, b, c)),
        "v_mad_u32_u16" => vector_op!(|a: u16, b: u16, c: u32| (u32::from(a) * u32::from(b)).wrapping_add(c)),
        "v_mad_i32_i16" => vector_op!(|a: i16, b: i16, c: i32| (i32::from(a) * i32::from(b)).wrapping_add(c)),
        "v_xad_u32" => vector_op!(|a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c)),
        "v_min3_i16" => rare_op!(|a: i16, b: i16, c: i16| a.min(b).min(c)),
        "v_min3_u16" => rare_op!(|a: u16, b: u16, c: u16| a.min(b).min(c)),
        "v_max3_i16" => rare_op!(|a: i16, b: i16, c: i16| a.max(b).max(c)),
        "v_max3_u16" => rare_op!(|a: u16, b: u16, c: u16| a.max(b).max(c)),
        "v_med3_i16" => rare_op!(|a: i16, b: i16, c: i16| median(a, b, c)),
        "v_med3_u16" => rare_op!(|a: u16, b: u16, c: u16| median(a, b, c)),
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
        "v_mbcnt_lo_u32_b32" => vector_op!(inst, lane, |a: u32, b: u32| (join(0, a) & !(u64::MAX << lane)).count_ones().wrapping_add(b)),
        "v_mbcnt_hi_u32_b32" => vector_op!(inst, lane, |a: u32, b: u32| (join(a, 0) & !(u64::MAX << lane)).count_ones().wrapping_add(b)),
        "v_lshlrev_b64" => vector_op!(|a: u32, b: u64| shifted_left(b, a)),
        "v_lshrrev_b64" => vector_op!(|a: u32, b: u64| b.wrapping_shr(a)),
        "v_ashrrev_i64" => vector_op!(|a: u32, b: i64| b.wrapping_shr(a)),
        "v_bfm_b32" => rare_op!(|a: u32, b: u32| low_bits(a).wrapping_shl(b)),
        "v_lshl_add_u64" => vector_op!(|a: u64, b: u32, c: u64| (a << (b & 7)).wrapping_add(c)),
        "v_lerp_u8" => rare_op!(|a: u32, b: u32, c: u32| (0..32).step_by(8).map(|at| ((a >> at & 255) + (b >> at & 255) + (c >> at & 1)) >> 1 << at).sum::<u32>()),
        "v_sad_u8" => rare_op!(|a: u32, b: u32, c: u32| distance(a, b, 8, 0).wrapping_add(c)),
        "v_sad_hi_u8" => rare_op!(|a: u32, b: u32, c: u32| (distance(a, b, 8, 0) << 16).wrapping_add(c)),
        "v_sad_u16" => rare_op!(|a: u32, b: u32, c: u32| distance(a, b, 16, 0).wrapping_add(c)),
        "v_msad_u8" => rare_op!(|a: u32, b: u32, c: u32| distance(a, b, 8, 1).wrapping_add(c)),
        "v_xor3_b32" => vector_op!(|a: u32, b: u32, c: u32| a ^ b ^ c),
        "v_bitop3_b32" => vector_op!(inst, _, |a: u32, b: u32, c: u32| look_up(inst.immediate, a, b, c)),
        "v_bitop3_b16" => rare_op!(inst, _, |a: u16, b: u16, c: u16| look_up(inst.immediate, a.into(), b.into(), c.into()) as u16),
        "v_minmax_i32" => rare_op!(|a: i32, b: i32, c: i32| a.min(b).max(c)),
        "v_minmax_u32" => rare_op!(|a: u32, b: u32, c: u32| a.min(b).max(c)),
        "v_maxmin_i32" => rare_op!(|a: i32, b: i32, c: i32| a.max(b).min(c)),
        "v_maxmin_u32" => rare_op!(|a: u32, b: u32, c: u32| a.max(b).min(c)),
        "v_and_b16" => vector_op!(|a: u16, b: u16| a & b),
        "v_or_b16" => vector_op!(|a: u16, b: u16| a | b),
        "v_xor_b16" => rare_op!(|a: u16, b: u16| a ^ b),
        "v_not_b16" => rare_op!(|a: u16| !a),
        "v_prng_b32" => rare_op!(|a: u32| (a << 1) ^ ((a >> 31) * 197)),
        "v_pk_mad_i16" | "v_pk_mad_u16" => packed_op!(|a: u16, b: u16, c: u16| a.wrapping_mul(b).wrapping_add(c)),
        "v_pk_mul_lo_u16" => packed_op!(|a: u16, b: u16| a.wrapping_mul(b)),
        "v_pk_add_i16" | "v_pk_add_u16" => packed_op!(|a: u16, b: u16| a.wrapping_add(b)),
        "v_pk_sub_i16" | "v_pk_sub_u16" => packed_op!(|a: u16, b: u16| a.wrapping_sub(b)),
        "v_pk_lshlrev_b16" => packed_op!(|a: u16, b: u16| b.wrapping_shl(a.into())),
        "v_pk_lshrrev_b16" => packed_op!(|a: u16, b: u16| b.wrapping_shr(a.into())),
        "v_pk_ashrrev_i16" => packed_op!(|a: u16, b: i16| b.wrapping_shr(a.into())),
        "v_pk_max_i16" => packed_op!(rare_op, |a: i16, b: i16| a.max(b)),
        "v_pk_min_i16" => packed_op!(rare_op, |a: i16, b: i16| a.min(b)),
        "v_pk_max_u16" => packed_op!(rare_op, |a: u16, b: u16| a.max(b)),
        "v_pk_min_u16" => packed_op!(rare_op, |a: u16, b: u16| a.min(b)),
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
