//! Finds the function of a vendor's library, such as `rocblas_sgemm`, within which a launch is made.

use std::cell::Cell;

use hrr_api::Api;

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

/// The outermost frame that is in such a library: how many frames lie within it, and its function.
pub fn entry(stack: &NativeStack) -> Option<(usize, Option<String>)> {
    let frames = stack.return_addresses().enumerate();
    let (within, address) = frames.filter(|(_, address)| contain(address - 1)).last()?;
    Some((
        within,
        loader::function_at(address - 1).map(|it| it.chars().take(LONGEST_NAME).collect()),
    ))
}
