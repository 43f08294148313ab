//! This process and its threads: `errno`, identity, forks and exits.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

pub fn errno() -> c_int {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() }
}

/// Runs `work`, and then gives `errno` the value that it had before.
#[inline]
pub fn preserving_errno<T>(work: impl FnOnce() -> T) -> T {
    let before = errno();
    let result = work();
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = before };
    result
}

pub fn command_line() -> Vec<String> {
    let bytes = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    String::from_utf8_lossy(&bytes).split_terminator('\0').map(String::from).collect()
}

/// When this process was created, in clock ticks since boot.
pub fn start_time() -> u64 {
    let status = std::fs::read("/proc/self/stat").unwrap_or_default();
    let after_name = status.rsplit(|byte| *byte == b')').next().unwrap_or_default();
    let field = str::from_utf8(after_name).ok().and_then(|rest| rest.split_whitespace().nth(19));
    field.and_then(|ticks| ticks.parse().ok()).unwrap_or(0)
}

pub fn on_fork(before: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) {
    // SAFETY: the handlers are plain functions.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

pub fn on_exit(handler: extern "C" fn()) {
    // SAFETY: the handler is a plain function.
    unsafe { libc::atexit(handler) };
}

/// Runs a handler at the end of each thread that asks for it. Unlike a `thread_local`'s destructor,
/// the handler does not run at `exit`, after which the main thread still makes GPU calls.
pub struct ThreadEndHandler(Option<libc::pthread_key_t>);

impl ThreadEndHandler {
    pub fn new(handler: extern "C" fn(*mut c_void)) -> Self {
        let mut key = 0;
        // SAFETY: `key` is ours to write, and the handler is a plain function.
        let is_created = unsafe { libc::pthread_key_create(&mut key, Some(handler)) } == 0;
        Self(is_created.then_some(key))
    }

    pub fn enable_for_this_thread(&self) {
        if let Some(key) = self.0 {
            // SAFETY: the key exists, and its value is never followed.
            unsafe { libc::pthread_setspecific(key, std::ptr::dangling()) };
        }
    }
}

/// A value that a forked child replaces with its own. Reading it takes no lock, and the parent's
/// value is never dropped, so references to it stay valid in the child.
pub struct PerProcess<T> {
    value: T,
    child: OnceLock<Box<Self>>,
}

impl<T> PerProcess<T> {
    pub const fn new(value: T) -> Self {
        Self { value, child: OnceLock::new() }
    }

    #[inline]
    fn newest(&self) -> &Self {
        let mut link = self;
        while let Some(child) = link.child.get() {
            link = child;
        }
        link
    }

    #[inline]
    pub fn get(&self) -> &T {
        &self.newest().value
    }

    /// To be called in a fork handler of the child, which has only one thread.
    pub fn replace_in_child(&self, value: T) {
        let _ = self.newest().child.set(Box::new(Self::new(value)));
    }
}

/// False until the C library has started, and after `clearenv`.
pub fn has_environment() -> bool {
    unsafe extern "C" {
        static mut environ: *const *const std::ffi::c_char;
    }
    // SAFETY: the pointer is only read, and not followed.
    !unsafe { environ }.is_null()
}
