//! Every copy, whatever its entry point, as a box of bytes that moves from one side to another.
//! A fill is such a box with no source.

use hrr_format::Value;

use crate::call::{Invocation, NULL_STREAM, Part};
use crate::spec::effect::{Area, Direction, Shape};
use crate::spec::layout::{ARRAY, DEVICE, HOST};
use crate::spec::{Effect, Memory};

/// The source or the destination of a [`Transfer`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Side {
    /// The address as it was passed, or 0 for a symbol, an array or a fill's source.
    pub base: u64,
    /// The array that this side is, or 0. A copy's struct has an array field for each side, and the
    /// one that is not in use may hold anything.
    pub array: u64,
    /// Where the box starts, in bytes, rows and slices.
    corner: [u64; 3],
    pitch: u64,
    rows_in_slice: u64,
    /// The call says that this is device memory.
    said_device: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Device,
    /// Pinned or managed memory. An asynchronous copy may touch it after the call has returned.
    Shared(Memory),
    /// Ordinary host memory. The runtime is done with it when the call returns.
    Pageable,
}

impl Side {
    fn array(array: u64) -> Self {
        Self { array, ..Self::default() }
    }

    /// Where this side lies. `known` is the kind of allocation at its base, which counts for more
    /// than the direction that the call gives.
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
    /// The size of the box, in bytes, rows and slices.
    extent: [u64; 3],
}

impl Transfer {
    /// Whether there is nothing to move. Runtimes then return at once, and queue nothing.
    pub fn is_empty(&self) -> bool {
        self.size() == 0 || self.to.base != 0 && self.to == self.from
    }

    /// The size of the box, in bytes, rows and slices.
    pub fn extent(&self) -> [u64; 3] {
        self.extent
    }

    /// The number of bytes that are moved.
    pub fn size(&self) -> u64 {
        self.extent.into_iter().fold(1, u64::saturating_mul)
    }

    /// The offset from a side's base of byte `index` of the box. It saturates instead of
    /// overflowing.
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

    /// The addresses that one side touches, lowest first. `None` if they are in more than `most`
    /// separate rows.
    pub fn rows(&self, side: Side, most: u64) -> Option<Vec<std::ops::Range<u64>>> {
        let at = |offset: u64| side.base.saturating_add(offset);
        let (first, reach) = (self.offset(&side, 0), self.reach(&side));
        if reach.saturating_sub(first) == self.size() {
            return Some(
                std::iter::once(at(first)..at(reach)).filter(|it| !it.is_empty()).collect(),
            );
        }
        let row = |(offset, part): (u64, std::ops::Range<usize>)| {
            at(offset)..at(offset.saturating_add(part.len() as u64))
        };
        let is_few = self.extent[1].saturating_mul(self.extent[2]) <= most;
        is_few.then(|| {
            crate::ranges::merged(self.runs(side, 0, self.size() as usize).map(row).collect())
        })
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

impl Part<'_> {
    fn corner(self) -> [u64; 3] {
        ["x", "y", "z"].map(|name| self.number(name))
    }

    fn extent(self) -> [u64; 3] {
        ["width", "height", "depth"].map(|name| self.number(name))
    }

    /// One side of `hip_Memcpy2D`, `HIP_MEMCPY3D` or their CUDA counterparts.
    fn driver_side(self) -> Side {
        match self.number("kind") {
            ARRAY => Side::array(self.number("array")),
            kind => Side {
                base: self.number(if kind == HOST { "host" } else { "device" }),
                corner: self.corner(),
                pitch: self.number("pitch"),
                rows_in_slice: self.number("rows"),
                said_device: kind == DEVICE,
                array: 0,
            },
        }
    }

    /// One side of `hipMemcpy3DParms`, or of a copy in a batch, whose rows count elements.
    fn runtime_side(self, said_device: bool, element: u64) -> Side {
        let (pointer, operand) = (self.find("pointer"), self.get("operand"));
        match self.find("array").handle() {
            Some((_, array @ 1..)) => Side::array(array),
            _ => Side {
                base: pointer.number("base"),
                corner: self.field("corner").corner(),
                pitch: pointer.number("pitch").saturating_mul(operand.map_or(1, |_| element)),
                rows_in_slice: pointer.number("rows"),
                said_device,
                array: 0,
            },
        }
    }

    /// The copy that this struct describes, if it describes one.
    fn transfer(self) -> Option<Transfer> {
        let (to, from) = (self.get("dst")?, self.get("src")?);
        let Some(extent) = self.get("extent") else {
            let depth = self.get("depth").map_or(1, |depth| depth.value.number());
            let extent = [self.number("width"), self.number("height"), depth];
            return Some(Transfer { to: to.driver_side(), from: from.driver_side(), extent });
        };
        let element = |side: Self| Value::nth(side.find("array").value.list(), 1).number();
        let element = element(to).max(element(from)).max(1);
        let (said, [width, height, depth]) = (said_by_kind(self.number("kind")), extent.extent());
        Some(Transfer {
            to: to.runtime_side(said[0], element),
            from: from.runtime_side(said[1], element),
            extent: [width.saturating_mul(element), height, depth],
        })
    }
}

impl Invocation<'_> {
    /// The call's copy or fill, unless the call is a batch or only describes a graph node.
    pub fn transfer(&self) -> Option<Transfer> {
        let is_indirect = self.has(|effect| matches!(effect, Effect::InGraph | Effect::Batched));
        if is_indirect { None } else { self.transfers().pop() }
    }

    /// The stream of a blocking copy, if that stream could be capturing. While it is, the copy goes
    /// into the graph as an asynchronous one would, and the call returns with nothing copied.
    pub fn stream_of_blocking_copy(&self) -> Option<u64> {
        let blocks = self.has(|effect| matches!(effect, Effect::BlocksForHost))
            && self.has(|effect| matches!(effect, Effect::RunsOn(_)));
        blocks.then(|| self.streams().pop())?.filter(|stream| *stream != NULL_STREAM)
    }

    /// Every copy or fill that the call runs or describes.
    pub fn transfers(&self) -> Vec<Transfer> {
        let found = self.find(|effect| match effect {
            Effect::Copies(shape) => Some(self.copied(shape)),
            Effect::Fills(area) => Some(vec![self.filled(area)]),
            _ => None,
        });
        found.unwrap_or_default()
    }

    /// The memory that a graph's memset node covers.
    pub fn described_fill(&self) -> Option<Transfer> {
        let mut found = None;
        self.inputs(|part| {
            if let Some((to, element)) = part.get("dst").zip(part.get("element")) {
                let (base, pitch) = (to.value.number(), part.number("pitch"));
                let width = part.number("width").saturating_mul(element.value.number());
                let to = Side { base, pitch, said_device: true, ..Side::default() };
                found = Some(Transfer {
                    to,
                    from: Side::default(),
                    extent: [width, part.number("height").max(1), 1],
                });
            }
        });
        found
    }

    /// The bytes that a call such as `hipStreamWriteValue32` stores.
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
                let [to, extent] = [to, extent].map(|at| self.input(at));
                (side(to.number("base"), to.number("pitch"), to.number("rows")), extent.extent())
            }
        };
        Transfer { to, from: Side::default(), extent }
    }

    fn copied(&self, shape: Shape) -> Vec<Transfer> {
        let linear = |[to, from]: [u64; 2], len, said: [bool; 2]| {
            let side = |base, said_device| Side { base, said_device, ..Side::default() };
            Transfer { to: side(to, said[0]), from: side(from, said[1]), extent: [len, 1, 1] }
        };
        match shape {
            Shape::Linear { to, from, len, direction } => {
                let said = said_by_kind(match direction {
                    Direction::Given(kind) => self.number(kind),
                    Direction::ToDevice => 1,
                    Direction::ToHost => 2,
                    Direction::OnDevice => 3,
                    Direction::Inferred => 4,
                });
                let bases = [to, from].map(|at| at.map_or(0, |at| self.number(at)));
                vec![linear(bases, self.number(len), said)]
            }
            Shape::Pitched { to, from, width, height, kind } => {
                let said = said_by_kind(self.number(kind));
                let [to, from] = [(to, said[0]), (from, said[1])].map(|(side, said_device)| {
                    let [base, pitch] = side.map_or([0; 2], |side| side.map(|at| self.number(at)));
                    Side { base, pitch, said_device, ..Side::default() }
                });
                vec![Transfer { to, from, extent: [self.number(width), self.number(height), 1] }]
            }
            Shape::Boxed { to, from, extent } => {
                let triple =
                    |at| std::array::from_fn(|nth| Value::nth(self.value(at).list(), nth).number());
                let [to, from] = [to, from].map(|[pointer, corner]| {
                    let [base, pitch, slice] = triple(pointer);
                    let rows_in_slice = slice.checked_div(pitch).unwrap_or(0);
                    Side { base, pitch, rows_in_slice, corner: triple(corner), ..Side::default() }
                });
                vec![Transfer { to, from, extent: triple(extent) }]
            }
            Shape::Described(at) => {
                let mut transfers = Vec::new();
                self.input(at).walk(&mut |part| transfers.extend(part.transfer()));
                transfers
            }
            Shape::Listed { to, from, len } => {
                let [to, from, len] = [to, from, len].map(|at| self.value(at).list().iter());
                let items = to.zip(from).zip(len);
                items
                    .map(|((to, from), len)| {
                        linear([to.number(), from.number()], len.number(), [false; 2])
                    })
                    .collect()
            }
        }
    }
}
