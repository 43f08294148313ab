//! An intercepted call's registers and stack, whatever its signature.
//!
//! [`RawCall`] and [`CallFrame`] are the proof that this thread is making a call now. Code that is
//! given one may follow the pointers that the call's parameters describe, since the runtime follows
//! them too.
#![allow(unsafe_code)]

use hrr_api::Field;
use hrr_api::layout::{FLOAT_REGISTERS, Frame, REGISTERS, STACK_WORDS};

/// A call's arguments, as the stub saved them.
#[repr(C)]
pub struct SavedRegisters {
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

impl Returned {
    /// The result of a function that returns a status.
    #[inline]
    pub fn status(self) -> i32 {
        self.0 as i32
    }
}

/// An intercepted call, with its arguments where the stub left them.
#[derive(Clone, Copy)]
pub struct RawCall<'a> {
    registers: &'a SavedRegisters,
    real: usize,
}

impl<'a> RawCall<'a> {
    /// # Safety
    /// The program must have passed these registers in a call that it meant for the function at
    /// `real`, and that call must not have returned.
    #[inline]
    pub unsafe fn new(registers: &'a SavedRegisters, real: usize) -> Self {
        Self { registers, real }
    }

    #[inline]
    fn stack(self) -> Stack {
        // SAFETY: a thread's stack always has this much above a call's frame.
        unsafe { self.registers.stack.read() }
    }

    /// Where in the program, or in one of its libraries, the call was made.
    #[inline]
    pub fn return_address(self) -> usize {
        // SAFETY: the call pushed its return address just below its stack words.
        unsafe { self.registers.stack.cast::<usize>().sub(1).read() }
    }

    /// Makes the real call.
    #[inline]
    pub fn forward(self) -> Returned {
        // SAFETY: every register and stack word is what the program passed to this function.
        unsafe { call(self.real, self.registers.integers, self.registers.floats, self.stack()) }
    }

    /// Copies the arguments into the layout that the API table describes.
    ///
    /// # Safety
    /// `params` must be the parameters of the function that was called, or empty.
    #[inline]
    pub unsafe fn frame(self, params: &'static [Field]) -> CallFrame<'a> {
        let SavedRegisters { integers, floats, .. } = *self.registers;
        let mut words = Frame::default();
        let all = integers.into_iter().chain(self.stack().0).chain(floats);
        all.enumerate().for_each(|(at, word)| words[at] = word.to_le_bytes());
        CallFrame { call: self, params, words }
    }
}

/// A copy of an intercepted call's arguments, with the parameters that say what they are.
pub struct CallFrame<'a> {
    call: RawCall<'a>,
    params: &'static [Field],
    words: Frame,
}

impl CallFrame<'_> {
    #[inline]
    pub fn params(&self) -> &'static [Field] {
        self.params
    }

    #[inline]
    pub fn words(&self) -> &Frame {
        &self.words
    }

    #[inline]
    pub fn return_address(&self) -> usize {
        self.call.return_address()
    }

    /// Makes the real call.
    #[inline]
    pub fn forward(&self) -> Returned {
        self.call.forward()
    }

    /// Makes the real call with other arguments.
    ///
    /// # Safety
    /// Each word that differs from the program's must be a valid replacement for it.
    pub unsafe fn forward_changed(&self, frame: &Frame) -> Returned {
        fn words<const LEN: usize>(frame: &Frame, first: usize) -> [u64; LEN] {
            std::array::from_fn(|n| u64::from_le_bytes(frame[first + n]))
        }
        let (floats, stack) = (words(frame, REGISTERS + STACK_WORDS), words(frame, REGISTERS));
        // SAFETY: the caller vouches for the changes, and the rest is what the program passed.
        unsafe { call(self.call.real, words(frame, 0), floats, Stack(stack)) }
    }
}

/// # Safety
/// `function` must be the address of a function that accepts these arguments.
#[inline(always)]
unsafe fn call(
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
    // SAFETY: under the System V convention, a function ignores the arguments that it does not
    // take.
    unsafe {
        std::mem::transmute::<usize, Any>(function)(a, b, c, d, e, f, s, t, u, v, w, x, y, z, stack)
    }
}
