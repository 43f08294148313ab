//! Builds the two libraries that the command carries inside itself.
//!
//! Stable Cargo cannot depend on another package's shared library, so this runs a second Cargo.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

fn main() {
    let root = Path::new(".."); // Cargo runs this in `cli/`, wherever that is today
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    // One folder serves every profile, if the target folder can be told by its tag.
    let target = out.ancestors().find(|folder| folder.join("CACHEDIR.TAG").exists());
    let target = target.unwrap_or(&out).join("carried");
    let status = Command::new(env::var_os("CARGO").expect("Cargo sets CARGO"))
        .current_dir(root)
        .args(["build", "--profile=carried", "-p", "hrr-capture", "-p", "hrr-softgpu"])
        .arg("--target-dir")
        .arg(&target)
        .env_remove("RUSTC_WORKSPACE_WRAPPER") // Clippy checks them as members of the workspace
        .env_remove("CARGO_BUILD_TARGET")
        .env_remove("CARGO_BUILD_BUILD_DIR")
        .status();
    assert!(status.is_ok_and(|status| status.success()), "the carried libraries did not build");
    for library in ["libhrr_capture.so", "libhrr_softgpu.so"] {
        std::fs::copy(target.join("carried").join(library), out.join(library))
            .expect("it was built");
    }
    for source in ["api", "capture", "format", "softgpu", "Cargo.lock", "Cargo.toml"] {
        println!("cargo::rerun-if-changed={}", root.join(source).display());
    }
}
