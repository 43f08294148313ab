//! Notices a copy of NCCL or RCCL whose calls cannot be intercepted, as one that is linked statically.
//!
//! Its kernels then look like the program's, and what other ranks sent it is in no record.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hrr_api::{Api, Effect, Invocation, Object};
use parking_lot::Mutex;

use crate::output::status::report_missed;
use crate::sys::objects;
use crate::sys::unwind::NativeStack;

#[derive(Default)]
pub struct HiddenCollectives {
    kernels: Mutex<HashSet<u64>>,
    any: AtomicBool,
}

impl HiddenCollectives {
    /// After a successful call. A kernel's first launch always takes the slow path, and so comes here.
    pub fn after(&self, call: Invocation) {
        for effect in call.function.spec.effects {
            match *effect {
                Effect::Names { kernel, name, .. }
                    if Api::is_kernel_of_collectives(call.value(name).bytes()) =>
                {
                    self.any.store(true, Relaxed);
                    self.kernels.lock().insert(call.number(kernel));
                }
                Effect::SameKernel(new, known) if self.has(call.number(known)) => {
                    self.kernels.lock().insert(call.number(new));
                }
                _ => {}
            }
        }
        let is_used = || call.handles(Object::Kernel).into_iter().any(|it| self.has(it));
        if self.any.load(Relaxed) && call.launches() && is_used() {
            self.any.store(false, Relaxed);
            report_missed(&format!(
                "ran collectives that were not recorded: {} has a copy of NCCL or RCCL inside it; \
                 link the shared library",
                caller().escape_debug()
            ));
        }
    }

    fn has(&self, kernel: u64) -> bool {
        self.any.load(Relaxed) && self.kernels.lock().contains(&kernel)
    }
}

/// The file that made the current call, past capture itself and the CUDA runtime.
fn caller() -> String {
    let file_at = |address| {
        let mut found = None;
        objects::each(|it| {
            let is_skipped = it.contains(caller as *const () as usize)
                || it.file_name().starts_with(b"libcudart");
            if it.contains(address) && !is_skipped {
                found = Some(it.path.to_string_lossy().into_owned());
            }
        });
        found
    };
    let path = NativeStack::walk::<64>(0).return_addresses().find_map(file_at);
    path.filter(|it| !it.is_empty()).unwrap_or("the program".into())
}
