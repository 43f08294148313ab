//! Gives the library the name and the symbol version of the one that it stands in for.

fn main() {
    let folder = std::env::var("CARGO_MANIFEST_DIR").expect("Cargo sets CARGO_MANIFEST_DIR");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libhsa-runtime64.so.1");
    // LLD accepts this script beside the anonymous one that rustc passes; GNU ld does not.
    println!("cargo::rustc-cdylib-link-arg=-Wl,--version-script={folder}/rocr.map");
    // Queue threads outlive any `dlclose`.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=rocr.map");
}
