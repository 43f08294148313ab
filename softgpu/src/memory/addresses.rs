//! Chooses addresses. A program gets them from one arena and a replay from another, so that the
//! replay finds the recorded ones vacant.

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use super::{LOCKED, PAGE, pages};

/// The unit in which host pages are claimed.
pub const GRANULE: u64 = 2 << 20;
const ARENA_SIZE: u64 = 1 << 44;
const PROGRAM_ARENA: u64 = 2 << 44;
const REPLAY_ARENA: u64 = 3 << 44;

thread_local! {
    /// The address and size that this thread wants for its next allocation of that size.
    static WISH: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

/// Asks that this thread's next allocation of `len` bytes be at `start`. A `len` of 0 withdraws.
pub fn wish(start: u64, len: u64) {
    WISH.set((len > 0).then_some((start, len)));
}

pub fn take_wish(len: u64) -> Option<u64> {
    let (start, _) = WISH.get().filter(|(_, wished)| wished.div_ceil(PAGE) == len / PAGE)?;
    WISH.set(None);
    (start >= GRANULE && start.saturating_add(len) < LOCKED).then_some(start)
}

/// A device, or none for blocks that keep no bytes; and a size.
pub type Class = (Option<usize>, u64);

pub struct Addresses {
    /// The last freed is reused first.
    freed: BTreeMap<Class, Vec<u64>>,
    claimed: HashSet<u64>,
    arena: u64,
    next: u64,
}

impl Addresses {
    pub fn new() -> Self {
        let (freed, claimed) = Default::default();
        Self { freed, claimed, arena: PROGRAM_ARENA, next: PROGRAM_ARENA }
    }

    pub fn use_replay_arena(&mut self) {
        (self.arena, self.next) = (REPLAY_ARENA, REPLAY_ARENA);
    }

    /// The upper half of the arena.
    pub fn for_reservations(&self) -> Range<u64> {
        self.arena + ARENA_SIZE / 2..self.arena + ARENA_SIZE
    }

    fn claim(&mut self, start: u64, len: u64) -> bool {
        (start / GRANULE..(start + len).div_ceil(GRANULE)).all(|granule| {
            self.claimed.contains(&granule)
                || pages::claim(granule * GRANULE, GRANULE) && self.claimed.insert(granule)
        })
    }

    fn in_arena(&self, start: u64, len: u64) -> bool {
        start < self.arena + ARENA_SIZE && start + len > self.arena
    }

    pub fn take_exactly(&mut self, start: u64, len: u64) -> bool {
        !self.in_arena(start, len) && self.claim(start, len)
    }

    pub fn take(&mut self, class @ (_, len): Class) -> Option<u64> {
        self.freed.get_mut(&class).and_then(Vec::pop).or_else(|| {
            // As on hardware. A kernel's `free` finds the start of its slab by rounding down.
            let start = self.next.next_multiple_of(if len >= GRANULE { GRANULE } else { PAGE });
            // The page left out after each block turns an overrun into a fault.
            self.next = start + len + PAGE;
            (self.next < self.for_reservations().start && self.claim(start, len)).then_some(start)
        })
    }

    pub fn give_back(&mut self, start: u64, class @ (_, len): Class) {
        if self.in_arena(start, len) {
            self.freed.entry(class).or_default().push(start);
        }
    }
}
