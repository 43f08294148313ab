//! The process around us: its memory, its libraries and its `errno`.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::OnceLock;

use hrr_api::code_object::Source;

use crate::hooks;

/// Reads memory that the runtime is about to read, or has just written, for this very call.
pub fn read_trusted(address: u64, into: &mut [u8]) {
    // SAFETY: if the address is bad, the runtime faults on it as well.
    unsafe { (address as *const u8).copy_to_nonoverlapping(into.as_mut_ptr(), into.len()) }
}

/// The same, for a number of 1, 2, 4 or 8 bytes.
#[inline]
pub fn word_at(address: u64, width: usize) -> u64 {
    // SAFETY: as above.
    unsafe {
        match width {
            8 => (address as *const u64).read_unaligned(),
            4 => (address as *const u32).read_unaligned().into(),
            2 => (address as *const u16).read_unaligned().into(),
            _ => (address as *const u8).read().into(),
        }
    }
}

/// Replaces a function pointer that the runtime has just stored.
pub fn replace_pointer(address: u64, replace: impl FnOnce(usize) -> usize) {
    // SAFETY: the runtime wrote a pointer here.
    unsafe { *(address as *mut usize) = replace(*(address as *const usize)) }
}

/// Memory from an address on, which may end anywhere. The kernel does the reading.
pub struct Unknown(pub u64);

impl Source for Unknown {
    fn read(&self, offset: u64, into: &mut [u8]) -> bool {
        let address = self.0.wrapping_add(offset);
        let local = libc::iovec { iov_base: into.as_mut_ptr().cast(), iov_len: into.len() };
        let remote = libc::iovec { iov_base: address as *mut c_void, iov_len: into.len() };
        // SAFETY: `local` is our buffer, and the kernel checks `remote`.
        let read = unsafe { libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) };
        let forbidden = read < 0 && errno() != libc::EFAULT;
        if forbidden {
            read_trusted(address, into); // some sandboxes refuse the system call
        }
        forbidden || read as usize == into.len()
    }
}

pub fn errno() -> c_int {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() }
}

pub fn set_errno(value: c_int) {
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = value }
}

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;
type Dladdr = unsafe extern "C" fn(*const c_void, *mut libc::Dl_info) -> c_int;

/// The C library's own function. Two threads may both look, as waiting could deadlock with `dlopen`.
pub fn original(name: &CStr, version: &CStr, known: &OnceLock<usize>) -> usize {
    known.get().copied().unwrap_or_else(|| {
        // SAFETY: both strings are terminated.
        let found = unsafe { libc::dlvsym(libc::RTLD_NEXT, name.as_ptr(), version.as_ptr()) };
        *known.get_or_init(|| found as usize)
    })
}

pub fn real_dlsym() -> Dlsym {
    static REAL: OnceLock<usize> = OnceLock::new();
    // SAFETY: every glibc for x86-64 has `dlsym` in that version, with this signature.
    unsafe { std::mem::transmute::<usize, Dlsym>(original(c"dlsym", c"GLIBC_2.2.5", &REAL)) }
}

pub fn real_dladdr() -> Dladdr {
    static REAL: OnceLock<usize> = OnceLock::new();
    // SAFETY: as above.
    unsafe { std::mem::transmute::<usize, Dladdr>(original(c"dladdr", c"GLIBC_2.2.5", &REAL)) }
}

/// Returns once no other thread is in the middle of a `dlopen` that began before.
pub fn wait_for_loader() {
    // SAFETY: `dladdr` takes the loader's lock, follows no pointer, and may fill the struct.
    unsafe { real_dladdr()(std::ptr::null(), &mut std::mem::zeroed()) };
}

/// The real function, never a stub, or 0. `handle` came from `dlopen`, or is `RTLD_NEXT`.
pub fn symbol(handle: *mut c_void, name: &CStr) -> usize {
    // SAFETY: see above.
    let found = unsafe { real_dlsym()(handle, name.as_ptr()) } as usize;
    hooks::behind(found).map_or(found, |hook| hook.real)
}

/// `function` takes the address and the length of some text, and returns nothing.
pub fn call_with_text(function: usize, text: &str) {
    // SAFETY: see above.
    unsafe {
        std::mem::transmute::<usize, extern "C" fn(*const u8, usize)>(function)(
            text.as_ptr(),
            text.len(),
        )
    }
}

/// The path of the runtime that was called first of those that `wanted` accepts, and a handle that
/// keeps it loaded.
pub fn find_library(wanted: impl Fn(&CStr) -> bool) -> Option<(CString, usize)> {
    let path = hooks::first_called().find(|path| wanted(path))?;
    Some((path.into(), pin(path)? as usize))
}

/// A handle that keeps a loaded library loaded.
pub fn pin(path: &CStr) -> Option<*mut c_void> {
    // SAFETY: with RTLD_NOLOAD nothing is loaded or run.
    let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    (!handle.is_null()).then_some(handle)
}

/// Forgets the error that a failed look-up of ours left for `dlerror`.
pub fn clear_loader_error() {
    // SAFETY: it takes nothing, and its result is not used.
    unsafe { libc::dlerror() };
}

pub fn on_fork(in_child: extern "C" fn()) {
    // SAFETY: the handler is a plain function.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
}

/// Runs `finish` when each thread that calls the returned function ends. Unlike a `thread_local`'s
/// destructor it does not run at `exit`, after which the main thread still makes GPU calls.
pub fn on_thread_end(finish: extern "C" fn(*mut c_void)) -> impl Fn() + Send + Sync {
    let mut key = 0;
    // SAFETY: `key` is written before it is used, and the value is never followed.
    let created = unsafe { libc::pthread_key_create(&mut key, Some(finish)) } == 0;
    move || {
        if created {
            // SAFETY: as above.
            unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
        }
    }
}
