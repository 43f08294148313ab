//! The stubs: the machine code between the program and the runtime. They serve any signature.

use std::arch::global_asm;

use super::hooks;
use crate::sys::stubs;

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("hrr runs on x86-64 Linux with glibc");

// Each stub puts its index in r11, which no argument uses, and jumps to `hrr_enter`. That saves the
// argument registers as a `SavedRegisters`, and calls `intercept`.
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
    count = const stubs::COUNT,
    size = const stubs::SIZE,
);
