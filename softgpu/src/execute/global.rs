//! Flat, global, scratch and buffer instructions. They share their opcodes.

use super::access::{Access, Atomic, Location, Part, Registers, per_lane};
use super::coalesced;
use super::simd::{map_lanes, with_simd};
use super::{Handler, Inst, LANES, NEXT, PRIVATE_APERTURE, SHARED_APERTURE, Step, Wave, WorkGroup};
use crate::base::architecture::Family;
use crate::base::fault::Fault;

#[inline]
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
        0x4e => atomic(4, PackedF16Add),
        0x52 => atomic(4, PackedBf16Add),
        0x4f => atomic(8, FloatAdd),
        0x50 => atomic(8, FloatMin),
        0x51 => atomic(8, FloatMax),
        0x60..=0x6c => atomic(8, INTEGER[n - 0x60]),
        _ => return None,
    })
}

#[inline]
fn work(inst: &Inst, returns: bool) -> Result<(Access, Registers), Fault> {
    let words = if inst.op >= 0x60 { 2 } else { 1 };
    let registers = Registers { dst: inst.dst, data: inst.src[1], expected: inst.src[1] + words };
    Ok((access(inst.op, returns).ok_or(Fault::Unimplemented)?, registers))
}

fn signed_offset(inst: &Inst) -> i32 {
    (inst.words[0] << 19) as i32 >> 19
}

/// The scalar register that holds the base, if the instruction has one.
fn scalar_base(inst: &Inst) -> Option<u16> {
    Some(inst.bits(48, 7) as u16).filter(|code| *code != 0x7f)
}

pub fn flat(inst: &Inst) -> Option<Handler> {
    let goes_to_shared_memory = inst.bit(13) && inst.family != Family::Gfx942;
    access(inst.op, false).filter(|_| !goes_to_shared_memory)?;
    [generic as Handler, scratch, global].get(inst.bits(14, 2) as usize).copied()
}

fn addresses(wave: &Wave, inst: &Inst, base: Option<u64>, offset: i64) -> [u64; LANES] {
    with_simd(
        #[inline(always)]
        || {
            let (low, start) =
                (wave.vgpr(inst.src[0]), base.unwrap_or(0).wrapping_add_signed(offset));
            let high = if base.is_some() { &[0; LANES] } else { wave.vgpr(inst.src[0] + 1) };
            map_lanes(|lane| start.wrapping_add(u64::from(high[lane]) << 32 | u64::from(low[lane])))
        },
    )
}

fn generic(wave: &mut Wave, inst: &Inst, group: &mut WorkGroup) -> Step {
    let ((access, registers), all) =
        (work(inst, inst.bit(16))?, addresses(wave, inst, None, inst.bits(0, 12).into()));
    let location = |lane: usize| match (all[lane] >> 32) as u32 {
        SHARED_APERTURE => Location::Shared(all[lane] as u32),
        PRIVATE_APERTURE => Location::Private(all[lane] & 0xffff_ffff),
        _ => Location::Global(all[lane]),
    };
    if wave.active().all(|lane| matches!(location(lane), Location::Global(_))) {
        coalesced::global(wave, group, access, registers, &all)?;
    } else if wave.active().all(|lane| matches!(location(lane), Location::Private(_))) {
        coalesced::private(wave, group, access, registers, &map_lanes(|lane| all[lane] as u32))?;
    } else {
        per_lane(wave, group, access, registers, &location)?;
    }
    NEXT
}

fn scratch(wave: &mut Wave, inst: &Inst, group: &mut WorkGroup) -> Step {
    let ((access, registers), base) = (work(inst, inst.bit(16))?, scalar_base(inst));
    let start =
        base.map_or(0, |code| wave.scalar(code, 0)).wrapping_add_signed(signed_offset(inst));
    // Only gfx942 can add both kinds of register, or neither.
    let has_own = if inst.family == Family::Gfx942 { inst.bit(13) } else { base.is_none() };
    let own = if has_own { wave.vgpr(inst.src[0]) } else { &[0; LANES] };
    let offsets = map_lanes(|lane| start.wrapping_add(own[lane]));
    coalesced::private(wave, group, access, registers, &offsets).and(NEXT)
}

/// The first lane's address, if each other lane's is a word further.
fn contiguous_address(wave: &Wave, inst: &Inst, base: Option<u64>) -> Option<u64> {
    let (low, high) =
        (wave.vgpr(inst.src[0]), wave.vgpr(if base.is_some() { 0 } else { inst.src[0] + 1 }));
    let deviation = with_simd(
        #[inline(always)]
        || {
            (0..LANES).fold(0, |all, lane| {
                all | low[lane].wrapping_sub(lane as u32 * 4) ^ low[0] | high[lane] ^ high[0]
            })
        },
    );
    let start = base.unwrap_or(0).wrapping_add_signed(signed_offset(inst).into());
    (deviation == 0 && low[0] < low[LANES - 1])
        .then(|| start.wrapping_add(u64::from(high[0]) << 32 | u64::from(low[0])))
}

fn global(wave: &mut Wave, inst: &Inst, group: &mut WorkGroup) -> Step {
    let ((access, registers), base) =
        (work(inst, inst.bit(16))?, scalar_base(inst).map(|code| wave.pair(code, 0)));
    if let Some(start) = contiguous_address(wave, inst, base)
        && coalesced::contiguous(wave, group, access, registers, start)
    {
        return NEXT;
    }
    let all = addresses(wave, inst, base, signed_offset(inst).into());
    coalesced::global(wave, group, access, registers, &all).and(NEXT)
}

pub fn buffer(inst: &Inst) -> Option<Handler> {
    Some(match inst.op {
        0x00..=0x07 if !inst.bit(16) => super::image::formatted,
        0x28 | 0x29 | 0x3e | 0x3f => |_, _, _| NEXT, // cache control
        _ if inst.bit(16) => return None,            // into shared memory
        op => access(op, false).map(|_| in_buffer)?,
    })
}

fn in_buffer(wave: &mut Wave, inst: &Inst, group: &mut WorkGroup) -> Step {
    let (access, registers) = work(inst, inst.bit(14))?;
    let [descriptor, rest] = [0, 2].map(|word| wave.pair(inst.bits(48, 5) as u16 * 4 + word, 0));
    let (scalar, has_index) = (wave.scalar(inst.bits(56, 8) as u16, 0), inst.bit(13));
    let own =
        if inst.bit(12) { wave.vgpr(inst.src[0] + u16::from(has_index)) } else { &[0; LANES] };
    let offsets = map_lanes(|lane| own[lane].wrapping_add(inst.bits(0, 12)));
    // Only the stack's descriptor interleaves the lanes. Its scalar parts count bytes of the whole wave.
    if descriptor >> 63 == 1 && !has_index {
        let base = scalar.wrapping_add(descriptor as u32) / inst.family.lanes() as u32;
        return coalesced::private(
            wave,
            group,
            access,
            registers,
            &map_lanes(|lane| base.wrapping_add(offsets[lane])),
        )
        .and(NEXT);
    } else if descriptor >> 63 == 1 || rest >> 55 & 1 == 1 {
        return Err(Fault::Unimplemented);
    }
    let (base, stride, records) = (
        (descriptor << 16 >> 16) + u64::from(scalar),
        descriptor >> 48 & 0x3fff,
        rest & 0xffff_ffff,
    );
    let indices = if has_index { *wave.vgpr(inst.src[0]) } else { [0; LANES] };
    let (Access::Load { len, .. } | Access::Store { len, .. } | Access::Atomic { len, .. }) =
        access;
    let location = |lane: usize| {
        let (index, offset) = (u64::from(indices[lane]), u64::from(offsets[lane]));
        // Records are bytes, unless they have a stride and an index. The scalar offset counts
        // towards a range of bytes, which hand-written GEMM kernels rely on at a matrix's edge.
        let room = match has_index && stride > 0 {
            true => {
                if index < records && offset < stride {
                    len
                } else {
                    0
                }
            }
            false => records.saturating_sub(offset + u64::from(scalar)) as usize,
        };
        let address = base + index * stride + offset;
        if room >= len {
            Location::Global(address)
        } else {
            Location::Clipped(address, room / 4 * 4)
        }
    };
    per_lane(wave, group, access, registers, &location).and(NEXT)
}
