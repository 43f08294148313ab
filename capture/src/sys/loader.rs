//! The dynamic loader's functions, reached past the ones that capture interposes.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::OnceLock;

use super::stubs;

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;
type Dladdr = unsafe extern "C" fn(*const c_void, *mut libc::Dl_info) -> c_int;

/// The address of glibc's own function, kept in `cache`. Two threads may both look it up, since
/// one waiting for the other could deadlock with `dlopen`.
pub fn glibc_function(name: &CStr, version: &CStr, cache: &OnceLock<usize>) -> usize {
    cache.get().copied().unwrap_or_else(|| {
        // SAFETY: both strings are terminated.
        let found = unsafe { libc::dlvsym(libc::RTLD_NEXT, name.as_ptr(), version.as_ptr()) };
        *cache.get_or_init(|| found as usize)
    })
}

pub fn real_dlsym() -> Dlsym {
    static REAL: OnceLock<usize> = OnceLock::new();
    let address = glibc_function(c"dlsym", c"GLIBC_2.2.5", &REAL);
    // SAFETY: every glibc for x86-64 has `dlsym` in that version, with this signature.
    unsafe { std::mem::transmute::<usize, Dlsym>(address) }
}

pub fn real_dladdr() -> Dladdr {
    static REAL: OnceLock<usize> = OnceLock::new();
    let address = glibc_function(c"dladdr", c"GLIBC_2.2.5", &REAL);
    // SAFETY: every glibc for x86-64 has `dladdr` in that version, with this signature.
    unsafe { std::mem::transmute::<usize, Dladdr>(address) }
}

/// The exported function that an address lies in.
pub fn function_at(address: usize) -> Option<String> {
    // SAFETY: `dladdr` does not follow the address, and gives a terminated name or none. The caller
    // is running in the library, so that stays loaded.
    unsafe {
        let mut about: libc::Dl_info = std::mem::zeroed();
        real_dladdr()(address as *const c_void, &mut about);
        (!about.dli_sname.is_null())
            .then(|| CStr::from_ptr(about.dli_sname).to_string_lossy().into())
    }
}

/// Returns once every `dlopen` that another thread had already begun has finished.
pub fn wait_until_idle() {
    // SAFETY: `dladdr` takes the loader's lock, follows no pointer, and may fill the struct.
    unsafe { real_dladdr()(std::ptr::null(), &mut std::mem::zeroed()) };
}

/// Clears the error that a failed look-up left for `dlerror`, where the program would see it.
pub fn clear_error() {
    // SAFETY: `dlerror` takes nothing, and its result is not used.
    unsafe { libc::dlerror() };
}

/// A copy of a string that outlives the library which it came from.
pub fn leak(text: &CStr) -> &'static CStr {
    Box::leak(text.into())
}

/// A place to look symbols up in. It stays valid, since it is never closed.
#[derive(Clone, Copy)]
pub struct Handle(usize);

impl Handle {
    /// The libraries that come after capture's own in the search order.
    pub fn next() -> Self {
        Self(libc::RTLD_NEXT as usize)
    }

    /// Keeps a library loaded for good. `None` if it is not loaded.
    pub fn pin(path: &CStr) -> Option<Self> {
        // SAFETY: with RTLD_NOLOAD nothing is loaded or run.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        (!handle.is_null()).then_some(Self(handle as usize))
    }

    /// The address of the real function, never that of a stub. 0 if there is none.
    pub fn symbol(self, name: &CStr) -> usize {
        // SAFETY: the handle came from `dlopen`, or is `RTLD_NEXT`.
        let found = unsafe { real_dlsym()(self.0 as *mut c_void, name.as_ptr()) } as usize;
        stubs::real_function(found).unwrap_or(found)
    }
}
