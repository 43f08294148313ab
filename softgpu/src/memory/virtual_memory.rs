//! Address ranges and physical memory that the program pairs up itself.
//!
//! The rules are those of AMD's HSA library: memory lives until its handle is released and its last
//! mapping is gone, and ranges are unmapped, opened and freed only as the whole pieces that they
//! are.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::addresses::{GRANULE, take_request};
use super::pages::{self, Reservation};
use super::{CAPACITY, Owner, Region, SPACE, region_at, whole_pages};
use crate::base::settings::FILL;

/// Bits of `hsa_access_permission_t`.
const READ: u32 = 1;
const WRITE: u32 = 2;

struct Physical {
    handle: u64,
    file: File,
    len: u64,
    /// The device whose capacity this memory uses. `None` if it is the host's, or was imported.
    device: Option<usize>,
}

impl Drop for Physical {
    fn drop(&mut self) {
        self.device.into_iter().for_each(|device| SPACE.write().used[device] -= self.len);
    }
}

static RESERVATIONS: Mutex<BTreeMap<u64, Reservation>> = Mutex::new(BTreeMap::new());
/// For each handle, one entry for each reference that the runtime holds.
static HANDLES: Mutex<BTreeMap<u64, Vec<Arc<Physical>>>> = Mutex::new(BTreeMap::new());
static MAPPINGS: Mutex<BTreeMap<u64, Arc<Physical>>> = Mutex::new(BTreeMap::new());

/// `hint` is granted if it is vacant. `alignment` is a power of two, or 0.
pub fn reserve(hint: u64, len: u64, alignment: u64) -> Option<u64> {
    let (mut reservations, alignment) = (RESERVATIONS.lock(), alignment.max(GRANULE));
    let first_fit = || {
        let arena = SPACE.read().addresses.for_reservations();
        let mut start = arena.start;
        for (_, taken) in reservations.range(arena.clone()) {
            if start.saturating_add(len) >= taken.start() {
                start = start.max((taken.end() + 1).next_multiple_of(alignment));
            }
        }
        if start.saturating_add(len) <= arena.end { start } else { 0 }
    };
    let hint = take_request(len).or((hint != 0).then_some(hint)).unwrap_or_else(first_fit);
    let reservation = Reservation::new(hint, len)?;
    let start = reservation.start();
    reservations.insert(start, reservation);
    Some(start)
}

/// False unless the range is one whole reservation, with nothing mapped in it.
pub fn unreserve(start: u64, len: u64) -> bool {
    let (end, mut reservations) = (start.saturating_add(len), RESERVATIONS.lock());
    reservations.get(&start).is_some_and(|reservation| reservation.end() == end)
        && SPACE.read().is_vacant(start, len)
        && reservations.remove(&start).is_some()
}

/// Gives physical memory a handle. The runtime keeps handles in its map of pointers, as if the
/// memory lay there. So handles are far apart, and far from every address.
fn register(file: File, len: u64, device: Option<usize>) -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1 << 60);
    add_reference(Arc::new(Physical {
        handle: NEXT.fetch_add(CAPACITY, Relaxed),
        file,
        len,
        device,
    }))
}

fn add_reference(memory: Arc<Physical>) -> u64 {
    let handle = memory.handle;
    HANDLES.lock().entry(handle).or_default().push(memory);
    handle
}

fn physical(handle: u64) -> Option<Arc<Physical>> {
    HANDLES.lock().get(&handle)?.first().cloned()
}

/// `device` is `None` for memory of the host.
pub fn create(device: Option<usize>, len: u64) -> Option<u64> {
    let len = whole_pages(len)?;
    let file = pages::file("hrr-softgpu", len)?;
    if let Some(byte) = *FILL {
        use std::io::{Read, copy, repeat};
        copy(&mut repeat(byte).take(len), &mut &file).ok()?;
    }
    if let Some(device) = device {
        let mut space = SPACE.write();
        space.used[device] = Some(space.used[device] + len).filter(|used| *used <= CAPACITY)?;
    }
    Some(register(file, len, device))
}

/// Takes another reference to the memory whose mapping starts here.
pub fn retain(start: u64) -> Option<u64> {
    let memory = MAPPINGS.lock().get(&start).cloned();
    memory.map(add_reference)
}

pub fn release(handle: u64) -> bool {
    let mut handles = HANDLES.lock();
    let released = handles.get_mut(&handle).and_then(Vec::pop);
    if handles.get(&handle).is_some_and(Vec::is_empty) {
        handles.remove(&handle);
    }
    released.is_some()
}

pub fn export(handle: u64) -> Option<OwnedFd> {
    Some(physical(handle)?.file.try_clone().ok()?.into())
}

/// `None` unless `descriptor` is what some process exported.
pub fn import(descriptor: i32) -> Option<u64> {
    let link = format!("/proc/self/fd/{descriptor}");
    (std::fs::read_link(&link).ok()?.as_os_str() == "/memfd:hrr-softgpu (deleted)").then_some(())?;
    let file = File::options().read(true).write(true).open(link).ok()?;
    let len = file.metadata().ok()?.len();
    Some(register(file, len, None))
}

fn back(start: u64, len: u64, file: Option<&File>) -> bool {
    let reservations = RESERVATIONS.lock();
    let around = reservations.range(..=start).next_back();
    around.is_some_and(|(_, reservation)| reservation.back(start, len, file.map(AsFd::as_fd)))
}

/// No device may touch the range until it is given access.
pub fn map(start: u64, len: u64, handle: u64) -> bool {
    let Some(memory) = physical(handle).filter(|memory| len <= memory.len) else { return false };
    let mut mappings = MAPPINGS.lock();
    let vacant = SPACE.read().is_vacant(start, len);
    let mapped = vacant && back(start, len, Some(&memory.file));
    if mapped {
        let (device, open) = (memory.device.unwrap_or(0), Region::new(start, len, Owner::Mapped));
        SPACE.write().live.insert(start, Region { device, readers: 0, writers: 0, ..open });
        mappings.insert(start, memory);
    }
    mapped
}

/// The mappings that follow each other from `start` until they cover `len` bytes. `None` if the
/// first starts elsewhere, or there is a gap.
fn mappings_over(start: u64, len: u64) -> Option<Vec<Region>> {
    let (mut found, mut at) = (Vec::new(), start);
    while at < start.saturating_add(len) {
        let region = mapping_at(at).filter(|region| region.start == at)?;
        found.push(region);
        at = region.end();
    }
    Some(found)
}

pub fn unmap(start: u64, len: u64) -> bool {
    let ends_there = |all: &Vec<Region>| all.last().is_some_and(|last| last.end() - start == len);
    let Some(regions) = mappings_over(start, len).filter(ends_there) else { return false };
    regions.into_iter().all(|Region { start, len, .. }| {
        SPACE.write().live.remove(&start);
        MAPPINGS.lock().remove(&start);
        back(start, len, None)
    })
}

pub fn set_access(start: u64, len: u64, device: usize, permission: u32) -> bool {
    let Some(regions) = mappings_over(start, len) else { return false };
    let mut space = SPACE.write();
    for Region { start, .. } in regions {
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
