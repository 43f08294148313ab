//! Ties each stub to a name and to the real function.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_void};
use std::sync::OnceLock;

use hrr_api::layout::word;
use hrr_api::{Function, platform_of};
use hrr_format::Platform;
use parking_lot::Mutex;

use crate::entry::{EXPORTS, SPARE_STUBS, spare_stub};
use crate::frame::{Arguments, Returned, forward};
use crate::runtime::{self, Runtime};
use crate::{host, recorder, session};

const NOT_SUPPORTED: u64 = 801;

pub struct Hook {
    pub name: String,
    pub platform: Platform,
    /// `None` for a call that the table does not have.
    pub function: Option<Function>,
    /// Its number in the trace.
    pub id: OnceLock<usize>,
    real: usize,
}

static HOOKS: [OnceLock<Box<Hook>>; EXPORTS.len() + SPARE_STUBS] =
    [const { OnceLock::new() }; EXPORTS.len() + SPARE_STUBS];

/// The spare stub for each real function that was looked up.
static WRAPPED: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

thread_local! {
    /// The runtime calls its own exports, and only the outermost call is the program's.
    static INSIDE: Cell<bool> = const { Cell::new(false) };
}

impl Hook {
    fn new(name: &str, platform: Platform, real: usize) -> Box<Self> {
        let function = Function::named(name);
        Box::new(Self { name: name.into(), platform, function, id: OnceLock::new(), real })
    }

    /// The hook of an export, once the library that it stands in front of is there.
    fn resolve(name: &str) -> Option<Box<Self>> {
        let platform = platform_of(name.as_bytes())?;
        let real = real_function(platform, &CString::new(name).ok()?);
        (real != 0).then(|| Self::new(name, platform, real))
    }

    /// `hipGetProcAddress` and `cuGetProcAddress` both take a name and a place for the function.
    fn hands_out_functions(&self) -> bool {
        matches!(&*self.name, "hipGetProcAddress" | "cuGetProcAddress" | "cuGetProcAddress_v2")
    }
}

/// The next definition after ours. A plug-in's runtime is not in the global scope.
fn real_function(platform: Platform, name: &CStr) -> usize {
    match host::symbol(libc::RTLD_NEXT, name) {
        0 => Runtime::loaded(platform).map_or(0, |runtime| runtime.symbol(name)),
        next => next,
    }
}

pub extern "C-unwind" fn intercept(index: u32, arguments: &Arguments) -> Returned {
    let slot = &HOOKS[index as usize];
    let resolved =
        || Hook::resolve(EXPORTS.get(index as usize)?).map(|hook| slot.get_or_init(|| hook));
    let Some(hook) = slot.get().or_else(resolved) else { return Returned(NOT_SUPPORTED, 0) };
    let frame = arguments.frame();
    if INSIDE.replace(true) {
        return forward(hook.real, &frame);
    }
    let returned = recorder::record(hook, &frame, |frame| forward(hook.real, frame));
    if hook.hands_out_functions() && returned.0 as u32 == 0 && word(&frame[1]) != 0 {
        host::replace_pointer(word(&frame[1]), |real| {
            // Names are asked for without their version, which only the address tells.
            let exported = host::place_of(real).and_then(|place| place.symbol);
            let name = exported.map(|name| name.to_bytes().to_vec());
            let name = name.or_else(|| crate::arguments::text(word(&frame[0])));
            name.map_or(real, |name| wrap(&String::from_utf8_lossy(&name), hook.platform, real))
        });
    }
    INSIDE.set(false);
    returned
}

fn is_ours(address: usize) -> bool {
    let library = |address| host::place_of(address).map(|place| place.library);
    library(address) == library(spare_stub(0))
}

/// A stub that records calls to `real`.
fn wrap(name: &str, platform: Platform, real: usize) -> usize {
    if real == 0 || is_ours(real) {
        return real;
    }
    let mut wrapped = WRAPPED.lock();
    let next = wrapped.len();
    if next == SPARE_STUBS && !wrapped.contains_key(&real) {
        session::report_missed(&format!("looked up too many functions to record {name}"));
        return real;
    }
    *wrapped.entry(real).or_insert_with(|| {
        HOOKS[EXPORTS.len() + next].get_or_init(|| Hook::new(name, platform, real));
        spare_stub(next)
    })
}

/// Answers a `dlsym`, or leaves it to the real one.
pub fn look_up(handle: *mut c_void, name: &CStr) -> Option<usize> {
    let platform =
        platform_of(name.to_bytes()).filter(|_| handle != libc::RTLD_NEXT && !INSIDE.get())?;
    let found = host::symbol(handle, name);
    if found != 0 && is_ours(found) {
        // We export more names than any runtime, and must not seem to have what it lacks.
        let exists = real_function(platform, name) != 0;
        return Some(if exists { found } else { host::symbol(libc::RTLD_NEXT, name) });
    }
    let place = host::place_of(found)?;
    runtime::is_library_of(platform, place.library)
        .then(|| wrap(&name.to_string_lossy(), platform, found))
}
