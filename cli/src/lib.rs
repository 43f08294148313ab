//! The `hrr` command: flags in, text and an exit code out.
//!
//! All work is done by `hrr_engine`, which returns data. A command turns its flags into the
//! engine's options, has `render` word the result, and prints that through `terminal`. The
//! executable also carries the capture library and the software GPU, and is its own child process
//! wherever a GPU runtime must be loaded.
//!
//! | layer | job |
//! |---|---|
//! | `commands` | one file for each command: its flags in, and its exit code out |
//! | `frontend` | gives the engine this executable and its libraries, and shows its progress |
//! | `self_test` | the HIP programs that `hrr doctor --self-test` records |
//! | `render` | results as text, JSON, JUnit, HTML and Perfetto |
//! | `terminal` | escaping, colour, the progress bar and signals |
//!
//! The Python package shows the same reports, so `render` and what it needs are public.
//!
//! A layer uses only those below it.
//!
//! # Invariants
//! - Results go to standard output. Progress, warnings and errors go to standard error.
//! - Any text may come from a trace, so all of it is escaped on its way out.
//! - Nothing here decides a verdict. An exit code follows from the engine's `Grade`, and a colour
//!   from the verdict's type, never from its words.
//! - A closed pipe does not give exit code 0, which means "verified".
//!
//! To add a command, write its task in the engine, its words in `render`, and its flags in a new
//! file of `commands`. Then list it in `commands/mod.rs`, with an example in `commands/manual.rs`.

mod commands;
pub mod frontend;
pub mod render;
mod self_test;
pub mod terminal;

/// Runs the command on this process's arguments.
pub fn main() -> std::process::ExitCode {
    terminal::start_logging();
    commands::run().into()
}
