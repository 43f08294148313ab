//! The trace file: old versions, damage and size.

mod damage;
pub mod golden;
mod storage;
