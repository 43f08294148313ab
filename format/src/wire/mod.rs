pub mod cell;
pub mod decoder;
pub mod encoder;
pub mod mapping;
pub mod record;
pub mod segment;
pub mod shared;
