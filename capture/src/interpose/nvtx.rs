//! NVTX's markers. NVTX is compiled into its user, and loads the tool that `NVTX_INJECTION64_PATH`
//! names, which `hrr capture` sets to this library.

use std::ffi::CString;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::recorder::annotations::{PUSHED, enter_range, leave_range, mark};
use crate::sys::loader::leak;
use crate::sys::memory::{CheckedMemory, read_number};

type Callback = unsafe extern "C" fn(u64, u64) -> u64;

// What a callback does.
const MARK: usize = 0;
const PUSH: usize = 1;
const POP: usize = 2;
const START: usize = 3;
const END: usize = 4;

// What a callback is given: one plain value, a pointer to attributes, or a domain and then either.
const PLAIN: usize = 0;
const ATTRIBUTES: usize = 1;
const IN_DOMAIN: usize = 2;

/// What NVTX's push and pop return when no tool is there.
const NOT_TRACKED: u64 = -2i64 as u64;

/// The address of the message in an `nvtxEventAttributes_t`, if it is plain or registered text.
///
/// # Safety
/// `attributes` must be null, or point to such a struct.
unsafe fn message_in(attributes: u64) -> Option<u64> {
    // SAFETY: the struct has the message's type and the message at these offsets.
    let field = |offset, width| unsafe { read_number(attributes + offset, width) };
    (attributes != 0 && [1, 3].contains(&field(32, 4))).then(|| field(40, 8))
}

/// # Safety
/// The arguments must be of the form that `FORM` names.
unsafe extern "C" fn callback<const ACTION: usize, const FORM: usize>(
    first: u64,
    second: u64,
) -> u64 {
    static IDS: AtomicU64 = AtomicU64::new(1 << 32);
    let argument = if FORM == IN_DOMAIN { second } else { first };
    let name = || {
        // SAFETY: each callback with a name that is not plain text is given attributes.
        let address = if FORM == PLAIN { Some(argument) } else { unsafe { message_in(argument) } };
        address.and_then(|address| CheckedMemory(address).text()).unwrap_or_default()
    };
    match ACTION {
        MARK => mark(&name()),
        PUSH => enter_range(&name(), PUSHED),
        POP => leave_range(PUSHED),
        START => {
            let id = IDS.fetch_add(1, Relaxed);
            enter_range(&name(), id);
            return id;
        }
        _ => leave_range(argument.max(1)),
    }
    NOT_TRACKED
}

/// Wide text and payloads are not read, but their ranges must still pair with their ends.
extern "C" fn push_unnamed(_: u64, _: u64) -> u64 {
    enter_range(&[], PUSHED);
    NOT_TRACKED
}

/// The handle of a registered string is the address of a copy, so it reads as plain text does.
extern "C" fn register_string(_domain: u64, text: u64) -> u64 {
    let text = CheckedMemory(text).text().and_then(|text| CString::new(text).ok());
    leak(&text.unwrap_or_default()).as_ptr() as u64
}

/// `NvtxExportTableCallbacks`.
#[repr(C)]
struct Tables {
    size: usize,
    of_module: extern "C" fn(u32, &mut *const *mut Callback, &mut u32) -> i32,
}

#[unsafe(no_mangle)]
extern "C" fn InitializeInjectionNvtx2(
    export: extern "C" fn(u32) -> Option<&'static Tables>,
) -> i32 {
    // The numbers are NVTX's own, for its modules and their functions.
    let plain: &[(u32, Callback)] = &[
        (1, callback::<MARK, ATTRIBUTES>),
        (2, callback::<MARK, PLAIN>),
        (4, callback::<START, ATTRIBUTES>),
        (5, callback::<START, PLAIN>),
        (7, callback::<END, PLAIN>),
        (8, callback::<PUSH, ATTRIBUTES>),
        (9, callback::<PUSH, PLAIN>),
        (10, push_unnamed),
        (11, callback::<POP, PLAIN>),
    ];
    let in_domains: &[(u32, Callback)] = &[
        (1, callback::<MARK, IN_DOMAIN>),
        (2, callback::<START, IN_DOMAIN>),
        (3, callback::<END, IN_DOMAIN>),
        (4, callback::<PUSH, IN_DOMAIN>),
        (5, callback::<POP, IN_DOMAIN>),
        (10, register_string),
    ];
    let Some(tables) = export(1) else { return 0 };
    for (module, callbacks) in [(1, plain), (5, in_domains)] {
        let (mut table, mut last) = (std::ptr::null(), 0);
        (tables.of_module)(module, &mut table, &mut last);
        for (number, callback) in callbacks.iter().filter(|(number, _)| *number <= last) {
            // SAFETY: NVTX has just given a table with a place for each number up to `last`.
            unsafe { table.add(*number as usize).read().write(*callback) };
        }
    }
    1
}

/// `nvtxExtModuleSegment_t`.
#[repr(C)]
struct Segment {
    id: usize,
    slot_count: usize,
    slots: *mut Callback,
}

/// The start of `nvtxExtModuleInfo_t`.
#[repr(C)]
struct Extension {
    nvtx_version: u16,
    size: u16,
    module: u16,
    module_version: u16,
    segment_count: usize,
    segments: *const Segment,
}

/// NVTX's payload extension has its own calls to begin and end a range, which pair with the plain
/// ones. NCCL ends some of its ranges that way. The payloads are not read.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjectionNvtxExtension(extension: &Extension) -> i32 {
    const PAYLOADS: u16 = 2;
    let callbacks: [(usize, Callback); 3] =
        [(3, push_unnamed), (4, callback::<POP, IN_DOMAIN>), (6, callback::<END, IN_DOMAIN>)];
    let major_version = extension.module_version >> 8;
    if (extension.module, major_version) != (PAYLOADS, 1) || extension.segment_count == 0 {
        return 0;
    }
    // SAFETY: NVTX has just given a list with at least one segment.
    let Segment { slot_count, slots, .. } = unsafe { extension.segments.read() };
    for (number, callback) in callbacks.into_iter().filter(|(number, _)| *number < slot_count) {
        // SAFETY: the segment has this many slots.
        unsafe { slots.add(number).write(callback) };
    }
    1
}
