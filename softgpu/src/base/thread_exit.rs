//! Lets this library's threads run while another thread is inside `dlopen` or `dlclose`.
//!
//! glibc takes the loader's lock to register a thread-local's destructor, which each new thread of
//! Rust's does. A plug-in's constructor that waits for the GPU holds that lock. So the standard
//! library is told that the function is absent, and uses a pthread key instead.
#![allow(unsafe_code)]

std::arch::global_asm!(
    ".globl __cxa_thread_atexit_impl",
    ".hidden __cxa_thread_atexit_impl",
    ".set __cxa_thread_atexit_impl, 0",
);
