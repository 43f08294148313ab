//! Flat, global, scratch and buffer instructions: from their operands to each lane's address.

use super::access::{Location, Registers, per_lane};
use super::coalesced::{self, for_length, uniform};
use super::simd::{array, blend, mask_of};
use super::{
    Handler, LANES, NEXT, PRIVATE_APERTURE, SHARED_APERTURE, Step, Vgpr, Wave, WorkGroup, image,
};
use crate::base::architecture::TARGET;
use crate::base::fault::Fault;
use crate::decode::operand::{ADDRESSES, ZERO};
use crate::decode::{Access, Buffer, Flat, Inst, Kind, Part, Segment};

pub fn flat_handler(flat: Flat) -> Option<Handler> {
    Some(match flat.segment? {
        Segment::Generic => for_length!(flat.access?, generic),
        Segment::Scratch => for_length!(flat.access?, scratch),
        Segment::Global => for_length!(flat.access?, global),
    })
}

#[inline(always)]
fn generic<const LEN: usize, const WORDS: usize>(
    wave: &mut Wave,
    inst: &Inst,
    group: &mut WorkGroup,
) -> Step {
    let Kind::Flat(Flat { access: Some(access), .. }) = inst.kind else {
        return Err(Fault::Unimplemented);
    };
    let (what, low) = ((access, Registers::of(inst)), inst.src[0]);
    match uniform(wave.vgpr(low + 1), wave.exec()) {
        Some(SHARED_APERTURE) => {
            coalesced::shared::<LEN, WORDS>(wave, group, what, (low, inst.immediate as u32, None))
        }
        Some(PRIVATE_APERTURE) => {
            let offsets = array(|lane| wave.vgpr(low)[lane].wrapping_add_signed(inst.immediate));
            coalesced::private::<LEN, WORDS>(wave, group, what, &offsets)
        }
        high => {
            return from_base::<LEN, WORDS>(
                wave,
                inst,
                group,
                access,
                high.map(|it| u64::from(it) << 32),
            );
        }
    }
    .and(NEXT)
}

/// With a scalar base, each lane adds a 32-bit offset. Without one, each has a 64-bit address.
#[inline(always)]
fn global<const LEN: usize, const WORDS: usize>(
    wave: &mut Wave,
    inst: &Inst,
    group: &mut WorkGroup,
) -> Step {
    let Kind::Flat(Flat { access: Some(access), scalar_base, .. }) = inst.kind else {
        return Err(Fault::Unimplemented);
    };
    let base = match scalar_base {
        Some(code) => Some(wave.pair(code, 0)),
        None => uniform(wave.vgpr(inst.src[0] + 1), wave.exec()).map(|it| u64::from(it) << 32),
    };
    from_base::<LEN, WORDS>(wave, inst, group, access, base)
}

/// `base` is what all lanes add their first source to, if they have that in common.
#[inline(always)]
fn from_base<const LEN: usize, const WORDS: usize>(
    wave: &mut Wave,
    inst: &Inst,
    group: &mut WorkGroup,
    access: Access,
    base: Option<u64>,
) -> Step {
    let mut left = wave.exec();
    if let Some(base) = base {
        let place = (base.wrapping_add_signed(inst.immediate.into()), inst.src[0]);
        left = coalesced::global::<LEN, WORDS>(
            wave,
            group,
            (access, Registers::of(inst)),
            place,
            left,
        )?;
    }
    if left == 0 { NEXT } else { wave.only_on(left, |wave| each_address(wave, inst, group)) }
}

/// Where the enabled lanes of an instruction go.
pub struct Locations {
    /// The halves of each lane's address. In shared or private memory only the lower counts.
    pub low: Vgpr,
    pub high: Vgpr,
    pub global: u64,
    pub shared: u64,
    pub private: u64,
    /// The lanes of which only so many bytes lie within their buffer.
    pub clipped: Vec<(usize, u8)>,
}

/// For a flat, global, scratch or buffer instruction.
#[inline(always)]
pub fn locations(wave: &Wave, inst: &Inst) -> Locations {
    let mut all = Locations {
        low: [0; LANES],
        high: [0; LANES],
        global: 0,
        shared: 0,
        private: 0,
        clipped: Vec::new(),
    };
    let exec = wave.exec();
    match inst.kind {
        Kind::Flat(flat) if flat.segment == Some(Segment::Scratch) => {
            (all.low, all.private) = (scratch_offsets(wave, inst, flat), exec)
        }
        Kind::Flat(flat) => {
            let base = flat.scalar_base.map_or(0, |code| wave.pair(code, 0));
            let (base, low) =
                (base.wrapping_add_signed(inst.immediate.into()), wave.vgpr(inst.src[0]));
            let high = wave.vgpr(if flat.scalar_base.is_some() { ZERO } else { inst.src[0] + 1 });
            all.low = array(|lane| low[lane].wrapping_add(base as u32));
            let carry = |lane: usize| u32::from(all.low[lane] < low[lane]);
            all.high = array(|lane| {
                high[lane].wrapping_add((base >> 32) as u32).wrapping_add(carry(lane))
            });
            if flat.segment == Some(Segment::Generic) {
                all.shared = mask_of(|lane| high[lane] == SHARED_APERTURE) & exec;
                all.private = mask_of(|lane| high[lane] == PRIVATE_APERTURE) & exec;
            }
            all.global = exec & !(all.shared | all.private);
        }
        Kind::Buffer(fields @ Buffer { access: Some(access), .. }) => {
            match buffer_offsets(wave, inst, fields) {
                Ok((Some(descriptor), offsets)) => {
                    let indices = wave.vgpr(if fields.has_index { inst.src[0] } else { ZERO });
                    for lane in wave.active() {
                        let (address, room) =
                            descriptor.place(indices[lane], offsets[lane], access.bytes());
                        (all.low[lane], all.high[lane]) = (address as u32, (address >> 32) as u32);
                        match room {
                            None => all.global |= 1 << lane,
                            Some(room) => {
                                all.clipped.extend((room > 0).then_some((lane, room as u8)))
                            }
                        }
                    }
                }
                Ok((None, offsets)) => (all.low, all.private) = (offsets, exec),
                Err(_) => {}
            }
        }
        _ => {}
    }
    all
}

/// A flat or global instruction, lane by lane.
#[inline(never)]
fn each_address(wave: &mut Wave, inst: &Inst, group: &mut WorkGroup) -> Step {
    let Kind::Flat(Flat { access: Some(access), .. }) = inst.kind else {
        return Err(Fault::Unimplemented);
    };
    let Locations { low, high, shared, private, .. } = locations(wave, inst);
    let location = |lane: usize| match (shared >> lane & 1, private >> lane & 1) {
        (1, _) => Location::Shared(low[lane]),
        (_, 1) => Location::Private(low[lane].into()),
        _ => Location::Global(u64::from(high[lane]) << 32 | u64::from(low[lane])),
    };
    per_lane(wave, group, access, Registers::of(inst), &location).and(NEXT)
}

#[inline(always)]
fn scratch_offsets(wave: &Wave, inst: &Inst, flat: Flat) -> Vgpr {
    let base = flat.scalar_base.map_or(0, |code| wave.scalar(code, 0));
    let start = base.wrapping_add_signed(inst.immediate);
    let own = wave.vgpr(if flat.has_vector_address { inst.src[0] } else { ZERO });
    array(|lane| start.wrapping_add(own[lane]))
}

#[inline(always)]
fn scratch<const LEN: usize, const WORDS: usize>(
    wave: &mut Wave,
    inst: &Inst,
    group: &mut WorkGroup,
) -> Step {
    let Kind::Flat(flat @ Flat { access: Some(access), .. }) = inst.kind else {
        return Err(Fault::Unimplemented);
    };
    let offsets = scratch_offsets(wave, inst, flat);
    coalesced::private::<LEN, WORDS>(wave, group, (access, Registers::of(inst)), &offsets).and(NEXT)
}

pub fn buffer_handler(fields: Buffer) -> Option<Handler> {
    Some(if fields.is_formatted {
        image::formatted_buffer
    } else {
        for_length!(fields.access?, buffer)
    })
}

/// What a buffer's descriptor and the scalar offset say.
#[derive(Clone, Copy)]
struct Descriptor {
    base: u64,
    stride: u64,
    check: RangeCheck,
}

#[derive(Clone, Copy)]
enum RangeCheck {
    /// An access must end within this many bytes.
    Bytes(u64),
    /// The index must be less than `count`, and the offset less than `size`.
    Records { count: u64, size: u64 },
}

impl Descriptor {
    #[inline(always)]
    fn new([low, high]: [u64; 2], scalar_offset: u32, has_index: bool) -> Self {
        let (stride, count) = (low >> 48 & 0x3fff, high & 0xffff_ffff);
        let mode = match TARGET.architecture.has_range_check_modes {
            true => high >> 60 & 3,
            false if has_index && stride > 0 => 0,
            false => 3,
        };
        let check = match mode {
            0 => RangeCheck::Records { count, size: stride },
            1 => RangeCheck::Records { count, size: u64::MAX },
            2 => RangeCheck::Bytes(if count == 0 { 0 } else { u64::MAX }),
            // The scalar offset counts, which hand-written GEMM kernels rely on at a matrix's edge.
            _ => RangeCheck::Bytes(count.saturating_sub(scalar_offset.into())),
        };
        Self { base: (low << 16 >> 16) + u64::from(scalar_offset), stride, check }
    }

    /// A lane's address and, unless all of its `len` bytes lie within the buffer, how many do.
    #[inline(always)]
    fn place(&self, index: u32, offset: u32, len: usize) -> (u64, Option<usize>) {
        let (index, offset) = (u64::from(index), u64::from(offset));
        let room = match self.check {
            RangeCheck::Bytes(bytes) => bytes.saturating_sub(offset) as usize,
            RangeCheck::Records { count, size } if index < count && offset < size => len,
            RangeCheck::Records { .. } => 0,
        };
        (self.base + index * self.stride + offset, (room < len).then_some(room / 4 * 4))
    }
}

/// A buffer instruction's descriptor, which is `None` for the stack, and each lane's offset.
#[inline(always)]
fn buffer_offsets(
    wave: &Wave,
    inst: &Inst,
    fields: Buffer,
) -> Result<(Option<Descriptor>, Vgpr), Fault> {
    let (low, high) = (wave.pair(fields.descriptor, 0), wave.pair(fields.descriptor + 2, 0));
    let (has_modes, has_index) = (TARGET.architecture.has_range_check_modes, fields.has_index);
    let (is_swizzled, adds_lane_id) = (low >> (63 - u8::from(has_modes)) != 0, high >> 55 & 1 == 1);
    let scalar = wave.scalar(fields.scalar_offset, 0);
    let own = wave.vgpr(if fields.has_offset { inst.src[0] + u16::from(has_index) } else { ZERO });
    // Only the stack's descriptor is swizzled. Its scalar parts count the bytes of the whole wave.
    let (descriptor, base) = match is_swizzled {
        true if !has_index => (None, scalar.wrapping_add(low as u32) >> wave.size.trailing_zeros()),
        false if !adds_lane_id => (Some(Descriptor::new([low, high], scalar, has_index)), 0),
        _ => return Err(Fault::Unimplemented),
    };
    let start = base.wrapping_add_signed(inst.immediate);
    Ok((descriptor, array(|lane| start.wrapping_add(own[lane]))))
}

#[inline(always)]
fn buffer<const LEN: usize, const WORDS: usize>(
    wave: &mut Wave,
    inst: &Inst,
    group: &mut WorkGroup,
) -> Step {
    let Kind::Buffer(fields @ Buffer { access: Some(access), has_index, .. }) = inst.kind else {
        return Err(Fault::Unimplemented);
    };
    let (what, exec) = ((access, Registers::of(inst)), wave.exec());
    let (descriptor, offsets) = buffer_offsets(wave, inst, fields)?;
    let Some(descriptor) = descriptor else {
        return coalesced::private::<LEN, WORDS>(wave, group, what, &offsets).and(NEXT);
    };
    let mut left = exec;
    if let (RangeCheck::Bytes(bytes @ ..=0xffff_ffff), false) = (descriptor.check, has_index) {
        let inside = match (bytes as u32).checked_sub(LEN as u32) {
            Some(last) => mask_of(|lane| offsets[lane] <= last) & exec,
            None => 0,
        };
        *wave.vgpr_mut(ADDRESSES) = offsets;
        let place = (descriptor.base, ADDRESSES);
        left = exec & !inside | coalesced::global::<LEN, WORDS>(wave, group, what, place, inside)?;
        if left == 0 {
            return NEXT;
        }
        // Kernels disable a lane by giving it an offset far out of range.
        let outside = mask_of(|lane| offsets[lane] >= bytes as u32) & exec;
        match access {
            Access::Store { .. } => left &= !outside,
            Access::Load { part: Part::Whole, .. } => {
                for word in 0..WORDS as u16 {
                    blend(wave.vgpr_mut(inst.dst + word), &[0; LANES], outside);
                }
                left &= !outside;
            }
            _ => {}
        }
    }
    let indices = *wave.vgpr(if has_index { inst.src[0] } else { ZERO });
    let location = |lane: usize| match descriptor.place(indices[lane], offsets[lane], LEN) {
        (address, None) => Location::Global(address),
        (address, Some(room)) => Location::Clipped(address, room),
    };
    wave.only_on(left, |wave| per_lane(wave, group, access, what.1, &location)).and(NEXT)
}
