//! Device memory that two processes share. The exporter moves it into a file in memory, and the
//! importer opens that file through `/proc`, which only the same user can.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;

use parking_lot::Mutex;

use super::{Owner, Region, SPACE, pages, pause, region_at, whole_pages};
use crate::base::sys;

/// `hsa_amd_ipc_memory_t`.
#[repr(C, packed)]
#[derive(Clone, Copy)]
pub struct Handle {
    process: u32,
    descriptor: i32,
    /// Part of the file's name, so that a stale or made-up handle opens no other file.
    stamp: u64,
    _unused: [u64; 2],
}

static EXPORTS: Mutex<BTreeMap<u64, (Handle, File)>> = Mutex::new(BTreeMap::new());

fn name(stamp: u64) -> String {
    format!("hrr-softgpu-{stamp:x}")
}

/// `None` unless `start` is an allocation on a device.
#[allow(unsafe_code)]
pub fn export(start: u64) -> Option<Handle> {
    let known = || EXPORTS.lock().get(&start).map(|(handle, _)| *handle);
    let move_into_file = || {
        let region = region_at(start).filter(|r| r.start == start && r.owner == Owner::Device)?;
        let stamp = sys::now();
        let file = pages::file(&name(stamp), region.len)?;
        // SAFETY: the range is a device allocation, and this closure runs only while devices are
        // paused.
        unsafe { pages::move_into(&file, start, region.len) }.then_some(())?;
        let (process, descriptor) = (std::process::id(), file.as_raw_fd());
        let handle = Handle { process, descriptor, stamp, _unused: [0; 2] };
        EXPORTS.lock().insert(start, (handle, file));
        Some(handle)
    };
    known().or_else(|| pause::all_devices(|| known().or_else(move_into_file)))
}

/// The file behind an allocation on a device.
pub fn export_file(start: u64) -> Option<File> {
    export(start)?;
    EXPORTS.lock().get(&start)?.1.try_clone().ok()
}

/// Ends the export of memory that is freed. False if there was none.
pub(super) fn end_export(start: u64) -> bool {
    EXPORTS.lock().remove(&start).is_some()
}

fn open(Handle { process, descriptor, stamp, .. }: Handle) -> Option<File> {
    let link = format!("/proc/{process}/fd/{descriptor}");
    // O_PATH holds on to the file without opening it, until it is known to be ours.
    let held = File::options().read(true).custom_flags(libc::O_PATH).open(link).ok()?;
    let link = format!("/proc/self/fd/{}", held.as_raw_fd());
    let expected = format!("/memfd:{} (deleted)", name(stamp));
    (std::fs::read_link(&link).ok()?.as_os_str() == expected.as_str()).then_some(())?;
    File::options().read(true).write(true).open(link).ok()
}

#[allow(unsafe_code)]
pub fn attach(handle: Handle, device: usize) -> Option<u64> {
    let file = open(handle)?;
    let len = whole_pages(file.metadata().ok()?.len())?;
    let start = SPACE.write().place(Region { device, ..Region::new(0, len, Owner::Attached) })?;
    // SAFETY: the range was just claimed, and has not been handed out yet.
    let mapped = unsafe { pages::map_file(file.as_fd(), start, len) };
    if !mapped {
        detach(start);
    }
    mapped.then_some(start)
}

pub fn detach(start: u64) -> bool {
    SPACE.write().remove(start, &[Owner::Attached])
}
