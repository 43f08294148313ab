//! The bytes on disk, as `docs/reference/format.md` specifies them, and the mappings that reach them.

pub mod cell;
pub mod decoder;
pub mod encoder;
pub mod mapping;
pub mod record;
pub mod segment;
mod value;
