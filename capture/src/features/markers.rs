//! The ranges and marks of ROCTX and NVTX.
//!
//! ROCTX is a library, whose functions are pointed here. NVTX is compiled into its user, and loads
//! the tool that `NVTX_INJECTION64_PATH` names, which `hrr capture` sets to this library.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hrr_format::Value;
use parking_lot::Mutex;

use crate::arguments::text;
use crate::host::word_at;
use crate::objects::{self, Object};
use crate::recorder::guarded;
use crate::session::{self, Session};
use crate::{hooks, log};

const LONGEST_NAME: usize = 256;
/// Programs may put a number into each name. Later names than these count as the first of their kind.
const MOST_NAMES: usize = 4096;

#[derive(Default)]
pub struct Markers {
    counts: Mutex<HashMap<Vec<u8>, u64>>,
    /// The ranges that have an id, and their numbers for the window.
    started: Mutex<HashMap<u64, u64>>,
}

thread_local! {
    /// For each range that the thread has pushed, its number for the window.
    static PUSHED: RefCell<Vec<Option<u64>>> = const { RefCell::new(Vec::new()) };
}

fn with_session<T>(work: impl FnOnce(&'static Session) -> std::io::Result<Option<T>>) -> Option<T> {
    // A record cannot stand inside that of a call.
    let session = session::current().filter(|it| !hooks::is_inside() && !it.is_past_window())?;
    guarded(|| work(session))
}

fn shortened(name: Option<Vec<u8>>) -> Vec<u8> {
    name.into_iter().flatten().take(LONGEST_NAME).collect()
}

fn enter(name: Option<Vec<u8>>, id: u64) {
    let number = with_session(|session| {
        let (name, mut counts) = (shortened(name), session.markers.counts.lock());
        let is_counted = counts.len() < MOST_NAMES || counts.contains_key(&name);
        let nth = if is_counted {
            *counts.entry(name.clone()).and_modify(|it| *it += 1).or_insert(1)
        } else {
            1
        };
        let number = session.window.as_ref().and_then(|window| window.range_begins(&name));
        session
            .markers
            .started
            .lock()
            .extend(number.filter(|_| id != 0).map(|number| (id, number)));
        log::note(
            session,
            "hostEntersRange",
            &[Value::Bytes(name), Value::Number(nth), Value::Number(id)],
            Vec::new(),
        )
        .map(|()| number)
    });
    if id == 0 {
        let _ = PUSHED.try_with(|pushed| pushed.borrow_mut().push(number));
    }
}

fn leave(id: u64) {
    let popped =
        (id == 0).then(|| PUSHED.try_with(|pushed| pushed.borrow_mut().pop()).ok()??).flatten();
    with_session(|session| {
        let number = popped.or_else(|| session.markers.started.lock().remove(&id));
        session.window.iter().zip(number).for_each(|(window, number)| window.range_ends(number));
        log::note(session, "hostLeavesRange", &[Value::Number(id)], Vec::new()).map(Some)
    });
}

fn mark(name: Option<Vec<u8>>) {
    with_session(|session| {
        log::note(session, "hostMarks", &[Value::Bytes(shortened(name))], Vec::new()).map(Some)
    });
}

fn named(address: u64) -> Option<Vec<u8>> {
    (address != 0).then(|| text(address))?
}

const ROCTX: [&CStr; 5] =
    [c"roctxMarkA", c"roctxRangePushA", c"roctxRangePop", c"roctxRangeStartA", c"roctxRangeStop"];
static ORIGINALS: [OnceLock<usize>; ROCTX.len()] = [const { OnceLock::new() }; ROCTX.len()];

/// Each takes one word at most. An id of ROCTX's may be 0, so the trace has the next.
extern "C-unwind" fn roctx<const WHICH: usize>(argument: u64) -> u64 {
    // SAFETY: it is the library's function of that name.
    let result = unsafe {
        std::mem::transmute::<usize, extern "C-unwind" fn(u64) -> u64>(*ORIGINALS[WHICH].wait())
    }(argument);
    match WHICH {
        0 => mark(named(argument)),
        1 => enter(named(argument), 0),
        2 => leave(0),
        3 => enter(named(argument), result.saturating_add(1)),
        _ => leave(argument.saturating_add(1)),
    }
    result
}

/// Only the first such library that a process loads.
pub fn hook_roctx(object: &Object) {
    if ![&b"libroctx64"[..], b"librocprofiler-sdk-roctx"]
        .iter()
        .any(|start| object.file_name().starts_with(start))
    {
        return;
    }
    let stand_ins = [roctx::<0>, roctx::<1>, roctx::<2>, roctx::<3>, roctx::<4>]
        .map(|it: extern "C-unwind" fn(u64) -> u64| it as usize);
    for (name, word) in object.functions() {
        let Some(which) = ROCTX.iter().position(|known| *known == name) else { continue };
        let original = word.get();
        if *ORIGINALS[which].get_or_init(|| original) == original {
            word.set(stand_ins[which]);
            objects::each(|user| {
                let bound = user.bindings().filter(|(own, word)| {
                    *own == name && word.get() == original && user.path != object.path
                });
                bound.for_each(|(_, word)| _ = word.set(stand_ins[which]));
            });
        }
    }
}

/// The message of an `nvtxEventAttributes_t`, if it is plain or registered text.
fn message(attributes: u64) -> Option<Vec<u8>> {
    (attributes != 0 && [1, 3].contains(&word_at(attributes + 32, 4)))
        .then(|| named(word_at(attributes + 40, 8)))?
}

/// What NVTX's push and pop return when no tool is there.
const NOT_TRACKED: u64 = -2i64 as u64;

/// `FORM` says how the name comes: as text, in attributes, or in attributes after a domain.
extern "C" fn nvtx<const WHICH: usize, const FORM: usize>(first: u64, second: u64) -> u64 {
    static IDS: AtomicU64 = AtomicU64::new(1 << 32);
    let argument = if FORM == 2 { second } else { first };
    let name = || if FORM == 0 { named(argument) } else { message(argument) };
    match WHICH {
        0 => mark(name()),
        1 => enter(name(), 0),
        2 => leave(0),
        3 => {
            let id = IDS.fetch_add(1, Relaxed);
            enter(name(), id);
            return id;
        }
        _ => leave(argument.max(1)),
    }
    NOT_TRACKED
}

/// Wide text is not read, but its ranges must still pair with their ends.
extern "C" fn push_wide(_: u64, _: u64) -> u64 {
    enter(None, 0);
    NOT_TRACKED
}

extern "C" fn register(_domain: u64, text: u64) -> u64 {
    hooks::keep(&named(text).and_then(|text| CString::new(text).ok()).unwrap_or_default()).as_ptr()
        as u64
}

type Callback = extern "C" fn(u64, u64) -> u64;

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
    // By NVTX's numbers for its modules and their functions.
    let plain: &[(u32, Callback)] = &[
        (1, nvtx::<0, 1>),
        (2, nvtx::<0, 0>),
        (4, nvtx::<3, 1>),
        (5, nvtx::<3, 0>),
        (7, nvtx::<4, 0>),
        (8, nvtx::<1, 1>),
        (9, nvtx::<1, 0>),
        (10, push_wide),
        (11, nvtx::<2, 0>),
    ];
    let in_domains: &[(u32, Callback)] = &[
        (1, nvtx::<0, 2>),
        (2, nvtx::<3, 2>),
        (3, nvtx::<4, 2>),
        (4, nvtx::<1, 2>),
        (5, nvtx::<2, 2>),
        (10, register),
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
