//! The C interface: the functions that HIP, OpenMP and OpenCL import from `libhsa-runtime64`.
//!
//! HSA handles are opaque 64-bit values, so ours are small numbers or references. The runtime is
//! trusted to pass back what it was given, and pointers as `hsa.h` describes them.
#![allow(unsafe_code)]

/// Exports one function under several names. HSA has a name for each memory order, and the
/// strongest order serves for them all.
macro_rules! in_any_order {
    ([$($name:ident)+] $params:tt $body:block) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name $params $body
    )+};
    ([$($name:ident)+] $params:tt -> $returns:ty $body:block) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name $params -> $returns $body
    )+};
}

mod agent;
mod control;
mod copy;
mod executable;
mod handlers;
mod image;
mod library_name;
mod memory;
mod queue;
mod region;
mod signal;
mod system;
mod unimplemented;
mod virtual_memory;

use std::ffi::{CStr, c_void};

type Status = u32;
const SUCCESS: Status = 0;
const ERROR: Status = 0x1000;
const INVALID_ARGUMENT: Status = 0x1001;
const INVALID_ALLOCATION: Status = 0x1003;
const INVALID_AGENT: Status = 0x1004;
const OUT_OF_RESOURCES: Status = 0x1008;

type Visitor = extern "C" fn(handle: u64, data: *mut c_void) -> Status;

/// Stops at the first handle for which the visitor does not answer with success.
fn visit(handles: &[u64], visitor: Visitor, data: *mut c_void) -> Status {
    let mut statuses = handles.iter().map(|handle| visitor(*handle, data));
    statuses.find(|status| *status != SUCCESS).unwrap_or(SUCCESS)
}

fn status(succeeded: bool) -> Status {
    if succeeded { SUCCESS } else { INVALID_ARGUMENT }
}

/// An output parameter. Only the runtime makes one, and it has room for the type that `hsa.h`
/// documents for the call.
#[repr(transparent)]
struct Out(*mut c_void);

impl Out {
    fn write<T>(self, value: T) -> Status {
        if self.0.is_null() {
            return INVALID_ARGUMENT;
        }
        // SAFETY: the pointer is not null, and the runtime left room for the documented type.
        unsafe { self.0.cast::<T>().write_unaligned(value) };
        SUCCESS
    }

    fn write_created<T>(self, value: Option<T>) -> Status {
        value.map_or(OUT_OF_RESOURCES, |value| self.write(value))
    }

    fn write_found<T>(self, value: Option<T>) -> Status {
        value.map_or(INVALID_ARGUMENT, |value| self.write(value))
    }

    /// Writes the bytes as they are, with no terminator.
    fn write_bytes(self, bytes: &[u8]) -> Status {
        // SAFETY: the runtime left room for the documented length.
        unsafe { self.0.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        SUCCESS
    }

    fn write_str(self, text: &CStr) -> Status {
        self.write_bytes(text.to_bytes_with_nul())
    }
}

/// An input array, whose length is another argument.
#[repr(transparent)]
struct InArray<T>(*const T);

impl<T: Copy> InArray<T> {
    fn to_vec(&self, count: usize) -> Vec<T> {
        // SAFETY: the runtime passes `count` items.
        (0..count).map(|index| unsafe { *self.0.add(index) }).collect()
    }
}
