//! Every copy, whatever its entry point, as a box of bytes that moves from one side to another.
//! A fill is such a box with no source.

use hrr_format::Value;

use crate::effect::{Area, Direction, Shape};
use crate::layout::{ARRAY, DEVICE, HOST};
use crate::{Effect, Field, Invocation, Kind, Memory};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Side {
    /// The address as it was passed, or 0 for a symbol or a fill's source.
    pub base: u64,
    /// The box's corner: bytes, rows and slices.
    corner: [u64; 3],
    pitch: u64,
    rows_in_slice: u64,
    /// The call says that this is device memory.
    said_device: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Device,
    /// Memory that the runtime knows and the host can touch. A copy may reach it late.
    Shared(Memory),
    /// Ordinary host memory. The runtime is done with it when the call returns.
    Pageable,
}

impl Side {
    /// `known` is the kind of allocation that the base lies in, which outranks what the call says.
    pub fn locate(&self, known: Option<Memory>) -> Location {
        match known {
            Some(memory) if memory.is_host_visible() => Location::Shared(memory),
            None if !self.said_device && self.base != 0 => Location::Pageable,
            _ => Location::Device,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub to: Side,
    pub from: Side,
    /// Bytes, rows and slices.
    extent: [u64; 3],
}

impl Transfer {
    /// The bytes moved.
    pub fn size(&self) -> u64 {
        self.extent.into_iter().fold(1, u64::saturating_mul)
    }

    /// How far from a side's base byte `index` of the box is. Saturates.
    pub fn offset(&self, side: &Side, index: u64) -> u64 {
        let [width, height, _] = self.extent.map(|len| len.max(1));
        let [x, y, z] = side.corner;
        // Runtimes take a missing pitch to mean that the rows are packed.
        let pitch = if side.pitch == 0 { width } else { side.pitch };
        let rows_in_slice = if side.rows_in_slice == 0 { height } else { side.rows_in_slice };
        let slice = z.saturating_add(index / width / height);
        let row = slice.saturating_mul(rows_in_slice).saturating_add(y);
        let row = row.saturating_add(index / width % height);
        row.saturating_mul(pitch).saturating_add(x).saturating_add(index % width)
    }

    /// The bytes from a side's base to the end of the box. No row of the box lies beyond it.
    pub fn reach(&self, side: &Side) -> u64 {
        self.size().checked_sub(1).map_or(0, |last| self.offset(side, last).saturating_add(1))
    }

    /// Cuts `len` bytes of the box, from byte `first`, into contiguous runs. Each is an offset
    /// from the side's base, and a range within those `len` bytes.
    pub fn runs(
        &self,
        side: Side,
        first: u64,
        len: usize,
    ) -> impl Iterator<Item = (u64, std::ops::Range<usize>)> + use<> {
        let (transfer, width, mut done) = (*self, self.extent[0].max(1), 0);
        std::iter::from_fn(move || {
            let (start, index) = (done, first + done as u64);
            done += (width - index % width).min((len - start) as u64) as usize;
            (start < len).then(|| (transfer.offset(&side, index), start..done))
        })
    }
}

/// Whether the destination and the source are said to be device memory.
fn said_by_kind(kind: u64) -> [bool; 2] {
    match kind {
        1 => [true, false],
        2 => [false, true],
        3 | 1024 => [true, true],
        _ => [false, false],
    }
}

/// A recorded struct.
#[derive(Clone, Copy)]
struct Fields<'a>(&'static [Field], &'a [Value]);

impl<'a> Fields<'a> {
    fn new(kind: Kind, value: &'a Value) -> Self {
        match kind {
            Kind::In(kind) => Self::new(*kind, value),
            Kind::Struct(fields) => Self(fields, value.list()),
            _ => Self(&[], &[]),
        }
    }

    fn get(self, name: &str) -> Option<(Kind, &'a Value)> {
        let (field, value) = self.0.iter().zip(self.1).find(|(field, _)| field.name == name)?;
        Some((field.kind, value))
    }

    fn number(self, name: &str) -> u64 {
        self.get(name).map_or(0, |(_, value)| value.number())
    }

    fn part(self, name: &str) -> Self {
        self.get(name).map_or(Self(&[], &[]), |(kind, value)| Self::new(kind, value))
    }

    /// One side of `hip_Memcpy2D`, `HIP_MEMCPY3D` or CUDA's like.
    fn driver_side(self) -> Option<Side> {
        let kind = self.number("kind");
        (kind != ARRAY).then(|| Side {
            base: self.number(if kind == HOST { "host" } else { "device" }),
            corner: ["x", "y", "z"].map(|name| self.number(name)),
            pitch: self.number("pitch"),
            rows_in_slice: self.number("rows"),
            said_device: kind == DEVICE,
        })
    }

    /// One side of `hipMemcpy3DParms`.
    fn runtime_side(self, said_device: bool) -> Option<Side> {
        let (corner, pointer) = (self.part("corner"), self.part("pointer"));
        (self.number("array") == 0).then(|| Side {
            base: pointer.number("base"),
            corner: ["x", "y", "z"].map(|name| corner.number(name)),
            pitch: pointer.number("pitch"),
            rows_in_slice: pointer.number("rows"),
            said_device,
        })
    }

    fn extent(self) -> [u64; 3] {
        ["width", "height", "depth"].map(|name| self.number(name))
    }

    fn transfer(self) -> Option<Transfer> {
        let (to, from) = (self.part("dst"), self.part("src"));
        if self.get("extent").is_some() {
            let said = said_by_kind(self.number("kind"));
            let extent = self.part("extent").extent();
            return Some(Transfer {
                to: to.runtime_side(said[0])?,
                from: from.runtime_side(said[1])?,
                extent,
            });
        }
        let depth = self.get("depth").map_or(1, |(_, depth)| depth.number());
        let extent = [self.number("width"), self.number("height"), depth];
        Some(Transfer { to: to.driver_side()?, from: from.driver_side()?, extent })
    }
}

impl Invocation<'_> {
    /// `None` if it is no copy or fill, and an error if it is one that hrr cannot describe.
    pub fn transfer(&self) -> Option<Result<Transfer, &'static str>> {
        self.find(|effect| match effect {
            Effect::Copies(shape) => Some(self.copied(shape)),
            Effect::Fills(area) => Some(Ok(self.filled(area))),
            _ => None,
        })
    }

    /// The bytes of a stream's write of one value.
    pub fn stored_value(&self) -> Option<Vec<u8>> {
        self.find(|effect| {
            let Effect::Fills(Area::Value { value, element, .. }) = effect else { return None };
            Some(self.number(value).to_le_bytes()[..element as usize].to_vec())
        })
    }

    fn filled(&self, area: Area) -> Transfer {
        let side = |base, pitch, rows_in_slice| Side {
            base,
            pitch,
            rows_in_slice,
            said_device: true,
            ..Side::default()
        };
        let bytes = |count, element| self.number(count).saturating_mul(element);
        let (to, extent) = match area {
            Area::Linear { to, count, element } => {
                (side(self.number(to), 0, 0), [bytes(count, element), 1, 1])
            }
            Area::Value { to, element, .. } => (side(self.number(to), 0, 0), [element, 1, 1]),
            Area::Pitched { to, pitch, width, height, element } => (
                side(self.number(to), self.number(pitch), 0),
                [bytes(width, element), self.number(height), 1],
            ),
            Area::Volume { to, extent } => {
                let [to, extent] = [to, extent].map(|at| self.fields(at));
                (side(to.number("base"), to.number("pitch"), to.number("rows")), extent.extent())
            }
        };
        Transfer { to, from: Side::default(), extent }
    }

    fn fields(&self, at: usize) -> Fields<'_> {
        Fields::new(self.function.spec.params[at].kind, self.value(at))
    }

    fn copied(&self, shape: Shape) -> Result<Transfer, &'static str> {
        match shape {
            Shape::Linear { to, from, len, direction } => {
                let said = said_by_kind(match direction {
                    Direction::Given(kind) => self.number(kind),
                    Direction::ToDevice => 1,
                    Direction::ToHost => 2,
                    Direction::OnDevice => 3,
                    Direction::Inferred => 4,
                });
                let [to, from] = [(to, said[0]), (from, said[1])].map(|(at, said_device)| Side {
                    base: at.map_or(0, |at| self.number(at)),
                    said_device,
                    ..Side::default()
                });
                Ok(Transfer { to, from, extent: [self.number(len), 1, 1] })
            }
            Shape::Pitched { to, from, width, height, kind } => {
                let said = said_by_kind(self.number(kind));
                let [to, from] =
                    [(to, said[0]), (from, said[1])].map(|([at, pitch], said_device)| Side {
                        base: self.number(at),
                        pitch: self.number(pitch),
                        said_device,
                        ..Side::default()
                    });
                Ok(Transfer { to, from, extent: [self.number(width), self.number(height), 1] })
            }
            Shape::Described(at) => {
                self.fields(at).transfer().ok_or("it copies to or from an array")
            }
        }
    }
}
