//! Image instructions, and the buffer instructions that convert formats.

use std::array::from_fn;

use super::{Handler, NEXT, Step, Wave, WorkGroup};
use crate::base::fault::Fault;
use crate::decode::{self, Access, Buffer, Inst, Kind};
use crate::image::{Image, Sampler, Texel};

pub fn handler(inst: &Inst, fields: decode::Image) -> Option<Handler> {
    Some(match inst.name {
        _ if fields.is_16_bit => return None,
        "image_load" => load_or_store::<false, false>,
        "image_load_mip" => load_or_store::<false, true>,
        "image_store" => load_or_store::<true, false>,
        "image_store_mip" => load_or_store::<true, true>,
        // An image has one mip level, so all ways to choose a level give the same result.
        "image_sample" | "image_sample_l" | "image_sample_lz" => sample,
        _ => return None,
    })
}

/// `buffer_load_format_*` and `buffer_store_format_*`. Only addressing by index is implemented.
pub fn formatted_buffer(wave: &mut Wave, inst: &Inst, group: &mut WorkGroup) -> Step {
    let Kind::Buffer(fields @ Buffer { access: Some(access), .. }) = inst.kind else {
        return Err(Fault::Unimplemented);
    };
    // Unoptimised code gives an offset too, which is zero.
    let has_offset =
        fields.has_offset && wave.active().any(|lane| wave.vgpr(inst.src[0] + 1)[lane] != 0);
    let is_by_index = fields.has_index && inst.immediate == 0 && !has_offset;
    if !is_by_index || wave.scalar(fields.scalar_offset, 0) != 0 {
        return Err(Fault::Unimplemented);
    }
    let image = Image::from_buffer_descriptor(descriptor(wave, fields.descriptor));
    let (image, channels) = (image.ok_or(Fault::Image)?, (1 << (access.bytes() / 4)) - 1);
    for lane in wave.active() {
        let at = [wave.vgpr(inst.src[0])[lane], 0, 0];
        if let Access::Store { .. } = access {
            image.store(&mut group.port, at, read_texel(wave, inst, channels, lane))?;
        } else {
            write_texel(wave, inst, channels, lane, image.load(&mut group.port, at)?);
        }
    }
    NEXT
}

fn load_or_store<const STORES: bool, const HAS_LEVEL: bool>(
    wave: &mut Wave,
    inst: &Inst,
    group: &mut WorkGroup,
) -> Step {
    let Kind::Image(fields) = inst.kind else { return Err(Fault::Unimplemented) };
    let image = Image::from_descriptor(descriptor(wave, fields.descriptor)).ok_or(Fault::Image)?;
    for lane in wave.active() {
        let (at, level) = coordinates(wave, fields, &image, lane);
        // An image has one mip level, so any other is outside it.
        let at = if HAS_LEVEL && level != 0 { [u32::MAX; 3] } else { at };
        if STORES {
            image.store(&mut group.port, at, read_texel(wave, inst, fields.channels, lane))?;
        } else {
            write_texel(wave, inst, fields.channels, lane, image.load(&mut group.port, at)?);
        }
    }
    NEXT
}

fn sample(wave: &mut Wave, inst: &Inst, group: &mut WorkGroup) -> Step {
    let Kind::Image(fields) = inst.kind else { return Err(Fault::Unimplemented) };
    let image = Image::from_descriptor(descriptor(wave, fields.descriptor)).ok_or(Fault::Image)?;
    let mut sampler =
        Sampler::from_descriptor(descriptor(wave, fields.sampler)).ok_or(Fault::Image)?;
    sampler.normalised &= !fields.is_unnormalised;
    for lane in wave.active() {
        let at = coordinates(wave, fields, &image, lane).0.map(f32::from_bits);
        let texel = sampler.sample(&image, &mut group.port, at)?;
        write_texel(wave, inst, fields.channels, lane, texel);
    }
    NEXT
}

fn descriptor<const N: usize>(wave: &Wave, first: u16) -> [u32; N] {
    from_fn(|word| wave.scalar(first + word as u16, 0))
}

/// A lane's coordinates, with any layer last, and the register after them. Only those that the
/// image has count, because the runtime's kernels pass three for every image.
fn coordinates(wave: &Wave, fields: decode::Image, image: &Image, lane: usize) -> ([u32; 3], u32) {
    let register = |index: usize| wave.vgpr(fields.coordinates[index.min(3)])[lane];
    let given = fields.dimensions.map_or(image.shape.dimensions(), usize::from);
    let mut at = from_fn(|d| if d < given.min(image.shape.dimensions()) { register(d) } else { 0 });
    let has_layer = fields.is_array && (image.shape.is_layered() || fields.dimensions.is_some());
    if has_layer && (image.shape.is_layered() || image.shape.dimensions() == 3) {
        at[2] = register(given);
    }
    (at, register(given + usize::from(has_layer)))
}

/// Each channel whose bit is set, with its data register.
fn data_registers(inst: &Inst, channels: u8) -> impl Iterator<Item = (usize, u16)> {
    (0..4).filter(move |channel| channels >> channel & 1 == 1).zip(inst.dst..)
}

fn write_texel(wave: &mut Wave, inst: &Inst, channels: u8, lane: usize, texel: Texel) {
    for (channel, register) in data_registers(inst, channels) {
        wave.vgpr_mut(register)[lane] = texel[channel];
    }
}

fn read_texel(wave: &Wave, inst: &Inst, channels: u8, lane: usize) -> Texel {
    let mut texel = [0; 4];
    for (channel, register) in data_registers(inst, channels) {
        texel[channel] = wave.vgpr(register)[lane];
    }
    texel
}
