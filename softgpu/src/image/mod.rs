//! Images, and the GFX9 descriptors by which kernels know them. Every image is laid out in rows.

mod format;
mod sampler;

use crate::base::fault::Fault;
use crate::memory::MemoryPort;
pub use format::{Format, NumberFormat, Texel};
pub use sampler::{AddressMode, Sampler};

/// Images and their rows start at a multiple of this.
pub const ALIGNMENT: u64 = 256;

/// The values are those of a descriptor's `TYPE`.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Buffer = 0,
    D1 = 8,
    D2 = 9,
    D3 = 10,
    D1Array = 12,
    D2Array = 13,
}

impl Shape {
    /// How many coordinates name a place within one layer.
    pub fn dimensions(self) -> usize {
        match self {
            Self::Buffer | Self::D1 | Self::D1Array => 1,
            Self::D2 | Self::D2Array => 2,
            Self::D3 => 3,
        }
    }

    pub fn is_layered(self) -> bool {
        matches!(self, Self::D1Array | Self::D2Array)
    }
}

#[derive(Clone, Copy)]
pub struct Image {
    pub base: u64,
    pub shape: Shape,
    pub format: Format,
    pub selectors: u32,
    /// Width, height, and depth or layers. Each is at least 1.
    pub size: [u32; 3],
    /// Texels from one row to the next.
    pub pitch: u32,
}

fn field(word: u32, first: u32, len: u32) -> u32 {
    word >> first & ((1 << len) - 1)
}

impl Image {
    /// A buffer's descriptor is the first four words.
    pub fn descriptor(&self) -> [u32; 8] {
        let (data, number) = self.format.codes();
        let [width, height, depth] = self.size;
        if self.shape == Shape::Buffer {
            let stride = self.format.size() as u32;
            let high = (self.base >> 32) as u32 | stride << 16;
            let format = self.selectors | number << 12 | data << 15;
            return [self.base as u32, high, width, format, 0, 0, 0, 0];
        }
        [
            (self.base >> 8) as u32,
            (self.base >> 40) as u32 | data << 20 | number << 26,
            (width - 1) | (height - 1) << 14,
            self.selectors | (self.shape as u32) << 28,
            (depth - 1) | (self.pitch - 1) << 13,
            0,
            0,
            0,
        ]
    }

    pub fn from_descriptor(words: [u32; 8]) -> Option<Self> {
        use Shape::*;
        let shapes = [D1, D2, D3, D1Array, D2Array];
        let is_tiled = field(words[3], 20, 5) != 0;
        (!is_tiled).then_some(Self {
            base: u64::from(field(words[1], 0, 8)) << 40 | u64::from(words[0]) << 8,
            shape: shapes.into_iter().find(|shape| *shape as u32 == words[3] >> 28)?,
            format: Format::from_codes(field(words[1], 20, 6), field(words[1], 26, 4))?,
            selectors: field(words[3], 0, 12),
            size: [field(words[2], 0, 14), field(words[2], 14, 14), field(words[4], 0, 13)]
                .map(|last| last + 1),
            pitch: field(words[4], 13, 16) + 1,
        })
    }

    pub fn from_buffer_descriptor(words: [u32; 4]) -> Option<Self> {
        let format = Format::from_codes(field(words[3], 15, 4), field(words[3], 12, 3))?;
        let is_dense = words[1] >> 16 == format.size() as u32;
        is_dense.then_some(Self {
            base: u64::from(field(words[1], 0, 16)) << 32 | u64::from(words[0]),
            shape: Shape::Buffer,
            format,
            selectors: field(words[3], 0, 12),
            size: [words[2], 1, 1],
            pitch: words[2],
        })
    }

    fn offset(&self, [x, y, z]: [u32; 3]) -> u64 {
        let row = u64::from(z) * u64::from(self.size[1]) + u64::from(y);
        (row * u64::from(self.pitch) + u64::from(x)) * self.format.size() as u64
    }

    pub fn bytes(&self) -> u64 {
        self.offset([0, 0, self.size[2]])
    }

    fn address(&self, at: [u32; 3]) -> Option<u64> {
        (0..3).all(|d| at[d] < self.size[d]).then(|| self.base + self.offset(at))
    }

    /// The channels as they are stored, or zeros outside the image.
    fn channels(&self, port: &mut MemoryPort, at: [u32; 3]) -> Result<Texel, Fault> {
        let Some(address) = self.address(at) else { return Ok([0; 4]) };
        let bytes = &mut [0; 16][..self.format.size()];
        port.read(address, bytes)?;
        Ok(self.format.decode(bytes))
    }

    pub fn load(&self, port: &mut MemoryPort, at: [u32; 3]) -> Result<Texel, Fault> {
        Ok(self.format.select(self.channels(port, at)?, self.selectors))
    }

    /// Does nothing outside the image.
    pub fn store(&self, port: &mut MemoryPort, at: [u32; 3], texel: Texel) -> Result<(), Fault> {
        let Some(address) = self.address(at) else { return Ok(()) };
        let bytes = &mut [0; 16][..self.format.size()];
        self.format.encode(texel, bytes);
        port.write(address, bytes)
    }
}
