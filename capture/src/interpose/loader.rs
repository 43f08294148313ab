//! The symbols by which capture starts, and learns that a library has been loaded.

use std::arch::naked_asm;
use std::ffi::{c_int, c_void};

use super::{hooks, redirect, thread_exit, wait};
use crate::output::ProcessLog;
use crate::recorder;
use crate::sys::loader;

/// The C library's start-up code, which is linked into every program and library, calls this if
/// anyone defines it. The call comes after relocation, and before that library's constructors.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    redirect::start_early();
}

/// Capture's constructor. It also stands in for `__gmon_start__`, since a program built with `-pg`
/// has one of its own, which hides this library's.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn noticed() {
        redirect::catch_up();
    }
    extern "C" fn exits(_: *mut c_void) {
        recorder::annotations::process_exits();
    }
    extern "C" fn start() {
        recorder::follow_forks();
        ProcessLog::get();
        wait::prepare();
        redirect::start_late(noticed);
        // A preloaded library's constructor runs on the main thread.
        thread_exit::before_destructors(exits);
    }
    start
};

/// Catches a runtime that was loaded with no call of `__gmon_start__`. The real `dlsym` finds its
/// caller by the return address, for `RTLD_NEXT` and for the caller's scope, so this jumps there.
#[unsafe(no_mangle)]
#[unsafe(naked)]
extern "C" fn dlsym() {
    extern "C" fn prepare() -> usize {
        redirect::catch_up();
        loader::real_dlsym() as usize
    }
    naked_asm!(
        "push rdi",
        "push rsi",
        "push rax",
        "call {prepare}",
        "pop rsi",
        "pop rsi",
        "pop rdi",
        "jmp rax",
        prepare = sym prepare,
    )
}

/// Programs find the runtime's folder by asking where one of its functions lies. So a stub must
/// answer as its real function does.
///
/// # Safety
/// `info` must be writable, as for the C library's function.
#[unsafe(no_mangle)]
unsafe extern "C" fn dladdr(address: *const c_void, info: *mut libc::Dl_info) -> c_int {
    let hook = hooks::behind(address as usize);
    let asked = hook.map_or(address, |hook| hook.real as *const c_void);
    // SAFETY: `info` is the caller's, and is filled if the address was found.
    unsafe {
        let found = loader::real_dladdr()(asked, info);
        if let (Some(symbol), true) = (hook.and_then(|hook| hook.symbol), found != 0) {
            ((*info).dli_sname, (*info).dli_saddr) = (symbol.as_ptr(), address.cast_mut());
        }
        found
    }
}
