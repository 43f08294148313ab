//! The image extension. The handle of an image or a sampler is the address of its descriptor.

use super::{INVALID_ARGUMENT, Out, Status, status};
use crate::base::architecture::TARGET;
use crate::image::{ALIGNMENT, AddressMode, Format, Image, NumberFormat, Sampler, Shape};
use crate::memory::{self, MemoryPort, Owner};

const FORMAT_UNSUPPORTED: Status = 0x3000;
const SIZE_UNSUPPORTED: Status = 0x3001;
const PITCH_UNSUPPORTED: Status = 0x3002;

const IMAGES: u16 = 1;

// Limits in texels. All but the last are what a descriptor's fields can hold.
const MAX_SIDE: u32 = 1 << 14;
const MAX_DEPTH: u32 = 1 << 13;
const MAX_PITCH: u64 = 1 << 16;
const MAX_BUFFER: u32 = 1 << 30;

/// Like AMD's, an agent without images has the extension all the same, with limits of zero. Without
/// the extension the runtime has no alignment for rows, and `hipMallocPitch` fails.
pub fn agent_info(attribute: u32, out: Out) -> Status {
    match attribute {
        20 => out.write::<[u8; 128]>(std::array::from_fn(|at| u8::from(at == 0) << IMAGES)),
        0x3000..=0x300B if !TARGET.architecture.has_images => out.write(0u32),
        0x3000 | 0x3001 => out.write(MAX_SIDE),
        0x3002 => out.write(MAX_BUFFER),
        0x3003..=0x3006 => out.write([MAX_SIDE; 2]),
        0x3007 => out.write([MAX_SIDE, MAX_SIDE, MAX_DEPTH]),
        0x3008 => out.write(MAX_DEPTH),
        0x3009..=0x300B => out.write(128u32), // images and samplers of one kernel
        _ => INVALID_ARGUMENT,
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_system_extension_supported(which: u16, _: u16, _: u16, out: Out) -> Status {
    out.write(which == IMAGES)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_agent_extension_supported(
    which: u16,
    _agent: u64,
    _major: u16,
    _minor: u16,
    out: Out,
) -> Status {
    out.write(which == IMAGES)
}

/// `hsa_ext_image_descriptor_t`.
#[repr(C)]
struct Request {
    geometry: u32,
    width: u64,
    height: u64,
    depth: u64,
    layers: u64,
    channel_type: u32,
    channel_order: u32,
}

impl Request {
    fn format(&self) -> Option<Format> {
        let (width, number) = match self.channel_type {
            kind @ 0..=1 => (1 << kind, NumberFormat::Snorm),
            kind @ 2..=3 => (1 << (kind - 2), NumberFormat::Unorm),
            kind @ 8..=10 => (1 << (kind - 8), NumberFormat::Signed),
            kind @ 11..=13 => (1 << (kind - 11), NumberFormat::Unsigned),
            kind @ 14..=15 => (2 << (kind - 14), NumberFormat::Float),
            _ => return None,
        };
        Some(match self.channel_order {
            1 => Format::new(1, width, number),
            3 => Format::new(2, width, number),
            8 => Format::new(4, width, number),
            // A buffer's descriptor has no way to say sRGB.
            14 if self.channel_type == 2 && self.geometry != 5 => {
                Format::new(4, 1, NumberFormat::Srgb)
            }
            _ => return None,
        })
    }

    /// `row` is in bytes, or 0 for the shortest that fits.
    fn image(&self, base: u64, row: u64) -> Result<Image, Status> {
        let format = self.format().ok_or(FORMAT_UNSUPPORTED)?;
        let (shape, height, depth) = match self.geometry {
            0 => (Shape::D1, 1, 1),
            1 => (Shape::D2, self.height, 1),
            2 => (Shape::D3, self.height, self.depth),
            3 => (Shape::D1Array, 1, self.layers),
            4 => (Shape::D2Array, self.height, self.layers),
            5 => (Shape::Buffer, 1, 1),
            _ => return Err(FORMAT_UNSUPPORTED),
        };
        let max_width = if shape == Shape::Buffer { MAX_BUFFER } else { MAX_SIDE };
        let sides = [(self.width, max_width), (height, MAX_SIDE), (depth, MAX_DEPTH)];
        if sides.iter().any(|(side, limit)| !(1..=u64::from(*limit)).contains(side)) {
            return Err(SIZE_UNSUPPORTED);
        }
        let texel = format.size() as u64;
        let pitch = match row {
            _ if shape == Shape::Buffer => self.width,
            0 => self.width.next_multiple_of(ALIGNMENT / texel),
            _ if (self.width..=MAX_PITCH).contains(&(row / texel)) => row / texel,
            _ => return Err(PITCH_UNSUPPORTED),
        } as u32;
        let size = sides.map(|(side, _)| side as u32);
        Ok(Image { base, shape, format, selectors: format.selectors(), size, pitch })
    }

    fn create(&self, base: u64, row: u64, out: Out) -> Status {
        if !base.is_multiple_of(ALIGNMENT) {
            return INVALID_ARGUMENT;
        }
        // The device library reads these after the hardware's words.
        let more = [self.channel_type, self.channel_order, self.width as u32, 0];
        match self.image(base, row) {
            Ok(image) => out.write_created(publish(&[&image.descriptor()[..], &more].concat())),
            Err(status) => status,
        }
    }
}

/// Puts a descriptor where kernels and the runtime can read it.
fn publish(words: &[u32]) -> Option<u64> {
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let address = memory::allocate(bytes.len() as u64, Owner::Internal)?;
    MemoryPort::default().write(address, &bytes).ok()?;
    Some(address)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_ext_image_data_get_info(
    _agent: u64,
    request: &Request,
    _access: u32,
    out: Out,
) -> Status {
    request.image(0, 0).map_or_else(|status| status, |image| out.write([image.bytes(), ALIGNMENT]))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_ext_image_create(
    _agent: u64,
    request: &Request,
    base: u64,
    _access: u32,
    out: Out,
) -> Status {
    request.create(base, 0, out)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_ext_image_create_with_layout(
    _agent: u64,
    request: &Request,
    base: u64,
    _access: u32,
    _layout: u32,
    row: u64,
    slice: u64,
    out: Out,
) -> Status {
    if slice == 0 { request.create(base, row, out) } else { PITCH_UNSUPPORTED }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_ext_image_destroy(_agent: u64, handle: u64) -> Status {
    status(memory::free(handle))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_ext_sampler_create(
    agent: u64,
    &[coordinates, filter, addressing]: &[u32; 3],
    out: Out,
) -> Status {
    hsa_ext_sampler_create_v2(
        agent,
        &[coordinates, filter, addressing, addressing, addressing],
        out,
    )
}

/// Unlike `hsa_ext_sampler_create`, this takes an addressing mode for each axis.
#[unsafe(no_mangle)]
extern "C" fn hsa_ext_sampler_create_v2(
    _agent: u64,
    &[coordinates, filter, x, y, z]: &[u32; 5],
    out: Out,
) -> Status {
    let mode = |addressing| match addressing {
        0 | 3 => Some(AddressMode::Wrap),
        1 => Some(AddressMode::Clamp),
        2 => Some(AddressMode::Border),
        4 => Some(AddressMode::Mirror),
        _ => None,
    };
    let [Some(x), Some(y), Some(z)] = [x, y, z].map(mode) else { return INVALID_ARGUMENT };
    let sampler =
        Sampler { address_modes: [x, y, z], normalised: coordinates == 1, linear: filter == 1 };
    // The runtime copies eight words.
    out.write_created(publish(&[sampler.descriptor(), [0; 4]].concat()))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_ext_sampler_destroy(_agent: u64, handle: u64) -> Status {
    status(memory::free(handle))
}
