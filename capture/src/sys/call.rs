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
    #[inline]
    fn stack(&self) -> Stack {
        // SAFETY: a thread's stack always has this much above a call's frame.
        unsafe { self.stack.read() }
    }

    #[inline]
    pub fn frame(&self) -> Frame {
        let mut frame = Frame::default();
        let words = self.integers.into_iter().chain(self.stack().0).chain(self.floats);
        words.enumerate().for_each(|(at, word)| frame[at] = word.to_le_bytes());
        frame
    }

    /// `function` is the one that the program meant to call.
    #[inline]
    pub fn forward(&self, function: usize) -> Returned {
        call(function, self.integers, self.floats, self.stack())
    }
}

/// The same, with a frame that may have been changed.
#[inline]
pub fn forward(function: usize, frame: &Frame) -> Returned {
    fn words<const LEN: usize>(frame: &Frame, first: usize) -> [u64; LEN] {
        std::array::from_fn(|n| u64::from_le_bytes(frame[first + n]))
    }
    call(
        function,
        words(frame, 0),
        words(frame, REGISTERS + STACK_WORDS),
        Stack(words(frame, REGISTERS)),
    )
}

#[inline(always)]
fn call(
    function: usize,
    integers: [u64; REGISTERS],
    floats: [u64; FLOAT_REGISTERS],
    stack: Stack,
) -> Returned {
    #[rustfmt::skip]
    type Any = unsafe extern "C-unwind" fn(
        u64, u64, u64, u64, u64, u64, f64, f64, f64, f64, f64, f64, f64, f64, Stack,
    ) -> Returned;
    let [a, b, c, d, e, f] = integers;
    let [s, t, u, v, w, x, y, z] = std::array::from_fn(|n| f64::from_bits(floats[n]));
    // SAFETY: every register and stack word is what the program passed, or stands in for it.
    unsafe {
        std::mem::transmute::<usize, Any>(function)(a, b, c, d, e, f, s, t, u, v, w, x, y, z, stack)
    }
}
