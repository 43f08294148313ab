//! Notices a program that reaches the GPU through HSA, whose calls are not recorded.
//!
//! No kernel runs without a queue, and a program that only asks about the devices makes none.

use std::sync::OnceLock;

use hrr_api::Api;

use super::wrap::wrap;
use crate::output::status::report_missed;
use crate::recorder::caller;
use crate::state::software_gpu;
use crate::sys::objects::{self, Object};
use crate::sys::unwind::NativeStack;

type CreateQueue = extern "C-unwind" fn(u64, u64, u64, u64, u64, u64, u64, u64) -> i32;

static ORIGINAL: OnceLock<usize> = OnceLock::new();

extern "C-unwind" fn create_queue(
    agent: u64,
    size: u64,
    kind: u64,
    on_error: u64,
    data: u64,
    private_size: u64,
    shared_size: u64,
    queue: u64,
) -> i32 {
    // SAFETY: this is the library's own `hsa_queue_create`.
    let original = unsafe { std::mem::transmute::<usize, CreateQueue>(*ORIGINAL.wait()) };
    let status = original(agent, size, kind, on_error, data, private_size, shared_size, queue);
    if status == 0 && !caller::is_in_call() {
        // A runtime also makes queues on its own threads, so only the calling library tells.
        let stack = NativeStack::walk::<1>(&raw const status as usize);
        if !stack.return_addresses().any(is_in_runtime) {
            report_missed(
                "uses the GPU through HSA, as OpenMP offload and OpenCL do; \
                 hrr records only HIP and CUDA calls",
            );
        }
    }
    status
}

fn is_in_runtime(address: usize) -> bool {
    let mut found = false;
    objects::each(|object| {
        found |= object.contains(address) && Api::of_library(object.path.to_bytes()).is_some();
    });
    found
}

/// Redirects an object's function for making a queue, if the object is HSA's library.
pub fn hook(object: &Object) {
    if object.file_name().starts_with(b"libhsa-runtime64") || software_gpu::is(object) {
        // SAFETY: the wrapper calls the original function.
        unsafe { wrap(object, c"hsa_queue_create", &ORIGINAL, create_queue as *const () as usize) };
    }
}
