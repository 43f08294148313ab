//! Image instructions, and the buffer instructions that convert formats.

use std::array::from_fn;

use super::{Handler, Inst, NEXT, Step, Wave, WorkGroup};
use crate::base::fault::Fault;
use crate::image::{Image, Sampler, Texel};

/// MIMG. An image has one level, so the ways to choose a level come to the same.
pub fn behaviour(inst: &Inst) -> Option<Handler> {
    if inst.bit(15) || inst.bit(63) {
        return None; // 16-bit coordinates or data
    }
    Some(match inst.op {
        0x00 | 0x01 | 0x08 | 0x09 => load_or_store,
        0x20 | 0x24 | 0x27 => sample,
        _ => return None,
    })
}

/// `buffer_load_format_*` and `buffer_store_format_*`, by index alone.
pub fn formatted(wave: &mut Wave, inst: &Inst, group: &mut WorkGroup) -> Step {
    // Unoptimised code gives an offset too, which is zero.
    let has_offset =
        inst.bit(12) && wave.active().any(|lane| wave.vgpr(inst.src[0] + 1)[lane] != 0);
    let is_by_index = inst.bit(13) && inst.bits(0, 12) == 0 && !has_offset;
    if !is_by_index || wave.scalar(inst.bits(56, 8) as u16, 0) != 0 {
        return Err(Fault::Unimplemented);
    }
    let image = Image::from_buffer_descriptor(descriptor(wave, inst, 48)).ok_or(Fault::Image)?;
    let mask = (2 << (inst.op % 4)) - 1;
    for lane in wave.active() {
        let at = [wave.vgpr(inst.src[0])[lane], 0, 0];
        if inst.op < 4 {
            write_texel(wave, inst, mask, lane, image.load(&mut group.port, at)?);
        } else {
            image.store(&mut group.port, at, read_texel(wave, inst, mask, lane))?;
        }
    }
    NEXT
}

fn load_or_store(wave: &mut Wave, inst: &Inst, group: &mut WorkGroup) -> Step {
    let image = Image::from_descriptor(descriptor(wave, inst, 48)).ok_or(Fault::Image)?;
    let mask = inst.bits(8, 4);
    for lane in wave.active() {
        let (at, level) = coordinates(wave, inst, &image, lane);
        // An image has one level, so any other is outside it.
        let at = if inst.op & 1 == 1 && level != 0 { [u32::MAX; 3] } else { at };
        if inst.op < 8 {
            write_texel(wave, inst, mask, lane, image.load(&mut group.port, at)?);
        } else {
            image.store(&mut group.port, at, read_texel(wave, inst, mask, lane))?;
        }
    }
    NEXT
}

fn sample(wave: &mut Wave, inst: &Inst, group: &mut WorkGroup) -> Step {
    let image = Image::from_descriptor(descriptor(wave, inst, 48)).ok_or(Fault::Image)?;
    let mut sampler = Sampler::from_descriptor(descriptor(wave, inst, 53)).ok_or(Fault::Image)?;
    sampler.normalised &= !inst.bit(12);
    for lane in wave.active() {
        let at = coordinates(wave, inst, &image, lane).0.map(f32::from_bits);
        write_texel(
            wave,
            inst,
            inst.bits(8, 4),
            lane,
            sampler.sample(&image, &mut group.port, at)?,
        );
    }
    NEXT
}

/// The scalar registers that the field at bit `first` names.
fn descriptor<const N: usize>(wave: &Wave, inst: &Inst, first: u32) -> [u32; N] {
    from_fn(|word| wave.scalar((inst.bits(first, 5) * 4) as u16 + word as u16, 0))
}

/// The place, with any layer last, and the register after it. The descriptor says how many
/// coordinates there are: the runtime's kernels pass three for every image.
fn coordinates(wave: &Wave, inst: &Inst, image: &Image, lane: usize) -> ([u32; 3], u32) {
    let register = |index: usize| wave.vgpr(inst.src[0] + index as u16)[lane];
    let dimensions = image.shape.dimensions();
    let mut at = from_fn(|d| if d < dimensions { register(d) } else { 0 });
    let has_layer = image.shape.is_layered() && inst.bit(14);
    if has_layer {
        at[2] = register(dimensions);
    }
    (at, register(dimensions + usize::from(has_layer)))
}

/// The channels in `mask`, each with its data register.
fn registers(inst: &Inst, mask: u32) -> impl Iterator<Item = (usize, u16)> {
    (0..4).filter(move |channel| mask >> channel & 1 == 1).zip(inst.dst..)
}

fn write_texel(wave: &mut Wave, inst: &Inst, mask: u32, lane: usize, texel: Texel) {
    for (channel, register) in registers(inst, mask) {
        wave.vgpr_mut(register)[lane] = texel[channel];
    }
}

fn read_texel(wave: &Wave, inst: &Inst, mask: u32, lane: usize) -> Texel {
    let mut texel = [0; 4];
    for (channel, register) in registers(inst, mask) {
        texel[channel] = wave.vgpr(register)[lane];
    }
    texel
}
