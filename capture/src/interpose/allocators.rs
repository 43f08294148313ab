//! The blocks that an allocator cuts from its allocations: see `include/hrr.h`.
//!
//! PyTorch's caching allocator tells its profiler of each block, by a call into another library.
//! That import is pointed here.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::OnceLock;

use hrr_format::Value;

use crate::objects::{self, Object};
use crate::recorder::guarded;
use crate::{hooks, log, session};

/// `c10::reportMemoryUsageToProfiler`, whose totals were signed before PyTorch 2.
const REPORTS: [&CStr; 2] = [
    c"_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE",
    c"_ZN3c1027reportMemoryUsageToProfilerEPvlllNS_6DeviceE",
];

type Report = extern "C-unwind" fn(u64, i64, u64, u64, u64);

static ORIGINAL: OnceLock<usize> = OnceLock::new();

fn note(address: u64, size: Option<u64>) {
    // A record cannot stand inside that of a call.
    let Some(session) = session::current().filter(|it| !hooks::is_inside() && !it.is_past_window())
    else {
        return;
    };
    guarded(|| {
        let mut blocks = session.known.blocks.write();
        match size {
            Some(size) => _ = blocks.insert(address, size.max(1), true),
            None => blocks.at_mut(address).into_iter().for_each(|block| block.value = false),
        }
        drop(blocks);
        let name = if size.is_some() { "hostAllocatesBlock" } else { "hostFreesBlock" };
        let args: Vec<_> = [address].into_iter().chain(size).map(Value::Number).collect();
        log::note(session, name, &args, Vec::new()).map(Some)
    });
}

#[unsafe(no_mangle)]
extern "C" fn hrr_note_block_allocated(address: u64, size: u64) {
    note(address, Some(size));
}

#[unsafe(no_mangle)]
extern "C" fn hrr_note_block_freed(address: u64) {
    note(address, None);
}

/// A free has a negative size.
extern "C-unwind" fn report(address: u64, size: i64, allocated: u64, reserved: u64, device: u64) {
    note(address, size.try_into().ok());
    // SAFETY: it is the function that the caller imported.
    let original = unsafe { std::mem::transmute::<usize, Report>(*ORIGINAL.wait()) };
    original(address, size, allocated, reserved, device);
}

pub fn hook_pytorch(object: &Object) {
    let is_allocator = [&b"libc10_cuda.so"[..], b"libc10_hip.so"].contains(&object.file_name());
    if !is_allocator || !session::wants_blocks() {
        return;
    }
    for (name, word) in object.bindings().filter(|(name, _)| REPORTS.contains(name)) {
        objects::each(|other| {
            if other.file_name() == b"libc10.so" && ORIGINAL.get().is_none() {
                other.function(name).map(|original| ORIGINAL.set(original));
            }
        });
        if ORIGINAL.get().is_some() {
            word.set(report as Report as usize);
        }
    }
}
