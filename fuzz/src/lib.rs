//! Feeds any bytes to what reads traces and code objects. None may panic, hang or take much memory.
//!
//! `./do fuzz` runs these under libFuzzer, and `tests/damage.rs` runs a seeded share.

mod trace;

pub use trace::trace;

use hrr_api::code_object::kpack::{Archive, Reference};
use hrr_api::code_object::{architectures, argument_sizes, size};

pub fn code_object(bytes: &[u8]) {
    let _ = (size(bytes), argument_sizes(bytes), architectures(bytes), Reference::read(bytes));
    const APP: &[u8] = b"\x82\xabkernel_name\xa3app\xb2kpack_search_paths\x90";
    let reference = Reference::read(APP).expect("it is sound");
    Archive::read(bytes).map(|archive| reference.bundle(1, [(&archive, bytes)]));
}
