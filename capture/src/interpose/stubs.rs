//! The machine code between the program and the runtime. It serves any signature.
#![allow(unsafe_code)]

use std::arch::{global_asm, naked_asm};
use std::ffi::{c_int, c_void};

use crate::{hooks, host, redirect};

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("hrr runs on x86-64 Linux with glibc");

/// A runtime takes under 1,000 each time that it is loaded.
pub const STUBS: usize = 8192;
const STUB_SIZE: usize = 16;

// Each stub puts the number of its hook in r11, which no argument uses.
global_asm!(
    ".pushsection .text",
    ".globl hrr_stubs",
    ".hidden hrr_stubs",
    "hrr_enter:",
    ".cfi_startproc",
    "push rbp",
    ".cfi_def_cfa_offset 16",
    ".cfi_offset rbp, -16",
    "mov rbp, rsp",
    ".cfi_def_cfa_register rbp",
    "and rsp, -16",
    "sub rsp, 128",
    "mov [rsp], rdi",
    "mov [rsp + 8], rsi",
    "mov [rsp + 16], rdx",
    "mov [rsp + 24], rcx",
    "mov [rsp + 32], r8",
    "mov [rsp + 40], r9",
    ".irp n, 0, 1, 2, 3, 4, 5, 6, 7",
    "movq [rsp + 48 + 8 * \\n], xmm\\n",
    ".endr",
    "lea rax, [rbp + 16]",
    "mov [rsp + 112], rax",
    "mov edi, r11d",
    "mov rsi, rsp",
    "call {intercept}",
    "leave",
    ".cfi_def_cfa rsp, 8",
    "ret",
    ".cfi_endproc",
    ".balign {size}",
    "hrr_stubs:",
    ".set .Lhook, 0",
    ".rept {count}",
    "mov r11d, offset .Lhook",
    "jmp hrr_enter",
    ".balign {size}",
    ".set .Lhook, .Lhook + 1",
    ".endr",
    ".popsection",
    intercept = sym hooks::intercept,
    count = const STUBS,
    size = const STUB_SIZE,
);

unsafe extern "C" {
    fn hrr_stubs();
}

pub fn stub(index: usize) -> usize {
    hrr_stubs as *const () as usize + index * STUB_SIZE
}

pub fn index_of(address: usize) -> Option<usize> {
    (stub(0)..stub(STUBS)).contains(&address).then(|| (address - stub(0)) / STUB_SIZE)
}

/// The C library's start-up code, which is linked into every program and library, calls this if
/// anyone defines it: after relocation, and before that library's constructors.
#[unsafe(no_mangle)]
extern "C" fn __gmon_start__() {
    redirect::start();
}

/// A program built with `-pg` has a `__gmon_start__` of its own, which hides ours.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn noticed() {
        redirect::catch_up();
    }
    extern "C" fn start() {
        redirect::start_late(noticed);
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
        host::real_dlsym() as usize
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

/// Programs find the runtime's folder by asking where one of its functions lies.
#[unsafe(no_mangle)]
extern "C" fn dladdr(address: *const c_void, info: *mut libc::Dl_info) -> c_int {
    let hook = hooks::behind(address as usize);
    let asked = hook.map_or(address, |hook| hook.real as *const c_void);
    // SAFETY: `info` is the caller's, and is filled if the address was found.
    unsafe {
        let found = host::real_dladdr()(asked, info);
        if let (Some(symbol), true) = (hook.and_then(|hook| hook.symbol), found != 0) {
            ((*info).dli_sname, (*info).dli_saddr) = (symbol.as_ptr(), address.cast_mut());
        }
        found
    }
}
