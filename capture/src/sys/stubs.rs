//! Where the stubs lie, and which real function each one stands for.
//!
//! The stubs' machine code is in the `interpose` layer. This table lets capture's own look-ups see
//! past a stub without knowing of that layer.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// How many stubs there are. A runtime takes under 1,000 each time that it is loaded.
pub const COUNT: usize = 8192;
/// The bytes from one stub to the next.
pub const SIZE: usize = 16;

/// By stub, the address of the real function, or 0.
static REAL: [AtomicUsize; COUNT] = [const { AtomicUsize::new(0) }; COUNT];
static TAKEN: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    fn hrr_stubs();
}

/// Takes a free stub for the function at `real`, and returns its index. `None` if none is left.
pub fn take(real: usize) -> Option<usize> {
    let index = TAKEN.fetch_add(1, Relaxed);
    REAL.get(index)?.store(real, Release);
    Some(index)
}

/// The index of each stub that stands for the function at `real`.
pub fn standing_for(real: usize) -> impl Iterator<Item = usize> {
    (0..TAKEN.load(Relaxed).min(COUNT)).filter(move |index| REAL[*index].load(Acquire) == real)
}

pub fn address(index: usize) -> usize {
    hrr_stubs as *const () as usize + index * SIZE
}

pub fn index_of(stub: usize) -> Option<usize> {
    (address(0)..address(COUNT)).contains(&stub).then(|| (stub - address(0)) / SIZE)
}

/// The function that a stub stands for. `None` for any other address.
pub fn real_function(stub: usize) -> Option<usize> {
    Some(REAL[index_of(stub)?].load(Acquire)).filter(|real| *real != 0)
}
