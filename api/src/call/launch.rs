//! The shape of a kernel's launch, and the limits that it must keep to.

use std::fmt::{self, Display};

use hrr_format::Value;

use crate::call::Invocation;
use crate::code_object::KernelLayout;
use crate::spec::Kind;
use crate::table::Api;

/// The most threads in a block, on every GPU of either vendor.
const MAX_BLOCK: u64 = 1024;

/// How a kernel is launched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaunchShape {
    /// In blocks.
    pub grid: [u64; 3],
    pub block: [u64; 3],
    /// The bytes of dynamic shared memory.
    pub shared: u64,
}

/// What to change in a [`LaunchShape`].
#[derive(Clone, Copy, Default)]
pub struct NewShape {
    /// Without it, the grid has as many blocks as the recorded number of threads needs.
    pub grid: Option<[u64; 3]>,
    pub block: Option<[u64; 3]>,
    pub shared: Option<u64>,
}

/// A copy of `value` in which each of these parts of it is another number.
fn with_numbers(value: &Value, numbers: &[(&Value, u64)]) -> Value {
    match (numbers.iter().find(|(part, _)| std::ptr::eq(*part, value)), value) {
        (Some((_, number)), _) => Value::Number(*number),
        (_, Value::List(items)) => {
            Value::List(items.iter().map(|it| with_numbers(it, numbers)).collect())
        }
        _ => value.clone(),
    }
}

fn by_axis(a: [u64; 3], b: [u64; 3], combine: fn(u64, u64) -> u64) -> [u64; 3] {
    [0, 1, 2].map(|axis| combine(a[axis], b[axis]))
}

fn blocks_for(threads: u64, block: u64) -> u64 {
    threads.div_ceil(block.max(1))
}

/// A limit that a launch breaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BrokenLimit {
    /// The grid or the block has a side of 0.
    Empty(&'static str),
    KernelBlock {
        threads: u64,
        limit: u64,
    },
    DeviceBlock {
        threads: u64,
        limit: u64,
    },
    Grid {
        axis: char,
        blocks: u64,
        limit: u64,
    },
    SharedMemory {
        bytes: u64,
        limit: u64,
    },
}

impl Display for BrokenLimit {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (what, amount, owner, limit) = match *self {
            Self::Empty(what) => return write!(f, "its {what} has a size of 0"),
            Self::KernelBlock { threads, limit } => {
                (format!("a block of {threads} threads"), threads, "kernel's launch bound", limit)
            }
            Self::DeviceBlock { threads, limit } => {
                (format!("a block of {threads} threads"), threads, "device's limit", limit)
            }
            Self::Grid { axis, blocks, limit } => {
                (format!("a grid of {blocks} blocks in {axis}"), blocks, "device's limit", limit)
            }
            Self::SharedMemory { bytes, limit } => {
                (format!("{bytes} B of shared memory"), bytes, "device's limit", limit)
            }
        };
        write!(f, "{what} is {} over the {owner} of {limit}", amount - limit)
    }
}

impl Invocation<'_> {
    /// Whether a kernel's arguments were passed in one buffer, with padding between them.
    pub fn has_packed_args(&self) -> bool {
        let mut is_packed = false;
        self.inputs(|it| {
            is_packed |= matches!(it.kind, Kind::PackedArgs) && *it.value != Value::None
        });
        is_packed
    }

    /// The first value of this name, at any depth.
    fn first(&self, name: &str) -> Option<&Value> {
        let mut found = None;
        self.inputs(|part| found = found.or((part.name == name).then_some(part.value)));
        found
    }

    /// A grid or a block, given as one struct or as three parameters.
    fn side_values(&self, name: &str) -> Option<[&Value; 3]> {
        if let Some([x, y, z]) = self.first(name).map(Value::list) {
            return Some([x, y, z]);
        }
        let [x, y, z] = ['x', 'y', 'z'].map(|axis| self.first(&format!("{name}_{axis}")));
        Some([x?, y?, z?])
    }

    fn sides(&self, name: &str) -> Option<[u64; 3]> {
        self.side_values(name).map(|sides| sides.map(Value::number))
    }

    /// `None` for a launch whose grid and block an earlier call has set.
    pub fn shape(&self) -> Option<LaunchShape> {
        let block = self.sides("block")?;
        // Some of HIP's launches count the grid in work-items.
        let from_items = || Some(by_axis(self.sides("items")?, block, blocks_for));
        let shared = self.first("shared").map_or(0, Value::number);
        Some(LaunchShape { grid: self.sides("grid").or_else(from_items)?, block, shared })
    }

    /// The arguments of the same launch in another shape.
    pub fn reshaped(&self, new: NewShape) -> Option<Vec<Value>> {
        let old = self.shape()?;
        let block = new.block.unwrap_or(old.block);
        let threads = match new.grid {
            Some(grid) => by_axis(grid, block, u64::saturating_mul),
            None => {
                self.sides("items").unwrap_or(by_axis(old.grid, old.block, u64::saturating_mul))
            }
        };
        let sides =
            [("grid", by_axis(threads, block, blocks_for)), ("items", threads), ("block", block)];
        let mut numbers = Vec::from_iter(self.first("shared").zip(new.shared));
        for (name, sides) in sides {
            numbers.extend(self.side_values(name).into_iter().flatten().zip(sides));
        }
        Some(self.args.iter().map(|it| with_numbers(it, &numbers)).collect())
    }

    /// The limit that explains why a launch was refused, if it breaks one that is known.
    pub fn broken_limit(
        &self,
        api: &Api,
        chip: &str,
        kernel: Option<&KernelLayout>,
    ) -> Option<BrokenLimit> {
        let (grid, block) = (self.sides("grid").unwrap_or([1; 3]), self.sides("block")?);
        let threads = block.into_iter().fold(1, u64::saturating_mul);
        let bound = kernel.and_then(|it| it.max_block).filter(|it| *it < MAX_BLOCK);
        let dynamic = self.first("shared").map_or(0, Value::number);
        let bytes = dynamic.saturating_add(kernel.map_or(0, |it| it.resources.shared_memory));
        let mut axes = ['x', 'y', 'z'].into_iter().zip(grid).zip(api.behaviour.max_grid);
        let too_long = axes.find(|((_, blocks), limit)| blocks > limit);
        let too_much = (api.behaviour.max_shared_memory)(chip).filter(|limit| bytes > *limit);
        [
            grid.contains(&0).then_some(BrokenLimit::Empty("grid")),
            block.contains(&0).then_some(BrokenLimit::Empty("block")),
            bound
                .filter(|it| threads > *it)
                .map(|limit| BrokenLimit::KernelBlock { threads, limit }),
            (threads > MAX_BLOCK).then_some(BrokenLimit::DeviceBlock { threads, limit: MAX_BLOCK }),
            too_long.map(|((axis, blocks), limit)| BrokenLimit::Grid { axis, blocks, limit }),
            too_much.map(|limit| BrokenLimit::SharedMemory { bytes, limit }),
        ]
        .into_iter()
        .find_map(|broken| broken)
    }
}
