//! Lets capture's stream callbacks run while the program is inside `dlopen` or `dlclose`.
//!
//! glibc takes the loader's lock to register a thread-local's destructor, which both capture and
//! ROCm 6 do on the thread that runs callbacks. A plug-in's constructor holds that lock, and would
//! wait for ever for a stream on which capture has put a callback. So these destructors are run
//! through a pthread key instead.

use std::cell::RefCell;
use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;

use crate::recorder::caller;
use crate::state::library;
use crate::sys::loader;

// If this function seems to be absent, Rust's standard library uses a pthread key.
std::arch::global_asm!(
    ".globl __cxa_thread_atexit_impl",
    ".hidden __cxa_thread_atexit_impl",
    ".set __cxa_thread_atexit_impl, 0",
);

type Destructor = extern "C" fn(*mut c_void);
type Register = extern "C" fn(Destructor, *mut c_void, *mut c_void) -> c_int;

static ORIGINAL: OnceLock<usize> = OnceLock::new();

struct Pending(RefCell<Vec<(Destructor, *mut c_void)>>);

impl Drop for Pending {
    fn drop(&mut self) {
        self.0.take().into_iter().rev().for_each(|(destroy, object)| destroy(object));
    }
}

thread_local!(static PENDING: Pending = const { Pending(RefCell::new(Vec::new())) });

/// Looks up glibc's function at a time when waiting for the loader does no harm.
pub fn prepare() {
    loader::glibc_function(c"__cxa_thread_atexit_impl", c"GLIBC_2.18", &ORIGINAL);
}

/// Has glibc call `handler` when the calling thread ends, or at the start of its `exit`. An `atexit`
/// handler would run only after the destructors that are registered later.
pub fn before_destructors(handler: Destructor) {
    prepare();
    // SAFETY: this is the signature of glibc's function, and 0 becomes `None`.
    let original = unsafe { std::mem::transmute::<usize, Option<Register>>(*ORIGINAL.wait()) };
    original.map(|register| register(handler, std::ptr::null_mut(), handler as *mut c_void));
}

/// What a runtime is to call in place of this import, if it is one that registers destructors.
pub fn replacement(import: &CStr) -> Option<usize> {
    let registers = [c"__cxa_thread_atexit", c"__cxa_thread_atexit_impl"].contains(&import);
    registers.then_some(register as Register as usize)
}

/// Registers a thread-local's destructor for a runtime. If the thread is not inside a call, it is
/// one of the runtime's own, and the destructor is kept from glibc.
extern "C" fn register(destroy: Destructor, object: *mut c_void, library: *mut c_void) -> c_int {
    let keep = |pending: &Pending| pending.0.borrow_mut().push((destroy, object));
    if library::is_any_called() && !caller::is_in_call() && PENDING.try_with(keep).is_ok() {
        return 0;
    }
    // SAFETY: this is the signature of glibc's function.
    let original = unsafe { std::mem::transmute::<usize, Register>(*ORIGINAL.wait()) };
    original(destroy, object, library)
}
