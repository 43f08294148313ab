pub mod arguments;
pub mod fast_path;
pub mod feed;
pub mod plan;
pub mod stress;
