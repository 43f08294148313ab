//! The manual's commands that build or install. `tests/install.rs` runs them, and
//! `tests/cli/manual.rs` checks that the manual shows these and no others.

/// Where a step runs.
#[derive(Clone, Copy)]
pub enum Place {
    /// Outside the checkout, with its URL in `REPOSITORY`, in a new Python environment.
    Outside,
    Checkout,
    /// The folder of the wheel and the archive, with an empty home folder and another new environment.
    Archive,
}

/// Each command, where it runs, and a text that it must print. Later steps need the earlier ones.
pub const STEPS: [(&str, Place, &str); 7] = [
    ("cargo install --locked --git \"$REPOSITORY\"", Place::Outside, ""),
    ("pip install \"git+$REPOSITORY\"", Place::Outside, "Successfully installed hrr-gpu"),
    ("./do demo", Place::Checkout, "VERIFIED"),
    ("./do bench interpreter", Place::Checkout, "saxpy"),
    ("./do dist", Place::Checkout, ""),
    ("pip install hrr_gpu-*.whl", Place::Archive, "Successfully installed hrr-gpu"),
    ("tar -xf hrr-*-x86_64-linux.tar.gz -C ~/.local --strip-components 1", Place::Archive, ""),
];
