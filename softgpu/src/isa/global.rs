//! Flat, global, scratch and buffer instructions. They share their opcodes.

use super::access::{Access, Atomic, Cursor, Operands, Part, Place};
use super::{Behaviour, Group, Inst, LANES, NEXT, PRIVATE_APERTURE, SHARED_APERTURE, Step, Wave};
use crate::fault::Fault;

fn access(op: u16, returns: bool) -> Option<Access> {
    use Atomic::*;
    const INTEGER: [Atomic; 13] = [
        Swap,
        CompareSwap,
        Add,
        Subtract,
        SignedMin,
        Min,
        SignedMax,
        Max,
        And,
        Or,
        Xor,
        Increment,
        Decrement,
    ];
    let n = usize::from(op);
    let odd = n % 2 == 1;
    let atomic = |len, op| Access::Atomic { len, op, returns };
    Some(match op {
        0x10..=0x13 => Access::Load { len: n / 2 - 7, signed: odd, part: Part::Whole },
        0x14..=0x17 => Access::Load { len: (n - 0x13) * 4, signed: false, part: Part::Whole },
        0x18..=0x1b => {
            Access::Store { len: n / 2 - 11, part: if odd { Part::High } else { Part::Whole } }
        }
        0x1c..=0x1f => Access::Store { len: (n - 0x1b) * 4, part: Part::Whole },
        0x20..=0x25 => Access::Load {
            len: if op < 0x24 { 1 } else { 2 },
            signed: op / 2 == 0x11,
            part: if odd { Part::High } else { Part::Low },
        },
        0x40..=0x4c => atomic(4, INTEGER[n - 0x40]),
        0x4d => atomic(4, FloatAdd),
        0x4f => atomic(8, FloatAdd),
        0x50 => atomic(8, FloatMin),
        0x51 => atomic(8, FloatMax),
        0x60..=0x6c => atomic(8, INTEGER[n - 0x60]),
        _ => return None,
    })
}

fn perform(
    wave: &mut Wave,
    inst: &Inst,
    group: &mut Group,
    returns: bool,
    place: impl Fn(&Wave, usize) -> Place,
) -> Step {
    let access = access(inst.op, returns).ok_or(Fault::Unimplemented)?;
    let words = if inst.op >= 0x60 { 2 } else { 1 };
    let with = Operands { dst: inst.dst, data: inst.src[1], expected: inst.src[1] + words };
    for lane in wave.active() {
        let place = place(wave, lane);
        Cursor { wave, group, lane }.perform(access, place, with)?;
    }
    NEXT
}

fn signed_offset(inst: &Inst) -> i64 {
    i64::from((inst.words[0] << 19) as i32 >> 19)
}

/// The scalar register that holds the base, if the instruction has one.
fn scalar_base(inst: &Inst) -> Option<u16> {
    Some(inst.bits(48, 7) as u16).filter(|code| *code != 0x7f)
}

pub fn flat(inst: &Inst) -> Option<Behaviour> {
    if inst.bit(13) {
        return None; // loads straight into shared memory
    }
    Some(match inst.bits(14, 2) {
        0 => |wave, inst, group| {
            perform(wave, inst, group, inst.bit(16), |wave, lane| {
                let address =
                    wave.lane_pair(inst.src[0], lane).wrapping_add(inst.bits(0, 12).into());
                match (address >> 32) as u32 {
                    SHARED_APERTURE => Place::Shared(address as u32),
                    PRIVATE_APERTURE => Place::Private(address & 0xffff_ffff),
                    _ => Place::Global(address),
                }
            })
        },
        1 => |wave, inst, group| {
            perform(wave, inst, group, inst.bit(16), |wave, lane| {
                let base = match scalar_base(inst) {
                    Some(code) => wave.scalar(code, 0),
                    None => wave.row(inst.src[0])[lane],
                };
                Place::Private(base.wrapping_add_signed(signed_offset(inst) as i32).into())
            })
        },
        2 => |wave, inst, group| {
            let base = scalar_base(inst).map(|code| wave.pair(code, 0));
            perform(wave, inst, group, inst.bit(16), |wave, lane| {
                let address = match base {
                    Some(base) => base.wrapping_add(wave.row(inst.src[0])[lane].into()),
                    None => wave.lane_pair(inst.src[0], lane),
                };
                Place::Global(address.wrapping_add_signed(signed_offset(inst)))
            })
        },
        _ => return None,
    })
}

/// HIP code uses buffer instructions only for the stack, and for textures over linear memory.
pub fn buffer(inst: &Inst) -> Option<Behaviour> {
    Some(match inst.op {
        0x00..=0x07 if !inst.bit(16) => super::image::formatted,
        0x28 | 0x29 | 0x3e | 0x3f => |_, _, _| NEXT, // cache control
        _ if inst.bit(13) || inst.bit(16) => return None, // indexed, or into shared memory
        _ => |wave, inst, group| {
            let descriptor = wave.pair(inst.bits(48, 5) as u16 * 4, 0);
            let interleaved = descriptor >> 63 == 1;
            if !interleaved {
                return Err(Fault::Unimplemented);
            }
            // The scalar parts count bytes of the whole wave, and the others bytes of one lane.
            let scalar = wave.scalar(inst.bits(56, 8) as u16, 0).wrapping_add(descriptor as u32);
            let base = scalar / LANES as u32 + inst.bits(0, 12);
            perform(wave, inst, group, inst.bit(14), |wave, lane| {
                let own = if inst.bit(12) { wave.row(inst.src[0])[lane] } else { 0 };
                Place::Private(base.wrapping_add(own).into())
            })
        },
    })
}
