//! Finds, loads and calls a GPU runtime.
//!
//! The trace's calls go through an [`EntryPoint`]. The calls that replay makes on its own account
//! are methods of [`Runtime`], which take their host pointers from references. Handles and device
//! addresses are plain numbers there, which only the runtime follows.

mod calls;
mod exports;
mod library;
mod loader;
mod machine;
mod search;
mod unpacking;
mod virtual_memory;

pub use calls::{Runtime, StreamCallback, wrapper_of};
pub use exports::{FindError, RuntimeFile, find_runtimes};
pub use library::{EntryPoint, Library, LinkError};
pub use loader::LoadError;
pub use machine::{Gpu, Machine, Needs, Unsuitable, gibibytes};
pub use virtual_memory::GRANULE;
