//! Flat, global, scratch and buffer instructions: from their operands to each lane's address.

use super::access::{Location, Registers, per_lane};
use super::simd::{map_lanes, with_simd};
use super::{Handler, LANES, NEXT, PRIVATE_APERTURE, SHARED_APERTURE, Step, Wave, WorkGroup};
use super::{coalesced, image};
use crate::base::fault::Fault;
use crate::decode::{Buffer, Flat, Inst, Kind, Segment};

pub fn flat_handler(flat: Flat) -> Option<Handler> {
    flat.access.filter(|_| !flat.loads_to_lds)?;
    Some(match flat.segment? {
        Segment::Generic => generic,
        Segment::Scratch => scratch,
        Segment::Global => global,
    })
}

/// With a scalar `base`, each lane adds a 32-bit offset. Without one, each has a 64-bit address.
fn addresses(wave: &Wave, inst: &Inst, base: Option<u64>) -> [u64; LANES] {
    with_simd(
        #[inline(always)]
        || {
            let start = base.unwrap_or(0).wrapping_add_signed(inst.immediate.into());
            let low = wave.vgpr(inst.src[0]);
            let high = if base.is_some() { &[0; LANES] } else { wave.vgpr(inst.src[0] + 1) };
            map_lanes(|lane| start.wrapping_add(u64::from(high[lane]) << 32 | u64::from(low[lane])))
        },
    )
}

fn generic(wave: &mut Wave, inst: &Inst, group: &mut WorkGroup) -> Step {
    let Kind::Flat(Flat { access: Some(access), .. }) = inst.kind else {
        return Err(Fault::Unimplemented);
    };
    let (registers, all) = (Registers::of(inst), addresses(wave, inst, None));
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
    let Kind::Flat(flat @ Flat { access: Some(access), .. }) = inst.kind else {
        return Err(Fault::Unimplemented);
    };
    let base = flat.scalar_base.map_or(0, |code| wave.scalar(code, 0));
    let start = base.wrapping_add_signed(inst.immediate);
    let own = if flat.has_vector_address { wave.vgpr(inst.src[0]) } else { &[0; LANES] };
    let offsets = map_lanes(|lane| start.wrapping_add(own[lane]));
    coalesced::private(wave, group, access, Registers::of(inst), &offsets).and(NEXT)
}

/// The first lane's address, if each later lane's is one word further.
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
    let start = base.unwrap_or(0).wrapping_add_signed(inst.immediate.into());
    (deviation == 0 && low[0] < low[LANES - 1])
        .then(|| start.wrapping_add(u64::from(high[0]) << 32 | u64::from(low[0])))
}

fn global(wave: &mut Wave, inst: &Inst, group: &mut WorkGroup) -> Step {
    let Kind::Flat(Flat { access: Some(access), scalar_base, .. }) = inst.kind else {
        return Err(Fault::Unimplemented);
    };
    let (registers, base) = (Registers::of(inst), scalar_base.map(|code| wave.pair(code, 0)));
    if let Some(start) = contiguous_address(wave, inst, base)
        && coalesced::contiguous(wave, group, access, registers, start)
    {
        return NEXT;
    }
    let all = addresses(wave, inst, base);
    coalesced::global(wave, group, access, registers, &all).and(NEXT)
}

pub fn buffer_handler(inst: &Inst, fields: Buffer) -> Option<Handler> {
    Some(match inst.name {
        // There are no caches to control.
        "buffer_wbl2" | "buffer_invl2" | "buffer_inv" | "buffer_wbinvl1" | "buffer_wbinvl1_vol" => {
            |_, _, _| NEXT
        }
        _ if fields.loads_to_lds => return None,
        _ if fields.is_formatted => image::formatted_buffer,
        _ => fields.access.map(|_| buffer)?,
    })
}

fn buffer(wave: &mut Wave, inst: &Inst, group: &mut WorkGroup) -> Step {
    let Kind::Buffer(fields @ Buffer { access: Some(access), has_index, .. }) = inst.kind else {
        return Err(Fault::Unimplemented);
    };
    let [low, high] = [0, 2].map(|word| wave.pair(fields.descriptor + word, 0));
    let (is_swizzled, adds_lane_id) = (low >> 63 == 1, high >> 55 & 1 == 1);
    let (registers, scalar) = (Registers::of(inst), wave.scalar(fields.scalar_offset, 0));
    let own =
        if fields.has_offset { wave.vgpr(inst.src[0] + u16::from(has_index)) } else { &[0; LANES] };
    let offsets = map_lanes(|lane| own[lane].wrapping_add_signed(inst.immediate));
    // Only the stack's descriptor is swizzled. Its scalar parts count the bytes of the whole wave.
    if is_swizzled && !has_index {
        let base = scalar.wrapping_add(low as u32) >> wave.size.trailing_zeros();
        let offsets = map_lanes(|lane| base.wrapping_add(offsets[lane]));
        return coalesced::private(wave, group, access, registers, &offsets).and(NEXT);
    } else if is_swizzled || adds_lane_id {
        return Err(Fault::Unimplemented);
    }
    let (base, stride, records) =
        ((low << 16 >> 16) + u64::from(scalar), low >> 48 & 0x3fff, high & 0xffff_ffff);
    let indices = if has_index { *wave.vgpr(inst.src[0]) } else { [0; LANES] };
    let len = access.bytes();
    let location = |lane: usize| {
        let (index, offset) = (u64::from(indices[lane]), u64::from(offsets[lane]));
        // Records are bytes, unless they have a stride and an index. The scalar offset counts
        // towards a range of bytes, which hand-written GEMM kernels rely on at a matrix's edge.
        let room = match has_index && stride > 0 {
            true if index < records && offset < stride => len,
            true => 0,
            false => records.saturating_sub(offset + u64::from(scalar)) as usize,
        };
        match base + index * stride + offset {
            address if room >= len => Location::Global(address),
            address => Location::Clipped(address, room / 4 * 4),
        }
    };
    per_lane(wave, group, access, registers, &location).and(NEXT)
}
