//! Feeds arbitrary bytes to the readers of traces and code objects. No input may make a reader
//! panic, hang or take much memory.
//!
//! `./do fuzz` runs [`trace`] and [`code_object`] under libFuzzer. The ordinary tests also run a
//! fixed set of mutated traces, in `tests/format/damage.rs`.

mod trace;

pub use trace::trace;

use hrr_api::code_object::kpack::{Archive, Reference};
use hrr_api::code_object::{architectures, argument_sizes, demands, size};

/// Parses the bytes as a code object, as a kpack reference and as a kpack archive.
pub fn code_object(bytes: &[u8]) {
    let image = bytes.to_vec();
    let _ =
        (size(bytes), argument_sizes(&image, ""), architectures(&image), Reference::read(bytes));
    let _ = demands(&image, "gfx90a");
    const APP: &[u8] = b"\x82\xabkernel_name\xa3app\xb2kpack_search_paths\x90";
    let reference = Reference::read(APP).expect("the reference is valid");
    Archive::read(bytes).and_then(|archive| reference.find(1, [(&archive, bytes)])?.bundle());
}
