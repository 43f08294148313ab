//! Puts a wrapper in front of one function of a library that is not a runtime.

use std::ffi::CStr;
use std::sync::OnceLock;

use crate::sys::objects::{self, Object};

/// Leads all calls of the function that `library` exports as `name` to `wrapper`, and keeps the
/// function's address in `original`. Only the first library that has the function is changed.
///
/// # Safety
/// The wrapper must take what the function takes, and pass each call on to it.
pub unsafe fn wrap(library: &Object, name: &CStr, original: &OnceLock<usize>, wrapper: usize) {
    for (_, export) in library.functions().filter(|(own, _)| *own == name) {
        let function = export.get();
        if *original.get_or_init(|| function) != function {
            continue;
        }
        // SAFETY: the caller's promise.
        unsafe { export.set(wrapper) };
        objects::each(|user| {
            for (imported, import) in user.bindings() {
                if import.get() == function && imported == name && user.path != library.path {
                    // SAFETY: the wrapper calls the function that the import was bound to.
                    unsafe { import.set(wrapper) };
                }
            }
        });
    }
}
