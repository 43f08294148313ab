//! The functions behind `include/hrr.h`, by which a program declares its blocks and their types.

use hrr_api::Element;

use crate::recorder::annotations::{Declarer, block_allocated, block_freed, type_declared};
use crate::sys::memory::CheckedMemory;

#[unsafe(no_mangle)]
extern "C" fn hrr_note_block_allocated(address: u64, size: u64) {
    block_allocated(address, size, Declarer::Program);
}

#[unsafe(no_mangle)]
extern "C" fn hrr_note_block_freed(address: u64) {
    block_freed(address);
}

/// A name that this version does not know declares nothing.
#[unsafe(no_mangle)]
extern "C" fn hrr_note_buffer_type(address: u64, size: u64, name: u64) {
    let name = CheckedMemory(name).text().unwrap_or_default();
    if let Some(element) = Element::named(&String::from_utf8_lossy(&name)) {
        type_declared(address, size, element);
    }
}
