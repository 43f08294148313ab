//! What `hrr capture` records, and that the program does not notice it.

mod code_objects;
pub mod entry_points;
mod fast_path;
mod host_memory;
mod kills;
pub mod processes;
pub mod through_hsa;
mod transparency;
mod turns;
mod used_code;
mod windows;
