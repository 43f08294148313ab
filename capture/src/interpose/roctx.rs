//! ROCTX's markers. ROCTX is a library, so its functions are redirected here.

use std::ffi::CStr;
use std::sync::OnceLock;

use super::wrap::wrap;
use crate::recorder::annotations::{PUSHED, enter_range, leave_range, mark};
use crate::sys::memory::CheckedMemory;
use crate::sys::objects::Object;

/// Each of ROCTX's functions takes one word at most.
type Function = extern "C-unwind" fn(u64) -> u64;

const MARK: usize = 0;
const PUSH: usize = 1;
const POP: usize = 2;
const START: usize = 3;
const STOP: usize = 4;

/// In the order of the numbers above.
const FUNCTIONS: [(&CStr, Function); 5] = [
    (c"roctxMarkA", wrapper::<MARK>),
    (c"roctxRangePushA", wrapper::<PUSH>),
    (c"roctxRangePop", wrapper::<POP>),
    (c"roctxRangeStartA", wrapper::<START>),
    (c"roctxRangeStop", wrapper::<STOP>),
];
static ORIGINALS: [OnceLock<usize>; 5] = [const { OnceLock::new() }; 5];

extern "C-unwind" fn wrapper<const WHICH: usize>(argument: u64) -> u64 {
    // SAFETY: this is the library's own function of that name.
    let original = unsafe { std::mem::transmute::<usize, Function>(*ORIGINALS[WHICH].wait()) };
    let result = original(argument);
    let name = || CheckedMemory(argument).text().unwrap_or_default();
    // ROCTX's ids start at 0, which in a trace means a pushed range. So the trace adds 1 to them.
    match WHICH {
        MARK => mark(&name()),
        PUSH => enter_range(&name(), PUSHED),
        POP => leave_range(PUSHED),
        START => enter_range(&name(), result.saturating_add(1)),
        _ => leave_range(argument.saturating_add(1)),
    }
    result
}

/// Redirects an object's functions if it is ROCTX. Only a process's first such library is hooked.
pub fn hook(object: &Object) {
    let names: [&[u8]; 2] = [b"libroctx64", b"librocprofiler-sdk-roctx"];
    if !names.iter().any(|start| object.file_name().starts_with(start)) {
        return;
    }
    for ((name, wrapper), original) in FUNCTIONS.into_iter().zip(&ORIGINALS) {
        // SAFETY: the wrapper calls the original function.
        unsafe { wrap(object, name, original, wrapper as usize) };
    }
}
