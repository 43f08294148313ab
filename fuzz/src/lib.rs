//! Feeds any bytes to what reads traces and code objects. None may panic, hang or take much memory.
//!
//! `./do fuzz` runs these under libFuzzer, and `tests/format/damage.rs` runs a seeded share.

mod trace;

pub use trace::trace;

use hrr_api::code_object::kpack::{Archive, Reference};
use hrr_api::code_object::{architectures, argument_sizes, demands, size};

pub fn code_object(bytes: &[u8]) {
    let image = bytes.to_vec();
    let _ =
        (size(bytes), argument_sizes(&image, ""), architectures(&image), Reference::read(bytes));
    let _ = demands(&image, "gfx90a");
    const APP: &[u8] = b"\x82\xabkernel_name\xa3app\xb2kpack_search_paths\x90";
    let reference = Reference::read(APP).expect("it is sound");
    Archive::read(bytes).and_then(|archive| reference.find(1, [(&archive, bytes)])?.bundle());
}
