//! Chooses addresses. A program gets them from one arena and a replay from another, so that the
//! replay finds the recorded ones vacant.

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use super::{CAPACITY, LOCKED, PAGE, pages};

/// The unit in which host pages are claimed.
pub const GRANULE: u64 = 2 << 20;
/// Enough to pass over all the memory of 4 devices. If every try fails, there is no address space.
const MAX_TRIES: usize = (4 * CAPACITY / GRANULE) as usize;
const ARENA_SIZE: u64 = 1 << 44;
const PROGRAM_ARENA: u64 = 2 << 44;
/// No round number, so that ordinary data is not taken for a pointer into this arena.
const REPLAY_ARENA: u64 = 0x3137 << 32;

thread_local! {
    /// The address and size that this thread wants for its next allocation of that size.
    static REQUEST: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

/// Asks that this thread's next allocation of `len` bytes be at `start`. A `len` of 0 withdraws the
/// request.
pub fn request_address(start: u64, len: u64) {
    REQUEST.set((len > 0).then_some((start, len)));
}

pub fn take_request(len: u64) -> Option<u64> {
    let (start, _) =
        REQUEST.get().filter(|(_, requested)| requested.div_ceil(PAGE) == len / PAGE)?;
    REQUEST.set(None);
    (start >= GRANULE && start.saturating_add(len) < LOCKED).then_some(start)
}

/// Freed blocks are reused within a class: a device and a size. Blocks whose bytes do not survive a
/// free have no device.
pub type SizeClass = (Option<usize>, u64);

pub struct Addresses {
    /// The freed blocks of each class. The last to be freed is reused first.
    freed: BTreeMap<SizeClass, Vec<u64>>,
    /// The granules outside the arena that were claimed for requested addresses.
    claimed: HashSet<u64>,
    /// What is left of the last granule that each device, or the host, took for small blocks.
    partly_used: BTreeMap<Option<usize>, Range<u64>>,
    arena: u64,
    next: u64,
}

impl Addresses {
    pub fn new() -> Self {
        let (freed, claimed, partly_used) = Default::default();
        Self { freed, claimed, partly_used, arena: PROGRAM_ARENA, next: PROGRAM_ARENA }
    }

    pub fn use_replay_arena(&mut self) {
        (self.arena, self.next) = (REPLAY_ARENA, REPLAY_ARENA);
    }

    pub fn is_replay(&self) -> bool {
        self.arena == REPLAY_ARENA
    }

    /// The range for virtual memory reservations: the upper half of the arena.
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

    /// Whether this is ordinary memory of a program, as opposed to the devices' or a replay's.
    pub fn is_programs_own(&self, address: u64) -> bool {
        self.arena == PROGRAM_ARENA && !self.in_arena(address, 1)
    }

    pub fn take(&mut self, size_class @ (device, len): SizeClass) -> Option<u64> {
        if let Some(start) = self.freed.get_mut(&size_class).and_then(Vec::pop) {
            return Some(start);
        }
        // As on hardware, small blocks share a granule only with others of the same device.
        let room =
            self.partly_used.get(&device).filter(|room| len <= room.end.saturating_sub(room.start));
        let start = match room {
            Some(room) => room.start,
            None => self.take_granules(len)?,
        };
        // The page left out after each block turns an overrun into a fault.
        let end = start + len + PAGE;
        if len < GRANULE {
            self.partly_used.insert(device, end..end.next_multiple_of(GRANULE) - PAGE);
        }
        Some(start)
    }

    /// Claims the next vacant run of whole granules, with a page to spare. The `free` that kernels
    /// call relies on their alignment. Like the driver, this skips what the process has mapped.
    fn take_granules(&mut self, len: u64) -> Option<u64> {
        let (whole, limit) =
            ((len + PAGE).next_multiple_of(GRANULE), self.for_reservations().start);
        let mut starts =
            (self.next..limit.saturating_sub(whole)).step_by(GRANULE as usize).take(MAX_TRIES);
        let start = starts.find(|start| pages::claim(*start, whole))?;
        self.next = start + whole;
        Some(start)
    }

    pub fn release(&mut self, start: u64, size_class @ (_, len): SizeClass) {
        if self.in_arena(start, len) {
            self.freed.entry(size_class).or_default().push(start);
        }
    }
}
