//! The device's address space: what is allocated, and where.
//!
//! Fresh memory is zero and reused memory keeps its old bytes, as on hardware. Freed memory stays
//! mapped in the host, so a kernel that races with a free cannot crash the interpreter.

mod pages;
mod port;
pub mod virtual_memory;

use std::cell::Cell;
use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use parking_lot::RwLock;

pub use port::Port;

pub const PAGE: u64 = 4096;
pub const CAPACITY: u64 = 64 << 30;

/// Locked host memory has this bit set in its device address. The runtime needs the two addresses
/// to differ, and a kernel that follows the plain host pointer faults, as on hardware.
pub const LOCKED: u64 = 1 << 47;

/// The unit in which host pages are claimed.
const GRANULE: u64 = 2 << 20;
/// From this size on, a freed block gives its pages back to the host, and so comes back zero.
const LARGE: u64 = 16 << 20;
const ARENA_SIZE: u64 = 1 << 44;
const PROGRAM_ARENA: u64 = 2 << 44;
const REPLAY_ARENA: u64 = 3 << 44;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Owner {
    Device,
    Host,
    /// The program's own memory, locked this many times.
    Locked(u32),
    /// Physical memory mapped into a reservation.
    Mapped,
}

#[derive(Clone, Copy)]
pub struct Region {
    pub start: u64,
    pub len: u64,
    pub owner: Owner,
}

struct Space {
    live: BTreeMap<u64, Region>,
    /// Freed blocks by whether they were device memory, and by size. The last freed is reused first.
    freed: BTreeMap<(bool, u64), Vec<u64>>,
    claimed: HashSet<u64>,
    arena: u64,
    next: u64,
    device_bytes: u64,
}

static SPACE: LazyLock<RwLock<Space>> = LazyLock::new(|| {
    RwLock::new(Space {
        live: BTreeMap::new(),
        freed: BTreeMap::new(),
        claimed: HashSet::new(),
        arena: PROGRAM_ARENA,
        next: PROGRAM_ARENA,
        device_bytes: 0,
    })
});

thread_local! {
    /// The address and size that this thread wants for its next allocation of that size.
    static WISH: Cell<Option<(u64, u64)>> = const { Cell::new(None) };
}

/// The byte that `HRR_SOFTGPU_FILL` puts into all new device memory.
static PATTERN: LazyLock<Option<u8>> = LazyLock::new(|| {
    let text = std::env::var("HRR_SOFTGPU_FILL").ok()?;
    let byte = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u8::from_str_radix(digits, 16),
        None => text.parse(),
    };
    byte.inspect_err(|_| {
        eprintln!("hrr: ignoring HRR_SOFTGPU_FILL={text:?}: give one byte, such as 0xA5");
    })
    .ok()
});

impl Space {
    fn claim(&mut self, start: u64, len: u64) -> bool {
        (start / GRANULE..(start + len).div_ceil(GRANULE)).all(|granule| {
            self.claimed.contains(&granule)
                || pages::claim(granule * GRANULE, GRANULE) && self.claimed.insert(granule)
        })
    }

    fn in_arena(&self, start: u64, len: u64) -> bool {
        start < self.arena + ARENA_SIZE && start + len > self.arena
    }

    fn take_wished(&mut self, len: u64) -> Option<u64> {
        let (start, _) = WISH.get().filter(|(_, wished)| wished.div_ceil(PAGE) == len / PAGE)?;
        WISH.set(None);
        let end = start.checked_add(len).filter(|end| *end < LOCKED && start >= GRANULE)?;
        let below = self.live.range(..end).next_back();
        let vacant = below.is_none_or(|(_, region)| region.start + region.len <= start);
        (vacant && !self.in_arena(start, len) && self.claim(start, len)).then_some(start)
    }

    fn take_fresh(&mut self, len: u64) -> Option<u64> {
        let start = self.next;
        // The page left out after each block turns an overrun into a fault.
        self.next += len + PAGE;
        (self.in_arena(self.next, 1) && self.claim(start, len)).then_some(start)
    }
}

/// Allocates whole pages.
pub fn allocate(len: u64, owner: Owner) -> Option<u64> {
    let len = len.checked_next_multiple_of(PAGE).filter(|len| (1..=CAPACITY).contains(len))?;
    let on_device = owner == Owner::Device;
    let mut space = SPACE.write();
    if on_device && space.device_bytes + len > CAPACITY {
        return None;
    }
    let start = space
        .take_wished(len)
        .or_else(|| space.freed.get_mut(&(on_device, len))?.pop())
        .or_else(|| space.take_fresh(len))?;
    space.live.insert(start, Region { start, len, owner });
    if on_device {
        space.device_bytes += len;
    }
    drop(space);
    if let Some(byte) = PATTERN.filter(|_| on_device) {
        Port::default().fill(start, len, byte).ok()?;
    }
    Some(start)
}

/// Returns false if `start` is not an allocation.
pub fn free(start: u64) -> bool {
    let mut space = SPACE.write();
    let Some(&Region { len, owner: owner @ (Owner::Device | Owner::Host), .. }) =
        space.live.get(&start)
    else {
        return false;
    };
    space.live.remove(&start);
    if owner == Owner::Device {
        space.device_bytes -= len;
    }
    if len >= LARGE {
        pages::discard(start, len);
    }
    if space.in_arena(start, len) {
        space.freed.entry((owner == Owner::Device, len)).or_default().push(start);
    }
    true
}

/// Gives host memory to the device, and returns its device address.
pub fn lock(host: u64, len: u64) -> u64 {
    let start = host | LOCKED;
    let mut space = SPACE.write();
    let region = space.live.entry(start).or_insert(Region { start, len, owner: Owner::Locked(0) });
    if let Owner::Locked(count) = &mut region.owner {
        *count += 1;
    }
    region.len = region.len.max(len);
    start
}

pub fn unlock(host: u64) {
    let mut space = SPACE.write();
    let start = host | LOCKED;
    match space.live.get_mut(&start).map(|region| &mut region.owner) {
        Some(Owner::Locked(count @ 2..)) => *count -= 1,
        _ => drop(space.live.remove(&start)),
    }
}

pub fn region_at(address: u64) -> Option<Region> {
    // Locked ranges may nest, so for them the nearest start is not always the one.
    let candidates = if address & LOCKED == 0 { 1 } else { usize::MAX };
    let space = SPACE.read();
    let mut below = space.live.range(..=address).rev().take(candidates).map(|(_, region)| *region);
    below.find(|region| address - region.start < region.len)
}

pub fn available() -> u64 {
    CAPACITY - SPACE.read().device_bytes
}

/// Moves all later allocations out of the way of the addresses that a recorded program got.
pub fn use_replay_arena() {
    let mut space = SPACE.write();
    (space.arena, space.next) = (REPLAY_ARENA, REPLAY_ARENA);
}

/// Asks that this thread's next allocation of `len` bytes be at `start`. A `len` of 0 withdraws.
pub fn wish(start: u64, len: u64) {
    WISH.set((len > 0).then_some((start, len)));
}
