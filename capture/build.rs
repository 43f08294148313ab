//! Lists the names to export, from the API table.

use std::path::Path;

fn main() -> std::io::Result<()> {
    let names = hrr_api::exports().into_iter().enumerate();
    let names: Vec<_> = names.map(|(slot, name)| format!("{slot} {name}")).collect();
    let folder = std::env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR");
    println!("cargo::rerun-if-changed=build.rs");
    std::fs::write(
        Path::new(&folder).join("exports.rs"),
        format!("exports!({});", names.join("\n")),
    )
}
