//! The OpenMP runtimes of LLVM and GCC: the chips that a program has code for, and its fall back to
//! the CPU.
//!
//! If a runtime finds no GPU for that code, it runs the target regions on the CPU without a word.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hrr_api::code_object::{Source, architectures};
use hrr_format::run::Event;
use parking_lot::Mutex;

use super::wrap::wrap;
use crate::output::ProcessLog;
use crate::state::software_gpu;
use crate::sys::memory::CheckedMemory;
use crate::sys::objects::Object;

/// Each of these functions takes at most nine words, and ignores those beyond its own.
type Function = extern "C-unwind" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64) -> u64;

struct Runtime {
    library: &'static [u8],
    /// The function that is given the program's code, and the one that runs a target region.
    names: [&'static CStr; 2],
    wrappers: [Function; 2],
    /// The addresses of the code objects, from the first four arguments of the first function.
    code: fn([u64; 4]) -> Option<Vec<u64>>,
}

const RUNTIMES: [Runtime; 2] = [
    Runtime {
        library: b"libomptarget.so",
        names: [c"__tgt_register_lib", c"__tgt_target_kernel"],
        wrappers: [wrapper::<0, REGISTER>, wrapper::<0, RUN_REGION>],
        code: code_of_llvm,
    },
    Runtime {
        library: b"libgomp.so",
        names: [c"GOMP_offload_register_ver", c"GOMP_target_ext"],
        wrappers: [wrapper::<1, REGISTER>, wrapper::<1, RUN_REGION>],
        code: code_of_gcc,
    },
];
const REGISTER: usize = 0;
const RUN_REGION: usize = 1;

/// What is known of a runtime that is loaded.
struct Loaded {
    originals: [OnceLock<usize>; 2],
    /// The address of its `omp_get_num_devices`.
    count_devices: OnceLock<usize>,
    /// The AMD targets of its code. `None` until it has been given code for some GPU.
    targets: Mutex<Option<BTreeSet<String>>>,
    has_run_a_region: AtomicBool,
}

static LOADED: [Loaded; 2] = [const {
    Loaded {
        originals: [const { OnceLock::new() }; 2],
        count_devices: OnceLock::new(),
        targets: Mutex::new(None),
        has_run_a_region: AtomicBool::new(false),
    }
}; 2];

fn word_at(address: u64, offset: u64) -> Option<u64> {
    CheckedMemory(address).number(offset, 8)
}

/// A `__tgt_bin_desc` starts with the number of images and a pointer to them. Each image is four
/// pointers, of which the first is to its code.
fn code_of_llvm([descriptor, ..]: [u64; 4]) -> Option<Vec<u64>> {
    let (count, images) = (CheckedMemory(descriptor).number(0, 4)?, word_at(descriptor, 8)?);
    (0..count).map(|nth| word_at(images, nth * 32)).collect()
}

/// The data starts with a pointer to the size and the address of the code. From version 2 of the
/// library, a word of requirements comes before that.
fn code_of_gcc([version, _, device_type, data]: [u64; 4]) -> Option<Vec<u64>> {
    const AMD: u32 = 8;
    (device_type as u32 == AMD).then_some(())?;
    let image = word_at(data, if version as u32 >> 16 > 1 { 8 } else { 0 })?;
    Some(vec![word_at(image, 8)?])
}

extern "C-unwind" fn wrapper<const RUNTIME: usize, const WHICH: usize>(
    a: u64,
    b: u64,
    c: u64,
    d: u64,
    e: u64,
    f: u64,
    g: u64,
    h: u64,
    i: u64,
) -> u64 {
    let loaded = &LOADED[RUNTIME];
    if WHICH == REGISTER {
        // The runtime may start its devices in this call, so the software GPU chooses its chip now.
        let code = (RUNTIMES[RUNTIME].code)([a, b, c, d]).unwrap_or_default();
        let targets = Vec::from_iter(code.iter().flat_map(|it| architectures(&CheckedMemory(*it))));
        loaded.targets.lock().get_or_insert_default().extend(targets.iter().cloned());
        software_gpu::offer_targets(targets);
    }
    // SAFETY: this is the library's own function of that name.
    let original =
        unsafe { std::mem::transmute::<usize, Function>(*loaded.originals[WHICH].wait()) };
    let result = original(a, b, c, d, e, f, g, h, i);
    if WHICH == RUN_REGION && !loaded.has_run_a_region.swap(true, Relaxed) {
        loaded.report_if_without_device();
    }
    result
}

impl Loaded {
    fn report_if_without_device(&self) {
        type CountDevices = extern "C-unwind" fn() -> i32;
        let Some(targets) = self.targets.lock().clone() else { return };
        // SAFETY: this is the function's signature.
        let count =
            unsafe { std::mem::transmute::<usize, CountDevices>(*self.count_devices.wait()) };
        if count() == 0 {
            ProcessLog::get().append(&Event::FellBackToCpu(Vec::from_iter(targets).join(" ")));
        }
    }
}

/// Redirects an object's functions if it is one of the runtimes.
pub fn hook(object: &Object) {
    for (runtime, loaded) in RUNTIMES.iter().zip(&LOADED) {
        if object.file_name().starts_with(runtime.library)
            && let Some(count_devices) = object.function(c"omp_get_num_devices")
        {
            loaded.count_devices.get_or_init(|| count_devices);
            for which in [REGISTER, RUN_REGION] {
                let (name, wrapper) = (runtime.names[which], runtime.wrappers[which] as usize);
                // SAFETY: the wrapper calls the original function.
                unsafe { wrap(object, name, &loaded.originals[which], wrapper) };
            }
        }
    }
}
