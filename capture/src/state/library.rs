//! Which loaded copy of a runtime's library is recorded, and how capture reaches its functions.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::sync::OnceLock;

use hrr_api::{Api, OwnCall};
use parking_lot::RwLock;

use crate::sys::loader::{self, Handle};

/// For each API, the path of the copy of its library that the program called first.
static FIRST_CALLED: [OnceLock<&CStr>; Api::COUNT] = [const { OnceLock::new() }; Api::COUNT];

/// Notes that the program is calling the library at `path`, and says whether its calls are the ones
/// to record. Two copies of a runtime share no handles, so a trace can hold only the first.
pub fn is_recorded_copy(api: &Api, path: &'static CStr) -> bool {
    let first = *FIRST_CALLED[api.index()].get_or_init(|| path);
    // One library may be a thin layer that depends on the other for most functions.
    let core = |path| {
        Some(Handle::pin(path)?.symbol(api.own(OwnCall::Init).or(api.own(OwnCall::OwnRank))?))
    };
    first == path || core(first) == core(path)
}

/// Whether the program has called any runtime yet.
pub fn is_any_called() -> bool {
    FIRST_CALLED.iter().any(|path| path.get().is_some())
}

/// A loaded library, and the addresses of the symbols that have been looked up in it.
pub(super) struct Library {
    pub path: &'static CStr,
    handle: Handle,
    symbols: RwLock<BTreeMap<CString, usize>>,
}

impl Library {
    /// Pins the copy of an API's library that is recorded. `None` until the program has called one.
    pub fn recorded(api: &Api) -> Option<Self> {
        let path = *FIRST_CALLED[api.index()].get()?;
        Some(Self { path, handle: Handle::pin(path)?, symbols: RwLock::default() })
    }

    /// 0 if the library lacks the symbol.
    pub fn symbol(&self, name: &CStr) -> usize {
        let known = self.symbols.read().get(name).copied();
        known.unwrap_or_else(|| {
            let address = self.handle.symbol(name);
            loader::clear_error();
            self.symbols.write().insert(name.into(), address);
            address
        })
    }

    /// Returns the status, or `None` if the library lacks the function.
    ///
    /// # Safety
    /// The arguments must be what the function's declaration asks for.
    pub unsafe fn call(&self, name: &CStr, [a, b, c, d]: [u64; 4]) -> Option<i32> {
        type Function = unsafe extern "C" fn(u64, u64, u64, u64) -> i32;
        // SAFETY: the caller vouches for the arguments, and a function ignores those it does not
        // take.
        unsafe {
            std::mem::transmute::<usize, Option<Function>>(self.symbol(name)).map(|f| f(a, b, c, d))
        }
    }
}
