//! What moves values between lanes: DPP, permutes and transposes.

use crate::base::fault::Fault;
use crate::decode::operand::TEMPORARY;
use crate::decode::{Dpp, Extension, Inst, LanePattern};
use crate::execute::simd::{array, blend, mask_of, wide};
use crate::execute::{Handler, LANES, NEXT, Step, Vgpr, Wave, WorkGroup};

/// In place of a lane's number: there is no lane to read.
const ABSENT: u32 = u32::MAX;

#[rustfmt::skip]
pub fn handler(inst: &Inst) -> Option<Handler> {
    Some(match inst.name {
        "v_readfirstlane_b32" => |wave, inst, _| read_lane(wave, inst, wave.active().next().unwrap_or(0)),
        "v_readlane_b32" => |wave, inst, _| read_lane(wave, inst, chosen_lane(wave, inst)),
        "v_writelane_b32" => |wave, inst, _| {
            let lane = chosen_lane(wave, inst);
            wave.vgpr_mut(inst.dst)[lane] = wave.scalar(inst.src[0], inst.literal);
            NEXT
        },
        "v_permlane16_b32" => wide!(permute_row::<0, false>),
        "v_permlanex16_b32" => wide!(permute_row::<16, false>),
        "v_permlane16_var_b32" => permute_row::<0, true>,
        "v_permlanex16_var_b32" => permute_row::<16, true>,
        "v_permlane64_b32" => |wave, inst, _| {
            let row = *wave.vgpr(inst.src[0]);
            if wave.size == 64 {
                wave.write(inst.dst, &array(|lane| row[lane ^ 32]));
            }
            NEXT
        },
        "v_permlane16_swap_b32" => swap::<16>,
        "v_permlane32_swap_b32" => swap::<32>,
        _ => return None,
    })
}

/// Makes the next operation compute the first lane alone, whatever the execution mask is.
pub fn enable_first(wave: &mut Wave, _: &Inst, _: &mut WorkGroup) -> Step {
    wave.override_exec(Some(1));
    NEXT
}

pub fn enable_by_exec(wave: &mut Wave, _: &Inst, _: &mut WorkGroup) -> Step {
    wave.override_exec(None);
    NEXT
}

/// The lane that the second source names. Its higher bits are ignored.
fn chosen_lane(wave: &Wave, inst: &Inst) -> usize {
    wave.scalar(inst.src[1], inst.literal) as usize & (wave.size - 1)
}

fn read_lane(wave: &mut Wave, inst: &Inst, lane: usize) -> Step {
    wave.set_scalar(
        inst.dst,
        wave.vgpr(inst.src[0])[lane] | wave.scalar(inst.src[0], inst.literal),
    );
    NEXT
}

/// Each lane's value from the lane that `from` names, or zero if that is not among `present`.
#[inline(always)]
pub fn gathered(row: &Vgpr, from: &Vgpr, present: u64) -> Vgpr {
    let mut readable = [0; LANES + 1];
    blend(readable.first_chunk_mut().expect("it is long enough"), row, present);
    array(|lane| readable[(from[lane] as usize).min(LANES)])
}

/// The lanes for which `from` names one of `present`.
#[inline(always)]
fn finding(from: &Vgpr, present: u64) -> u64 {
    mask_of(|lane| (from[lane] != ABSENT) & (present >> (from[lane] % 64) & 1 == 1))
}

/// `v_permlane16` and, with `OTHER` 16, `v_permlanex16`, which reads the neighbouring row. The
/// first two bits of `op_sel` are DPP's `reads_disabled` and `zero_if_absent`.
#[inline(always)]
fn permute_row<const OTHER: u32, const IS_VARIABLE: bool>(
    wave: &mut Wave,
    inst: &Inst,
    _: &mut WorkGroup,
) -> Step {
    let [low, high] = [1, 2].map(|source| wave.scalar(inst.src[source], inst.literal));
    let choices: Vgpr = match IS_VARIABLE {
        true => *wave.vgpr(inst.src[1]),
        false => array(|lane| if lane & 8 == 0 { low } else { high } >> (lane % 8 * 4)),
    };
    let from = array(|lane| lane as u32 & !15 ^ OTHER | choices[lane] & 15);
    let present = if inst.op_sel & 1 == 1 { u64::MAX } else { wave.exec() };
    let written = if inst.op_sel & 2 != 0 { u64::MAX } else { finding(&from, present) };
    let (values, exec) = (gathered(wave.vgpr(inst.src[0]), &from, present), wave.exec());
    blend(wave.vgpr_mut(inst.dst), &values, written & exec);
    NEXT
}

/// Swaps each odd group of `WIDTH` lanes of the destination with the even one of the source.
fn swap<const WIDTH: usize>(wave: &mut Wave, inst: &Inst, _: &mut WorkGroup) -> Step {
    let (first, second) = (*wave.vgpr(inst.dst), *wave.vgpr(inst.src[0]));
    let is_odd = |lane: usize| lane & WIDTH != 0;
    wave.write(inst.dst, &array(|at| if is_odd(at) { second[at ^ WIDTH] } else { first[at] }));
    wave.write(inst.src[0], &array(|at| if is_odd(at) { second[at] } else { first[at ^ WIDTH] }));
    NEXT
}

/// The lane that each lane reads.
#[inline(always)]
fn dpp_sources(pattern: LanePattern) -> Vgpr {
    macro_rules! each {
        (|$lane:ident| $from:expr) => {
            array(|lane| {
                let $lane = lane as u32;
                $from
            })
        };
    }
    let control = match pattern {
        LanePattern::WithinEight(all) => return each!(|at| at & !7 | all >> (at % 8 * 3) & 7),
        LanePattern::Control(control) => u32::from(control),
    };
    let by = control & 15;
    match control {
        0x000..=0x0ff => each!(|at| at & !3 | control >> (at % 4 * 2) & 3),
        0x101..=0x10f => each!(|at| if at % 16 + by < 16 { at + by } else { ABSENT }),
        0x111..=0x11f => each!(|at| if at % 16 >= by { at - by } else { ABSENT }),
        0x121..=0x12f => each!(|at| at & !15 | at.wrapping_sub(by) & 15),
        0x130 => each!(|at| if at < 63 { at + 1 } else { ABSENT }),
        0x134 => each!(|at| (at + 1) % 64),
        0x138 => each!(|at| at.wrapping_sub(1)),
        0x13c => each!(|at| (at + 63) % 64),
        0x140 => each!(|at| at ^ 15),
        0x141 => each!(|at| at ^ 7),
        0x142 => each!(|at| (at & !15).wrapping_sub(1)),
        0x143 => each!(|at| if at >= 32 { 31 } else { ABSENT }),
        0x150..=0x15f => each!(|at| at & !15 | by),
        0x160..=0x16f => each!(|at| at ^ by),
        _ => [ABSENT; LANES],
    }
}

pub fn dpp_handler(inst: &Inst) -> Handler {
    if inst.name.ends_with("64") { dpp::<2> } else { wide!(dpp::<1>) }
}

/// Fetches the first source into the temporary registers, and enables the lanes to be written.
#[inline(always)]
fn dpp<const WORDS: u16>(wave: &mut Wave, inst: &Inst, _: &mut WorkGroup) -> Step {
    let Extension::Dpp(dpp @ Dpp { row_mask, bank_mask, .. }) = inst.extension else {
        return Err(Fault::Unimplemented);
    };
    let (from, exec) = (dpp_sources(dpp.pattern), wave.exec());
    let present = if dpp.reads_disabled { u64::MAX } else { exec };
    for word in 0..WORDS {
        *wave.vgpr_mut(TEMPORARY + word) = gathered(wave.vgpr(inst.src[0] + word), &from, present);
    }
    let enabled = mask_of(|lane| row_mask >> (lane / 16) & bank_mask >> (lane / 4 % 4) & 1 == 1);
    let written = if dpp.zero_if_absent { u64::MAX } else { finding(&from, present) };
    wave.override_exec(Some(exec & enabled & written));
    NEXT
}

/// What a transposing load does to the registers that it has loaded.
pub fn transposer(inst: &Inst) -> Option<Handler> {
    Some(match inst.name {
        "ds_read_b64_tr_b16" => transpose::<16, 16, 2>,
        "ds_read_b64_tr_b8" => transpose::<16, 8, 2>,
        "ds_read_b64_tr_b4" => transpose::<16, 4, 2>,
        "global_load_tr_b128" => transpose::<8, 16, 4>,
        "global_load_tr_b64" => transpose::<8, 8, 2>,
        _ => return None,
    })
}

/// Each `GROUP` lanes have loaded a matrix, row by row, that has `GROUP` elements of `BITS` bits in
/// a row. Afterwards each lane has one column.
fn transpose<const GROUP: usize, const BITS: usize, const WORDS: usize>(
    wave: &mut Wave,
    inst: &Inst,
    _: &mut WorkGroup,
) -> Step {
    // A wave of 64 loads half as much for each lane from global memory.
    if GROUP == 8 && wave.size == 64 {
        return Err(Fault::Unimplemented);
    }
    let loaded: [Vgpr; WORDS] = std::array::from_fn(|word| *wave.vgpr(inst.dst + word as u16));
    let (per_word, per_lane) = (32 / BITS, WORDS * 32 / BITS);
    let element = |lane: usize, row: usize| {
        let at = row * GROUP + lane % GROUP;
        let (from, item) = (lane / GROUP * GROUP + at / per_lane, at % per_lane);
        loaded[item / per_word][from] >> (item % per_word * BITS) & ((1 << BITS) - 1)
    };
    for word in 0..WORDS {
        let part = |lane, nth| element(lane, word * per_word + nth) << (nth * BITS);
        let row = array(|lane| (0..per_word).fold(0, |all, nth| all | part(lane, nth)));
        wave.write(inst.dst + word as u16, &row);
    }
    NEXT
}
