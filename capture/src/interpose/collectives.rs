//! Which calls NCCL or RCCL make themselves.
//!
//! Those are not the program's. Most are nested in a call of the program. The others come from the
//! library's constructors, which their return address tells, or from its own threads.

use std::cell::Cell;

use hrr_api::Api;

use super::runtimes::Code;
use crate::sys::objects;
use crate::sys::process::preserving_errno;
use crate::sys::unwind::NativeStack;

/// A thread is the library's if one of so many outermost frames is. The others are the C library's.
const OUTERMOST: usize = 4;

/// The libraries and their plug-ins.
static CODE: Code = Code::new();

thread_local! {
    static IS_THEIR_THREAD: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Notes where the libraries lie now. The caller must hold the loader's lock.
pub fn locate() {
    let mut code = Vec::new();
    objects::each(|it| {
        code.extend(Api::collectives_of_file(it.file_name()).map(|_| it.addresses()))
    });
    CODE.set(&code);
}

#[inline]
pub fn made_call(return_address: usize) -> bool {
    !CODE.is_empty()
        && (CODE.contains(return_address) || IS_THEIR_THREAD.get().unwrap_or_else(look_at_thread))
}

/// A library that calls the runtime through another, such as `libcudart`, is not the caller.
#[cold]
fn look_at_thread() -> bool {
    let stack = preserving_errno(|| NativeStack::walk::<256>(0));
    let frames: Vec<_> = stack.return_addresses().collect();
    let is_theirs = frames.iter().rev().take(OUTERMOST).any(|it| CODE.contains(*it));
    IS_THEIR_THREAD.set(Some(is_theirs));
    is_theirs
}
