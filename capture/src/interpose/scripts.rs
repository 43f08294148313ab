//! The functions that hrr's Python package calls. They are not part of `include/hrr.h`.

use crate::recorder::script_ranges;
use crate::sys::memory::CheckedMemory;

#[unsafe(no_mangle)]
extern "C" fn hrr_script_imports() {
    script_ranges::expect();
}

#[unsafe(no_mangle)]
extern "C" fn hrr_script_range_begins(name: u64) -> u64 {
    script_ranges::begin(CheckedMemory(name).text().unwrap_or_default())
}

#[unsafe(no_mangle)]
extern "C" fn hrr_script_range_ends(id: u64) -> u64 {
    script_ranges::end(id)
}
