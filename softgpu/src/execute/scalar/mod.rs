//! Scalar arithmetic and control flow.

pub mod memory;
pub mod state;

use std::time::Duration;

use super::{Handler, NEXT, Step, Stop, Wave};
use crate::base::fault::Fault;
use crate::decode::Inst;
use crate::decode::operand::{EXEC, M0, VCC};

pub fn handler(inst: &Inst) -> Option<Handler> {
    [control, binary, unary, compare, with_constant, exec_mask, state::handler]
        .iter()
        .find_map(|table| table(inst))
}

/// How many registers each of the first two sources and the destination have.
pub fn widths(inst: &Inst) -> ([usize; 2], usize) {
    let has = |parts: &[&str]| parts.iter().any(|part| inst.name.contains(part));
    let wide = if inst.name.ends_with("64") { 2 } else { 1 };
    // A count, a bit's number or a field's place is one word, whatever the other operands are.
    let first = if has(&["bfm", "bitset"]) { 1 } else { wide };
    let second = if has(&["bfm", "bfe", "shl", "shr", "bitcmp"]) { 1 } else { wide };
    match inst.name {
        "s_getpc_b64" | "s_call_b64" | "s_getreg_b32" => ([0, 0], wide),
        "s_sendmsg_rtn_b32" | "s_sendmsg_rtn_b64" => ([0, 0], wide),
        "s_setpc_b64" | "s_set_gpr_idx_idx" | "s_set_gpr_idx_on" => ([wide, 0], 0),
        "s_bitreplicate_b64_b32" => ([1, 0], 2),
        _ if binary(inst).is_some() => ([first, second], wide),
        _ if compare(inst).is_some() => ([first, second], 0),
        _ if unary(inst).or(exec_mask(inst)).is_some() => {
            ([first, 0], if has(&["_i32_"]) { 1 } else { wide })
        }
        _ => ([0, 0], usize::from(with_constant(inst).is_some() && !has(&["cmpk"]))),
    }
}

/// A type that lives in one or two scalar registers.
trait Scalar: Copy + PartialEq + Default {
    fn get(wave: &Wave, code: u16, literal: u32) -> Self;
    fn set(self, wave: &mut Wave, code: u16);
}

macro_rules! scalars {
    ($($type:ty: $get:ident $set:ident,)*) => {$(
        impl Scalar for $type {
            #[inline(always)]
            fn get(wave: &Wave, code: u16, literal: u32) -> Self {
                wave.$get(code, literal) as _
            }
            #[inline(always)]
            fn set(self, wave: &mut Wave, code: u16) {
                wave.$set(code, self as _);
            }
        }
    )*};
}
scalars! { u32: scalar set_scalar, i32: scalar set_scalar, u64: pair set_pair, i64: pair set_pair, }

#[inline(always)]
fn source<T: Scalar>(wave: &Wave, inst: &Inst, index: usize) -> T {
    T::get(wave, inst.src[index], inst.literal)
}

/// Writes the result, and leaves SCC, the scalar condition code, as it is.
fn keep_scc<T: Scalar>(result: T, wave: &mut Wave, inst: &Inst) {
    result.set(wave, inst.dst);
}

/// Writes the result, and sets SCC if the result is not zero.
fn scc_nonzero<T: Scalar>(result: T, wave: &mut Wave, inst: &Inst) {
    with_scc((result, result != T::default()), wave, inst);
}

/// Writes the result and the SCC that the operation gave.
fn with_scc<T: Scalar>((result, scc): (T, bool), wave: &mut Wave, inst: &Inst) {
    result.set(wave, inst.dst);
    wave.scc = scc;
}

/// Writes only SCC.
fn scc_only(scc: bool, wave: &mut Wave, _: &Inst) {
    wave.scc = scc;
}

/// Saves the execution mask in the destination, and replaces it with `mask`.
fn save_exec<T: Scalar>(mask: T, wave: &mut Wave, inst: &Inst) {
    with_scc((T::get(wave, EXEC, 0), mask != T::default()), wave, inst);
    mask.set(wave, EXEC);
}

/// Writes `mask` to both the destination and the execution mask.
fn write_exec<T: Scalar>(mask: T, wave: &mut Wave, inst: &Inst) {
    scc_nonzero(mask, wave, inst);
    mask.set(wave, EXEC);
}

/// `op!(how, |sources| result)` or `op!(how, wave, inst, |sources| result)`, where
/// `how` is one of the functions above.
macro_rules! op {
    ($how:ident, |$($name:ident: $type:ty),*| $result:expr) => {
        op!($how, _wave, _inst, |$($name: $type),*| $result)
    };
    ($how:ident, $wave:ident, $inst:ident, || $result:expr) => {
        |$wave, $inst, _| {
            $how($result, $wave, $inst);
            NEXT
        }
    };
    ($how:ident, $wave:ident, $inst:ident, |$($name:ident: $type:ty),*| $result:expr) => {
        |$wave, $inst, _| {
            let mut next = 0..;
            $(let $name: $type = source($wave, $inst, next.next().unwrap_or(0));)*
            $how($result, $wave, $inst);
            NEXT
        }
    };
}

/// `s_bfe`: the field's offset is in the low bits of `field`, and its width from bit 16.
fn extract(value: u64, field: u32, bits: u32, signed: bool) -> u64 {
    let offset = field % bits;
    match (field >> 16 & 127).min(bits - offset) {
        0 => 0,
        width if signed => ((value << (64 - offset - width)) as i64 >> (64 - width)) as u64,
        width => value << (64 - offset - width) >> (64 - width),
    }
}

/// A field of the instruction's 16-bit constant.
fn constant_bits(inst: &Inst, first: u32, len: u32) -> u32 {
    inst.immediate as u32 >> first & ((1 << len) - 1)
}

fn with_carry(wide: u64) -> (u32, bool) {
    (wide as u32, wide >> 32 != 0)
}

/// A bit's position, or all ones if `count` reached the end without finding one.
pub fn position_or_none(count: u32, bits: u32) -> u32 {
    if count == bits { u32::MAX } else { count }
}

/// `s_wqm`: sets all four bits of each quad that has any.
fn whole_quads(mask: u64) -> u64 {
    ((mask | mask >> 1 | mask >> 2 | mask >> 3) & 0x1111_1111_1111_1111) * 0xf
}

/// `s_quadmask`: a bit for each quad that has any.
fn quads(mask: u64) -> u64 {
    (0..16).fold(0, |all, quad| all | u64::from(mask >> (quad * 4) & 15 != 0) << quad)
}

fn relative(wave: &Wave, code: u16) -> u16 {
    code.wrapping_add(wave.scalar(M0, 0) as u16) % 128
}

/// Sets the bits `field` of `M0`. See [`super::indexed`].
fn set_index(wave: &mut Wave, field: u32, value: u32) -> Step {
    wave.set_scalar(M0, wave.scalar(M0, 0) & !field | value & field);
    NEXT
}

/// SOP2.
#[rustfmt::skip]
fn binary(inst: &Inst) -> Option<Handler> {
    Some(match inst.name {
        "s_add_u32" => op!(with_scc, |a: u32, b: u32| a.overflowing_add(b)),
        "s_sub_u32" => op!(with_scc, |a: u32, b: u32| a.overflowing_sub(b)),
        "s_add_i32" => op!(with_scc, |a: i32, b: i32| a.overflowing_add(b)),
        "s_sub_i32" => op!(with_scc, |a: i32, b: i32| a.overflowing_sub(b)),
        "s_addc_u32" => op!(with_scc, w, i, |a: u32, b: u32| with_carry(u64::from(a) + u64::from(b) + u64::from(w.scc))),
        "s_subb_u32" => op!(with_scc, w, i, |a: u32, b: u32| with_carry(u64::from(a).wrapping_sub(u64::from(b) + u64::from(w.scc)))),
        "s_min_i32" => op!(with_scc, |a: i32, b: i32| (a.min(b), a < b)),
        "s_min_u32" => op!(with_scc, |a: u32, b: u32| (a.min(b), a < b)),
        "s_max_i32" => op!(with_scc, |a: i32, b: i32| (a.max(b), a >= b)),
        "s_max_u32" => op!(with_scc, |a: u32, b: u32| (a.max(b), a >= b)),
        "s_cselect_b32" => op!(keep_scc, w, i, |a: u32, b: u32| if w.scc { a } else { b }),
        "s_cselect_b64" => op!(keep_scc, w, i, |a: u64, b: u64| if w.scc { a } else { b }),
        "s_and_b32" => op!(scc_nonzero, |a: u32, b: u32| a & b),
        "s_and_b64" => op!(scc_nonzero, |a: u64, b: u64| a & b),
        "s_or_b32" => op!(scc_nonzero, |a: u32, b: u32| a | b),
        "s_or_b64" => op!(scc_nonzero, |a: u64, b: u64| a | b),
        "s_xor_b32" => op!(scc_nonzero, |a: u32, b: u32| a ^ b),
        "s_xor_b64" => op!(scc_nonzero, |a: u64, b: u64| a ^ b),
        "s_andn2_b32" => op!(scc_nonzero, |a: u32, b: u32| a & !b),
        "s_andn2_b64" => op!(scc_nonzero, |a: u64, b: u64| a & !b),
        "s_orn2_b32" => op!(scc_nonzero, |a: u32, b: u32| a | !b),
        "s_orn2_b64" => op!(scc_nonzero, |a: u64, b: u64| a | !b),
        "s_nand_b32" => op!(scc_nonzero, |a: u32, b: u32| !(a & b)),
        "s_nand_b64" => op!(scc_nonzero, |a: u64, b: u64| !(a & b)),
        "s_nor_b32" => op!(scc_nonzero, |a: u32, b: u32| !(a | b)),
        "s_nor_b64" => op!(scc_nonzero, |a: u64, b: u64| !(a | b)),
        "s_xnor_b32" => op!(scc_nonzero, |a: u32, b: u32| !(a ^ b)),
        "s_xnor_b64" => op!(scc_nonzero, |a: u64, b: u64| !(a ^ b)),
        "s_lshl_b32" => op!(scc_nonzero, |a: u32, b: u32| a.wrapping_shl(b)),
        "s_lshl_b64" => op!(scc_nonzero, |a: u64, b: u32| a.wrapping_shl(b)),
        "s_lshr_b32" => op!(scc_nonzero, |a: u32, b: u32| a.wrapping_shr(b)),
        "s_lshr_b64" => op!(scc_nonzero, |a: u64, b: u32| a.wrapping_shr(b)),
        "s_ashr_i32" => op!(scc_nonzero, |a: i32, b: u32| a.wrapping_shr(b)),
        "s_ashr_i64" => op!(scc_nonzero, |a: i64, b: u32| a.wrapping_shr(b)),
        "s_bfm_b32" => op!(keep_scc, |a: u32, b: u32| (1u32.wrapping_shl(a) - 1).wrapping_shl(b)),
        "s_bfm_b64" => op!(keep_scc, |a: u32, b: u32| (1u64.wrapping_shl(a) - 1).wrapping_shl(b)),
        "s_mul_i32" => op!(keep_scc, |a: u32, b: u32| a.wrapping_mul(b)),
        "s_bfe_u32" => op!(scc_nonzero, |a: u32, b: u32| extract(a.into(), b, 32, false) as u32),
        "s_bfe_i32" => op!(scc_nonzero, |a: u32, b: u32| extract(a.into(), b, 32, true) as u32),
        "s_bfe_u64" => op!(scc_nonzero, |a: u64, b: u32| extract(a, b, 64, false)),
        "s_bfe_i64" => op!(scc_nonzero, |a: u64, b: u32| extract(a, b, 64, true)),
        "s_absdiff_i32" => op!(scc_nonzero, |a: i32, b: i32| a.wrapping_sub(b).wrapping_abs()),
        "s_mul_hi_u32" => op!(keep_scc, |a: u32, b: u32| ((u64::from(a) * u64::from(b)) >> 32) as u32),
        "s_mul_hi_i32" => op!(keep_scc, |a: i32, b: i32| ((i64::from(a) * i64::from(b)) >> 32) as i32),
        "s_lshl1_add_u32" => op!(with_scc, |a: u32, b: u32| with_carry((u64::from(a) << 1) + u64::from(b))),
        "s_lshl2_add_u32" => op!(with_scc, |a: u32, b: u32| with_carry((u64::from(a) << 2) + u64::from(b))),
        "s_lshl3_add_u32" => op!(with_scc, |a: u32, b: u32| with_carry((u64::from(a) << 3) + u64::from(b))),
        "s_lshl4_add_u32" => op!(with_scc, |a: u32, b: u32| with_carry((u64::from(a) << 4) + u64::from(b))),
        "s_pack_ll_b32_b16" => op!(keep_scc, |a: u32, b: u32| b << 16 | a & 0xffff),
        "s_pack_lh_b32_b16" => op!(keep_scc, |a: u32, b: u32| b & !0xffff | a & 0xffff),
        "s_add_nc_u64" => op!(keep_scc, |a: u64, b: u64| a.wrapping_add(b)),
        "s_sub_nc_u64" => op!(keep_scc, |a: u64, b: u64| a.wrapping_sub(b)),
        "s_mul_u64" => op!(keep_scc, |a: u64, b: u64| a.wrapping_mul(b)),
        "s_pack_hl_b32_b16" => op!(keep_scc, |a: u32, b: u32| b << 16 | a >> 16),
        "s_pack_hh_b32_b16" => op!(keep_scc, |a: u32, b: u32| b & !0xffff | a >> 16),
        _ => return None,
    })
}

/// SOP1.
#[rustfmt::skip]
fn unary(inst: &Inst) -> Option<Handler> {
    Some(match inst.name {
        "s_mov_b32" => op!(keep_scc, |a: u32| a),
        "s_mov_b64" => op!(keep_scc, |a: u64| a),
        "s_cmov_b32" => op!(keep_scc, w, i, |a: u32| if w.scc { a } else { w.scalar(i.dst, 0) }),
        "s_cmov_b64" => op!(keep_scc, w, i, |a: u64| if w.scc { a } else { w.pair(i.dst, 0) }),
        "s_not_b32" => op!(scc_nonzero, |a: u32| !a),
        "s_not_b64" => op!(scc_nonzero, |a: u64| !a),
        "s_wqm_b32" => op!(scc_nonzero, |a: u32| whole_quads(a.into()) as u32),
        "s_wqm_b64" => op!(scc_nonzero, |a: u64| whole_quads(a)),
        "s_brev_b32" => op!(keep_scc, |a: u32| a.reverse_bits()),
        "s_brev_b64" => op!(keep_scc, |a: u64| a.reverse_bits()),
        "s_bcnt0_i32_b32" => op!(scc_nonzero, |a: u32| a.count_zeros()),
        "s_bcnt0_i32_b64" => op!(scc_nonzero, |a: u64| a.count_zeros()),
        "s_bcnt1_i32_b32" => op!(scc_nonzero, |a: u32| a.count_ones()),
        "s_bcnt1_i32_b64" => op!(scc_nonzero, |a: u64| a.count_ones()),
        "s_ff0_i32_b32" => op!(keep_scc, |a: u32| position_or_none(a.trailing_ones(), 32)),
        "s_ff0_i32_b64" => op!(keep_scc, |a: u64| position_or_none(a.trailing_ones(), 64)),
        "s_ff1_i32_b32" => op!(keep_scc, |a: u32| position_or_none(a.trailing_zeros(), 32)),
        "s_ff1_i32_b64" => op!(keep_scc, |a: u64| position_or_none(a.trailing_zeros(), 64)),
        "s_flbit_i32_b32" => op!(keep_scc, |a: u32| position_or_none(a.leading_zeros(), 32)),
        "s_flbit_i32_b64" => op!(keep_scc, |a: u64| position_or_none(a.leading_zeros(), 64)),
        "s_flbit_i32" => op!(keep_scc, |a: i32| position_or_none((a ^ a >> 31).leading_zeros(), 32)),
        "s_flbit_i32_i64" => op!(keep_scc, |a: i64| position_or_none((a ^ a >> 63).leading_zeros(), 64)),
        "s_sext_i32_i8" => op!(keep_scc, |a: i32| i32::from(a as i8)),
        "s_sext_i32_i16" => op!(keep_scc, |a: i32| i32::from(a as i16)),
        "s_bitset0_b32" => op!(keep_scc, w, i, |a: u32| w.scalar(i.dst, 0) & !1u32.wrapping_shl(a)),
        "s_bitset0_b64" => op!(keep_scc, w, i, |a: u32| w.pair(i.dst, 0) & !1u64.wrapping_shl(a)),
        "s_bitset1_b32" => op!(keep_scc, w, i, |a: u32| w.scalar(i.dst, 0) | 1u32.wrapping_shl(a)),
        "s_bitset1_b64" => op!(keep_scc, w, i, |a: u32| w.pair(i.dst, 0) | 1u64.wrapping_shl(a)),
        "s_getpc_b64" => op!(keep_scc, w, i, || w.pc),
        "s_setpc_b64" => |w, i, _| { w.pc = source(w, i, 0); NEXT },
        "s_swappc_b64" => op!(keep_scc, w, i, |a: u64| std::mem::replace(&mut w.pc, a)),
        "s_quadmask_b32" => op!(scc_nonzero, |a: u32| quads(a.into()) as u32),
        "s_quadmask_b64" => op!(scc_nonzero, |a: u64| quads(a)),
        "s_movrels_b32" => op!(keep_scc, w, i, || w.scalar(relative(w, i.src[0]), 0)),
        "s_movrels_b64" => op!(keep_scc, w, i, || w.pair(relative(w, i.src[0]), 0)),
        "s_movreld_b32" => |w, i, _| { w.set_scalar(relative(w, i.dst), source(w, i, 0)); NEXT },
        "s_movreld_b64" => |w, i, _| { w.set_pair(relative(w, i.dst), source(w, i, 0)); NEXT },
        "s_set_gpr_idx_idx" => |w, i, _| set_index(w, 0xff, source(w, i, 0)),
        "s_bitreplicate_b64_b32" => op!(keep_scc, |a: u32| (0..32).fold(0u64, |all, bit| all | (u64::from(a >> bit & 1) * 3) << (bit * 2))),
        "s_abs_i32" => op!(scc_nonzero, |a: i32| a.wrapping_abs()),
        _ => return None,
    })
}

/// The instructions of SOP1 that combine their source with the execution mask.
fn exec_mask(inst: &Inst) -> Option<Handler> {
    let (operation, width) = inst.name.rsplit_once('_')?;
    macro_rules! both_widths {
        ($how:ident, |$a:ident, $exec:ident| $mask:expr) => {
            if width == "b32" {
                op!($how, w, i, |$a: u32| {
                    let $exec = w.scalar(EXEC, 0);
                    $mask
                })
            } else {
                op!($how, w, i, |$a: u64| {
                    let $exec = w.pair(EXEC, 0);
                    $mask
                })
            }
        };
    }
    Some(match operation {
        "s_and_saveexec" => both_widths!(save_exec, |a, exec| a & exec),
        "s_or_saveexec" => both_widths!(save_exec, |a, exec| a | exec),
        "s_xor_saveexec" => both_widths!(save_exec, |a, exec| a ^ exec),
        "s_andn1_saveexec" => both_widths!(save_exec, |a, exec| !a & exec),
        "s_andn2_saveexec" => both_widths!(save_exec, |a, exec| a & !exec),
        "s_orn1_saveexec" => both_widths!(save_exec, |a, exec| !a | exec),
        "s_orn2_saveexec" => both_widths!(save_exec, |a, exec| a | !exec),
        "s_nand_saveexec" => both_widths!(save_exec, |a, exec| !(a & exec)),
        "s_nor_saveexec" => both_widths!(save_exec, |a, exec| !(a | exec)),
        "s_xnor_saveexec" => both_widths!(save_exec, |a, exec| !(a ^ exec)),
        "s_andn1_wrexec" => both_widths!(write_exec, |a, exec| !a & exec),
        "s_andn2_wrexec" => both_widths!(write_exec, |a, exec| a & !exec),
        _ => return None,
    })
}

/// SOPC.
#[rustfmt::skip]
fn compare(inst: &Inst) -> Option<Handler> {
    Some(match inst.name {
        "s_cmp_eq_i32" => op!(scc_only, |a: i32, b: i32| a == b),
        "s_cmp_lg_i32" => op!(scc_only, |a: i32, b: i32| a != b),
        "s_cmp_gt_i32" => op!(scc_only, |a: i32, b: i32| a > b),
        "s_cmp_ge_i32" => op!(scc_only, |a: i32, b: i32| a >= b),
        "s_cmp_lt_i32" => op!(scc_only, |a: i32, b: i32| a < b),
        "s_cmp_le_i32" => op!(scc_only, |a: i32, b: i32| a <= b),
        "s_cmp_eq_u32" => op!(scc_only, |a: u32, b: u32| a == b),
        "s_cmp_lg_u32" => op!(scc_only, |a: u32, b: u32| a != b),
        "s_cmp_gt_u32" => op!(scc_only, |a: u32, b: u32| a > b),
        "s_cmp_ge_u32" => op!(scc_only, |a: u32, b: u32| a >= b),
        "s_cmp_lt_u32" => op!(scc_only, |a: u32, b: u32| a < b),
        "s_cmp_le_u32" => op!(scc_only, |a: u32, b: u32| a <= b),
        "s_bitcmp0_b32" => op!(scc_only, |a: u32, b: u32| a.wrapping_shr(b) & 1 == 0),
        "s_bitcmp1_b32" => op!(scc_only, |a: u32, b: u32| a.wrapping_shr(b) & 1 == 1),
        "s_bitcmp0_b64" => op!(scc_only, |a: u64, b: u32| a.wrapping_shr(b) & 1 == 0),
        "s_bitcmp1_b64" => op!(scc_only, |a: u64, b: u32| a.wrapping_shr(b) & 1 == 1),
        "s_set_gpr_idx_on" => |w, i, _| { w.is_indexing = true; set_index(w, 0xf0ff, source::<u32>(w, i, 0) & 0xff | constant_bits(i, 8, 4) << 12) },
        "s_cmp_eq_u64" => op!(scc_only, |a: u64, b: u64| a == b),
        "s_cmp_lg_u64" => op!(scc_only, |a: u64, b: u64| a != b),
        _ => return None,
    })
}

/// SOPK.
#[rustfmt::skip]
fn with_constant(inst: &Inst) -> Option<Handler> {
    Some(match inst.name {
        "s_movk_i32" => op!(keep_scc, w, i, || i.immediate),
        "s_cmovk_i32" => op!(keep_scc, w, i, || if w.scc { i.immediate as u32 } else { w.scalar(i.dst, 0) }),
        "s_cmpk_eq_i32" => op!(scc_only, w, i, || w.scalar(i.dst, 0).cast_signed() == i.immediate),
        "s_cmpk_lg_i32" => op!(scc_only, w, i, || w.scalar(i.dst, 0).cast_signed() != i.immediate),
        "s_cmpk_gt_i32" => op!(scc_only, w, i, || w.scalar(i.dst, 0).cast_signed() > i.immediate),
        "s_cmpk_ge_i32" => op!(scc_only, w, i, || w.scalar(i.dst, 0).cast_signed() >= i.immediate),
        "s_cmpk_lt_i32" => op!(scc_only, w, i, || w.scalar(i.dst, 0).cast_signed() < i.immediate),
        "s_cmpk_le_i32" => op!(scc_only, w, i, || w.scalar(i.dst, 0).cast_signed() <= i.immediate),
        "s_cmpk_eq_u32" => op!(scc_only, w, i, || w.scalar(i.dst, 0) == constant_bits(i, 0, 16)),
        "s_cmpk_lg_u32" => op!(scc_only, w, i, || w.scalar(i.dst, 0) != constant_bits(i, 0, 16)),
        "s_cmpk_gt_u32" => op!(scc_only, w, i, || w.scalar(i.dst, 0) > constant_bits(i, 0, 16)),
        "s_cmpk_ge_u32" => op!(scc_only, w, i, || w.scalar(i.dst, 0) >= constant_bits(i, 0, 16)),
        "s_cmpk_lt_u32" => op!(scc_only, w, i, || w.scalar(i.dst, 0) < constant_bits(i, 0, 16)),
        "s_cmpk_le_u32" => op!(scc_only, w, i, || w.scalar(i.dst, 0) <= constant_bits(i, 0, 16)),
        "s_addk_i32" => op!(with_scc, w, i, || (w.scalar(i.dst, 0) as i32).overflowing_add(i.immediate)),
        "s_mulk_i32" => op!(keep_scc, w, i, || (w.scalar(i.dst, 0) as i32).wrapping_mul(i.immediate)),
        "s_call_b64" => |w, i, _| { w.set_pair(i.dst, w.pc); branch(true, w, i); NEXT },
        _ => return None,
    })
}

fn branch(taken: bool, wave: &mut Wave, inst: &Inst) {
    if taken {
        wave.pc = wave.pc.wrapping_add_signed(i64::from(inst.immediate) * 4);
    }
}

/// SOPP.
fn control(inst: &Inst) -> Option<Handler> {
    Some(match inst.name {
        "s_set_gpr_idx_off" => |wave, _, _| {
            wave.is_indexing = false;
            NEXT
        },
        "s_set_gpr_idx_mode" => {
            |wave, inst, _| set_index(wave, 0xf000, constant_bits(inst, 0, 4) << 12)
        }
        "s_endpgm" => |_, _, _| Ok(Some(Stop::End)),
        "s_branch" => op!(branch, w, i, || true),
        "s_cbranch_scc0" => op!(branch, w, i, || !w.scc),
        "s_cbranch_scc1" => op!(branch, w, i, || w.scc),
        "s_cbranch_vccz" => op!(branch, w, i, || w.lane_mask(VCC) == 0),
        "s_cbranch_vccnz" => op!(branch, w, i, || w.lane_mask(VCC) != 0),
        "s_cbranch_execz" => op!(branch, w, i, || w.exec() == 0),
        "s_cbranch_execnz" => op!(branch, w, i, || w.exec() != 0),
        "s_barrier" => |_, _, _| Ok(Some(Stop::Barrier)),
        "s_sleep" | "s_sleep_var" => |_, _, _| {
            std::thread::sleep(Duration::from_micros(20));
            Ok(Some(Stop::Yield))
        },
        "s_trap" => |_, _, _| Err(Fault::Trap),
        _ => return None,
    })
}
