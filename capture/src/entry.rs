//! The machine code between the program and the runtime. It serves any signature.
#![allow(unsafe_code, non_snake_case)]

use std::arch::{global_asm, naked_asm};
use std::ffi::{CStr, c_char, c_void};

use crate::frame::Returned;
use crate::hooks;

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("hrr runs on x86-64 Linux with glibc");

/// Stubs for functions that the program looks up at run time.
pub const SPARE_STUBS: usize = 4096;
const STUB_SIZE: usize = 16;

// Each stub puts the number of its hook in r11, which no argument uses.
global_asm!(
    ".pushsection .text",
    ".globl hrr_enter, hrr_spare_stubs",
    ".hidden hrr_enter, hrr_spare_stubs",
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
    "hrr_spare_stubs:",
    ".set .Lhook, {first}",
    ".rept {count}",
    "mov r11d, offset .Lhook",
    "jmp hrr_enter",
    ".balign {size}",
    ".set .Lhook, .Lhook + 1",
    ".endr",
    ".popsection",
    intercept = sym hooks::intercept,
    first = const EXPORTS.len(),
    count = const SPARE_STUBS,
    size = const STUB_SIZE,
);

unsafe extern "C" {
    fn hrr_enter();
    fn hrr_spare_stubs();
}

pub fn spare_stub(index: usize) -> usize {
    hrr_spare_stubs as *const () as usize + index * STUB_SIZE
}

macro_rules! exports {
    ($($hook:literal $name:ident)*) => {
        pub const EXPORTS: &[&str] = &[$(stringify!($name)),*];
        $(
            #[unsafe(no_mangle)]
            #[unsafe(naked)]
            extern "C" fn $name() {
                naked_asm!("mov r11d, {}", "jmp {}", const $hook, sym hrr_enter)
            }
        )*
    };
}
include!(concat!(env!("OUT_DIR"), "/exports.rs"));

/// The real `dlsym` finds its caller by the return address, for `RTLD_NEXT` and for the caller's
/// scope. So where the answer is not ours to give, this jumps there rather than calls.
#[unsafe(no_mangle)]
#[unsafe(naked)]
extern "C" fn dlsym() {
    naked_asm!(
        "push rdi",
        "push rsi",
        "push rax",
        "call {decide}",
        "pop rsi",
        "pop rsi",
        "pop rdi",
        "test rdx, rdx",
        "jz 2f",
        "jmp rdx",
        "2: ret",
        decide = sym decide,
    )
}

/// The answer, or else the function to jump to.
extern "C" fn decide(handle: *mut c_void, name: *const c_char) -> Returned {
    // SAFETY: `dlsym` takes a terminated string.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) });
    match name.and_then(|name| hooks::look_up(handle, name)) {
        Some(address) => Returned(address as u64, 0),
        None => Returned(0, crate::host::real_dlsym() as usize as u64),
    }
}
