//! The work-groups of a launch: their order, and the registers that each wave starts with.

use std::array::from_fn;

use crate::base::architecture;
use crate::base::settings::SEED;
use crate::execute::{Code, InitialState, LANES, Vgpr, Wave};

pub struct Grid<'a> {
    pub code: &'a Code,
    pub shared_size: u32,
    pub groups: u64,
    /// In work-items: the whole, and a full group.
    extent: [u32; 3],
    full: [u32; 3],
    count: [u32; 3],
    entry: KernelEntry,
    /// The nth group to run is that with the index `nth * step + first`.
    step: u64,
    first: u64,
    /// Those of a full group's waves.
    ids: Vec<[Vgpr; 3]>,
}

/// What a wave's first instruction expects.
pub struct KernelEntry {
    pub start: InitialState,
    pub user_registers: Vec<u32>,
    /// `COMPUTE_PGM_RSRC2`, which says what follows the user registers.
    pub resources: u32,
}

/// A work-group. Those at the far edges may be smaller.
#[derive(Clone, Copy, Default)]
pub struct GroupPosition {
    pub id: [u32; 3],
    pub size: [u32; 3],
}

fn are_coprime(a: u64, b: u64) -> bool {
    if b == 0 { a == 1 } else { are_coprime(b, a % b) }
}

/// For each wave, the registers with its work-items' ids.
fn item_ids([width, height, depth]: [u32; 3]) -> Vec<[Vgpr; 3]> {
    let family = architecture::TARGET.family;
    let ids = |item: u32| [item % width, item / width % height, item / width / height];
    let registers = |[x, y, z]: [u32; 3]| {
        if family.packs_ids() { [x | y << 10 | z << 20, 0, 0] } else { [x, y, z] }
    };
    let wave = |first: u32| {
        let lanes: [_; LANES] = from_fn(|lane| registers(ids(first + lane as u32)));
        from_fn(|register| lanes.map(|it| it[register]))
    };
    (0..width * height * depth).step_by(family.lanes()).map(wave).collect()
}

impl<'a> Grid<'a> {
    pub fn new(
        code: &'a Code,
        entry: KernelEntry,
        extent: [u32; 3],
        full: [u32; 3],
        shared_size: u32,
    ) -> Self {
        let count = from_fn(|d| extent[d].div_ceil(full[d]));
        let groups = count.into_iter().map(u64::from).fold(1, u64::saturating_mul);
        let (mut random, mut step, mut first) = (fastrand::Rng::with_seed(*SEED), 1, 0);
        if *SEED != 0 && groups > 1 {
            first = random.u64(..groups);
            step = (random.u64(1..groups)..).find(|step| are_coprime(*step, groups)).unwrap_or(1);
        }
        Self {
            code,
            shared_size,
            groups,
            extent,
            full,
            count,
            entry,
            step,
            first,
            ids: item_ids(full),
        }
    }

    /// Starts the waves of the nth group to run, and puts them in the order of their turns.
    pub fn start(&self, nth: u64, waves: &mut Vec<Wave>) -> GroupPosition {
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
        let at_edge = (size != self.full).then(|| item_ids(size));
        let (ids, family) = (at_edge.as_ref().unwrap_or(&self.ids), architecture::TARGET.family);

        let enabled = |bit: usize| self.entry.resources >> bit & 1 == 1;
        let (mut scalars, mut len) = ([0; 36], self.entry.user_registers.len());
        scalars[..len].copy_from_slice(&self.entry.user_registers);
        for d in (0..3).filter(|d| enabled(7 + d)) {
            (scalars[len], len) = (id[d], len + 1);
        }
        let items = size.iter().product::<u32>() as usize;
        waves.resize_with(ids.len(), Wave::new);
        for ((wave, own), first) in waves.iter_mut().zip(ids).zip((0..).step_by(family.lanes())) {
            scalars[len] =
                if enabled(10) { u32::from(first == 0) << 31 | ids.len() as u32 } else { 0 };
            let own = &own[..if family.packs_ids() { 1 } else { 3 }];
            wave.start(&self.entry.start, &scalars, own, first..items.min(first + family.lanes()));
        }
        if *SEED != 0 {
            fastrand::Rng::with_seed(SEED.wrapping_add(index << 32)).shuffle(waves);
        }
        GroupPosition { id, size }
    }
}
