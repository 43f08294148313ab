//! The ways in which an allocator declares its blocks.
//!
//! Any allocator can call the two functions behind `include/hrr.h`. PyTorch's caching allocator
//! tells its profiler of each block, by a call into another library, and that import is redirected
//! here.

use std::ffi::CStr;
use std::sync::OnceLock;

use crate::output::settings;
use crate::recorder::annotations::{block_allocated, block_freed};
use crate::sys::objects::{self, Object};

/// `c10::reportMemoryUsageToProfiler`, whose totals were signed before PyTorch 2.
const REPORTS: [&CStr; 2] = [
    c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE",
    c"_ZN3c1027reportMemoryUsageToProfilerEPvlllNS_6DeviceE",
];

type Report = extern "C-unwind" fn(u64, i64, u64, u64, u64);

static ORIGINAL: OnceLock<usize> = OnceLock::new();

#[unsafe(no_mangle)]
extern "C" fn hrr_note_block_allocated(address: u64, size: u64) {
    block_allocated(address, size);
}

#[unsafe(no_mangle)]
extern "C" fn hrr_note_block_freed(address: u64) {
    block_freed(address);
}

/// Stands between PyTorch's allocator and its profiler. A free has a negative size.
extern "C-unwind" fn report(address: u64, size: i64, allocated: u64, reserved: u64, device: u64) {
    match size.try_into() {
        Ok(size) => block_allocated(address, size),
        Err(_) => block_freed(address),
    }
    // SAFETY: this is the function that the caller imported.
    let original = unsafe { std::mem::transmute::<usize, Report>(*ORIGINAL.wait()) };
    original(address, size, allocated, reserved, device);
}

/// Redirects an object's import, if the object is PyTorch's allocator. Its blocks are worth their
/// cost only with backtraces or checkpoints.
pub fn hook_pytorch(object: &Object) {
    let is_allocator = [&b"libc10_cuda.so"[..], b"libc10_hip.so"].contains(&object.file_name());
    if !is_allocator || !(settings().backtraces || settings().checkpoints) {
        return;
    }
    for (name, import) in object.bindings().filter(|(name, _)| REPORTS.contains(name)) {
        objects::each(|other| {
            if other.file_name() == b"libc10.so" && ORIGINAL.get().is_none() {
                other.function(name).map(|original| ORIGINAL.set(original));
            }
        });
        if ORIGINAL.get().is_some() {
            // SAFETY: `report` has the import's signature, and calls the original function.
            unsafe { import.set(report as Report as usize) };
        }
    }
}
