//! The work-groups of a launch: their order, and the registers that each wave starts with.

use std::array::from_fn;

use super::descriptor::KernelDescriptor;
use crate::base::architecture::TARGET;
use crate::base::settings::SEED;
use crate::decode::operand::TTMP;
use crate::execute::{Code, InitialState, LANES, Vgpr, Wave};

pub struct Grid<'a> {
    pub code: &'a Code,
    pub shared_size: u32,
    pub geometry: Geometry,
    entry: KernelEntry,
    /// The work-item ids of each wave of a full-sized group.
    ids: Vec<[Vgpr; 3]>,
}

/// The work-groups of a launch, and the order in which they run.
#[derive(Clone, Copy)]
pub struct Geometry {
    pub groups: u64,
    /// The size of the grid, in work-items.
    extent: [u32; 3],
    /// The size of a full work-group, in work-items.
    full: [u32; 3],
    /// The size of the grid, in work-groups.
    count: [u32; 3],
    /// The nth group to run has the index `(nth * step + first) % groups`.
    step: u64,
    first: u64,
}

/// What a wave's first instruction expects.
pub struct KernelEntry {
    pub start: InitialState,
    pub user_sgprs: Vec<u32>,
    pub descriptor: KernelDescriptor,
}

/// A work-group's id and size. Groups at the far edges of the grid may be smaller than the rest.
#[derive(Clone, Copy, Default)]
pub struct GroupPosition {
    pub id: [u32; 3],
    pub size: [u32; 3],
}

fn are_coprime(a: u64, b: u64) -> bool {
    if b == 0 { a == 1 } else { are_coprime(b, a % b) }
}

/// For each wave, the registers with its work-items' ids.
fn item_ids([width, height, depth]: [u32; 3], wave_size: usize) -> Vec<[Vgpr; 3]> {
    let is_packed = TARGET.architecture.has_packed_ids;
    let ids = |item: u32| [item % width, item / width % height, item / width / height];
    let registers = |[x, y, z]: [u32; 3]| {
        if is_packed { [x | y << 10 | z << 20, 0, 0] } else { [x, y, z] }
    };
    let wave = |first: u32| {
        let lanes: [_; LANES] = from_fn(|lane| registers(ids(first + lane as u32)));
        from_fn(|register| lanes.map(|it| it[register]))
    };
    (0..width * height * depth).step_by(wave_size).map(wave).collect()
}

impl Geometry {
    pub fn new(extent: [u32; 3], full: [u32; 3]) -> Self {
        let count = from_fn(|d| extent[d].div_ceil(full[d]));
        let groups = count.into_iter().map(u64::from).fold(1, u64::saturating_mul);
        let (mut random, mut step, mut first) = (fastrand::Rng::with_seed(*SEED), 1, 0);
        if *SEED != 0 && groups > 1 {
            first = random.u64(..groups);
            step = (random.u64(1..groups)..).find(|step| are_coprime(*step, groups)).unwrap_or(1);
        }
        Self { groups, extent, full, count, step, first }
    }

    /// The index and the position of the nth group to run.
    #[inline]
    pub fn position(&self, nth: u64) -> (u64, GroupPosition) {
        let index = match *SEED {
            0 => nth,
            _ => {
                ((u128::from(nth) * u128::from(self.step) + u128::from(self.first))
                    % u128::from(self.groups)) as u64
            }
        };
        let [width, height, _] = self.count.map(u64::from);
        let id = if index < width {
            [index, 0, 0]
        } else {
            [index % width, index / width % height, index / width / height]
        }
        .map(|it| it as u32);
        let size = from_fn(|d| self.full[d].min(self.extent[d] - id[d] * self.full[d]));
        (index, GroupPosition { id, size })
    }
}

impl<'a> Grid<'a> {
    pub fn new(code: &'a Code, entry: KernelEntry, geometry: Geometry, shared_size: u32) -> Self {
        let ids = item_ids(geometry.full, entry.start.wave_size);
        Self { code, shared_size, geometry, entry, ids }
    }

    /// Sets up the waves of the nth group to run, and puts them in the order in which they are
    /// scheduled.
    pub fn start(&self, nth: u64, waves: &mut Vec<Wave>) -> GroupPosition {
        let (index, GroupPosition { id, size }) = self.geometry.position(nth);
        let KernelEntry { start, user_sgprs, descriptor } = &self.entry;
        let wave_size = start.wave_size;
        let at_edge = (size != self.geometry.full).then(|| item_ids(size, wave_size));
        let ids = at_edge.as_ref().unwrap_or(&self.ids);

        let (mut scalars, mut len) = ([0; 36], user_sgprs.len());
        scalars[..len].copy_from_slice(user_sgprs);
        for d in (0..3).filter(|d| descriptor.wants_group_id(*d)) {
            (scalars[len], len) = (id[d], len + 1);
        }
        let items = size.iter().product::<u32>() as usize;
        waves.resize_with(ids.len(), Wave::new);
        for ((wave, own), first) in waves.iter_mut().zip(ids).zip((0..).step_by(wave_size)) {
            scalars[len] = if descriptor.wants_group_info() {
                u32::from(first == 0) << 31 | ids.len() as u32
            } else {
                0
            };
            let own = &own[..if TARGET.architecture.has_packed_ids { 1 } else { 3 }];
            wave.start(start, &scalars, own, first..items.min(first + wave_size));
            if TARGET.architecture.has_ids_in_ttmp {
                let z = if descriptor.wants_group_id(2) { id[2] } else { 0 };
                wave.set_scalar(TTMP + 7, z << 16 | id[1]);
                wave.set_scalar(TTMP + 8, ((first / wave_size) as u32) << 25);
                wave.set_scalar(TTMP + 9, id[0]);
            }
        }
        if *SEED != 0 {
            fastrand::Rng::with_seed(SEED.wrapping_add(index << 32)).shuffle(waves);
        }
        GroupPosition { id, size }
    }
}
