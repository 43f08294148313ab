//! Answers a `dlopen` of any copy of HSA's library.
//!
//! The loader takes this library for `libhsa-runtime64.so.1`, which is its soname. But LLVM's OpenMP
//! runtime opens `libhsa-runtime64.so`. It would get AMD's library or none, and run on the CPU.

use std::arch::naked_asm;
use std::ffi::{CStr, c_char};

/// The name to open in place of `path`.
///
/// # Safety
/// `path` must be null or a terminated string.
unsafe extern "C" fn name_to_open(path: *const c_char) -> *const c_char {
    // SAFETY: the caller's promise.
    let text = (!path.is_null()).then(|| unsafe { CStr::from_ptr(path) }.to_bytes());
    let name = text.and_then(|it| it.rsplit(|byte| *byte == b'/').next());
    let is_hsa = name.is_some_and(|it| it.starts_with(b"libhsa-runtime64.so"));
    if is_hsa { c"libhsa-runtime64.so.1".as_ptr() } else { path }
}

extern "C" fn next_dlopen() -> usize {
    // SAFETY: the name is terminated.
    unsafe { libc::dlsym(libc::RTLD_NEXT, c"dlopen".as_ptr()) as usize }
}

/// The real `dlopen` finds its caller's `RUNPATH` by the return address, so this jumps there.
#[unsafe(no_mangle)]
#[unsafe(naked)]
extern "C" fn dlopen() {
    naked_asm!(
        "push rsi",
        "call {name_to_open}",
        "push rax",
        "push rax",
        "call {next_dlopen}",
        "pop rdi",
        "pop rdi",
        "pop rsi",
        "jmp rax",
        name_to_open = sym name_to_open,
        next_dlopen = sym next_dlopen,
    )
}
