//! The manual's commands that build or install. `tests/install.rs` runs them, and
//! `tests/cli/manual.rs` checks that the manual shows these and no others.

/// Where a step runs.
#[derive(Clone, Copy)]
pub enum Place {
    /// Outside the checkout, with its URL in `REPOSITORY`.
    Outside,
    Checkout,
    /// The folder of the release archive, with an empty home folder.
    Archive,
}

/// Each command, where it runs, and a text that it must print. Later steps need the earlier ones.
pub const STEPS: [(&str, Place, &str); 5] = [
    ("cargo install --locked --git \"$REPOSITORY\"", Place::Outside, ""),
    ("./do demo", Place::Checkout, "VERIFIED"),
    ("./do bench interpreter", Place::Checkout, "saxpy"),
    ("./do dist", Place::Checkout, ""),
    ("tar -xf hrr-*-x86_64-linux.tar.gz -C ~/.local --strip-components 1", Place::Archive, ""),
];
