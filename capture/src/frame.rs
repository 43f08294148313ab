//! A call's registers and stack, whatever its signature.
#![allow(unsafe_code)]

use hrr_api::layout::{FLOAT_REGISTERS, Frame, REGISTERS, STACK_WORDS};

/// A call's arguments, as the stub saved them.
#[repr(C)]
pub struct Arguments {
    integers: [u64; REGISTERS],
    floats: [u64; FLOAT_REGISTERS],
    /// Whatever follows the return address. A call with fewer words ignores the rest.
    stack: *const Stack,
}

#[repr(C)]
struct Stack([u64; STACK_WORDS]);

/// The two registers that hold a result.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Returned(pub u64, pub u64);

impl Arguments {
    pub fn frame(&self) -> Frame {
        // SAFETY: a thread's stack always has this much above a call's frame.
        let stack = unsafe { self.stack.read() };
        let mut words = [0; REGISTERS + STACK_WORDS + FLOAT_REGISTERS];
        words[..REGISTERS].copy_from_slice(&self.integers);
        words[REGISTERS..][..STACK_WORDS].copy_from_slice(&stack.0);
        words[REGISTERS + STACK_WORDS..].copy_from_slice(&self.floats);
        words.map(u64::to_le_bytes)
    }
}

/// `function` is the one that the program meant to call with this frame.
pub fn forward(function: usize, frame: &Frame) -> Returned {
    #[rustfmt::skip]
    type Any = unsafe extern "C-unwind" fn(
        u64, u64, u64, u64, u64, u64, f64, f64, f64, f64, f64, f64, f64, f64, Stack,
    ) -> Returned;
    let [a, b, c, d, e, f] = std::array::from_fn(|n| u64::from_le_bytes(frame[n]));
    let stack = Stack(std::array::from_fn(|n| u64::from_le_bytes(frame[REGISTERS + n])));
    let [s, t, u, v, w, x, y, z] =
        std::array::from_fn(|n| f64::from_le_bytes(frame[REGISTERS + STACK_WORDS + n]));
    // SAFETY: every register and stack word is what the program passed, or stands in for it.
    unsafe {
        std::mem::transmute::<usize, Any>(function)(a, b, c, d, e, f, s, t, u, v, w, x, y, z, stack)
    }
}
