//! Instructions on a work-group's shared memory (LDS), and the lane exchanges that use its
//! hardware.

use super::access::Registers;
use super::coalesced::{self, for_length};
use super::simd::{array, wide};
use super::vector::lanes::gathered;
use super::{Handler, LANES, NEXT, Step, Stop, Vgpr, Wave, WorkGroup};
use crate::base::fault::Fault;
use crate::decode::operand::{ADDRESSES, M0, TEMPORARY};
use crate::decode::{Access, Buffer, Flat, Inst, Kind, Lds, Part};

pub fn handler(inst: &Inst, fields: Lds) -> Option<Handler> {
    Some(match inst.name {
        // HIP uses only the first of the hardware's counters.
        "ds_gws_init" => |wave, inst, _| Ok(Some(Stop::InitGridBarrier(count(wave, inst)))),
        "ds_gws_barrier" => |wave, inst, _| Ok(Some(Stop::GridBarrier(count(wave, inst)))),
        _ if fields.is_gds => return None,
        "ds_swizzle_b32" if inst.immediate >> 13 == 7 => return None, // the FFT mode
        "ds_swizzle_b32" => wide!(swizzle),
        "ds_permute_b32" => scatter,
        "ds_bpermute_b32" => wide!(gather::<false>),
        "ds_bpermute_fi_b32" => gather::<true>,
        _ => for_length!(fields.access?, access_memory),
    })
}

/// The operand of a global wave sync instruction, which comes from the first active lane.
fn count(wave: &Wave, inst: &Inst) -> u32 {
    wave.vgpr(inst.src[0])[wave.active().next().unwrap_or(0)]
}

#[inline(always)]
fn access_memory<const LEN: usize, const WORDS: usize>(
    wave: &mut Wave,
    inst: &Inst,
    group: &mut WorkGroup,
) -> Step {
    let Kind::Lds(Lds { access: Some(access), second_offset, .. }) = inst.kind else {
        return Err(Fault::Unimplemented);
    };
    let place = (inst.src[0], inst.immediate as u32, second_offset);
    coalesced::shared::<LEN, WORDS>(wave, group, (access, Registers::of(inst)), place).and(NEXT)
}

/// The second part of a load straight into shared memory: it stores the temporary registers.
pub fn store_loaded_handler(inst: &Inst) -> Option<Handler> {
    let (Kind::Flat(Flat { access, .. }) | Kind::Buffer(Buffer { access, .. })) = inst.kind else {
        return None;
    };
    Some(match access? {
        Access::Load { len: ..=4, part: Part::Whole, .. } => store_loaded::<4, 1>,
        Access::Load { len: 12, .. } => store_loaded::<12, 3>,
        Access::Load { len: 16, .. } => wide!(store_loaded::<16, 4>),
        _ => return None,
    })
}

/// Where a load straight into shared memory puts the first lane's value.
pub fn loaded_start(wave: &Wave, inst: &Inst) -> u32 {
    (wave.scalar(M0, 0) & 0x3ffff).wrapping_add_signed(inst.immediate)
}

/// The lanes' values go to neighbouring places from `M0` on, whatever addresses they came from.
#[inline(always)]
fn store_loaded<const LEN: usize, const WORDS: usize>(
    wave: &mut Wave,
    inst: &Inst,
    group: &mut WorkGroup,
) -> Step {
    let start = loaded_start(wave, inst);
    *wave.vgpr_mut(ADDRESSES) =
        array(|lane| start.wrapping_add((lane * LEN.next_power_of_two()) as u32));
    let store = Access::Store { len: LEN as u8, part: Part::Whole };
    let registers = Registers { data: TEMPORARY, ..Registers::of(inst) };
    coalesced::shared::<LEN, WORDS>(wave, group, (store, registers), (ADDRESSES, 0, None)).and(NEXT)
}

/// The lane that each lane's byte address means, for a permute.
#[inline(always)]
fn addressed_lanes(wave: &Wave, inst: &Inst) -> Vgpr {
    let width = if let Kind::Lds(fields) = inst.kind { fields.permute_width.into() } else { LANES };
    let (within, addresses) = (width.min(wave.size) as u32 - 1, wave.vgpr(inst.src[0]));
    array(|at| {
        at as u32 & !within | addresses[at].wrapping_add_signed(inst.immediate) >> 2 & within
    })
}

/// `ds_swizzle_b32`: a rotation, a permutation within each quad, or AND, OR and XOR masks.
#[inline(always)]
fn swizzle(wave: &mut Wave, inst: &Inst, _: &mut WorkGroup) -> Step {
    let field = |first: u32, len: u32| inst.immediate as u32 >> first & ((1 << len) - 1);
    let (kept, by) =
        (field(0, 5) | 32, if field(10, 1) == 1 { 32 - field(5, 5) } else { field(5, 5) });
    let from = match field(14, 2) {
        3 => array(|lane| lane as u32 & kept | (lane as u32 + by) & 31 & !kept),
        2 => array(|lane| lane as u32 & !3 | field(lane as u32 % 4 * 2, 2)),
        _ => array(|lane| (lane as u32 & kept | field(5, 5)) ^ field(10, 5)),
    };
    wave.write(inst.dst, &gathered(wave.vgpr(inst.src[0]), &from, wave.exec()));
    NEXT
}

/// `ds_bpermute_b32`: each lane takes another's value.
#[inline(always)]
fn gather<const READS_DISABLED: bool>(wave: &mut Wave, inst: &Inst, _: &mut WorkGroup) -> Step {
    let present = if READS_DISABLED { u64::MAX } else { wave.exec() };
    wave.write(inst.dst, &gathered(wave.vgpr(inst.src[1]), &addressed_lanes(wave, inst), present));
    NEXT
}

/// `ds_permute_b32`: each lane gives its value to another.
fn scatter(wave: &mut Wave, inst: &Inst, _: &mut WorkGroup) -> Step {
    let (mut values, to) = ([0; LANES], addressed_lanes(wave, inst));
    for lane in wave.active() {
        values[to[lane] as usize] = wave.vgpr(inst.src[1])[lane];
    }
    wave.write(inst.dst, &values);
    NEXT
}
