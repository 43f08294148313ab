pub mod allocator;
pub mod copies;
pub mod fill;
pub mod host_records;
pub mod issue;
pub mod pass;
pub mod threads;
