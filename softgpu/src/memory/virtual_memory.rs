//! Address ranges and physical memory that the program pairs up itself.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::addresses::{GRANULE, take_wish};
use super::pages::{self, Reservation};
use super::{CAPACITY, Owner, Region, SPACE, region_at, whole_pages};

/// Bits of `hsa_access_permission_t`.
const READ: u32 = 1;
const WRITE: u32 = 2;

struct Physical {
    file: File,
    len: u64,
    /// The device whose memory it takes up. None if it was imported.
    device: Option<usize>,
}

static RESERVATIONS: Mutex<BTreeMap<u64, Reservation>> = Mutex::new(BTreeMap::new());
static PHYSICAL: Mutex<BTreeMap<u64, Physical>> = Mutex::new(BTreeMap::new());

pub fn reserve(hint: u64, len: u64) -> Option<u64> {
    let mut reservations = RESERVATIONS.lock();
    let first_fit = || {
        let arena = SPACE.read().addresses.for_reservations();
        let mut start = arena.start;
        for (_, taken) in reservations.range(arena.clone()) {
            if start.saturating_add(len) >= taken.start() {
                start = (taken.end() + 1).next_multiple_of(GRANULE);
            }
        }
        if start.saturating_add(len) <= arena.end { start } else { 0 }
    };
    let hint = take_wish(len).or((hint != 0).then_some(hint)).unwrap_or_else(first_fit);
    let reservation = Reservation::new(hint, len)?;
    let start = reservation.start();
    reservations.insert(start, reservation);
    Some(start)
}

fn forget_mappings(start: u64, end: u64) {
    let mut space = SPACE.write();
    space.live.retain(|at, region| region.owner != Owner::Mapped || !(start..end).contains(at));
}

pub fn unreserve(start: u64) -> bool {
    let reservation = RESERVATIONS.lock().remove(&start);
    reservation.inspect(|reservation| forget_mappings(start, reservation.end())).is_some()
}

/// The runtime files a handle among its pointers, as if the memory lay there. So handles are far
/// apart, and far from every address.
fn enter(physical: Physical) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1 << 60);
    let handle = NEXT.fetch_add(CAPACITY, Relaxed);
    PHYSICAL.lock().insert(handle, physical);
    handle
}

pub fn create(device: usize, len: u64) -> Option<u64> {
    let len = whole_pages(len)?;
    let file = pages::file("hrr-softgpu", len)?;
    if let Some(byte) = *crate::settings::FILL {
        use std::io::{Read, copy, repeat};
        copy(&mut repeat(byte).take(len), &mut &file).ok()?;
    }
    let mut space = SPACE.write();
    space.used[device] = Some(space.used[device] + len).filter(|used| *used <= CAPACITY)?;
    drop(space);
    Some(enter(Physical { file, len, device: Some(device) }))
}

pub fn release(handle: u64) -> bool {
    let Some(Physical { len, device, .. }) = PHYSICAL.lock().remove(&handle) else { return false };
    if let Some(device) = device {
        SPACE.write().used[device] -= len;
    }
    true
}

pub fn export(handle: u64) -> Option<OwnedFd> {
    Some(PHYSICAL.lock().get(&handle)?.file.try_clone().ok()?.into())
}

/// `None` unless `descriptor` is what some process exported.
pub fn import(descriptor: i32) -> Option<u64> {
    let link = format!("/proc/self/fd/{descriptor}");
    (std::fs::read_link(&link).ok()?.as_os_str() == "/memfd:hrr-softgpu (deleted)").then_some(())?;
    let file = File::options().read(true).write(true).open(link).ok()?;
    let len = file.metadata().ok()?.len();
    Some(enter(Physical { file, len, device: None }))
}

fn back(start: u64, len: u64, file: Option<&File>) -> bool {
    let reservations = RESERVATIONS.lock();
    let around = reservations.range(..=start).next_back();
    around.is_some_and(|(_, reservation)| reservation.back(start, len, file.map(AsFd::as_fd)))
}

/// No device may touch the range until it is given access.
pub fn map(start: u64, len: u64, handle: u64) -> bool {
    let physical = PHYSICAL.lock();
    let Some(memory) = physical.get(&handle).filter(|memory| len <= memory.len) else {
        return false;
    };
    let vacant = SPACE.read().is_vacant(start, len);
    let mapped = vacant && back(start, len, Some(&memory.file));
    if mapped {
        let (device, open) = (memory.device.unwrap_or(0), Region::new(start, len, Owner::Mapped));
        SPACE.write().live.insert(start, Region { device, readers: 0, writers: 0, ..open });
    }
    mapped
}

pub fn unmap(start: u64, len: u64) -> bool {
    forget_mappings(start, start.saturating_add(len));
    back(start, len, None)
}

/// Applies to each mapping that the range touches. False if it has a gap.
pub fn set_access(start: u64, len: u64, device: usize, permission: u32) -> bool {
    let (mut starts, mut at) = (Vec::new(), start);
    while at < start.saturating_add(len) {
        let Some(region) = mapping_at(at) else { return false };
        starts.push(region.start);
        at = region.end();
    }
    let mut space = SPACE.write();
    for start in starts {
        space.live.entry(start).and_modify(|region| {
            for (set, bit) in [(&mut region.readers, READ), (&mut region.writers, WRITE)] {
                *set = *set & !(1 << device) | u16::from(permission & bit != 0) << device;
            }
        });
    }
    true
}

pub fn access(address: u64, device: usize) -> Option<u32> {
    let Region { readers, writers, .. } = mapping_at(address)?;
    let granted = |set: u16, bit| if set >> device & 1 == 1 { bit } else { 0 };
    Some(granted(readers, READ) | granted(writers, WRITE))
}

fn mapping_at(address: u64) -> Option<Region> {
    region_at(address).filter(|region| region.owner == Owner::Mapped)
}
