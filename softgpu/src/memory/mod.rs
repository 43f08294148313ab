//! The devices' address space: what is allocated, where, and who may touch it.
//!
//! Fresh device memory is zero and reused memory keeps its old bytes, as on hardware. Freed memory
//! stays mapped in the host, so a kernel that races with a free cannot crash the interpreter.
//!
//! A GPU's accesses do not go through the CPU's page tables. So host memory is mapped twice: the
//! program and its kernels name the first mapping, and devices touch only the second.

mod addresses;
pub mod interprocess;
mod pages;
pub mod pause;
mod port;
pub mod store_buffer;
pub mod unwritten;
pub mod virtual_memory;

use std::collections::{BTreeMap, VecDeque};
use std::sync::LazyLock;

use parking_lot::RwLock;

use crate::base::architecture::TARGET;
use crate::base::devices::{self, DeviceSet};
use crate::base::settings::FILL;
use addresses::{Addresses, SizeClass};

pub use addresses::request_address;
pub use port::MemoryPort;

pub const PAGE: u64 = 4096;
/// The bytes of memory that each device has.
pub const CAPACITY: u64 = 64 << 30;

/// Locked host memory is kept under its address with this bit set. Kernels reach it with or
/// without the bit, as with a driver that has shared virtual memory.
pub const LOCKED: u64 = 1 << 47;

/// From this size on, a freed block gives its pages back to the host, and so comes back zero.
const LARGE: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Owner {
    Device,
    Host,
    /// Signals and queues. Unlike host memory, a forked child has its own copy.
    Internal,
    /// The program's own memory, locked this many times.
    Locked(u32),
    /// Physical memory mapped into a reservation.
    Mapped,
    /// Another process's device memory.
    Attached,
}

#[derive(Clone, Copy)]
pub struct Region {
    pub start: u64,
    pub len: u64,
    /// The size before it was rounded up to pages.
    pub requested_len: u64,
    pub owner: Owner,
    pub device: usize,
    pub fine_grained: bool,
    /// Where devices find the bytes in this process.
    device_view: u64,
    readers: DeviceSet,
    writers: DeviceSet,
}

impl Region {
    /// A region that every device may read and write.
    fn new(start: u64, len: u64, owner: Owner) -> Self {
        let (device_view, readers, writers) = (start & !LOCKED, devices::ALL, devices::ALL);
        Self {
            start,
            len,
            requested_len: len,
            owner,
            device: 0,
            fine_grained: false,
            device_view,
            readers,
            writers,
        }
    }

    pub fn end(&self) -> u64 {
        self.start + self.len
    }

    fn size_class(&self) -> SizeClass {
        ((self.owner == Owner::Device).then_some(self.device), self.len)
    }
}

struct Space {
    live: BTreeMap<u64, Region>,
    /// The regions that were freed last, for fault messages.
    freed: VecDeque<Region>,
    addresses: Addresses,
    /// The bytes in use on each device.
    used: [u64; devices::MAX],
}

static SPACE: LazyLock<RwLock<Space>> = LazyLock::new(|| {
    RwLock::new(Space {
        live: BTreeMap::new(),
        freed: VecDeque::new(),
        addresses: Addresses::new(),
        used: [0; _],
    })
});

impl Space {
    fn is_vacant(&self, start: u64, len: u64) -> bool {
        self.live.range(..start + len).next_back().is_none_or(|(_, below)| below.end() <= start)
    }

    /// Gives `region` an address, and adds it to the live regions.
    #[allow(unsafe_code)]
    fn place(&mut self, mut region: Region) -> Option<u64> {
        let Region { len, owner, device, .. } = region;
        if owner == Owner::Device && self.used[device] + len > CAPACITY {
            return None;
        }
        let requested = if owner == Owner::Internal { None } else { addresses::take_request(len) };
        region.start = requested
            .filter(|&start| self.is_vacant(start, len) && self.addresses.take_exactly(start, len))
            .or_else(|| self.addresses.take(region.size_class()))?;
        region.device_view = region.start;
        match owner {
            Owner::Device => self.used[device] += len,
            Owner::Host => {
                region.device_view = self.addresses.take(region.size_class())?;
                // SAFETY: both ranges are claimed, and have not been handed out yet.
                unsafe { pages::map_twice(region.start, region.device_view, len) }.then_some(())?;
            }
            _ => {}
        }
        self.live.insert(region.start, region);
        Some(region.start)
    }

    #[allow(unsafe_code)]
    fn remove(&mut self, start: u64, owners: &[Owner]) -> bool {
        let found = self.live.get(&start).filter(|region| owners.contains(&region.owner));
        let Some(&region @ Region { len, owner, device_view, .. }) = found else { return false };
        self.live.remove(&start);
        if owner != Owner::Internal {
            self.freed.truncate(1023);
            self.freed.push_front(region);
        }
        if owner == Owner::Device {
            self.used[region.device] -= len;
        }
        if interprocess::end_export(start) || owner != Owner::Device || len >= LARGE {
            // SAFETY: the range was a live region, whose owner has given it up.
            unsafe { pages::reset(start, len) };
        }
        if device_view != start {
            // SAFETY: the range was that region's second mapping.
            unsafe { pages::reset(device_view, len) };
            self.addresses.release(device_view, region.size_class());
        }
        self.addresses.release(start, region.size_class());
        true
    }
}

fn whole_pages(len: u64) -> Option<u64> {
    len.checked_next_multiple_of(PAGE).filter(|len| (1..=CAPACITY).contains(len))
}

fn place_and_fill(region: Region) -> Option<u64> {
    let start = SPACE.write().place(region)?;
    if let Some(byte) = FILL.filter(|_| region.owner == Owner::Device) {
        MemoryPort::default().fill(start, region.len, byte).ok()?;
    }
    Some(start)
}

/// Allocates whole pages that every device may touch.
pub fn allocate(len: u64, owner: Owner) -> Option<u64> {
    place_and_fill(Region::new(0, whole_pages(len)?, owner))
}

/// Allocates for the program: on the host, or on one device and closed to the others.
pub fn allocate_on(device: Option<usize>, len: u64, fine_grained: bool) -> Option<u64> {
    let on_host = Region { fine_grained, ..Region::new(0, whole_pages(len)?, Owner::Host) };
    place_and_fill(device.map_or(on_host, |device| {
        let (readers, writers) = (1 << device, 1 << device);
        Region { owner: Owner::Device, requested_len: len, device, readers, writers, ..on_host }
    }))
}

/// Returns false if `start` is not an allocation.
pub fn free(start: u64) -> bool {
    if let Some(region) = region_at(start).filter(|it| it.start == start) {
        unwritten::UNWRITTEN.lock().set(start..region.end(), false);
    }
    SPACE.write().remove(start, &[Owner::Device, Owner::Host, Owner::Internal])
}

/// Opens the allocation around `address` to more devices. For virtual memory, that is its mapping
/// and those that follow with no gap. Returns false if nothing is there.
pub fn allow(address: u64, more: DeviceSet) -> bool {
    let Some(first) = region_at(address) else { return false };
    let mut next = first.start;
    for region in SPACE.write().live.range_mut(first.start..).map(|(_, region)| region) {
        let follows = first.owner == Owner::Mapped && region.owner == Owner::Mapped;
        if region.start != next || region.start != first.start && !follows {
            break;
        }
        region.readers |= more;
        region.writers |= more;
        next = region.end();
    }
    true
}

/// Gives host memory to the devices, and returns its device address.
pub fn lock(host: u64, len: u64) -> u64 {
    let start = host | LOCKED;
    let mut space = SPACE.write();
    let region = space.live.entry(start).or_insert(Region::new(start, len, Owner::Locked(0)));
    if let Owner::Locked(count) = &mut region.owner {
        *count += 1;
    }
    region.len = region.len.max(len);
    region.requested_len = region.len;
    device_address(start)
}

/// The address that the runtime is told for a region. A driver may give locked memory a device
/// address of its own, or the host's. ROCm 5.2 copes only with the first, and the managed variables
/// of ROCm 7 only with the second.
pub fn device_address(start: u64) -> u64 {
    static IS_DISTINCT: LazyLock<bool> = LazyLock::new(|| {
        [c"libamdhip64.so.5", c"libamdhip64.so.6"].into_iter().any(pages::is_loaded)
    });
    if *IS_DISTINCT { start } else { start & !LOCKED }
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

/// The memory that a kernel finds at an address.
fn reachable_at(address: u64) -> Option<Region> {
    let locked = || region_at(address | LOCKED).map(|it| Region { start: it.device_view, ..it });
    // With XNACK, a kernel may touch any page of the program. But a replay's own memory is never
    // open to a trace.
    let page = address / PAGE * PAGE;
    let on_demand = || {
        let is_open = TARGET.has_xnack && SPACE.read().addresses.is_programs_own(page);
        (is_open && pages::is_writable(page)).then(|| Region::new(page, PAGE, Owner::Locked(0)))
    };
    region_at(address).or_else(locked).or_else(on_demand)
}

/// The allocation that an address lies in or closest to, and whether it is still there.
pub fn nearest(address: u64) -> Option<(Region, bool)> {
    let space = SPACE.read();
    let live = space.live.values().filter(|it| it.owner != Owner::Internal).map(|it| (*it, true));
    let freed = space
        .freed
        .iter()
        .filter(|it| (it.start..it.end()).contains(&address))
        .map(|it| (*it, false));
    // An overrun is likelier than an underrun of the next allocation.
    let distance = |it: &Region| match it.start.checked_sub(address) {
        Some(before @ 1..) => before.saturating_add(PAGE),
        _ => (address - it.start).saturating_sub(it.len - 1),
    };
    live.chain(freed).min_by_key(|(region, _)| distance(region))
}

/// Where a copy engine finds a range, which may also be plain host memory.
pub fn device_view(address: u64, len: u64) -> u64 {
    // The runtime may lock memory that is already a pool's.
    let address = address & !LOCKED;
    let around = region_at(address).filter(|region| len <= region.end() - address);
    around.map_or(address, |region| region.device_view + (address - region.start))
}

pub fn available(device: usize) -> u64 {
    CAPACITY - SPACE.read().used[device]
}

/// Moves all later allocations out of the way of the addresses that a recorded program got.
pub fn use_replay_arena() {
    SPACE.write().addresses.use_replay_arena();
}

pub fn is_replay() -> bool {
    SPACE.read().addresses.is_replay()
}
