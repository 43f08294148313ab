//! Address ranges and physical memory that the program pairs up itself.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use parking_lot::Mutex;
use rustix::fs::{MemfdFlags, ftruncate, memfd_create};

use super::pages::Reservation;
use super::{Owner, Region, SPACE};

static RESERVATIONS: Mutex<BTreeMap<u64, Reservation>> = Mutex::new(BTreeMap::new());
static PHYSICAL: Mutex<BTreeMap<u64, OwnedFd>> = Mutex::new(BTreeMap::new());

pub fn reserve(hint: u64, len: u64) -> Option<u64> {
    let reservation = Reservation::new(hint, len)?;
    let start = reservation.start();
    RESERVATIONS.lock().insert(start, reservation);
    Some(start)
}

pub fn unreserve(start: u64) -> bool {
    RESERVATIONS.lock().remove(&start).is_some()
}

/// Returns a handle, which is never 0.
pub fn create(len: u64) -> Option<u64> {
    let file = memfd_create("hrr-softgpu", MemfdFlags::CLOEXEC).ok()?;
    ftruncate(&file, len).ok()?;
    let handle = file.as_raw_fd() as u64 + 1;
    PHYSICAL.lock().insert(handle, file);
    Some(handle)
}

pub fn release(handle: u64) -> bool {
    PHYSICAL.lock().remove(&handle).is_some()
}

fn back(start: u64, len: u64, file: Option<&OwnedFd>) -> bool {
    let reservations = RESERVATIONS.lock();
    let around = reservations.range(..=start).next_back();
    around.is_some_and(|(_, reservation)| reservation.back(start, len, file.map(AsFd::as_fd)))
}

pub fn map(start: u64, len: u64, handle: u64) -> bool {
    let mapped = PHYSICAL.lock().get(&handle).is_some_and(|file| back(start, len, Some(file)));
    if mapped {
        SPACE.write().live.insert(start, Region { start, len, owner: Owner::Mapped });
    }
    mapped
}

pub fn unmap(start: u64, len: u64) -> bool {
    let range = start..start.saturating_add(len);
    SPACE.write().live.retain(|at, region| region.owner != Owner::Mapped || !range.contains(at));
    back(start, len, None)
}
