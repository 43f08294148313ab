pub mod allocator;
pub mod fork_snapshot;
pub mod segment_writer;
pub mod store;
pub mod thread_log;
pub mod writer;
