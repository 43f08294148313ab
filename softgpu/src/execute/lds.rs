//! Instructions on a work-group's shared memory (LDS), and the lane exchanges that use its
//! hardware.

use std::array::from_fn;

use super::access::Registers;
use super::{Handler, LANES, NEXT, Step, Stop, Wave, WorkGroup, coalesced};
use crate::base::fault::Fault;
use crate::decode::{Inst, Kind, Lds};

pub fn handler(inst: &Inst, fields: Lds) -> Option<Handler> {
    Some(match inst.name {
        "ds_nop" => |_, _, _| NEXT,
        // HIP uses only the first of the hardware's counters.
        "ds_gws_init" => |wave, inst, _| Ok(Some(Stop::InitGridBarrier(count(wave, inst)))),
        "ds_gws_barrier" => |wave, inst, _| Ok(Some(Stop::GridBarrier(count(wave, inst)))),
        _ if fields.is_gds => return None,
        "ds_swizzle_b32" if inst.immediate >> 14 == 3 => return None, // the rotate and FFT modes
        "ds_swizzle_b32" => {
            |wave, inst, _| gather(wave, inst, inst.src[0], |_, lane| swizzle(inst, lane))
        }
        "ds_permute_b32" => scatter,
        "ds_bpermute_b32" => |wave, inst, _| {
            gather(wave, inst, inst.src[1], |wave, lane| addressed_lane(wave, inst, lane))
        },
        _ => fields.access.map(|_| access_memory)?,
    })
}

/// The operand of a global wave sync instruction, which comes from the first active lane.
fn count(wave: &Wave, inst: &Inst) -> u32 {
    wave.vgpr(inst.src[0])[wave.active().next().unwrap_or(0)]
}

fn access_memory(wave: &mut Wave, inst: &Inst, group: &mut WorkGroup) -> Step {
    let Kind::Lds(Lds { access: Some(access), second_offset, .. }) = inst.kind else {
        return Err(Fault::Unimplemented);
    };
    let (first, bases) = (Registers::of(inst), *wave.vgpr(inst.src[0]));
    coalesced::shared(wave, group, access, first, &bases, inst.immediate as u32)?;
    if let Some(offset) = second_offset {
        let dst = inst.dst + (access.bytes() / 4) as u16;
        let second = Registers { dst, data: inst.src[2], ..first };
        coalesced::shared(wave, group, access, second, &bases, offset)?;
    }
    NEXT
}

/// The lane that a permute's byte address means.
fn addressed_lane(wave: &Wave, inst: &Inst, lane: usize) -> usize {
    wave.wrap_lane(wave.vgpr(inst.src[0])[lane].wrapping_add_signed(inst.immediate) / 4)
}

/// The lane that `lane` reads: by a permutation within each quad, or by AND, OR and XOR masks.
fn swizzle(inst: &Inst, lane: usize) -> usize {
    let field = |first: usize, len: usize| inst.immediate as usize >> first & ((1 << len) - 1);
    if field(15, 1) == 1 {
        lane & !3 | field(lane % 4 * 2, 2)
    } else {
        lane & 32 | (lane & field(0, 5) | field(5, 5)) ^ field(10, 5)
    }
}

/// Each lane takes another's value, or zero if that lane is not enabled.
fn gather(wave: &mut Wave, inst: &Inst, source: u16, from: impl Fn(&Wave, usize) -> usize) -> Step {
    let exec = wave.exec();
    let values = from_fn(|lane| from(wave, lane))
        .map(|from| if exec >> from & 1 == 1 { wave.vgpr(source)[from] } else { 0 });
    wave.merge(inst.dst, &values, exec);
    NEXT
}

/// `ds_permute_b32`: each lane gives its value to another.
fn scatter(wave: &mut Wave, inst: &Inst, _: &mut WorkGroup) -> Step {
    let mut values = [0; LANES];
    for lane in wave.active() {
        values[addressed_lane(wave, inst, lane)] = wave.vgpr(inst.src[1])[lane];
    }
    wave.merge(inst.dst, &values, wave.exec());
    NEXT
}
