//! Finds the function of a vendor's library, such as `rocblas_sgemm`, within which a launch is made.

use std::cell::Cell;

use hrr_api::Api;
use hrr_api::code_object::Source;

use crate::sys::memory::CheckedMemory;
use crate::sys::unwind::NativeStack;
use crate::sys::{loader, objects};

/// This keeps the name well within the size of a note.
const LONGEST_NAME: usize = 512;

thread_local! {
    /// The last segments of code that this thread asked about: the start, the end, and the answer.
    static KNOWN: Cell<[(usize, usize, bool); 8]> = const { Cell::new([(0, 0, false); 8]) };
}

/// Whether an address is in one of those libraries.
#[inline]
pub fn contain(address: usize) -> bool {
    let known = KNOWN.get().into_iter().find(|(start, end, _)| (*start..*end).contains(&address));
    known.map_or_else(|| look_up(address), |(.., answer)| answer)
}

#[cold]
fn look_up(address: usize) -> bool {
    // Code that was made at run time is in no file.
    let mut found = (address & !0xfff, (address | 0xfff).saturating_add(1), false);
    objects::each(|object| {
        if let Some(segment) = object.segment_at(address) {
            let name = object.path.to_bytes().rsplit(|it| *it == b'/').next().unwrap_or_default();
            found =
                (segment.start, segment.end, Api::ALL.iter().any(|it| it.is_vendor_library(name)));
        }
    });
    let mut known = KNOWN.get();
    known.rotate_right(1);
    known[0] = found;
    KNOWN.set(known);
    found.2
}

/// The function that the call before a return address went to, if it went through an import: either
/// `call *slot(%rip)`, or a `call` of a PLT entry, which is `jmp *slot(%rip)`.
fn imported_callee(return_address: u64) -> Option<u64> {
    let read = |at, width| CheckedMemory(at).number(0, width);
    // These instructions end with a displacement, which counts from their end.
    let target = |end: u64| Some(end.wrapping_add_signed((read(end - 4, 4)? as i32).into()));
    if read(return_address - 6, 2)? == 0x15ff {
        return read(target(return_address)?, 8);
    }
    (read(return_address - 5, 1)? == 0xe8).then_some(())?;
    let entry = target(return_address)?;
    // An `endbr64` may come first, and then a `bnd` prefix.
    let mut starts = [0, 4, 5].into_iter().map(|skipped| entry.wrapping_add(skipped));
    read(target(starts.find(|at| read(*at, 2) == Some(0x25ff))? + 6)?, 8)
}

/// The outermost frame that is in such a library: how many frames lie within it, and the function
/// by which the library was entered.
pub fn entry(stack: &NativeStack) -> Option<(usize, Option<String>)> {
    let frames = stack.return_addresses().enumerate();
    let (within, address) = frames.filter(|(_, address)| contain(address - 1)).last()?;
    // A function that ends with a jump to another leaves no frame, but its caller's code names it.
    let called = stack.return_addresses().nth(within + 1).and_then(|it| imported_callee(it as u64));
    let called = called.map(|it| it as usize).filter(|it| contain(*it));
    let function = loader::function_at(called.unwrap_or(address - 1));
    Some((within, function.map(|it| it.chars().take(LONGEST_NAME).collect())))
}
