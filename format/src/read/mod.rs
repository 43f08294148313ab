pub mod batches;
pub mod call_segments;
pub mod calls;
pub mod damage;
pub mod merge;
pub mod payloads;
pub mod trace;
pub mod unused;
