//! A shared library, and calls into it.
#![allow(unsafe_code)]

use std::error::Error;
use std::path::Path;

use hrr_api::Function;
use hrr_api::layout::{FLOAT_REGISTERS, Frame, REGISTERS, STACK_WORDS, frame_of};
use libloading::os::unix::{self, RTLD_GLOBAL, RTLD_LAZY};

/// Why a library does not load, in the dynamic linker's words.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct LinkError(pub(super) String);

/// A library that stays loaded.
#[derive(Clone, Copy)]
pub struct Library(&'static unix::Library);

impl Library {
    pub fn open(path: &Path) -> Result<Self, LinkError> {
        // SAFETY: this runs the initialisers of a library that the user installed or named.
        match unsafe { unix::Library::open(Some(path), RTLD_LAZY | RTLD_GLOBAL) } {
            Ok(library) => Ok(Self(Box::leak(Box::new(library)))),
            Err(error) => Err(LinkError(error.source().unwrap_or(&error).to_string())),
        }
    }

    pub fn symbol(self, name: &str) -> Option<usize> {
        // SAFETY: only the address is taken.
        unsafe { self.0.get::<usize>(name) }.ok().map(|symbol| symbol.into_raw() as usize)
    }

    /// Calls a function whose arguments are all integers or pointers. `None` if it is not exported.
    ///
    /// # Safety
    /// `words` must be valid arguments for that function.
    pub unsafe fn call(self, name: &str, words: &[u64]) -> Option<u64> {
        // SAFETY: the caller vouches for the arguments.
        self.symbol(name).map(|function| unsafe { invoke(function, &frame_of(words)) })
    }
}

/// A function of the runtime, with the table's entry that declares its parameters.
#[derive(Clone, Copy)]
pub struct EntryPoint {
    pub(super) address: usize,
    pub(super) function: Function,
}

impl EntryPoint {
    pub fn function(self) -> Function {
        self.function
    }

    /// # Safety
    /// `frame` must be laid out as [`Self::function`] declares, and its host pointers must lead to
    /// memory that the runtime may use as that function does.
    #[inline]
    pub unsafe fn call(&self, frame: &Frame) -> u64 {
        // SAFETY: the caller vouches for the frame.
        unsafe { invoke(self.address, frame) }
    }
}

/// # Safety
/// `function` must be the address of a C function, and `frame` must hold valid arguments for it.
pub(super) unsafe fn invoke(function: usize, frame: &Frame) -> u64 {
    #[repr(C)]
    struct Stack([u64; STACK_WORDS]);
    type Any = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, f64, f64, Stack) -> u64;
    // No call has more than two floats.
    let [x, y] =
        std::array::from_fn(|n| f64::from_le_bytes(frame[frame.len() - FLOAT_REGISTERS + n]));
    let [a, b, c, d, e, f] = std::array::from_fn(|n| u64::from_le_bytes(frame[n]));
    let stack = Stack(std::array::from_fn(|n| u64::from_le_bytes(frame[REGISTERS + n])));
    // SAFETY: under the System V ABI, a function ignores the registers and stack words beyond its own.
    unsafe { std::mem::transmute::<usize, Any>(function)(a, b, c, d, e, f, x, y, stack) }
}
