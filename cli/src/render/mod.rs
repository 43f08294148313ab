//! Puts results into words.

pub mod page;

pub use crate::output::count;
