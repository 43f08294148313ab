//! Samplers: from float coordinates to a filtered texel.

use super::{Image, Texel, field};
use crate::base::fault::Fault;
use crate::memory::MemoryPort;

/// Hardware places a sample to this fraction of a texel.
const STEPS: i64 = 256;

/// What lies beyond an image. The values are those of a descriptor's `CLAMP_X`.
#[derive(Clone, Copy)]
pub enum AddressMode {
    Wrap = 0,
    Mirror = 1,
    Clamp = 2,
    /// A border of zeros.
    Border = 6,
}

impl AddressMode {
    /// Maps a coordinate into the image. For the border, it gives a coordinate outside the image.
    fn place(self, at: i64, size: u32) -> u32 {
        let size = i64::from(size);
        let place = match self {
            Self::Wrap => at.rem_euclid(size),
            Self::Mirror => at.rem_euclid(2 * size).min((-1 - at).rem_euclid(2 * size)),
            Self::Clamp => at.clamp(0, size - 1),
            Self::Border => at,
        };
        place.try_into().unwrap_or(u32::MAX)
    }
}

#[derive(Clone, Copy)]
pub struct Sampler {
    pub address_modes: [AddressMode; 3],
    /// Whether coordinates run from 0 to 1.
    pub normalised: bool,
    pub linear: bool,
}

impl Sampler {
    pub fn descriptor(&self) -> [u32; 4] {
        let [x, y, z] = self.address_modes.map(|mode| mode as u32);
        let filter = u32::from(self.linear);
        let addressing = x | y << 3 | z << 6 | u32::from(!self.normalised) << 15;
        [addressing, 0xfff << 12, filter << 20 | filter << 22, 0]
    }

    pub fn from_descriptor(words: [u32; 4]) -> Option<Self> {
        let known =
            [AddressMode::Wrap, AddressMode::Mirror, AddressMode::Clamp, AddressMode::Border];
        let mode = |first| known.into_iter().find(|mode| *mode as u32 == field(words[0], first, 3));
        Some(Self {
            address_modes: [mode(0)?, mode(3)?, mode(6)?],
            normalised: field(words[0], 15, 1) == 0,
            linear: field(words[2], 20, 1) == 1,
        })
    }

    /// The last coordinate of a layered image is the layer, which is never scaled or filtered.
    pub fn sample(
        &self,
        image: &Image,
        port: &mut MemoryPort,
        at: [f32; 3],
    ) -> Result<Texel, Fault> {
        let dimensions = image.shape.dimensions();
        let linear = self.linear && !image.format.is_integer();
        // On each axis: the two neighbours, and the weight of the second.
        let axes: [([u32; 2], f64); 3] = std::array::from_fn(|d| {
            let size = image.size[d];
            if d >= dimensions {
                return ([(at[d].round_ties_even() as u32).min(size - 1); 2], 0.0);
            }
            let texels = f64::from(at[d]) * if self.normalised { size.into() } else { 1.0 };
            let steps = (texels.clamp(-1e12, 1e12) * STEPS as f64).round() as i64;
            let steps = if linear { steps - STEPS / 2 } else { steps & -STEPS };
            let places =
                [0, 1].map(|i| self.address_modes[d].place(steps.div_euclid(STEPS) + i, size));
            (places, steps.rem_euclid(STEPS) as f64 / STEPS as f64)
        });
        let texel = if linear {
            blend(image, port, axes)?
        } else {
            image.channels(port, axes.map(|(places, _)| places[0]))?
        };
        Ok(image.format.select(texel, image.selectors))
    }
}

fn blend(image: &Image, port: &mut MemoryPort, axes: [([u32; 2], f64); 3]) -> Result<Texel, Fault> {
    let mut sum = [0.0; 4];
    for corner in 0..8 {
        let side = |d: usize| corner >> d & 1;
        let weight: f64 = (0..3).map(|d| [1.0 - axes[d].1, axes[d].1][side(d)]).product();
        if weight > 0.0 {
            let texel = image.channels(port, std::array::from_fn(|d| axes[d].0[side(d)]))?;
            for (sum, bits) in sum.iter_mut().zip(texel) {
                *sum += weight * f64::from(f32::from_bits(bits));
            }
        }
    }
    Ok(sum.map(|value| (value as f32).to_bits()))
}
