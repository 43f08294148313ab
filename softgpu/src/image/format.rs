//! Texel formats: between the bytes in memory and the four words that a kernel sees.

use half::f16;

/// Red, green, blue and alpha: integers or the bits of floats, as the format's [`NumberFormat`]
/// says.
pub type Texel = [u32; 4];

/// The values are those of a descriptor's `NUM_FORMAT`.
#[derive(Clone, Copy, PartialEq)]
pub enum NumberFormat {
    Unorm = 0,
    Snorm = 1,
    Unsigned = 4,
    Signed = 5,
    Float = 7,
    Srgb = 9,
}

#[derive(Clone, Copy)]
pub struct Format {
    channels: usize,
    /// Bytes in a channel.
    width: usize,
    number: NumberFormat,
}

/// `DATA_FORMAT` for 1, 2 and 4 channels (the rows) of 1, 2 and 4 bytes.
const DATA_FORMATS: [[u32; 3]; 3] = [[1, 2, 4], [3, 5, 11], [10, 12, 14]];

impl Format {
    /// `channels` and `width` are each 1, 2 or 4.
    pub fn new(channels: usize, width: usize, number: NumberFormat) -> Self {
        Self { channels, width, number }
    }

    pub fn from_codes(data: u32, number: u32) -> Option<Self> {
        use NumberFormat::*;
        let at = DATA_FORMATS.as_flattened().iter().position(|code| *code == data)?;
        let numbers = [Unorm, Snorm, Unsigned, Signed, Float, Srgb];
        let number = numbers.into_iter().find(|known| *known as u32 == number)?;
        Some(Self::new(1 << (at / 3), 1 << (at % 3), number))
    }

    /// `DATA_FORMAT` and `NUM_FORMAT`.
    pub fn codes(self) -> (u32, u32) {
        (DATA_FORMATS[self.channels / 2][self.width / 2], self.number as u32)
    }

    /// `DST_SEL`: each channel where it is, 0 for a missing colour, and 1 for a missing alpha.
    pub fn selectors(self) -> u32 {
        let selector = |at| if at < self.channels { 4 + at } else { usize::from(at == 3) };
        (0..4).map(|at| (selector(at) as u32) << (3 * at)).sum()
    }

    pub fn size(self) -> usize {
        self.channels * self.width
    }

    pub fn is_integer(self) -> bool {
        matches!(self.number, NumberFormat::Unsigned | NumberFormat::Signed)
    }

    pub fn select(self, texel: Texel, selectors: u32) -> Texel {
        std::array::from_fn(|at| match selectors >> (3 * at) & 7 {
            1 if self.is_integer() => 1,
            1 => 1f32.to_bits(),
            channel @ 4.. => texel[channel as usize - 4],
            _ => 0,
        })
    }

    /// The largest unsigned value of a channel.
    fn top(self) -> u32 {
        u32::MAX >> (32 - 8 * self.width)
    }

    pub fn decode(self, bytes: &[u8]) -> Texel {
        let mut texel = [0; 4];
        let (top, spare) = (self.top(), self.top().leading_zeros());
        for (at, channel) in bytes.chunks(self.width).enumerate() {
            let raw = channel.iter().rfold(0, |value, byte| value << 8 | u32::from(*byte));
            let signed = (raw << spare) as i32 >> spare;
            texel[at] = match self.number {
                NumberFormat::Srgb if at < 3 => from_srgb(raw as f32 / top as f32).to_bits(),
                NumberFormat::Unorm | NumberFormat::Srgb => (raw as f32 / top as f32).to_bits(),
                NumberFormat::Snorm => (signed as f32 / (top / 2) as f32).max(-1.0).to_bits(),
                NumberFormat::Float if self.width == 2 => {
                    f16::from_bits(raw as u16).to_f32().to_bits()
                }
                NumberFormat::Unsigned | NumberFormat::Float => raw,
                NumberFormat::Signed => signed as u32,
            };
        }
        texel
    }

    /// A value that is out of range saturates. As on hardware, nothing is converted to sRGB.
    pub fn encode(self, texel: Texel, bytes: &mut [u8]) {
        let (top, half) = (self.top(), (self.top() / 2) as i32);
        for (word, channel) in texel.into_iter().zip(bytes.chunks_mut(self.width)) {
            let float = f32::from_bits(word);
            let scaled = |least, by: f32| (float.clamp(least, 1.0) * by).round_ties_even() as i64;
            let raw = match self.number {
                NumberFormat::Unorm | NumberFormat::Srgb => scaled(0.0, top as f32) as u32,
                NumberFormat::Snorm => scaled(-1.0, half as f32) as u32,
                NumberFormat::Float if self.width == 2 => f16::from_f32(float).to_bits().into(),
                NumberFormat::Unsigned | NumberFormat::Float => word.min(top),
                NumberFormat::Signed => (word as i32).clamp(-half - 1, half) as u32,
            };
            channel.copy_from_slice(&raw.to_le_bytes()[..self.width]);
        }
    }
}

fn from_srgb(value: f32) -> f32 {
    if value <= 0.04045 { value / 12.92 } else { ((value + 0.055) / 1.055).powf(2.4) }
}
