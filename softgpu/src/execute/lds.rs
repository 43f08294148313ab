//! Instructions on a work-group's shared memory, and the lane exchanges that use its hardware.

use std::array::from_fn;

use super::access::{Access, Atomic, Part, Registers};
use super::coalesced;
use super::{Handler, Inst, LANES, NEXT, Step, Stop, Wave, WorkGroup};
use crate::base::fault::Fault;

pub fn behaviour(inst: &Inst) -> Option<Handler> {
    Some(match inst.name {
        "ds_nop" => |_, _, _| NEXT,
        // HIP uses only the first of the hardware's counters.
        "ds_gws_init" => |wave, inst, _| Ok(Some(Stop::InitGridBarrier(count(wave, inst)))),
        "ds_gws_barrier" => |wave, inst, _| Ok(Some(Stop::GridBarrier(count(wave, inst)))),
        _ if inst.bit(16) => return None, // memory shared by the whole device
        name if name.starts_with("ds_read2") || name.starts_with("ds_write2") => access_two,
        "ds_swizzle_b32" if inst.bits(14, 2) == 3 => return None, // rotations and butterflies
        "ds_swizzle_b32" => {
            |wave, inst, _| pull(wave, inst, inst.src[0], |_, lane| swizzle(inst, lane))
        }
        "ds_permute_b32" => push,
        "ds_bpermute_b32" => {
            |wave, inst, _| pull(wave, inst, inst.src[1], |wave, lane| addressed(wave, inst, lane))
        }
        _ => access(inst.op).map(|_| access_one)?,
    })
}

fn count(wave: &Wave, inst: &Inst) -> u32 {
    wave.vgpr(inst.src[0])[wave.active().next().unwrap_or(0)]
}

fn access(op: u16) -> Option<Access> {
    use Atomic::*;
    let load = |len, signed, part| Access::Load { len, signed, part };
    let store = |len, part| Access::Store { len, part };
    let half = if op.is_multiple_of(2) { Part::Low } else { Part::High };
    Some(match op {
        0x0d => store(4, Part::Whole),
        0x1e => store(1, Part::Whole),
        0x1f => store(2, Part::Whole),
        0x4d => store(8, Part::Whole),
        0x54 => store(1, Part::High),
        0x55 => store(2, Part::High),
        0xde => store(12, Part::Whole),
        0xdf => store(16, Part::Whole),
        0x36 => load(4, false, Part::Whole),
        0x39 | 0x3a => load(1, op == 0x39, Part::Whole),
        0x3b | 0x3c => load(2, op == 0x3b, Part::Whole),
        0x56..=0x59 => load(1, op >= 0x58, half),
        0x5a | 0x5b => load(2, false, half),
        0x76 => load(8, false, Part::Whole),
        0xfe => load(12, false, Part::Whole),
        0xff => load(16, false, Part::Whole),
        0x17 | 0xb7 => Access::Atomic { len: 4, op: PackedF16Add, returns: op > 0x80 },
        0x18 | 0xb8 => Access::Atomic { len: 4, op: PackedBf16Add, returns: op > 0x80 },
        // One bit of an atomic's opcode says "returns", and another "64 bits".
        0x00..0x80 => Access::Atomic {
            len: if op & 0x40 == 0 { 4 } else { 8 },
            returns: op & 0x20 != 0,
            op: match op & 0x1f {
                0x00 => Add,
                0x01 => Subtract,
                0x02 => SubtractFrom,
                0x03 => Increment,
                0x04 => Decrement,
                0x05 => SignedMin,
                0x06 => SignedMax,
                0x07 => Min,
                0x08 => Max,
                0x09 => And,
                0x0a => Or,
                0x0b => Xor,
                0x0c => MaskOr,
                0x0d => Swap,
                0x10 => CompareSwap,
                0x12 => FloatMin,
                0x13 => FloatMax,
                0x15 | 0x1c => FloatAdd,
                _ => return None,
            },
        },
        _ => return None,
    })
}

fn access_one(wave: &mut Wave, inst: &Inst, group: &mut WorkGroup) -> Step {
    let access = access(inst.op).ok_or(Fault::Unimplemented)?;
    let [address, mut data, mut expected] = inst.src;
    if let Access::Atomic { op: Atomic::CompareSwap, .. } = access {
        (data, expected) = (expected, data);
    }
    let registers = Registers { dst: inst.dst, data, expected };
    let bases = *wave.vgpr(address);
    coalesced::shared(wave, group, access, registers, &bases, inst.bits(0, 16)).and(NEXT)
}

/// `ds_read2` and `ds_write2`: two accesses, each with an offset in elements or in 64 of them.
fn access_two(wave: &mut Wave, inst: &Inst, group: &mut WorkGroup) -> Step {
    let len = if inst.op & 0x40 == 0 { 4 } else { 8 };
    let stride = len as u32 * if matches!(inst.op & 0x3f, 0x0f | 0x38) { 64 } else { 1 };
    let access = match inst.op & 0x20 {
        0 => Access::Store { len, part: Part::Whole },
        _ => Access::Load { len, signed: false, part: Part::Whole },
    };
    let addresses = *wave.vgpr(inst.src[0]);
    for half in 0..2 {
        let dst = inst.dst + (half * len / 4) as u16;
        let registers = Registers { dst, data: inst.src[1 + half], expected: 0 };
        let offset = inst.bits(half as u32 * 8, 8) * stride;
        coalesced::shared(wave, group, access, registers, &addresses, offset)?;
    }
    NEXT
}

fn addressed(wave: &Wave, inst: &Inst, lane: usize) -> usize {
    wave.vgpr(inst.src[0])[lane].wrapping_add(inst.bits(0, 16)) as usize / 4 % LANES
}

fn swizzle(inst: &Inst, lane: usize) -> usize {
    let field = |first, len| inst.bits(first, len) as usize;
    if inst.bit(15) {
        lane & !3 | field(lane as u32 % 4 * 2, 2)
    } else {
        lane & 32 | (lane & field(0, 5) | field(5, 5)) ^ field(10, 5)
    }
}

/// Each lane takes another's value, or zero if that lane is not enabled.
fn pull(wave: &mut Wave, inst: &Inst, source: u16, from: impl Fn(&Wave, usize) -> usize) -> Step {
    let exec = wave.exec();
    let values = from_fn(|lane| from(wave, lane))
        .map(|from| if exec >> from & 1 == 1 { wave.vgpr(source)[from] } else { 0 });
    wave.merge(inst.dst, &values, exec);
    NEXT
}

/// `ds_permute_b32`: each lane gives its value to another.
fn push(wave: &mut Wave, inst: &Inst, _: &mut WorkGroup) -> Step {
    let mut values = [0; LANES];
    for lane in wave.active() {
        values[addressed(wave, inst, lane)] = wave.vgpr(inst.src[1])[lane];
    }
    wave.merge(inst.dst, &values, wave.exec());
    NEXT
}
